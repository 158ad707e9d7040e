"""Where tables are kept: a folder of files, a SQLite database, or data frames."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import TEXT, Table, find_name, make_table, pick_columns
from hgcompile.data.tables.delimited import read_delimited
from hgcompile.errors import UserError, suggest

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq")
SPREADSHEETS = (".xlsx", ".xls", ".ods")

Names = Sequence[str]


class Store:
    """Finds a table by its `from`. Reading with `wanted` None gives every column."""

    def __init__(self, path: Path | None, frames: Mapping[str, Any] | None = None) -> None:
        self.frames = frames or {}
        self._reads: list[str] = []
        self.database = path if path is not None and is_sqlite(path) else None
        self.folder = None if path is None or self.database else path
        if self.folder is not None and not self.folder.is_dir():
            raise UserError(
                f"{path}: this is not a SQLite database; give the folder that holds the tables"
            )

    def names(self) -> list[str]:
        if self.database:
            query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
            with open_sqlite(self.database) as connection:
                tables = [name for (name,) in connection.execute(query)]
            return [*self.frames, *(name for name in tables if not name.startswith("sqlite_"))]
        files = sorted(self.folder.iterdir()) if self.folder else []
        shown = (file.name for file in files if not file.name.startswith((".", "~$")))
        return [*self.frames, *(name for name in shown if name.lower().endswith(SUFFIXES))]

    def find(self, origin: str) -> str | None:
        """The table's own name. It may differ in case, in being gzipped, or by a suffix."""
        if origin in self.frames or (self.folder and (self.folder / origin).is_file()):
            return origin
        names = self.names()
        found = find_name(origin.removesuffix(".gz"), [name.removesuffix(".gz") for name in names])
        found = found or find_name(origin, [stem(name) for name in names])
        return names[found[0]] if len(found) == 1 else None

    def missing(self, origin: str) -> str:
        place = self.database or self.folder or "`frames`"
        return f"{place} has no table {origin!r}; {suggest(origin, self.names())}"

    def read(self, name: str, source: Source, wanted: Names | None, optional: Names = ()) -> Table:
        self._reads.append(name)
        if name in self.frames:
            return read_frame(f"data frame {name!r}", self.frames[name], source, wanted, optional)
        if self.database:
            return _read_sqlite(self.database, name, source, wanted, optional)
        assert self.folder is not None
        return read_file(self.folder / name, source, wanted, optional)

    def identity(self, name: str) -> object:
        """A value that is equal for every name of a table."""
        if name in self.frames:
            return id(self.frames[name])
        return ((self.folder or Path()) / name).resolve()

    def refuse_idle_frames(self) -> None:
        """A frame under a wrong name would leave the stored table in use."""
        stored = [name for name in self._reads if name not in self.frames]
        for name in self.frames if stored else ():
            if name not in self._reads:
                raise UserError(
                    f"the data frame {name!r} stands in for no table; {suggest(str(name), stored)}"
                )


def stem(name: str) -> str:
    return next((name[: -len(end)] for end in SUFFIXES if name.lower().endswith(end)), name)


def read_file(path: Path, source: Source, wanted: Names | None, optional: Names = ()) -> Table:
    if path.suffix.lower() in SPREADSHEETS:
        raise UserError(f"{path}: spreadsheets are not read; save the sheet as CSV")
    if path.suffix.lower() not in (".parquet", ".pq"):
        return read_delimited(path, source, wanted, optional)
    try:
        with pq.ParquetFile(path) as file:
            header = file.schema_arrow.names
            picked = pick_columns(str(path), header, wanted, optional)
            cells = file.read([header[at] for at in dict.fromkeys(picked.values())])
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error}); check the file") from None
    columns = {name: cells[header[at]] for name, at in picked.items()}
    return make_table(str(path), columns, cells.num_rows, lambda r: f"{path}: row {r + 1}", source)


def read_frame(
    name: str, frame: Any, source: Source, wanted: Names | None, optional: Names = ()
) -> Table:
    """A pandas, Polars or Arrow table, or a dictionary of columns."""
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        named = [n for n in frame.index.names if n is not None and n not in frame.columns]
        frame = frame.reset_index(named) if named else frame
    for labels in ("column_names", "columns"):
        if hasattr(frame, labels):
            header = list(getattr(frame, labels))
            break
    else:
        if not isinstance(frame, Mapping):
            raise UserError(f"{name} is a {type(frame).__name__}; pass a table with named columns")
        header = list(frame)
        for label, cells in frame.items():
            if isinstance(cells, str | bytes | Mapping) or not hasattr(cells, "__len__"):
                raise UserError(f"{name}: {label!r} is not a column; give a list of its values")
    picked = pick_columns(name, [str(label) for label in header], wanted, optional)
    columns = {column: _to_arrow(frame[header[at]]) for column, at in picked.items()}
    if len(sizes := {len(cells) for cells in columns.values()}) > 1:
        raise UserError(f"{name}: its columns have {sorted(sizes)} rows; make them equally long")
    size = max(sizes, default=0)
    return make_table(name, columns, size, lambda row: f"{name}: row {row + 1}", source)


def _to_arrow(cells: Any) -> pa.Array:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    try:
        return pa.array(list(cells) if getattr(cells, "ndim", 1) > 1 else cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(_as_text(cells), TEXT)


def _as_text(cells: Iterable[Any]) -> Iterator[str | None]:
    """A column of mixed types."""
    for cell in cells:
        if isinstance(cell, float):
            yield None if cell != cell else repr(float(cell)).removesuffix(".0")
        elif cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # pandas' own gaps.
            yield None
        else:
            yield cell.hex() if isinstance(cell, bytes) else str(cell)


def is_sqlite(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


@contextmanager
def open_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UserError(f"{path}: cannot be read ({error}); check the database") from None


def _read_sqlite(
    path: Path, table: str, source: Source, wanted: Names | None, optional: Names
) -> Table:
    def quoted(identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    name = f"{path}: table {table}"
    with open_sqlite(path) as connection:
        cursor = connection.execute(f"SELECT * FROM {quoted(table)} LIMIT 0")
        header = [column[0] for column in cursor.description]
        picked = pick_columns(name, header, wanted, optional)
        chosen = ", ".join(quoted(header[at]) for at in picked.values())
        # Without NOT INDEXED, the order of the rows would depend on the columns chosen.
        rows = connection.execute(f"SELECT {chosen} FROM {quoted(table)} NOT INDEXED").fetchall()
    columns = {column: _to_arrow([row[i] for row in rows]) for i, column in enumerate(picked)}
    return make_table(name, columns, len(rows), lambda row: f"{name}, row {row + 1}", source)
