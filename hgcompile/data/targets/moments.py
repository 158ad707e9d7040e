"""The scale of a data set's times: the dates and spans that users write, as its numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hgcompile.blueprint.forecast import MONTHS, SECONDS, Span, parse_moment
from hgcompile.data.dataset import Dataset
from hgcompile.data.tables.cells import may_be_unix
from hgcompile.data.tables.dates import to_zone
from hgcompile.errors import UserError

DAY = SECONDS["day"]
MONTH = 365.2425 * DAY / 12  # On average.


@dataclass(frozen=True)
class Clock:
    """Times that were dates are seconds since 1970, and so may be times that were numbers."""

    dates: bool
    seconds: bool
    zone: str | None = None  # In which users write and read them.

    @staticmethod
    def of(fitted: Mapping[str, Any]) -> "Clock":
        """Runs of format 1 have no `seconds`, and only their cuts show the scale."""
        dates, cuts = fitted.get("dates", False), np.array(fitted.get("cuts", []))
        return Clock(dates, fitted.get("seconds", dates or may_be_unix(cuts)), fitted.get("zone"))

    def moment(self, text: str, where: str) -> float:
        if (parsed := parse_moment(text, self.zone)) is None:
            raise UserError(f"{where}: {text!r} is no time; write it like {self._example}")
        time, is_date = parsed
        if (is_date and not self.seconds) or (self.dates and not is_date):
            kinds = ("a date", "numbers") if is_date else ("a number", "dates")
            raise UserError(
                f"{where}: {text} is {kinds[0]}, but the data's times are {kinds[1]}; "
                f"write it like {self._example}"
            )
        return time

    def check(self, span: Span, where: str) -> None:
        if self.dates and span.unit is None and span.amount:
            raise UserError(f"{where}: the data's times are dates; give a unit, as in {span} days")
        if not self.seconds and span.unit is not None and span.amount:
            raise UserError(
                f"{where}: the data's times are plain numbers, so {span} means nothing; "
                "write a number on their scale, or give the times a `date_format`"
            )

    def show(self, time: float) -> str:
        if self.seconds and np.isfinite(time):
            local = round(to_zone(np.array([time]), self.zone)[0])
            return str(np.datetime64(local, "s")).removesuffix("T00:00:00")
        return f"{time:.15g}"

    def column(self, times: np.ndarray) -> pa.Array:
        """Times as the data has them: timestamps, or numbers."""
        unknown = ~np.isfinite(times)
        times = np.where(unknown, 0, times)
        if self.dates:
            unit, ticks = ("us", times * 1e6) if (times % 1).any() else ("s", times)
            kind = pa.timestamp(unit, None if self.zone == "UTC" else self.zone)
            return pa.array(ticks.round().astype(np.int64), kind, mask=unknown)
        is_whole = not (times % 1).any() and abs(times).max(initial=0) < 2**53
        return pa.array(times.astype(np.int64) if is_whole else times, mask=unknown)

    @property
    def _example(self) -> str:
        return "2024-01-31" if self.dates else "the numbers of the `time` columns"


def length(span: Span) -> float:
    """On the scale of the times. For months and years it is a mean."""
    if span.unit in MONTHS:
        return span.amount * MONTHS[span.unit] * MONTH
    return span.amount * SECONDS.get(span.unit or "", 1)


def shifted(times: np.ndarray | float, span: Span, steps: np.ndarray | int = 1) -> np.ndarray:
    """Months follow the calendar: one after 31 January is the last day of February."""
    times = np.asarray(times, dtype=np.float64)
    if span.unit not in MONTHS:
        return np.asarray(times + steps * length(span))
    days, within_day = np.divmod(np.where(np.isfinite(times), times, 0), DAY)
    day = days.astype(np.int64).astype("datetime64[D]")
    month = day.astype("datetime64[M]")
    later = month + np.multiply(steps, int(span.amount) * MONTHS[span.unit])
    moved = np.minimum(later + (day - month), (later + 1).astype("datetime64[D]") - 1)
    return np.where(np.isfinite(times), moved.astype(np.int64) * DAY + within_day, times)


def extent(*times: np.ndarray) -> tuple[float, float]:
    """The first and the last of these times, leaving out the infinite ones."""
    first = min((t.min(where=np.isfinite(t), initial=np.inf) for t in times), default=np.inf)
    last = max((t.max(where=np.isfinite(t), initial=-np.inf) for t in times), default=-np.inf)
    return float(first), float(last)


def asked_time(at: object, dataset: Dataset) -> float:
    """The time of `predict --at`, which may be text, a number or a date. Default: the last."""
    if at is not None:
        return Clock.of(dataset.fitted).moment(str(at), "--at")
    return extent(*dataset.times.values())[1]
