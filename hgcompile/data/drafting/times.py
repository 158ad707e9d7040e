"""Which columns hold times, how they are written, and which of them dates a table's rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.drafting.names import says, subject, words
from hgcompile.data.tables.cells import try_numbers
from hgcompile.data.tables.columns import TEXT, Table, positions
from hgcompile.data.tables.dates import (
    YEAR,
    day_unit,
    in_seconds,
    likely_unit,
    packed_dates,
    try_dates,
)

NUMERIC_DATE = r"^[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{2,4}\b"

TIME_WORDS = {"date", "time", "timestamp", "datetime", "created", "at", "ts", "t", "when", "day"}
TIME_WORDS |= {"dt", "epoch", "cutoff", "ms"}
STEP_NAMES = (["t"], ["time"], ["timestamp"], ["step"], ["timestep"], ["time", "step"], ["ts"])
BEGINNINGS = {"hire", "hired", "signup", "joined", "join", "registered", "registration"}
BEGINNINGS |= {"founded", "opened", "release", "released", "published"}
# These say when something else happened than the row itself.
OTHER_TIMES = {"birth", "dob", "born", "death", "end", "last", "final", "updated", "update"}
OTHER_TIMES |= {"modified", "expiry", "expires", "due", "until", "closed", "deleted", "shipped"}


@dataclass(frozen=True)
class Stamps:
    """A column of times. Dates and years are in seconds since 1970; steps are as they stand."""

    column: str
    values: np.ndarray  # NaN where a cell is missing.
    scale: Literal["date", "year", "step"]
    needs: Mapping[str, Any] = field(default_factory=dict)  # The keys that read it as dates.


def find_stamps(table: Table, columns: Iterable[str]) -> dict[str, Stamps]:
    found = (_stamps(table, column) for column in columns)
    return {stamps.column: stamps for stamps in found if stamps is not None}


def _stamps(table: Table, column: str) -> Stamps | None:
    cells = table.columns[column]
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Stamps(column, try_dates(cells, None), "date")
    if pa.types.is_temporal(cells.type) or pa.types.is_binary(cells.type):
        return None
    texts = cells.cast(TEXT)
    values = pc.unique(texts).drop_null()
    if not len(values):
        return None

    def spread(times: np.ndarray) -> np.ndarray:
        return np.append(times, np.nan)[positions(texts, values)]

    def all_match(pattern: str) -> bool:
        return not pc.match_substring_regex(values, pattern).false_count

    numbers = try_numbers(values, ".")
    if np.isnan(numbers).any():
        layouts = _layouts(values[0].as_py()) if all_match(NUMERIC_DATE) else [None]
        readings = [(layout, try_dates(values, layout)) for layout in layouts if all_match(r"\d\d")]
        readings = [(layout, dates) for layout, dates in readings if not np.isnan(dates).any()]
        if len(readings) != 1:
            return None
        layout, dates = readings[0]
        return Stamps(column, spread(dates), "date", {"date_format": layout} if layout else {})

    low, high, is_whole = numbers.min(), numbers.max(), not (numbers % 1).any()
    if says(column, {"year", "season", "yr"}) and is_whole and low >= 1000 and high < 2300:
        return Stamps(column, spread((numbers - 1970) * YEAR), "year", {"date_format": "%Y"})
    if not says(column, TIME_WORDS | BEGINNINGS) and words(column) not in STEP_NAMES:
        return None
    if (packed := packed_dates(numbers)) is not None:
        return Stamps(column, spread(packed), "date")
    if all_match("^[0-9]{6}$") and says(column, {"date", "day", "dt"} | BEGINNINGS):
        # Where several layouts fit, a wrong one takes days for years, and spans decades.
        are_months = 1900_00 < low <= high < 2100_00 and (numbers % 100 <= 12).all()
        packings = ["%Y%m"] if are_months else ["%y%m%d", "%d%m%y", "%m%d%y"]
        readings = [(layout, try_dates(values, layout)) for layout in packings]
        if readings := [reading for reading in readings if not np.isnan(reading[1]).any()]:
            layout, dates = min(readings, key=lambda reading: np.ptp(reading[1]))
            return Stamps(column, spread(dates), "date", {"date_format": layout})
    unit = likely_unit(low)
    if unit and unit == likely_unit(high) and (unit != "excel" or says(column, {"date", "day"})):
        unit = day_unit(numbers) or unit
        return Stamps(column, spread(in_seconds(numbers, unit)), "date", {"time_unit": unit})
    is_step = words(column) in STEP_NAMES and is_whole and len(values) > 2
    return Stamps(column, spread(numbers), "step") if is_step else None


def _layouts(example: str) -> list[str | None]:
    """The two readings of a date such as 01/02/2024, with or without a time of day."""
    date, _, clock = example.partition(" ")
    mark = next(character for character in date if not character.isdigit())
    year = "%Y" if len(date.rpartition(mark)[2]) == 4 else "%y"
    hours = ["", " %H:%M", " %H:%M:%S"][min(clock.count(":"), 2)]
    return [mark.join([*order, year]) + hours for order in (("%d", "%m"), ("%m", "%d"))]


def row_time(stamps: Mapping[str, Stamps], key: tuple[str, ...] | None) -> Stamps | None:
    """The column that says when each row came to exist. An edge's table has no `key`."""

    def fits(found: Stamps) -> bool:
        column = found.column
        if np.isnan(found.values).any() or says(column, OTHER_TIMES) or key == (column,):
            return False
        if found.scale == "date":
            return key is None or says(column, TIME_WORDS | BEGINNINGS)
        is_plain = found.scale == "step" or subject(column) in (["year"], ["season"], ["yr"])
        return is_plain and (key is None or column in key)

    def merit(found: Stamps) -> tuple[bool, bool, float]:
        is_named = says(found.column, TIME_WORDS) or found.scale == "year"
        return is_named, found.scale == "date", -float(found.values.mean())

    return max(filter(fits, stamps.values()), key=merit, default=None)


def is_later(found: Stamps, when: np.ndarray, slack: float) -> bool:
    """Whether the column often holds a time after `when`, which was not known at `when`."""
    both = np.isfinite(found.values) & np.isfinite(when)
    late = found.values[both] > when[both] + slack
    return found.scale != "step" and late.sum() > both.sum() / 10
