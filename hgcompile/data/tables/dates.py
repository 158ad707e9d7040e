"""Dates and times, as text and as numbers, to seconds since 1970 in UTC."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.tables.columns import TEXT
from hgcompile.data.tables.engine import MISTAKES, connect, reason
from hgcompile.errors import UserError

DAY = 86_400
YEAR = 365.2425 * DAY
ISO_DATE = r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}"
# Spellings that can mean only one day.
WORDED_DATES = [
    date.replace("%b", month) + clock
    for date in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
    for clock in ("", " %H:%M", " %H:%M:%S")
]
YEAR_100, YEAR_10000 = -59_011_459_200, 253_402_300_800
PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
EXCEL_1970 = 25_569

ZONE = r"[0-9]:[0-9]{2}(?:\.[0-9]+)? *(?:[AaPp][Mm] +)?(?P<zone>[A-Za-z]{3,5})(?: [0-9]{4})?$"
HAS_ZONE = r":[0-9]{2}(\.[0-9]+)?( ?[AaPp][Mm])? *([+-][0-9:]+|[Zz]|[A-Za-z]{3}[\w/+-]*)$"
# Hours from UTC. Any other abbreviation is refused: DuckDB takes BST for Bangladesh's time.
ZONES = {
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "AKDT": -8,
    "AKST": -9,
    "HST": -10,
}


def try_dates(cells: pa.Array, date_format: str | None, strict: bool = True) -> np.ndarray:
    """NaN where a cell is missing or is no date. `strict` doubts zones' names and short years."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        micros = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return micros.to_numpy(zero_copy_only=False) / 1e6
    if pa.types.is_nested(cells.type) or pa.types.is_interval(cells.type):
        return np.full(len(cells), np.nan)
    cells = cells.cast(TEXT)
    if re.fullmatch("(%[ymd]){3}|%[dm]%[dm]%Y", date_format or ""):
        cells = _with_leading_zeros(cells, 8 if "%Y" in str(date_format) else 6)
    zoned = _with_plain_zones(cells) if strict else cells
    texts = pa.table({"cell": zoned, "laid_out": zoned if "%Z" in (date_format or "") else cells})
    # `%Y` also takes the `24` of `01/02/24`, as the year 24.
    # Cast to TIMESTAMPTZ, a cell with no zone would take that of an earlier row in DuckDB 1.5.
    # That version also needs seconds before a zone.
    query = """SELECT coalesce(
        CASE WHEN own >= $first THEN own END,
        CASE WHEN NOT regexp_matches(cell, $iso) THEN CASE
            WHEN regexp_matches(cell, '[0-9]{4}($| )') THEN epoch(try_strptime(cell, $worded)) END
        WHEN regexp_matches(cell, $zoned) THEN epoch(try_cast(
            regexp_replace(cell, '([ T][0-9]+:[0-9]+)([^:0-9])', '\\1:00\\2') AS TIMESTAMPTZ))
        ELSE epoch(try_cast(cell AS TIMESTAMP)) END
    ) FROM (SELECT cell, epoch(try_strptime(laid_out, $own)::TIMESTAMPTZ) AS own FROM cells)"""
    values = {"own": date_format or "%Y-%m-%d %Y", "iso": ISO_DATE, "worded": WORDED_DATES}
    values["zoned"] = HAS_ZONE
    first = YEAR_100 if strict and date_format != "%Y" else -np.inf
    with connect() as connection:
        connection.register("cells", texts)
        try:
            seconds = connection.sql(query, params={**values, "first": first}).to_arrow_table()[0]
        except MISTAKES as error:
            raise UserError(
                f"`date_format: {date_format}` cannot be used ({reason(error)}); "
                "write one like %d/%m/%Y"
            ) from None
    return seconds.to_numpy()


def _with_leading_zeros(texts: pa.Array, width: int) -> pa.Array:
    """`050101` becomes `50101` wherever it is stored as a number."""
    is_short = pc.match_substring_regex(texts, f"^[0-9]{{{width - 3},{width - 1}}}$")
    return pc.if_else(is_short, pc.utf8_lpad(texts, width, "0"), texts)


