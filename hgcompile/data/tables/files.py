"""A table from one file of any kind, or from the files that are its parts."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import (
    TEXT,
    Table,
    clean,
    find_name,
    fold,
    make_table,
    pick_columns,
    stack,
)
from hgcompile.data.tables.delimited import read_delimited
from hgcompile.data.tables.engine import connect
from hgcompile.data.tables.json_lines import JSON, read_json
from hgcompile.data.tables.sheets import SPREADSHEETS, read_sheet
from hgcompile.data.tables.spelling import uuid_texts
from hgcompile.data.tables.sqlite import is_sqlite
from hgcompile.errors import UserError

PARQUET = (".parquet", ".pq")
PLAIN = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET)  # A bare name means one of these first.
SUFFIXES = (*PLAIN, *JSON, *(f"{suffix}.gz" for suffix in JSON), *SPREADSHEETS)
PACKED = (".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz", ".tar.gz")
HIDDEN = (".", "~$")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Names = Sequence[str]


def read_file(path: Path, source: Source, wanted: Names | None, optional: Names = ()) -> Table:
    if path.is_dir():
        return read_parts(path, parts_of(path), path, source, wanted, optional)
    name = path.name.lower()
    if name.endswith(PACKED):
        raise UserError(f"{path}: only a single gzipped file is read as it is; unpack this one")
    if name.endswith(SPREADSHEETS):
        return read_sheet(path, source, wanted, optional)
    if name.endswith(PARQUET):
        return _read_parquet(path, source, wanted, optional)
    if name.removesuffix(".gz").endswith(JSON):
        return read_json(path, source, wanted, optional)
    if is_sqlite(path):
        raise UserError(f"{path}: this is a SQLite database; name one of its tables in `from`")
    return read_delimited(path, source, wanted, optional)


def parts_of(folder: Path) -> list[Path]:
    """The files in and below a folder, but for the notes and logs that writers leave there."""
    return in_order(list(_walk(folder)))


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if (not name.startswith((*HIDDEN, "_")) or "=" in name)
            and not real.is_relative_to((real / name).resolve())  # A link that leads back up.
        ]
        for name in names:
            if not name.lower().startswith((*HIDDEN, "_", "readme", "thumbs.db", "desktop.ini")):
                yield Path(parent, name)


def in_order(files: list[Path]) -> list[Path]:
    """`part-2` before `part-10`."""
    return sorted(
        files, key=lambda f: (re.sub("[0-9]+", lambda n: n[0].zfill(20), f.as_posix()), f)
    )


def read_parts(
    name: Path,
    files: list[Path],
    root: Path,
    source: Source,
    wanted: Names | None,
    optional: Names,
) -> Table:
    """One file after another. Below `root`, a folder `year=2024` gives its files that column."""
    if (name / "_delta_log").is_dir() or (name / ".hoodie").is_dir():
        problem = "this table has a log of changes, so its files may hold deleted rows"
        raise UserError(f"{name}: {problem}; write it out as plain Parquet")
    # Spark writes an empty file for a part with no rows.
    if not (files := [file for file in files if not file.is_file() or file.stat().st_size]):
        raise UserError(f"{name}: there is no file with rows here; check the table's `from`")
    tables: list[Table] = []
    with connect():  # One for all the files.
        for file in files:
            pairs = (part.partition("=") for part in file.relative_to(root).parent.parts)
            given = {unquote(key): unquote(value) for key, equals, value in pairs if equals}
            tables.append(_read_part(file, given, source, wanted, optional))
    columns = [set(map(fold, table.columns)) for table in tables]
    for table, own in zip(tables, columns, strict=True):
        if wanted is None and table.size and own != columns[0]:
            remedy = f"move it out or, if these are different tables, give {name} as the path"
            raise UserError(f"{table.name}: its columns are not those of {files[0]}; {remedy}")
    return stack(tables, str(name))


def _read_part(
    file: Path, given: dict[str, str], source: Source, wanted: Names | None, optional: Names
) -> Table:
    keys = list(given)
    asked = keys if wanted is None else [*wanted, *optional]
    brought = {name: given[keys[at[0]]] for name in asked if (at := find_name(name, keys))}
    own = wanted and [name for name in wanted if name not in brought]
    table = read_file(file, source, own, [*optional, *brought])
    constants = {
        name: pa.repeat(pa.scalar(None if value == NO_PARTITION else value, TEXT), table.size)
        for name, value in brought.items()
        if name not in table.columns
    }
    return table.with_columns({name: clean(cells, source) for name, cells in constants.items()})


def _read_parquet(path: Path, source: Source, wanted: Names | None, optional: Names) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            size = file.metadata.num_rows
            index = _counted_index(file.schema_arrow, size)
            header = [*index, *file.schema_arrow.names]
            picked = pick_columns(str(path), header, wanted, optional)
            names = [header[at] for at in dict.fromkeys(picked.values())]
            stored = file.read([name for name in names if name not in index])
            cells = {name: index[name] if name in index else stored[name] for name in names}
            uuids = {column.path for column in file.schema if column.logical_type.type == "UUID"}
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error}); check the file") from None
    columns = {name: cells[header[at]] for name, at in picked.items()}
    for name, at in picked.items():
        if header[at] in uuids:  # Not every Arrow marks them.
            columns[name] = uuid_texts(columns[name].combine_chunks())
    return make_table(str(path), columns, size, lambda row: f"{path}: row {row + 1}", source)


def _counted_index(schema: pa.Schema, size: int) -> dict[str, pa.Array]:
    """pandas stores an index of evenly spaced ids, such as 1 to 100, only as a note in the file."""
    with suppress(ValueError, TypeError, KeyError, OverflowError):  # No such note.
        [index] = schema.pandas_metadata["index_columns"]
        name, ids = index["name"], range(index["start"], index["stop"], index["step"])
        if isinstance(name, str) and name not in schema.names and len(ids) == size:
            return {name: pa.array(np.arange(ids.start, ids.stop, ids.step))}
    return {}
