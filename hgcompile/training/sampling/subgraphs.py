"""From a batch on a whole graph to a batch on the neighbourhood of what it asks about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np
import torch
from torch import Tensor

from hgcompile.compiler.architecture import Overlap, as_stored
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
        groups = {edge.name: edge.unordered for edge in visible.schema.edges}
        visible.cache[Neighbours] = Neighbours(
            slots, visible.num_nodes, visible.edge_index, unordered=groups
        )
    neighbours: Neighbours = visible.cache[Neighbours]
    return neighbours


@dataclass(frozen=True)
class Drawing:
    """How samples are drawn. With no hops, one has only what the head reads."""

    overlaps: Sequence[Overlap] = ()
    hops: int = 0
    fan_out: Mapping[str, int | None] = field(default_factory=dict)
    generator: torch.Generator | None = None
    enough: float = inf  # As for `Neighbours.draw`.

    def around(
        self,
        visible: Visible,
        seeds: Sequence[tuple[str, np.ndarray]],
        including: Sequence[tuple[str, Tensor]] = (),
    ) -> Sampled:
        drawn = neighbours_of(visible).draw(
            [(name, torch.tensor(nodes)) for name, nodes in seeds],
            self.hops,
            self.fan_out,
            generator=self.generator,
            including=including,
            enough=self.enough,
        )
        rows = {name: numbers.numpy() for name, numbers in drawn.rows.items()}
        kept = {n: visible.kept[n][some] if n in visible.kept else some for n, some in rows.items()}
        return Sampled(visible.dataset, visible.schema, kept, drawn=drawn)

    def batch(self, whole: Batch, asked: np.ndarray | slice, target: str) -> Batch:
        """The batch that asks about some of the nodes or candidates of `whole`.

        It is drawn from what `whole` shows, so it hides the same links, labels and times. Rows that
        share two nodes with a candidate are all kept, because the head counts them.
        """
        visible, ends = whole.visible, whole.ends[:, asked]
        seeds = list(zip(visible.schema.types[target].slots, ends, strict=True))
        overlapping: list[tuple[str, Tensor]] = []
        for edge, slots, shared in as_stored(self.overlaps, visible.schema, target):
            pairs = torch.tensor(ends[list(shared)])
            overlapping.append((edge, neighbours_of(visible).holding(edge, slots, pairs)))
        sample = self.around(visible, seeds, overlapping)
        rows = {name: numbers.numpy() for name, numbers in sample.drawn.rows.items()}
        local = np.stack([np.searchsorted(rows[name], nodes) for name, nodes in seeds])
        return Batch(
            sample,
            whole.truth[asked],
            nodes=None if whole.nodes is None else local[0],
            candidates=None if whole.candidates is None else local,
            features=None if whole.features is None else whole.features[asked],
            labels=None if whole.labels is None else whole.labels[rows[target]],
        )
