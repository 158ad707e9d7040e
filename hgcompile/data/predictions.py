"""The tables that `predict` writes."""

import gzip
import re
import zlib
from collections.abc import Iterable
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hgcompile.blueprint.data import Data
from hgcompile.blueprint.values import Blueprint
from hgcompile.data.tables.cells import NUMBER, is_list
from hgcompile.data.tables.columns import (
    TEXT,
    joined_ids,
)
from hgcompile.data.tables.files import SUFFIXES
from hgcompile.data.tables.sheets import SPREADSHEETS
from hgcompile.data.tables.stores import named_files
from hgcompile.errors import UserError
from hgcompile.outputs import Kind, check_output, whole_file

SHOWN_JOINT = "|"
MARK = {b"hgcompile": b"predictions"}
OWN_COLUMNS = rb'[,\t]("prediction[":]|"score"$|"state_0"|"effect"[,\t]"explains")'
FORMULA = r"^'*[=+\-@\t\r\n]"  # With the apostrophes, so that the escape can always be undone.


def write_predictions(path: str | PathLike[str], table: pa.Table) -> None:
    """Write a table, whole or not at all, in the format that the name says: by default CSV."""
    path = Path(path)
    _refuse_spreadsheet(path)
    with whole_file(path) as stream:
        _write(stream, path.name.lower(), table)


def check_destination(path: Path, inputs: Iterable[tuple[str, Path | None]]) -> None:
    """Stop unless predictions may be written to `path`. They replace only earlier ones."""
    _refuse_spreadsheet(path)
    check_output(path, Kind("a table of predictions", _holds_predictions), inputs)


def refuse_to_replace_data(out: Path, blueprint: Blueprint, path: str | Path | None) -> None:
    """Stop if `out` is a file of the blueprint's data at `path`."""
    if path is None or not out.is_file():
        return
    path = Path(path).expanduser()
    files, data = [path], blueprint.data or Data()
    if path.is_dir():
        files = named_files(blueprint, path)
        if data.format != "tables":  # Their own files have names that no table has.
            files += [file for file in path.iterdir() if not file.name.lower().endswith(SUFFIXES)]
    check_output(out, None, (("the data", file) for file in files))


def _refuse_spreadsheet(path: Path) -> None:
    if path.suffix.lower() in SPREADSHEETS:
        raise UserError(f"{path}: spreadsheets are not written; name a .csv file, which they open")


def _holds_predictions(path: Path) -> bool:
    """Many tables have a `score` or a `prediction`, so those count only as we write them: with
    quotes round every name and round the first id. A Parquet file says who wrote it."""
    try:
        if path.name.lower().endswith((".parquet", ".pq")):
            return MARK.items() <= (pq.read_schema(path).metadata or {}).items()
        with (gzip.open if path.name.lower().endswith(".gz") else open)(path, "rb") as stream:
            header, first = stream.readline(2**24).rstrip(), stream.read(1)
    except (pa.ArrowException, gzip.BadGzipFile, EOFError, zlib.error):
        return False
    is_quoted = re.fullmatch(rb'("[^"]++"[,\t]?)++', header) and first in b'",\t'
    return bool(is_quoted and re.search(OWN_COLUMNS, header))


def _write(stream: BinaryIO, name: str, table: pa.Table) -> None:
    if name.endswith((".parquet", ".pq")):
        pq.write_table(table.replace_schema_metadata((table.schema.metadata or {}) | MARK), stream)
        return
    # No text may be a formula to a spreadsheet.
    names = _inert(pa.array(table.column_names, TEXT)).to_pylist()
    flat = pa.table([as_written(column.combine_chunks()) for column in table.columns], names=names)
    flat = flat.set_column(0, names[0], flat[0].cast(TEXT))  # In quotes: see `_holds_predictions`.
    delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with gzip.open(stream, "wb") if name.endswith(".gz") else nullcontext(stream) as sink:
        pyarrow.csv.write_csv(flat, sink, pyarrow.csv.WriteOptions(delimiter=delimiter))


def as_written(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_struct(cells.type):
        cells = joined_ids(cells, SHOWN_JOINT)
    elif is_list(cells):
        cells = pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar(SHOWN_JOINT, TEXT))
    return _inert(cells) if cells.type in (pa.string(), TEXT) else cells


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe before what a spreadsheet would run. A signed number is left alone."""
    escaped = pc.replace_substring_regex(texts, f"({FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, escaped)
