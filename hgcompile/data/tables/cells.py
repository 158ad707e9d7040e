"""Reading a column as numbers, times, lists or vectors. Nothing ambiguous is guessed."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import TEXT, Table, clean, is_known
from hgcompile.data.tables.dates import (
    DAY,
    HAS_ZONE,
    YEAR_100,
    YEAR_10000,
    ZONES,
    fitting_layouts,
    in_seconds,
    likely_unit,
    packed_dates,
    try_dates,
    zones_of,
)
from hgcompile.data.tables.lists import BRACKETED, bracketed_items
from hgcompile.data.tables.spelling import computed

NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
Reader = Callable[[Table, str], tuple[np.ndarray, bool]]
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
        remedy = "correct it, leave the cell empty, or list it under `data.missing`"
        if re.fullmatch(r"[-+]?[0-9]+([.,'\s][0-9]+)+", value):
            mark, remedies = value.rstrip("0123456789")[-1], []
            if mark == other and value.count(other) == 1:
                remedies.append(f'if {other!r} is its decimal mark, set `decimal: "{other}"`')
            if group := re.match(r"[-+]?[0-9]{1,3}([^0-9])[0-9]{3}(?![0-9])", value):
                entry = computed(column, f"replace({{}}, chr({ord(group[1])}), '')")
                remedies.append(f"if {group[1]!r} groups thousands, add `columns: {{{entry}}}`")
            remedy = "; ".join(remedies) or remedy
        raise table.blame(wrong, column, f"is not a number; {remedy}")
    return numbers


def read_times(table: Table, column: str) -> tuple[np.ndarray, bool]:
    """Plain numbers as they are, or dates in seconds; and whether they were dates."""
    cells, source = table.columns[column], table.source
    known, numbers = is_known(cells), try_numbers(cells, source.decimal)
    numeric = ~np.isnan(numbers)
    if source.date_format is None and numeric[known].all():
        return _numbered_times(table, column, numbers)
    dates = try_dates(cells, source.date_format)
    wrong = np.isnan(dates) & known
    if not wrong.any():
        return dates, True
    if wrong[known].all() and numeric[known].all():  # `date_format` is meant for other columns.
        return _numbered_times(table, column, numbers)
    if source.time_unit and numeric[wrong].all():  # As a sheet has, where a format was lost.
        counted, _ = _numbered_times(table, column, np.where(wrong, numbers, np.nan))
        return np.where(wrong, counted, dates), True
    if wrong[known].all() and numeric.any():
        wrong &= ~numeric
    raise table.blame(wrong, column, _date_problem(cells.filter(wrong), source))


def _numbered_times(table: Table, column: str, numbers: np.ndarray) -> tuple[np.ndarray, bool]:
    unit = table.source.time_unit
    if (packed := packed_dates(numbers)) is not None:
        return packed, True
    if unit is None:
        return numbers, False
    seconds = in_seconds(numbers, unit)
    if (wrong := (seconds < YEAR_100) | (seconds >= YEAR_10000)).any():
        other = likely_unit(numbers[wrong.argmax()])
        remedy = f"set `time_unit: {other}` for this type" if other else "correct it"
        raise table.blame(wrong, column, f"is no date under `time_unit: {unit}`; {remedy}")
    return seconds, True


def _date_problem(cells: pa.Array, source: Source) -> str:
    """Why the first of these cells is no date."""
    zone = zones_of(cells[:1])[0].as_py() if cells.type == TEXT else None
    if zone and zone.upper() not in ZONES:
        remedy = "write an offset such as +01:00, or a name such as Europe/London"
        return f"has the zone {zone}, which is not the same everywhere; {remedy}"
    if source.date_format and not np.isnan(try_dates(cells[:1], source.date_format, False)[0]):
        return "has a year of two digits; write %y for %Y in `date_format`"
    if layouts := fitting_layouts(cells) if cells.type == TEXT else []:
        keys = " or ".join(f'`date_format: "{layout}"`' for layout in layouts)
        return f"is not a date in a known layout; set {keys} for this type, or under `data`"
    remedy = "write it like 2024-01-31, list it under `missing`, or set a `date_format`"
    return f"is not a date; {remedy}"


def read_dates(table: Table, column: str) -> tuple[np.ndarray, bool]:
    """`read_times` for a column that is declared to hold dates."""
    times, are_dates = read_times(table, column)
    known = ~np.isnan(times)
    if are_dates or not known.any():
        return times, are_dates
    seen = times[known]
    if (unit := likely_unit(middle := float(np.median(seen)))) == "excel":
        problem = (
            "may be a spreadsheet's date, days since 1970 or a plain number; set "
            "`time_unit: excel` or `time_unit: days`, or make the feature a `number`"
        )
    elif 1800e4 <= middle < 2100e4 or (1800e2 <= middle < 2100e2 and (seen % 100 <= 31).all()):
        layouts = '"%Y%m%d"' if middle > 1e6 else '"%Y%m" or "%y%m%d"'
        if middle > 1e6:  # Blame a cell that is not like the others.
            known &= np.isnan(try_dates(table.columns[column], "%Y%m%d"))
        problem = f"is not clearly a date; correct it, or set a `date_format` such as {layouts}"
    elif unit in (None, "seconds"):
        return times, False
    else:
        return in_seconds(times, unit), True
    raise table.blame(known, column, problem)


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
    dates = as_dates(seconds, pc.match_substring(cells, ":").true_count > 0)
    if is_clock:
        return dates.cast(pa.time64("us"))
    return dates.cast(pa.timestamp("us", "UTC")) if all_match(HAS_ZONE) else dates


def as_dates(seconds: np.ndarray, has_hours: bool = False) -> pa.Array:
    """Days or, if any has a time of day, timestamps. Null for NaN."""
    missing, seconds = np.isnan(seconds), np.nan_to_num(seconds)
    stamps = pa.array(np.round(seconds * 1e6).astype(np.int64), pa.timestamp("us"), mask=missing)
    return stamps if has_hours or (seconds % DAY).any() else stamps.cast(pa.date32())


def may_be_unix(times: np.ndarray) -> bool:
    """Whether these numbers, NaN aside, look like seconds since 1970."""
    times = times[~np.isnan(times)]
    return bool(len(times) and 1e8 < np.median(times) < 1e10)


def read_like_times(
    table: Table, column: str, were_seconds: bool, read: Reader = read_times
) -> tuple[np.ndarray, bool]:
    """`read_times` for newer data, whose times must be on the scale that training's were on."""
    times, are_dates = read(table, column)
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
        cells = _split(table.text(column), separator)
    if pa.types.is_nested((items := pc.list_flatten(cells)).type):
        entry = computed(column, "[x.name for x in {}]", "names")
        problem = "holds lists or records, not single values; take them out first, as in "
        wrong = pc.list_value_length(cells).fill_null(0).to_numpy() > 0
        raise table.blame(wrong, column, f"{problem}`columns: {{{entry}}}`")
    items = clean(items, replace(table.source, missing=())).cast(TEXT)
    kept = pc.not_equal(items, "").fill_null(False)
    sizes = np.bincount(pc.list_parent_indices(cells).filter(kept), minlength=len(cells))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    return pa.LargeListArray.from_arrays(offsets, items.filter(kept), mask=cells.is_null())


def _split(texts: pa.Array, separator: str) -> pa.Array:
    if not pc.match_substring_regex(texts, BRACKETED).true_count:
        return pc.split_pattern(texts, separator)
    coded, lists = pc.dictionary_encode(texts), []
    marks = pc.match_substring_regex(coded.dictionary, BRACKETED).to_pylist()
    for text, is_bracketed in zip(coded.dictionary.to_pylist(), marks, strict=True):
        items = bracketed_items(text, separator) if is_bracketed else None
        lists.append(text.split(separator) if items is None else items)
    return pa.array(lists, pa.large_list(TEXT)).take(coded.indices)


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
