"""Where the times cannot say what was known when, `train` stops and asks.

Each question names its cause and the line of the blueprint that answers it. Loading goes on after
one, so that a single stop lists them all.
"""

from contextlib import suppress

import numpy as np

from hgcompile.blueprint.schema import Relation
from hgcompile.data.request import Request, count
from hgcompile.data.tables.cells import try_numbers
from hgcompile.data.tables.columns import Table, find_name, is_known
from hgcompile.data.tables.dates import DAY, YEAR, day_unit
from hgcompile.data.tables.linking import Linked
from hgcompile.data.tables.time_cells import When, read_time_cells
from hgcompile.data.tables.timing import UPCOMING, Times, home_slots, zone_of
from hgcompile.data.targets.moments import Clock, extent
from hgcompile.data.targets.rule import after, is_trusted
from hgcompile.errors import UserError

LATE_SHARE = 0.1  # More edges than this before one of their ends put that end's `time` in doubt.
FEW = 0.05  # Strays are at most this share of all times.
HANDFUL = 5
SAMPLE = 2_000  # Rows, from which a column is judged.
UNITS = {"excel": "a spreadsheet's dates", "days": "days since 1970"}


def ask_about_cells(request: Request, linked: Linked, times: Times) -> None:
    """Each `time` column by itself. Rows in doubt are set aside as yet to happen."""
    _ask_about_strays(request, linked, times)
    for name, cells in times.cells.items():
        table, missing = linked.tables[name], np.isnan(cells.values)
        column = str(table.source.time)
        if missing.any() and not request.splits_by_time:
            _warn_of_change(request, f"it saw the rows of {name} with no time from the start")
        if not request.fitting:
            continue
        if missing.any():
            remedy = f"give it a time, or {_dropping(table, name, 'IS NOT NULL')}"
            request.ask(table.blame(missing, column, f"is missing; {remedy}"))
        unit = None if cells.are_seconds else day_unit(cells.values[~missing])
        if unit and not request.trusts_time(name):
            problem = (
                f"looks like {UNITS[unit]}; if so, give {name!r} `time_unit: {unit}`, or if these "
                f"are plain numbers, {request.trusting(f'{name}.{column}')}"
            )
            request.ask(table.blame(~missing, column, problem))
    if request.fitting:
        _ask_about_zones(request, linked, times)


def ask_about_rows(request: Request, linked: Linked, times: Times) -> None:
    """Each type's rows beside those of the others, where examples have times."""
    are_comparable = not request.questions
    for edge in request.blueprint.schema.edges:
        if request.fitting:
            _ask_about_undated(request, linked, times, edge)
        if are_comparable and edge.name in times.happened:
            _ask_about_late_ends(request, linked, times, edge)
    for name, table in linked.tables.items() if request.fitting else ():
        if table.source.features and (when := _row_times(request, linked, times, name)):
            _ask_about_later_dates(request, linked, name, when)


def ask_about_labels(request: Request, table: Table, labelled: np.ndarray) -> None:
    """When the labels of timed examples become known."""
    task, train = request.task, request.blueprint.train
    for key in ("feed", "compatibility") if task.hides_labels else ():
        if getattr(train, key):
            problem = (
                "labels are fed in only once they are known, and nothing says when that is; add a "
                f"line such as `known_after: 30 days` under `task`, or remove `{key}`"
            )
            request.ask(request.error(("train", key), problem))
    if task.known_column and (gaps := labelled & ~is_known(table.columns[task.known_column])).any():
        problem = "is missing beside a label; say when that became known, or empty the label"
        request.ask(table.blame(gaps, task.known_column, problem))


def _ask_about_strays(request: Request, linked: Linked, times: Times) -> None:
    """A few rows far from the rest are mistypes or placeholders, and would set the data's end."""
    values = [cells.values[~np.isnan(cells.values)] for cells in times.cells.values()]
    clock = Clock.of(request.fitted)
    first, last = _span_of_the_rest(np.concatenate([[], *values]), clock.seconds)
    for name, cells in times.cells.items():
        table, column = linked.tables[name], str(request.source(name).time)
        early, late = cells.values < first, cells.values > last
        if early.sum() > max(1, 2 * FEW * table.size) or early.all():
            early[:] = False  # A table of old things, such as shops beside their orders.
        for stray, sign in ((early, ">"), (late, "<")):
            if not stray.any() or request.trusts_time(name):
                continue
            rows = np.flatnonzero(stray)
            nearest = rows[np.argmin(abs(cells.values[rows] - first))]
            bound = f"{try_numbers(table.columns[column][nearest:][:1], '.')[0]:.17g}"
            if bound == "nan":
                day = cells.values[nearest] // DAY + (1 if sign == ">" else 0)
                bound = f"'{np.datetime64(int(day), 'D')}'"
            remedy = "correct it, or remove the row"
            if request.fitting:
                remedy = f"correct it, or {_dropping(table, name, f'{sign} {bound}')}, "
                remedy += f"or if it is right, {request.trusting(f'{name}.{column}')}"
            span = f"the other times, which run from {clock.show(first)} to {clock.show(last)}"
            request.ask(table.blame(stray, column, f"lies far outside {span}; {remedy}"))
            times.written[name] = When(*np.where(stray, UPCOMING, times.written[name]))


