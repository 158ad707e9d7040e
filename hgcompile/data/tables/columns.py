"""Columns that remember where their rows came from, so that any cell can be blamed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key, Source
from hgcompile.errors import UserError, suggest

TEXT = pa.large_string()
NULL = "\\N"  # How database dumps write a missing value.
JOINT = "\0"  # Between the parts of a composite id, in memory.
JOINED_FROM = 2**19  # So many ids are found faster by a join, on every core, than by Arrow.
BLOCK = 2**16  # Rows at a time, where a whole column's copy would cost more than the work on it.
SETTINGS = (
    "autoload_known_extensions = false",
    "python_enable_replacements = false",
    "temp_directory = ''",
    "arrow_large_buffer_size = true",
    "enable_progress_bar = false",
    "TimeZone = 'UTC'",
    "Calendar = 'gregorian'",
)


class NoColumn(UserError):
    """A table lacks columns that were asked for, of which `column` is the first."""

    column = ""


@dataclass(frozen=True)
class Table:
    """Cells of text are trimmed, and missing cells are null."""

    name: str
    columns: Mapping[str, pa.Array]
    size: int
    locate: Callable[[int], str]  # From a row's number to `file:line`, or the like.
    source: Source

    def take(self, rows: np.ndarray) -> "Table":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return replace(
            self, columns=columns, size=len(rows), locate=lambda row: self.locate(int(rows[row]))
        )

    def with_columns(self, columns: Mapping[str, pa.Array]) -> "Table":
        return replace(self, columns={**self.columns, **columns})

    def blame(self, wrong: np.ndarray, column: str | Key, problem: str) -> UserError:
        """The error for the first of the rows marked `wrong`: `file:line: column 'value' ...`."""
        row, names = int(np.argmax(wrong)), (column,) if isinstance(column, str) else column
        values = (self.columns[name][row].as_py() for name in names)
        cells = ", ".join(
            name if value is None else f"{name} {str(value)[:80]!r}"
            for name, value in zip(names, values, strict=True)
        )
        more = np.count_nonzero(wrong) - 1
        others = f" ({more:,} more like it)" if more else ""
        return UserError(f"{self.locate(row)}: {cells} {problem}{others}")

    def text(self, column: str) -> pa.Array:
        """Any column as text. A whole float loses its `.0`: frames hold ids with gaps as floats."""
        cells = self.columns[column]
        if pa.types.is_nested(cells.type):
            problem = "is not a single value; use another column"
            raise self.blame(is_known(cells), column, problem)
        if pa.types.is_floating(cells.type):
            numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
            exact = 2 ** (24 if cells.type == pa.float32() else 53)
            if (rounded := abs(numbers) >= exact).any():
                problem = "is too large for a float to hold exactly; store the column as text"
                raise self.blame(rounded, column, problem)
            whole = numbers == np.floor(numbers)
            integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
            return pc.if_else(whole, integers.cast(TEXT), cells.cast(TEXT))
        return cells.cast(TEXT)

    def ids(self, key: Key) -> pa.Array:
        """One text for each row, null if any part is missing."""
        return join([self.text(column) for column in key])


def make_table(
    name: str,
    columns: Mapping[str, pa.Array],
    size: int,
    locate: Callable[[int], str],
    source: Source,
) -> Table:
    # Arrow gives an array one core. Unlike an executor, this pool works after the main thread ends.
    with ThreadPool(min(len(columns), pa.cpu_count()) or 1) as threads:
        cleaned = threads.map(lambda cells: clean(cells, source), columns.values())
    return Table(name, dict(zip(columns, cleaned, strict=True)), size, locate, source)


def stack(tables: Sequence[Table]) -> Table:
    """One table after another. A column that some lack is missing in their rows."""
    if len(tables) == 1:
        return tables[0]
    columns = {}
    for name in dict.fromkeys(name for table in tables for name in table.columns):
        present = [table for table in tables if name in table.columns and table.size]
        kinds = {table.columns[name].type for table in present}
        kind = next(iter(kinds)) if len(kinds) == 1 else TEXT
        parts = []
        for table in tables:
            if name not in table.columns or not table.size:
                parts.append(pa.nulls(table.size, kind))
            else:
                parts.append(table.columns[name] if len(kinds) == 1 else table.text(name))
        columns[name] = pa.concat_arrays(parts)
    starts = np.cumsum([0, *(table.size for table in tables)])

    def locate(row: int) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        return tables[at].locate(row - int(starts[at]))

    names = ", ".join(table.name for table in tables)
    return Table(names, columns, int(starts[-1]), locate, tables[0].source)


def is_known(cells: pa.Array) -> np.ndarray:
    return cells.is_valid().to_numpy(zero_copy_only=False)


def join(parts: Sequence[pa.Array], joint: str = JOINT) -> pa.Array:
    if len(parts) == 1:
        return parts[0].cast(TEXT)
    return pc.binary_join_element_wise(*(p.cast(TEXT) for p in parts), pa.scalar(joint, TEXT))


def joined_ids(ids: pa.Array, joint: str = JOINT) -> pa.Array:
    """`Dataset.ids` of one type in the form of `Table.ids`."""
    return join(ids.flatten() if pa.types.is_struct(ids.type) else [ids], joint)


def parted_ids(ids: pa.Array, key: Key) -> pa.Array:
    """The reverse of `joined_ids`."""
    if len(key) == 1:
        return ids.cast(pa.string())
    parts = pc.split_pattern(ids, JOINT)
    fields = [pc.list_element(parts, i).cast(pa.string()) for i in range(len(key))]
    return pa.StructArray.from_arrays(fields, names=key)


@contextmanager
def connect(*settings: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """An empty database that downloads nothing, writes nothing and ignores the locale."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("".join(f"SET {setting};" for setting in (*SETTINGS, *settings)))
        yield connection


