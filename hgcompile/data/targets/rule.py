"""The rule against leaks: an example sees a value only if it was certainly known before it.

This file decides from when each row and each label is known, so training only compares times.
Where the data cannot say, `questions.py` asks.
"""

import numpy as np

from hgcompile.blueprint.forecast import Span
from hgcompile.blueprint.schema import Relation
from hgcompile.data.dataset import TRAIN
from hgcompile.data.request import Request
from hgcompile.data.tables.columns import positions
from hgcompile.data.tables.dates import next_midnight
from hgcompile.data.tables.linking import ROW, Linked
from hgcompile.data.tables.time_cells import When, read_time_cells
from hgcompile.data.tables.timing import ALWAYS, Times, home_slots, share_a_table, zone_of
from hgcompile.data.targets.moments import Clock, shifted

NEVER = np.inf


def after(when: When) -> np.ndarray:
    """The first time that is certainly later: the end of a date's day, or just after a moment."""
    return np.asarray(np.maximum(np.nextafter(when.start, np.inf), when.end))


def seen_times(request: Request, linked: Linked, times: Times) -> dict[str, np.ndarray]:
    """For each type with times, from when other examples may see each row."""
    schema, task = request.blueprint.schema, request.task
    seen = {name: _seen_from(request, name, when) for name, when in times.happened.items()}
    for name in times.exists.keys() - seen.keys():  # Nodes with no table.
        seen[name] = np.where(is_trusted(request, name), times.exists[name], NEVER)
    for edge in (edge for edge in schema.edges if edge.name in seen):
        seen[edge.name] = np.maximum(seen[edge.name], _ends_seen(request, linked, times, edge))
        if request.is_target(edge.name) or task.predict == "link":  # It may hold the answer.
            seen[edge.name] = np.maximum(
                seen[edge.name], np.nextafter(times.exists[edge.name], np.inf)
            )
    for edge in schema.edges:  # An edge that is seen shows that its ends exist.
        for node_type, nodes in zip(edge.slots, linked.edges[edge.name], strict=True):
            if node_type in seen:
                np.minimum.at(seen[node_type], nodes, seen.get(edge.name, ALWAYS))
    return seen


def _seen_from(request: Request, name: str, when: When) -> np.ndarray:
    if is_trusted(request, name):
        return when.start.copy()
    if not request.task.forecast:
        return after(when)
    # A forecast at `t` sees the rows at `t`. Where all times are dates, `t` is a whole day.
    return (when.start if request.fitted.get("only_dates") else when.end).copy()


def _ends_seen(request: Request, linked: Linked, times: Times, edge: Relation) -> np.ndarray:
    """An edge that is earlier than an end waits for it."""
    start = times.happened[edge.name].start
    latest = np.full(len(start), ALWAYS)
    for node_type, nodes in zip(edge.slots, linked.edges[edge.name], strict=True):
        if node_type in times.written:
            end = times.written[node_type].take(nodes)
            waited = np.where(end.start > start, _seen_from(request, node_type, end), ALWAYS)
            latest = np.maximum(latest, waited)
    return latest


def is_trusted(request: Request, name: str) -> bool:
    """An edge that has the table and the time of a node is trusted with it."""
    slot, trusted = home_slots(request).get(name), request.task.trusted
    if slot is not None and request.source(name).time is None:
        return name in trusted or request.blueprint.schema.types[name].slots[slot] in trusted
    return name in trusted


def example_times(request: Request, times: Times) -> dict[str, np.ndarray]:
    """A label is asked about at the start of its row's own time, and a link once its ends exist."""
    if request.task.predict == "link" or not request.blueprint.is_timed:
        return times.exists
    return {name: when.start for name, when in times.happened.items()}


def label_times(request: Request, linked: Linked, times: Times) -> np.ndarray:
    """From when each label of a table may be fed in: never, unless `known_after` says when."""
    name, known_after = str(request.task.target), request.task.known_after
    when, table = times.happened[name], linked.tables[name]
    if is_trusted(request, name):
        when = When(when.start, when.start)
    if isinstance(known_after, Span):
        where = request.blueprint.where("task", "known_after")
        Clock.of(request.fitted).check(known_after, where)
        return after(When(*(shifted(time, known_after) for time in when)))
    if known_after is None or known_after not in table.columns:
        return np.full(table.size, NEVER)
    cells = read_time_cells(table, known_after)
    if request.fitting:
        request.fitted["known_padded"] = cells.pads_dates()
    settled = cells.when(zone_of(request, name), request.fitted["known_padded"])
    return np.asarray(np.maximum(np.nan_to_num(after(settled), nan=NEVER), after(when)))


def late_labels(part: np.ndarray, asked: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """If the parts are in order of time, the training labels that were not known at the cut."""
    cut = asked[part > TRAIN].min(initial=np.inf)
    is_in_order = asked[part == TRAIN].max(initial=-np.inf) <= cut < np.inf
    return (part == TRAIN) & (known > cut) if is_in_order else None


def window_times(request: Request, name: str, when: When, seen: np.ndarray) -> np.ndarray:
    """The time by which a forecast counts each row: it is in the label at `t` if that is in
    `(t, t + within]`. A row that is seen by `t` never is.

    A date beside timestamps counts just after the start of its day. So a forecast from within that
    day neither sees the row nor is asked about it, as it may lie on either side.
    """
    is_unsure = _seen_from(request, name, when) > when.start
    return np.minimum(np.where(is_unsure, np.nextafter(when.start, np.inf), when.start), seen)


def window_known(request: Request, name: str, when: When, closes: np.ndarray) -> np.ndarray:
    """A forecast's label is known when its window closes, or else the last day in it ends."""
    if request.fitting:
        request.fitted["dated_windows"] = bool((_seen_from(request, name, when) > when.start).any())
    if not request.fitted.get("dated_windows"):
        return closes
    return next_midnight(closes, zone_of(request, name))


def own_rows(
    request: Request, linked: Linked, times: Times, asked: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """`Target.own` and `Target.own_slots`: an example sees what its own row of the table says."""
    schema, target, homes = request.blueprint.schema, str(request.task.target), home_slots(request)
    if request.fitting:
        request.fitted["own"] = [
            edge.name
            for edge in schema.edges
            if edge.name != target
            and edge.name in times.exists
            and share_a_table(request, linked, edge.name, target)
            and not is_trusted(request, edge.name)
        ]
    own = {}
    for name in request.fitted.get("own", ()):
        slot, edge = homes.get(name), schema.types[name]
        if slot is not None and edge.slots[slot] == target and not edge.symmetric:
            example = linked.edges[name][slot]
        else:
            example = positions(*(linked.tables[n].columns[ROW] for n in (name, target)))
        exists = times.exists[name] <= np.append(asked, ALWAYS)[example]
        own[name] = np.where(exists, example, -1)
    return own, {n: homes[n] for n in own if n in homes and not schema.types[n].symmetric}