def _span_of_the_rest(times: np.ndarray, are_seconds: bool) -> tuple[float, float]:
    """The first and last time, short of the strays."""
    year = YEAR if are_seconds else 1 if ((times > 1000) & (times < 10_000)).all() else np.inf
    if year < np.inf and (real := times < 9000 * year - 1970 * YEAR * are_seconds).any():
        times = times[real]  # However many they are, 9999 is a placeholder.
    first, last = _short_of_gaps(times, year)
    distinct = np.unique(times[times >= first])
    repeated = _short_of_gaps(distinct, year)[1]  # A placeholder counts once, however many have it.
    return first, min(last, repeated, _before_silence(times, distinct))


def _before_silence(times: np.ndarray, distinct: np.ndarray) -> float:
    """The last time, short of a handful that follow a gap far longer than any other."""
    if FEW * len(times) <= HANDFUL:
        return np.inf
    handful = np.sort(np.partition(times, -HANDFUL - 1)[-HANDFUL - 1 :])
    if not (few := int(FEW * len(rest := distinct[distinct <= handful[0]]))):
        return np.inf
    is_far = np.diff(handful) > max(10 * np.diff(rest[few:]).max(), np.ptp(rest[few:]) / 10)
    return float(handful[np.append(is_far, True).argmax()])


def _short_of_gaps(times: np.ndarray, year: float) -> tuple[float, float]:
    """The first and last time, short of a few that lie beyond a gap as long as all the rest."""
    if not (few := int(FEW * len(times))):
        return extent(times)
    times = np.partition(times, (few, -few - 1))
    low, high = np.sort(times[: few + 1]), np.sort(times[-few - 1 :])
    if low[-1] == high[0]:
        return extent(times)

    def reach(outwards: np.ndarray, other_end: float, share: float, years: int) -> float:
        gaps, spans = abs(np.diff(outwards)), abs(outwards[:-1] - other_end)
        is_far = (gaps > 10 * spans) | (gaps > np.maximum(share * spans, years * year))
        return float(outwards[np.append(is_far, True).argmax()])

    # Records often thin out towards the past, so a gap there must be longer.
    return reach(low[::-1], high[0], 1, 5), reach(high, low[-1], 0.5, 1)


def _dropping(table: Table, name: str, test: str) -> str:
    column = str(table.source.time).replace('"', '""')
    if table.source.where:
        return f'drop such rows by adding `AND "{column}" {test}` to the `where` of {name!r}'
    return f'drop such rows by giving {name!r} `where: ("{column}" {test})`'


def _ask_about_zones(request: Request, linked: Linked, times: Times) -> None:
    columns = {(name, str(request.source(name).time)): own for name, own in times.cells.items()}
    if column := request.task.known_column:
        name = str(request.task.target)
        columns[name, column] = read_time_cells(linked.tables[name], column)
    zoned = next((key for key, cells in columns.items() if cells.zoned.any()), None)
    for (name, column), cells in columns.items() if zoned else ():
        local = ~cells.zoned & ~np.isnan(cells.values)
        if zoned and local.any() and request.source(name).time_zone is None:
            other = linked.tables[zoned[0]].locate(int(columns[zoned].zoned.argmax()))
            problem = (
                f"has no zone, but the time at {other} has one; name its zone with a line such as "
                f"`time_zone: Europe/London` or `time_zone: UTC`, under `data` or for {name!r}"
            )
            request.ask(linked.tables[name].blame(local, column, problem))


def _ask_about_undated(request: Request, linked: Linked, times: Times, edge: Relation) -> None:
    """Nothing says that a row with no time is as old as the nodes that it names."""
    name, home = edge.name, home_slots(request).get(edge.name)
    if name in times.written or is_trusted(request, name) or not linked.tables[name].size:
        return
    if home is not None:  # It is a column of a node's table, and as old as that node.
        name = edge.slots[home]
        parents = set(edge.slots) - {name}
        is_child = any(node in times.written or request.is_target(node) for node in parents)
        if name in times.written or not is_child:
            return
    since = "as early as their ends" if edge.name in times.exists else "from the start"
    problem = (
        f"{name!r} has no `time`, so its rows would be seen {since}, even if they came later; "
        f"give it `time: COLUMN`, or if they were known by then, {request.trusting(name)}"
    )
    request.ask(request.type_error(name, problem))


