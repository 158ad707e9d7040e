"""When each row of a graph of tables came to exist, and the split by time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.dataset import UNUSED
from hgcompile.data.request import Request, count
from hgcompile.data.tables.cells import may_be_unix, read_like_times, read_times
from hgcompile.data.tables.linking import Linked
from hgcompile.data.tables.scales import check_scales
from hgcompile.data.targets.moments import Clock, extent
from hgcompile.data.targets.splits import time_cuts

ALWAYS = -np.inf  # The time of a row that nothing dates.


def row_times(request: Request, linked: Linked) -> dict[str, np.ndarray]:
    """The times of the types that have any.

    An edge is no earlier than its ends, and a node with no table is as early as its first edge.
    """
    schema, times = request.blueprint.schema, _own_times(request, linked)
    dated_nodes = set(times) & set(linked.ids)
    for edge in schema.edges:
        for slot, node_type in enumerate(edge.slots):
            if node_type in dated_nodes:
                of_ends = times[node_type][linked.edges[edge.name][slot]]
                times[edge.name] = np.maximum(times.get(edge.name, ALWAYS), of_ends)
    for node_type in set(linked.ids) - set(linked.tables):
        uses = [(e.name, i) for e in schema.edges for i, s in enumerate(e.slots) if s == node_type]
        if any(name in times for name, _ in uses):
            first = np.full(len(linked.ids[node_type]), np.inf)
            for name, slot in uses:
                np.minimum.at(first, linked.edges[name][slot], times.get(name, ALWAYS))
            if splits_by_time(request):  # Number them by time, so later rows renumber no node.
                ages = pa.table({"time": first, "id": linked.ids[node_type]})
                order = pc.sort_indices(
                    ages, [("time", "ascending"), ("id", "ascending")]
                ).to_numpy()
                first, linked.ids[node_type] = first[order], linked.ids[node_type].take(order)
                for name, slot in uses:
                    linked.edges[name][slot] = np.argsort(order)[linked.edges[name][slot]]
            times[node_type] = first
    return times


def splits_by_time(request: Request) -> bool:
    return request.blueprint.task is not None and request.task.split.by == "time"


def periods(
    request: Request, linked: Linked, times: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each row of every type, the first part of a time split in which it exists."""
    sizes = {name: len(ids) for name, ids in linked.ids.items()}
    sizes |= {name: index.shape[1] for name, index in linked.edges.items()}
    cuts = request.fitted["cuts"]
    return {
        name: np.searchsorted(cuts, times.get(name, np.full(size, ALWAYS))).astype(np.int8)
        for name, size in sizes.items()
    }


def target_times(request: Request, times: dict[str, np.ndarray]) -> np.ndarray:
    """Each unit's time."""
    for name in request.task.targets:
        if name not in times:
            why = "the split is by time" if splits_by_time(request) else "other targets have times"
            raise request.error(
                ("task", "split", "by"),
                f"{why}, but {name!r} has none; give it, or one of its ends, a `time`",
            )
    return request.of_targets(times)


def split_by_time(
    request: Request,
    linked: Linked,
    times: dict[str, np.ndarray],
    labelled: np.ndarray,
    copies: np.ndarray | None,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The target's parts, and every type's periods."""
    target, own = ", ".join(request.task.targets), target_times(request, times)
    again = np.zeros(len(labelled), dtype=bool)
    if copies is not None:  # A link is predicted when it first appears.
        first = np.full(copies.max(initial=-1) + 1, np.inf)
        np.minimum.at(first, copies, own)
        again = own > first[copies]
    cuts = time_cuts(request, own[labelled])
    period = periods(request, linked, times)
    part = request.of_targets(period)
    if copies is not None:
        again &= np.searchsorted(cuts, first[copies]) < part
        if again.any():
            repeats = count(int(again.sum()), "row")
            request.notes.append(
                f"{target}: {repeats} unused, as repeats of an earlier part's links"
            )
    part[again | ~labelled] = UNUSED
    show, split = Clock.of(request.fitted).show, request.task.split
    ends = [
        f"at {show(cut)}" if start is None else f"before {start}"
        for cut, start in zip(cuts, (split.valid_from, split.test_from), strict=True)
    ]
    request.notes.append(f"split by time: training ends {ends[0]}, validation {ends[1]}")
    return part, period


def _own_times(request: Request, linked: Linked) -> dict[str, np.ndarray]:
    times, dates, numbers = {}, [], []
    for name, table in linked.tables.items():
        if (column := table.source.time) is None:
            continue
        values, are_dates = read_times(table, column)
        if are_dates != request.fitted.get("dates", are_dates):
            read_like_times(table, column, Clock.of(request.fitted).seconds)
        missing = np.isnan(values)
        if missing.any() and splits_by_time(request) and request.fitting:
            raise table.blame(missing, column, "is missing, and the split is by time; give a time")
        # In newer data, a row with no time is one that is yet to happen.
        times[name] = np.where(missing, np.inf if splits_by_time(request) else ALWAYS, values)
        if are_dates and not missing.all():
            dates.append(name)
        elif not missing.all():
            numbers.append((name, float(np.median(values[~missing]))))
    check_scales(request, linked.tables, times)
    for name, middle in numbers:
        if dates and not 1e8 < middle < 1e10:
            raise request.error(
                ("data", "types", name, "time"),
                f"the times of {name!r} are numbers such as {middle:.0f}, which cannot be compared "
                f'with the dates of {dates[0]!r}; give it a `date_format`, such as "%Y" for years',
            )
    if request.fitting and (splits_by_time(request) or request.blueprint.is_timed):
        request.fitted["dates"] = bool(dates)
        request.fitted["seconds"] = bool(dates) or may_be_unix(np.array([m for _, m in numbers]))
    if not request.fitting and request.blueprint.is_timed and not request.task.forecast:
        # What is yet to happen does so right after all else, and can be asked about then.
        last = max([extent(*times.values())[1], *request.fitted.get("cuts", ())])
        times = {name: t.clip(max=np.nextafter(last, np.inf)) for name, t in times.items()}
    return times