def fitting_layouts(texts: pa.Array) -> list[str]:
    """The usual layouts that read all these cells: more than one if the cells do not tell."""
    clock = r"(?:([ T,]+)\d+:\d\d(:\d\d)?(\.\d+)?( ?[AaPp][Mm])?)?"
    shape = re.fullmatch(rf"(\d+)([-./ ])(\d+|[A-Za-z]{{3}})\2(\d+){clock}", texts[0].as_py())
    if shape is None:
        return []
    first, mark, middle, last, gap, second, fraction, noon = shape.groups("")
    year, month = "%Y" if 4 in (len(first), len(last)) else "%y", "%m" if middle.isdigit() else "%b"
    orders = [("%d", month, year), *([("%m", "%d", year)] * middle.isdigit())]
    orders = [(year, month, "%d")] if len(first) == 4 else orders
    time = f"{gap}{'%I' if noon else '%H'}:%M{second and ':%S'}{fraction and '.%f'}"
    time += noon and f"{noon[:-2]}%p"
    layouts = [mark.join(order) + (gap and time) for order in orders]
    return [layout for layout in layouts if not np.isnan(try_dates(texts, layout)).any()]


def zones_of(texts: pa.Array) -> pa.Array:
    """The abbreviation after each time of day, or null."""
    return pc.struct_field(pc.extract_regex(texts, ZONE), "zone")


def _with_plain_zones(texts: pa.Array) -> pa.Array:
    if not pc.match_substring_regex(texts, "[A-Za-z]{3}( [0-9]{4})?$").true_count:
        return texts
    zones = zones_of(texts)
    for zone in pc.unique(zones).drop_null().to_pylist():
        hours = ZONES.get(zone.upper())
        # These zones are named with the opposite sign.
        named = None if hours is None else pc.replace_substring(texts, zone, f"Etc/GMT{-hours:+}")
        if hours != 0:
            texts = pc.if_else(pc.equal(zones, zone).fill_null(False), named, texts)
    return texts


def from_zone(clock: np.ndarray, zone: str | None, ambiguous: str = "earliest") -> np.ndarray:
    """Times on the clocks of a zone, in UTC."""
    if zone in (None, "UTC"):
        return clock
    whole = _whole_seconds(clock)
    stamps = pa.array(whole, pa.timestamp("s"))
    found = pc.assume_timezone(stamps, zone, ambiguous=ambiguous, nonexistent="latest")
    return np.asarray(clock + (found.cast(pa.int64()).to_numpy() - whole))


def to_zone(times: np.ndarray, zone: str | None) -> np.ndarray:
    """The reverse of `from_zone`."""
    if zone in (None, "UTC"):
        return times
    whole = _whole_seconds(times)
    found = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone)))
    return np.asarray(times + (found.cast(pa.int64()).to_numpy() - whole))


def next_midnight(times: np.ndarray, zone: str | None) -> np.ndarray:
    """The first midnight of a zone that is no earlier than each time."""
    return from_zone(np.ceil(to_zone(times, zone) / DAY) * DAY, zone)


def _whole_seconds(times: np.ndarray) -> np.ndarray:
    return np.floor(np.where(np.isfinite(times), times, 0)).astype(np.int64)


def in_seconds(numbers: np.ndarray, unit: str) -> np.ndarray:
    """Numbers in a `time_unit`."""
    if unit in PER_SECOND:
        return numbers / PER_SECOND[unit]
    return np.round((numbers - (EXCEL_1970 if unit == "excel" else 0)) * DAY, 3)


def likely_unit(number: float) -> str | None:
    """The unit in which a number is a date of these decades."""
    units = (unit for unit, scale in PER_SECOND.items() if 1e8 < number / scale < 1e10)
    return next(units, "excel" if 15_000 < number < 60_000 else None)


def day_unit(numbers: np.ndarray) -> str | None:
    """The `time_unit` in which all these numbers count the days of these decades, if one does."""
    if not len(numbers) or numbers.min() < 10_000 or numbers.max() > 60_000:
        return None
    middle = np.median(numbers)
    return "excel" if middle > 30_000 else "days" if 15_000 < middle < EXCEL_1970 else None


def packed_dates(numbers: np.ndarray) -> np.ndarray | None:
    """The dates, if all but NaN are like `20231231`, or all like `20231231235959`."""
    known = ~np.isnan(numbers)
    seen = numbers[known]
    for layout, scale in (("%Y%m%d", 1e4), ("%Y%m%d%H%M", 1e8), ("%Y%m%d%H%M%S", 1e10)):
        if len(seen) and 1800 <= np.median(seen) / scale < 2100 and seen.max() / scale < 10_000:
            texts = pa.array(np.nan_to_num(numbers).astype(np.int64), mask=~known)
            seconds = try_dates(texts, layout)
            is_whole = (seen % 1 == 0).all() and seen.min() / scale >= 1000
            return seconds if is_whole and not np.isnan(seconds[known]).any() else None
    return None
