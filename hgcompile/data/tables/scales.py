"""Times that are numbers must all count in one unit, or no row's past can be told."""

from collections.abc import Mapping

import numpy as np

from hgcompile.data.request import Request
from hgcompile.data.tables.cells import try_numbers
from hgcompile.data.tables.columns import Table
from hgcompile.data.tables.dates import day_unit, likely_unit
from hgcompile.data.tables.spelling import computed
from hgcompile.data.tables.time_cells import TimeCells

APART = 10  # Times are on two scales if the earliest of some is this many times the others' latest.
SMALLEST = 1000  # Times below it, such as 0, may just say that rows were always there.


def check_scales(
    request: Request, tables: Mapping[str, Table], cells: Mapping[str, TimeCells]
) -> None:
    """Stop if two types' times, or one type's and those that training had, cannot be compared."""
    spans, numbers, plain = {}, {}, {}
    for name, own in cells.items():
        table, values, known = tables[name], own.values, np.isfinite(own.values)
        column = str(table.source.time)
        if not known.any():
            continue
        first = int(known.argmax())
        spans[name] = values[known].min(), values[known].max()
        if np.isfinite(number := try_numbers(table.columns[column][first:][:1], ".")[0]):
            numbers[name] = number
            _refuse_mixed(table, column, values)
        if not own.are_seconds:
            plain[name] = values[known]
            if likely_unit(number) not in (None, "excel"):
                request.notes.append(
                    f"{name}: its times, such as {number:.0f}, are taken as plain numbers; "
                    f"if they are dates, give {_key(name, number)}"
                )
    trained = request.fitted.setdefault("earliest", {n: float(spans[n][0]) for n in numbers})
    for name in numbers.keys() & trained.keys():
        low, high = sorted((trained[name], spans[name][0]))
        if likely_unit(low) and high > 100 * low:
            raise request.error(
                ("data", "types", name, "time"),
                f"the times of {name!r} start at {spans[name][0]:.0f}, and in training they "
                f"started at {trained[name]:.0f}; write them in the same unit",
            )
    for early in spans:
        for late in spans:
            apart = spans[early][1] >= SMALLEST and APART * spans[early][1] < spans[late][0]
            if apart and (both := [name for name in (late, early) if name in numbers]):
                both = [name for name in both if not cells[name].are_dates] or both
                shown = [f"{numbers[n]:.0f}" if n in numbers else "dates" for n in (late, early)]
                raise request.error(
                    ("data", "types", both[0], "time"),
                    f"the times of {late!r} ({shown[0]}) and of {early!r} ({shown[1]}) cannot be "
                    f"on one scale; give {' and '.join(_key(n, numbers[n]) for n in both)}",
                )
    for dated in (name for name in spans if cells[name].are_dates):
        for name in plain:
            raise request.error(
                ("data", "types", name, "time"),
                f"the times of {name!r} are numbers such as {numbers[name]:.0f}, which cannot be "
                f"compared with the dates of {dated!r}; give {_key(name, numbers[name])}",
            )


def _key(name: str, number: float) -> str:
    if 1000 <= number < 3000:
        return f'{name!r} `date_format: "%Y"`'
    if unit := day_unit(np.array([number])) or likely_unit(number):
        return f"{name!r} `time_unit: {unit}`"
    return f"{name!r} a `time_unit` or a `date_format`"


def _refuse_mixed(table: Table, column: str, values: np.ndarray) -> None:
    """Seconds since 1970 in some rows, and a finer unit in the others."""
    seconds, finer = (values > 5e8) & (values < 5e9), values > 5e11
    if seconds.any() and finer.any() and not ((values >= 5e9) & ~finer).any():
        scale = 1000 ** round(np.log10(values[finer][0] / values[seconds][0]) / 3)
        entry = computed(column, f"if({{}} > 5e11, {{}} / {scale}, {{}})")
        raise table.blame(
            min(seconds, finer, key=np.count_nonzero),
            column,
            f"is not in the unit of the other rows; make all seconds with `columns: {{{entry}}}`",
        )