def positions(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """Each id's place in `among`, or -1."""
    among = among.cast(ids.type)
    if len(ids) < JOINED_FROM:
        return pc.index_in(ids, among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)
    found = np.full(len(ids), len(among))
    with connect() as connection:
        connection.register("ids", pa.table({"id": ids, "at_id": np.arange(len(ids))}))
        connection.register("among", pa.table({"id": among, "place": np.arange(len(among))}))
        joined = connection.sql("SELECT at_id, place FROM ids JOIN among USING (id)")
        for pairs in joined.to_arrow_reader(BLOCK):
            np.minimum.at(found, pairs["at_id"].to_numpy(), pairs["place"].to_numpy())
    found[found == len(among)] = -1
    return found


def find_name(name: str, names: Sequence[str]) -> list[int]:
    """The places of `name` in a header: as written or, failing that, whatever the case."""
    exact = [i for i, other in enumerate(names) if other.strip() == name.strip()]
    return exact or [i for i, other in enumerate(names) if fold(other) == fold(name)]


def pick_columns(
    where: str, header: Sequence[str], wanted: Sequence[str] | None, optional: Sequence[str]
) -> dict[str, int]:
    """Each column's place in the header. With `wanted` None, every column that has a name."""
    if wanted is None:
        wanted = [name.strip() for name in header if name.strip()]
    picked, problems = {}, []
    for name in dict.fromkeys([*wanted, *(name for name in optional if find_name(name, header))]):
        found = find_name(name, header)
        if len(found) == 1:
            picked[name] = found[0]
        elif found:
            problems.append(
                f"{where}: {len(found)} columns are called {name!r}; rename all but one"
            )
        else:
            problems.append(f"{where}: there is no column {name!r}; {suggest(name, header)}")
    if problems:
        error = NoColumn(*problems)
        error.column = next(name for name in [*wanted, *optional] if name not in picked)
        raise error
    return picked


def fold(name: str) -> str:
    return name.strip().casefold()


def clean(cells: pa.Array, source: Source) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    kind = cells.type
    if pa.types.is_floating(kind):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return pa.array([cell and cell.hex() for cell in cells.to_pylist()], TEXT)
    if kind in (pa.string(), TEXT, pa.string_view(), pa.null()):
        cells = _trimmed(cells.cast(TEXT))
        missing = pc.or_(pc.equal(cells, ""), pc.equal(cells, NULL))
    elif source.missing and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        missing = pa.repeat(False, len(cells))
    else:
        return cells
    if source.missing:
        missing = pc.or_(missing, pc.is_in(cells.cast(TEXT), pa.array(source.missing, TEXT)))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def _trimmed(cells: pa.Array) -> pa.Array:
    blocks = (cells.slice(start, BLOCK) for start in range(0, len(cells), BLOCK))
    tidy = all(pc.utf8_trim_whitespace(block).equals(block) for block in blocks)
    return cells if tidy else pc.utf8_trim_whitespace(cells)
