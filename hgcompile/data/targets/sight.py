"""What `train` says of the rows that a timed example sees."""

import numpy as np

from hgcompile.data.dataset import UNUSED, Dataset
from hgcompile.data.request import Request


def note_sight(request: Request, dataset: Dataset) -> None:
    target = dataset.target
    if target is None or not (dataset.period or target.times is not None):
        return
    if undated := [name for name in dataset.edges if name not in dataset.times]:
        request.notes.append(f"no time, so visible from the start: {', '.join(undated)}")
    if target.times is None:
        request.notes.append(
            "each example sees every row up to the end of its part, later ones too"
        )
        return
    known = "links" if request.task.predict == "link" else "labels"
    request.notes.append(f"each example sees the rows up to its own time, and earlier {known}")
    used = target.part != UNUSED
    if (share := float(_is_blind(request, dataset)[used].mean()) if used.any() else 0) > 0.5:
        remedy = "ask only about nodes that are `active`"
        if not request.task.forecast:
            remedy = "if the label is no forecast of later events, set `task.sees: part`"
        request.notes.append(
            f"warning: {share:.0%} of the examples see nothing, since their nodes are in no edge "
            f"by then; check the `time` columns, or {remedy}"
        )


def _is_blind(request: Request, dataset: Dataset) -> np.ndarray:
    target, schema = dataset.target, request.blueprint.schema
    assert target is not None and target.times is not None and target.known is not None
    times = dataset.times
    asked = request.by_target(target.times, dataset.edges)
    first = {n: np.full(len(dataset.ids[n]), np.inf) for t in asked for n in schema.types[t].slots}
    for edge in schema.edges:
        for node, nodes in zip(edge.slots, dataset.edges[edge.name], strict=True):
            if node in first:
                np.minimum.at(first[node], nodes, times.get(edge.name, -np.inf))
    seen = {}
    for name, when in asked.items():
        ends = dataset.edges.get(name, [slice(None) if target.nodes is None else target.nodes])
        slots = zip(schema.types[name].slots, ends, strict=True)
        seen[name] = np.any([first[node][nodes] <= when for node, nodes in slots], axis=0)
    return ~request.of_targets(seen)
