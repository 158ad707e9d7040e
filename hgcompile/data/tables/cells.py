"""Reading a column as numbers, times, lists or vectors. Nothing ambiguous is guessed."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import TEXT, Table, connect, is_known
from hgcompile.errors import UserError

NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
ISO_DATE = r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}"
# Spellings that can mean only one day.
WORDED_DATES = [
    date.replace("%b", month)
    for date in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
]
LARGEST = float(np.finfo(np.float32).max)


def is_list(cells: pa.Array) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(cells.type) for test in tests)


def try_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    """float64, with NaN where a cell is missing or is no finite number."""
    if cells.type == TEXT:
        if decimal != ".":  # Beside a decimal comma, a point may group thousands.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), decimal, ".")
        try:
            cells = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
            cells = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None)
    elif pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
        return np.full(len(cells), np.nan)
    numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(abs(numbers) <= LARGEST, numbers, np.nan)


def read_numbers(table: Table, column: str) -> np.ndarray:
    """float64, with NaN where a cell is missing."""
    cells, decimal = table.columns[column], table.source.decimal
    numbers = try_numbers(cells, decimal)
    if (wrong := np.isnan(numbers) & is_known(cells)).any():
        value, other = str(cells[int(wrong.argmax())]), "," if decimal == "." else "."
        if other in value and any(map(str.isdigit, value)):
            remedy = f"write it without thousands separators or, if {other!r} is its decimal mark, "
            remedy += f'set `decimal: "{other}"` under `data`'
        else:
            remedy = "correct it, leave the cell empty, or list it under `data.missing`"
        raise table.blame(wrong, column, f"is not a number; {remedy}")
    return numbers


def try_dates(cells: pa.Array, date_format: str | None) -> np.ndarray:
    """Seconds since 1970 in UTC, with NaN where a cell is missing or is no date."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        micros = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return micros.to_numpy(zero_copy_only=False) / 1e6
    if pa.types.is_nested(cells.type):
        return np.full(len(cells), np.nan)
    query = """SELECT epoch(coalesce(
        try_strptime(cell, $own)::TIMESTAMPTZ,
        CASE WHEN regexp_matches(cell, $iso) THEN try_cast(cell AS TIMESTAMPTZ)
             WHEN regexp_matches(cell, '[0-9]{4}$') THEN try_strptime(cell, $worded) END
    )) FROM cells"""
    values = {"own": date_format or "%Y-%m-%d %Y", "iso": ISO_DATE, "worded": WORDED_DATES}
    with connect() as connection:
        connection.register("cells", pa.table({"cell": cells.cast(TEXT)}))
        try:
            seconds = connection.sql(query, params=values).to_arrow_table()[0]
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0]
            raise UserError(
                f"`date_format: {date_format}` cannot be used ({reason}); write one like %d/%m/%Y"
            ) from None
    return seconds.to_numpy()


def read_times(table: Table, column: str) -> tuple[np.ndarray, bool]:
    """Plain numbers as they are, or dates in seconds; and whether they were dates."""
    cells, source = table.columns[column], table.source
    known, numbers = is_known(cells), try_numbers(cells, source.decimal)
    numeric = ~np.isnan(numbers)
    if source.date_format is None and numeric[known].all():
        return numbers, False
    dates = try_dates(cells, source.date_format)
    wrong = np.isnan(dates) & known
    if not wrong.any():
        return dates, True
    if wrong[known].all() and numeric[known].all():
        return numbers, False  # `date_format` is meant for other columns.
    if wrong[known].all() and numeric.any():
        wrong &= ~numeric
    remedy = 'write it like 2024-01-31, or give its layout, such as `date_format: "%d/%m/%Y"`'
    raise table.blame(wrong, column, f"is not a date; {remedy}, under `data`")


