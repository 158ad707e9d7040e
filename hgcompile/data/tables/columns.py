"""Columns that remember where their rows came from, so that any cell can be blamed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from multiprocessing.pool import ThreadPool
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key, Source
from hgcompile.data.tables.engine import connect
from hgcompile.data.tables.spelling import hex_texts, uuid_texts, without_point_zero
from hgcompile.errors import UserError, suggest

TEXT = pa.large_string()
NULL = "\\N"  # How database dumps write a missing value.
JOINT = "\0"  # Between the parts of a composite id, in memory.
JOINED_FROM = 2**19  # So many ids are found faster by a join, on every core, than by Arrow.
MAX_PROBLEMS = 20
BLOCK = 2**16  # Rows at a time, where a whole column's copy would cost more than the work on it.


class NoColumn(UserError):
    """A table lacks columns that were asked for, of which `column` is the first."""

    def __init__(self, *problems: str, column: str = "") -> None:
        super().__init__(*problems)
        self.column = column


@dataclass(frozen=True)
class Table:
    """Cells of text are trimmed, and missing cells are null."""

    name: str
    columns: Mapping[str, pa.Array]
    size: int
    locate: Callable[[int], str]  # From a row's number to `file:line`, or the like.
    source: Source
    remedy: str | None = None  # In place of those that name a key, where no key can be set.

    def take(self, rows: np.ndarray) -> "Table":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        locate = self.locate  # Not `self`, which would keep the other rows in memory.
        return replace(
            self, columns=columns, size=len(rows), locate=lambda row: locate(int(rows[row]))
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
        cause, _, remedy = problem.partition("; ")
        if self.remedy and "`" in remedy:
            problem = f"{cause}; {self.remedy}"
        more = np.count_nonzero(wrong) - 1
        others = f" ({more:,} more like it)" if more else ""
        return UserError(f"{self.locate(row)}: {cells} {problem}{others}")

    def text(self, column: str) -> pa.Array:
        """Any column as text. A whole float loses its `.0`: frames hold ids with gaps as floats."""
        cells = self.columns[column]
        if pa.types.is_nested(cells.type) or pa.types.is_interval(cells.type):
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
        return join([self._id_text(column) for column in key])

    def _id_text(self, column: str) -> pa.Array:
        """Databases keep whole ids as decimals, which have a fraction of zeros."""
        cells = self.columns[column]
        if not pa.types.is_decimal(cells.type):
            return self.text(column)
        texts = pa.array(
            [cell if cell is None else f"{cell:f}" for cell in cells.to_pylist()], TEXT
        )
        whole = without_point_zero(texts)
        return texts if pc.match_substring(whole, ".").true_count else whole


def make_table(
    name: str,
    columns: Mapping[str, pa.Array],
    size: int,
    locate: Callable[[int], str],
    source: Source,
) -> Table:
    if size < BLOCK:
        cleaned = [clean(cells, source) for cells in columns.values()]
    else:
        # Arrow gives an array one core. Unlike an executor, a pool outlives the main thread.
        with ThreadPool(min(len(columns), pa.cpu_count()) or 1) as threads:
            cleaned = threads.map(lambda cells: clean(cells, source), columns.values())
    return Table(name, dict(zip(columns, cleaned, strict=True)), size, locate, source)


def stack(tables: Sequence[Table], name: str | None = None) -> Table:
    """One table after another. A column that some lack is missing in their rows."""
    if len(tables) == 1:
        return tables[0]
    names = dict.fromkeys(column for table in tables for column in table.columns)
    columns = {column: _stacked(tables, column) for column in names}
    starts, locators = np.cumsum([0, *(t.size for t in tables)]), [t.locate for t in tables]

    def locate(row: int) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        return locators[at](row - int(starts[at]))

    name = name or ", ".join(table.name for table in tables)
    return Table(name, columns, int(starts[-1]), locate, tables[0].source)


def _stacked(tables: Sequence[Table], column: str) -> pa.Array:
    """In a type that holds every table's cells, or else as text."""
    filled = [column in t.columns and t.columns[column].null_count < t.size for t in tables]
    kinds = {table.columns[column].type for table in compress(tables, filled)} or {TEXT}

    def parts(kind: pa.DataType) -> Iterator[pa.Array]:
        for table, is_filled in zip(tables, filled, strict=True):
            if not is_filled:
                yield pa.nulls(table.size, kind)
            else:
                yield table.text(column) if kind == TEXT else table.columns[column].cast(kind)

    try:
        schemas = [pa.schema([("cells", kind)]) for kind in kinds]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        return pa.concat_arrays(list(parts(common)))
    except pa.ArrowException:
        return pa.concat_arrays(list(parts(TEXT)))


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
        wanted, optional = [name.strip() for name in header if name.strip()], ()
    places: dict[str, list[int]] = {}
    for at, name in enumerate(header):
        places.setdefault(fold(name), []).append(at)
    picked, problems = {}, {}
    for name in dict.fromkeys([*wanted, *(name for name in optional if fold(name) in places)]):
        alike = places.get(fold(name), [])
        found = [at for at in alike if header[at].strip() == name.strip()] or alike
        if len(found) == 1:
            picked[name] = found[0]
        elif found:
            problems[name] = f"{len(found)} columns are called {name!r}; rename all but one"
        elif len(problems) < MAX_PROBLEMS:
            shown = [other[:100] for other in header[:10_000]]
            problems[name] = f"there is no column {name!r}; {suggest(name, shown)}"
    if problems:
        raise NoColumn(*(f"{where}: {p}" for p in problems.values()), column=next(iter(problems)))
    return picked


def fold(name: str) -> str:
    return normalize("NFC", name.strip().casefold())


def clean(cells: pa.Array, source: Source) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.ExtensionArray):
        is_uuid = cells.type.extension_name == "arrow.uuid"
        cells = uuid_texts(cells) if is_uuid else cells.storage
    if cells.type == pa.float16():  # Few of Arrow's functions take these.
        cells = cells.cast(pa.float32())
    kind = cells.type
    if pa.types.is_floating(kind):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(
        kind
    ):
        return hex_texts(cells)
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
