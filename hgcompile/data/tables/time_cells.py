"""What a column of times says of each row: a moment, or only a day; in which zone, if in any."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.tables.cells import may_be_unix, read_times, try_numbers
from hgcompile.data.tables.columns import TEXT, Table
from hgcompile.data.tables.dates import (
    DAY,
    HAS_ZONE,
    ISO_DATE,
    PER_SECOND,
    from_zone,
    in_seconds,
    to_zone,
)

MIDNIGHT = r"[ T]00:00(:00(\.0+)?)? *([^:.0-9]|$)"


class When(NamedTuple):
    """Each row happened from `start` to `end`: they are equal for a timestamp, and a day apart for
    a date. NaN where a time is missing."""

    start: np.ndarray
    end: np.ndarray

    def take(self, rows: np.ndarray) -> "When":
        return When(self.start[rows], self.end[rows])


@dataclass(frozen=True)
class TimeCells:
    values: np.ndarray  # Plain numbers, or seconds since 1970 as if cells with no zone were in UTC.
    are_dates: bool  # Whether they were written as dates, or have a `time_unit`.
    zoned: np.ndarray  # The cells that have a zone. Unix time has one.
    midnight: np.ndarray  # Those at the start of a day.
    dated: np.ndarray  # Those that are written with no time of day.
    period: str = "D"  # What these stand for, as NumPy names it: a day, a month or a year.

    @property
    def are_seconds(self) -> bool:
        return self.are_dates or bool(self.zoned.any())

    def pads_dates(self) -> bool:
        """Whether 00:00 stands for an unknown time of day, as data frames and sheets write it."""
        if not (padded := np.count_nonzero(self.midnight & ~self.dated)):
            return False
        others = self.values[~self.midnight & ~np.isnan(self.values)]
        commonest = np.bincount((others % DAY // 60).astype(np.int64)).max(initial=0)
        return bool(not commonest or padded > 3 * commonest + 5)

    def when(self, zone: str | None, pads_dates: bool = False) -> When:
        """In UTC, with `zone` for the cells that have none."""
        start = end = self.values
        if (days := self.midnight if pads_dates else self.dated).any():
            end = start + DAY * days
        if self.period != "D":
            first = start[self.dated].astype("datetime64[s]").astype(f"datetime64[{self.period}]")
            end = end.copy()
            end[self.dated] = (first + 1).astype("datetime64[s]").astype(np.float64)
        if zone is None or not self.are_dates:
            return When(start, end)
        # An hour that the clocks repeat may be either.
        start, end = from_zone(start, zone), from_zone(end, zone, ambiguous="latest")
        return When(*np.where(self.zoned, self.when(None, pads_dates), (start, end)))


def read_time_cells(table: Table, column: str) -> TimeCells:
    values, are_dates = read_times(table, column)
    cells, layout = table.columns[column], table.source.date_format or ""
    known, midnight, none = ~np.isnan(values), values % DAY == 0, np.zeros(len(values), dtype=bool)
    if not known.any() or not (are_dates or may_be_unix(values)):
        return TimeCells(values, are_dates, none, none, none)
    if pa.types.is_timestamp(cells.type):
        midnight = to_zone(values, cells.type.tz) % DAY == 0
        return TimeCells(values, True, known if cells.type.tz else none, midnight, none)
    if pa.types.is_date(cells.type):
        return TimeCells(values, True, none, known, known)

    first, unit = int(known.argmax()), table.source.time_unit or "seconds"
    number = try_numbers(cells[first : first + 1], table.source.decimal)
    if unit in PER_SECOND and in_seconds(number, unit)[0] == values[first]:
        return TimeCells(values, are_dates, known, midnight, none)
    texts = cells.cast(TEXT)

    def matching(pattern: str) -> np.ndarray:
        found = pc.match_substring_regex(texts, pattern).fill_null(False)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    laid_out = known & ~matching(ISO_DATE) if layout else none
    has_clock, zoned = matching(":|^[0-9]{12}") | (laid_out & ("%H" in layout)), none
    if has_clock.any():
        zoned = np.where(laid_out, "%z" in layout.lower(), matching(HAS_ZONE))
    if zoned.any():
        midnight = np.where(zoned, matching(MIDNIGHT), midnight)
    period = "D"
    if (laid_out == known).all() and np.isnan(values[~midnight]).all():
        period = _period(layout, values[known])
    return TimeCells(values, True, zoned, midnight, midnight & ~has_clock, period)


def _period(layout: str, values: np.ndarray) -> str:
    """A layout with no day gives months, or years. It may be meant for other columns, though."""
    if re.search("%-?[djxc]", layout):
        return "D"
    period, stamps = "M" if re.search("%-?[mbB]", layout) else "Y", values.astype("datetime64[s]")
    return period if (stamps.astype(f"datetime64[{period}]") == stamps).all() else "D"
