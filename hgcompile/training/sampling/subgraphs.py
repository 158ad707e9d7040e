"""From a batch on a whole graph to a batch on the neighbourhood of what it asks about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgcompile.compiler.architecture import Overlap
from hgcompile.training.sampling.neighbours import Drawn, Neighbours
from hgcompile.training.tasks.base import Batch
from hgcompile.training.visible import Visible


@dataclass(frozen=True, eq=False)
class Sampled(Visible):
    """A sample of what is visible. `drawn` numbers its rows as that does, not as the data set."""

    drawn: Drawn = field(kw_only=True)

    def __post_init__(self) -> None:
        vars(self)["edge_index"] = {e: index.numpy() for e, index in self.drawn.edge_index.items()}


def neighbours_of(visible: Visible) -> Neighbours:
    if Neighbours not in visible.cache:
        slots = {edge.name: edge.slots for edge in visible.schema.edges}
        visible.cache[Neighbours] = Neighbours(slots, visible.num_nodes, visible.edge_index)
    neighbours: Neighbours = visible.cache[Neighbours]
    return neighbours


def around(
    whole: Batch,
    asked: np.ndarray | slice,
    target: str,
    overlaps: Sequence[Overlap],
    hops: int = 0,
    fan_out: Mapping[str, int | None] | None = None,
    **options: Any,
) -> Batch:
    """The batch that asks about some of the nodes or candidates of `whole`.

    It is drawn from what `whole` shows, so it hides the same links, labels and times. Rows that
    share two nodes with a candidate are all kept, because the head counts them. `options` are those
    of `Neighbours.draw`.
    """
    visible, neighbours = whole.visible, neighbours_of(whole.visible)
    units = whole.nodes[None] if whole.nodes is not None else whole.candidates
    assert units is not None
    ends = torch.tensor(units[:, asked])
    seeds = list(zip(visible.schema.types[target].slots, ends.contiguous(), strict=True))
    overlapping: list[tuple[str, Tensor]] = []
    for edge, slots, shared in overlaps:
        pairs = ends[list(shared)]
        if visible.schema.types[target].symmetric:  # The head scores both directions.
            pairs = torch.cat([pairs, pairs.flip(0)], dim=1)
        overlapping.append((edge, neighbours.holding(edge, slots, pairs)))
    drawn = neighbours.draw(seeds, hops, fan_out or {}, including=overlapping, **options)

    rows = {name: numbers.numpy() for name, numbers in drawn.rows.items()}
    kept = {n: visible.kept[n][some] if n in visible.kept else some for n, some in rows.items()}
    local = np.stack([np.searchsorted(rows[name], nodes.numpy()) for name, nodes in seeds])
    return Batch(
        Sampled(visible.dataset, visible.schema, kept, drawn=drawn),
        whole.truth[asked],
        nodes=None if whole.nodes is None else local[0],
        candidates=None if whole.candidates is None else local,
        features=None if whole.features is None else whole.features[asked],
        labels=None if whole.labels is None else whole.labels[rows[target]],
    )