def _ask_about_late_ends(request: Request, linked: Linked, times: Times, edge: Relation) -> None:
    passed, task = after(times.happened[edge.name]), request.task
    makes_labels = request.is_target(edge.name) and task.predict != "link"
    if task.forecast:
        makes_labels = task.forecast.of in (edge.name, *edge.slots)
    for node_type in (n for n in dict.fromkeys(edge.slots) if n in times.written):
        nodes = linked.edges[edge.name][[slot == node_type for slot in edge.slots]]
        starts = times.written[node_type].start[nodes]
        is_late = (starts >= passed) & (starts < UPCOMING)
        if not (late := int(is_late.any(0).sum())):
            continue
        table, rows = linked.tables[node_type], f"{count(late, 'row')} of {edge.name}"
        if makes_labels:
            _warn_of_change(request, f"it dated {rows} by their later {node_type}")
        if not request.fitting:
            continue
        column = str(table.source.time)
        if late <= LATE_SHARE * len(passed) or request.trusts(node_type, column):
            request.notes.append(f"{rows}: earlier than their {node_type}, and seen from its time")
            continue
        problem = (
            f"is later than rows that name it, as for {late / len(passed):.0%} of {edge.name}; "
            f"if it is not when each came to exist, remove `time: {column}` from {node_type!r}, "
            f"or to hide those rows until then, {request.trusting(f'{node_type}.{column}')}"
        )
        request.ask(table.blame(np.isin(np.arange(table.size), nodes[is_late]), column, problem))


def _row_times(request: Request, linked: Linked, times: Times, name: str) -> When | None:
    """A node with no time is seen with its first edge, at the latest."""
    if name in times.happened or name not in linked.ids:
        return times.happened.get(name)
    first = np.full((2, len(linked.ids[name])), np.inf)
    for edge in request.blueprint.schema.edges:
        for node_type, nodes in zip(edge.slots, linked.edges[edge.name], strict=True):
            if node_type == name and edge.name in times.happened:
                for earliest, theirs in zip(first, times.happened[edge.name], strict=True):
                    np.minimum.at(earliest, nodes, theirs)
    return When(*first)


def _ask_about_later_dates(request: Request, linked: Linked, name: str, when: When) -> None:
    """A date that lies after its row's time was not known then, unless it is a plan."""
    table, derived = linked.tables[name], linked.derived[name]
    header, passed = list(table.columns), after(when)
    for feature, kind in table.source.features.items():
        inputs = derived.stored([feature]) if derived.steps([feature]) else []
        columns = [header[at] for column in inputs for at in find_name(column, header)]
        for column in [*columns, feature] if kind.kind == "date" else columns:
            if request.trusts(name, feature) or request.trusts(name, column):
                continue
            rows = np.flatnonzero(is_known(table.columns[column]) & np.isfinite(passed))
            rows = rows[:: len(rows) // SAMPLE + 1]
            sample = table.take(rows)
            dates = _as_times(request, name, sample, column, column == feature)
            if 2 * (later := dates >= passed[rows]).sum() > len(rows):
                since = "its row's time" if table.source.time else "the row is first seen"
                use = "" if column == feature else f", and {feature!r} is computed from it"
                problem = (
                    f"is later than {since}, as {later.mean():.0%} are{use}; take {feature!r} out "
                    f"of the features of {name!r}, or if it was known by then, "
                    f"{request.trusting(f'{name}.{feature}')}"
                )
                request.ask(sample.blame(np.arange(len(rows)) == later.argmax(), column, problem))
                break


def _as_times(request: Request, name: str, table: Table, column: str, is_date: bool) -> np.ndarray:
    """A column on the clock of the rows' times, or NaN if it holds no times."""
    with suppress(UserError):
        cells, in_seconds = read_time_cells(table, column), request.fitted["seconds"]
        if cells.are_seconds and in_seconds:
            times = cells.when(zone_of(request, name)).start
            is_number = ~np.isnan(try_numbers(table.columns[column], table.source.decimal))
            # A large amount is no date, though it can be read as one.
            return np.where(is_date | ~is_number | (times < 80 * YEAR), times, np.nan)
        if is_date and not (cells.are_seconds or in_seconds):
            return cells.values
        if is_date and in_seconds and ((cells.values > 1000) & (cells.values < 3000)).all():
            return (cells.values - 1970) * YEAR - 2 * DAY  # Years, which do not all start evenly.
    return np.full(table.size, np.nan)


def _warn_of_change(request: Request, cause: str) -> None:
    """For a run that was trained on something that no key of the blueprint allows."""
    if request.fitted.get("trained_before_rule"):
        request.notes.append(f"warning: the run's answers have changed, as {cause}; train it again")