def natural(cells: pa.Array, source: Source) -> pa.Array:
    """Text as the numbers, dates, times of day or truth values that all its cells spell, if any.

    A number that is too long to be held exactly is an id, and stays text.
    """
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    if cells.type != TEXT:
        return cells

    def all_match(pattern: str) -> bool:
        samples = (cells.drop_null()[:100], cells)
        return all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in samples)

    if all_match(r"^[+-]?[0-9]+$"):
        try:
            return pc.utf8_ltrim(cells, "+").cast(pa.int64())
        except pa.ArrowInvalid:
            return cells
    if all_match(r"^(?i:true|false)$"):
        return pc.equal(pc.utf8_lower(cells), "true")
    if not all_match("[0-9]"):
        return cells
    known = is_known(cells)
    if not np.isnan((numbers := try_numbers(cells, source.decimal))[known]).any():
        return pa.array(numbers, mask=~known)
    is_clock = all_match(r"^[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?$")
    texts = pc.utf8_replace_slice(cells, 0, 0, "1970-01-01 ") if is_clock else cells
    seconds = try_dates(texts, None if is_clock else source.date_format)
    if np.isnan(seconds[known]).any():
        return cells
    micros = pa.array(np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64), mask=~known)
    if is_clock:
        return micros.cast(pa.time64("us"))
    has_hours = pc.match_substring(cells, ":").true_count or (seconds[known] % 86_400).any()
    return micros.cast(pa.timestamp("us")).cast(pa.timestamp("us") if has_hours else pa.date32())


def may_be_unix(times: np.ndarray) -> bool:
    """Whether these numbers, NaN aside, look like seconds since 1970."""
    times = times[~np.isnan(times)]
    return bool(len(times) and 1e8 < np.median(times) < 1e10)


def read_like_times(table: Table, column: str, were_seconds: bool) -> tuple[np.ndarray, bool]:
    """`read_times` for newer data, whose times must be on the scale that training's were on."""
    times, are_dates = read_times(table, column)
    known = ~np.isnan(times)
    if known.any() and are_dates and not were_seconds:
        raise table.blame(known, column, "is a date, but training had numbers here; write those")
    if known.any() and were_seconds and not (are_dates or may_be_unix(times)):
        problem = "is a number, but training had dates here; write it like 2024-01-31"
        raise table.blame(known, column, problem)
    return times, are_dates


def read_lists(table: Table, column: str, separator: str) -> pa.Array:
    """Lists of trimmed, non-empty texts; null where the cell is missing."""
    cells = table.columns[column]
    if not is_list(cells):
        cells = pc.split_pattern(table.text(column), separator)
    items = pc.utf8_trim_whitespace(pc.list_flatten(cells).cast(TEXT))
    kept = pc.not_equal(items, "").fill_null(False)
    sizes = np.bincount(pc.list_parent_indices(cells).filter(kept), minlength=len(cells))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    return pa.LargeListArray.from_arrays(offsets, items.filter(kept), mask=cells.is_null())


def read_vectors(table: Table, column: str, width: int | None) -> np.ndarray:
    """A list column, or text such as `[0.5, 1]` or `0.5 1`. A missing cell gives zeros."""
    cells, decimal = table.columns[column], table.source.decimal
    if not is_list(cells):
        between = r"\s*[\s;|]\s*" if decimal == "," else r"\s*[\s;|,]\s*"
        cells = pc.split_pattern_regex(pc.utf8_trim(table.text(column), "[]() "), between)
    known = is_known(cells)
    sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
    if width is None:
        width = int(sizes[known][0]) if known.any() else 0
    if (wrong := known & (sizes != width)).any():
        problem = f"does not hold {width} numbers; give every row's vector the same length"
        raise table.blame(wrong, column, problem)
    items = pc.list_flatten(cells)
    items = items.cast(TEXT) if items.type == pa.string() else items
    vectors = np.zeros((len(cells), width), dtype=np.float32)
    vectors[known] = try_numbers(items, decimal).reshape(np.count_nonzero(known), width)
    if (wrong := np.isnan(vectors.sum(axis=1))).any():
        raise table.blame(wrong, column, "holds something that is not a number; correct it")
    return vectors
