"""The head that scores tuples of nodes: links, or edges with labels."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..graph.timeline import Timeline, sums
from ..swaps import Groups, orders, pairs_like
from ..tuples import LAST_KEY, pair_keys
from .features import Features, Projection


class Measures(Protocol):
    """More that the head may see of each candidate, such as its nodes' common neighbours."""

    channels: int

    def __call__(self, plan: Mapping[str, Tensor], candidates: Tensor) -> list[Tensor]: ...


class Overlap(NamedTuple):
    """The rows of `edge` whose `slots` hold the nodes that a candidate has in `shared`."""

    edge: str
    slots: tuple[int, int]
    shared: tuple[int, int]


def pool_overlap(overlap: Overlap, index: Tensor, x: Tensor | None, candidates: Tensor) -> Tensor:
    """For each candidate: the logarithm of the number of such rows, then the mean of their `x`."""
    keys = pair_keys(index[overlap.slots[0]], index[overlap.slots[1]])
    wanted = pair_keys(candidates[overlap.shared[0]], candidates[overlap.shared[1]])
    ordered = F.pad(keys, (0, 1), value=LAST_KEY).sort().values  # Every search ends inside.
    first = torch.searchsorted(ordered, wanted)
    count = (torch.searchsorted(ordered, wanted, right=True) - first)[:, None]
    if x is None:
        return count.log1p()
    totals = x.new_zeros(ordered.shape[0], x.shape[1])
    totals = totals.index_add(0, torch.searchsorted(ordered, keys), x)
    means = totals.index_select(0, first) * ((count > 0) / count.clamp(min=1))
    return torch.cat([count.log1p(), means], dim=1)


def pool_earlier(
    overlap: Overlap,
    plan: Mapping[str, Tensor],
    x: Tensor | None,
    ends: Sequence[tuple[str, Tensor]],
) -> Tensor:
    """`pool_overlap` in a graph with times: of the rows not later than the candidate's ends."""
    index = plan[f"edges:{overlap.edge}"]
    stamps = torch.stack([plan[f"stamps:{name}"][nodes] for name, nodes in ends]).amax(0)
    originals = [
        plan[f"origins:{n}"][nodes] if f"origins:{n}" in plan else nodes for n, nodes in ends
    ]
    keys = pair_keys(index[overlap.slots[0]], index[overlap.slots[1]])
    wanted = pair_keys(originals[overlap.shared[0]], originals[overlap.shared[1]])
    ordered = F.pad(keys, (0, 1), value=LAST_KEY).sort().values
    place = torch.searchsorted(ordered, wanted)
    line = Timeline.of(torch.searchsorted(ordered, keys), plan[f"stamps:{overlap.edge}"])
    span = line.span(place.where(ordered[place] == wanted, keys.shape[0]), stamps)
    count = span.size[:, None]
    if x is None:
        return count.log1p()
    return torch.cat([count.log1p(), sums(line.running_sums(x), span) / count.clamp(min=1)], dim=1)


class TupleHead(nn.Module):
    """Scores tuples of nodes, each by itself.

    A sum of one term for each slot would rank items alike for every user, so the head also sees
    the product of each two slots. It sees the graph's rows that share two nodes with the tuple,
    which node states cannot single out, and the tuple's own features.

    A tuple whose slots have unordered `groups` gets its mean score over all its orders. `unordered`
    has the groups of the graph's edge types.
    """

    def __init__(
        self,
        slots: Sequence[str],
        in_channels: int,
        width: int,
        out_channels: int,
        *,
        activation: type[nn.Module],
        overlaps: Sequence[Overlap] = (),
        with_inputs: Collection[str] = (),
        neighbours: Measures | None = None,
        own_channels: int = 0,
        symmetric: bool = False,
        groups: Groups = (),
        unordered: Mapping[str, Groups] | None = None,
    ) -> None:
        super().__init__()
        self.slots = tuple(slots)
        self.overlaps = tuple(overlaps)
        self.pooled = tuple(edge for edge in with_inputs if any(o.edge == edge for o in overlaps))
        self.neighbours = neighbours
        self.orders = orders(len(slots), ((0, 1),) if symmetric else groups)
        self.unordered = dict(unordered or {})
        self.pairs = tuple(combinations(range(len(slots)), 2))
        self.ends = nn.ModuleList(nn.Linear(in_channels, width) for _ in slots)
        self.own = Projection("features", own_channels, width, 0.0) if own_channels else None
        seen = width * (len(slots) + len(self.pairs) + bool(own_channels))
        seen += sum(1 + width * (overlap.edge in with_inputs) for overlap in overlaps)
        seen += neighbours.channels if neighbours else 0
        self.direct = nn.Linear(seen, out_channels)
        self.hidden = nn.Sequential(
            nn.Linear(seen, width), activation(), nn.Linear(width, out_channels)
        )

    def forward(
        self,
        z: Mapping[str, Tensor],
        plan: Mapping[str, Tensor],
        candidates: Tensor,
        features: Features | None = None,
    ) -> Tensor:
        if candidates.dim() != 2 or candidates.shape[0] != len(self.slots):
            raise ValueError(
                f"candidates has shape {list(candidates.shape)}; expected "
                f"[{len(self.slots)}, rows], one line for each of the slots {list(self.slots)}"
            )
        tables = [end(z[name]) for name, end in zip(self.slots, self.ends, strict=True)]
        rows, own = candidates.shape[1], []
        if self.own is not None:
            blank = features is None
            own = [
                tables[0].new_zeros(rows, tables[0].shape[1]) if blank else self.own(features, rows)
            ]

        def measures(index: Tensor) -> list[Tensor]:
            found = [] if self.neighbours is None else self.neighbours(plan, index)
            return [x.to(tables[0].dtype) for x in found]

        of_pair = measures(candidates) if len(self.slots) == 2 else None  # The same both ways.

        def score(index: Tensor) -> Tensor:
            ends = [table.index_select(0, index[slot]) for slot, table in enumerate(tables)]
            products = [ends[p] * ends[q] for p, q in self.pairs]
            overlaps = [
                self._pool(o, plan, z.get(o.edge), index).to(ends[0].dtype) for o in self.overlaps
            ]
            common = measures(index) if of_pair is None else of_pair
            seen = torch.cat([*ends, *products, *overlaps, *own, *common], dim=1)
            y: Tensor = self.direct(seen) + self.hidden(seen)
            return y

        if len(self.orders) == 1:
            return score(candidates)
        reordered = [torch.stack([candidates[slot] for slot in order]) for order in self.orders]
        return torch.stack([score(index) for index in reordered]).mean(0)

    def _pool(
        self, overlap: Overlap, plan: Mapping[str, Tensor], x: Tensor | None, candidates: Tensor
    ) -> Tensor:
        if groups := self.unordered.get(overlap.edge):  # Take each row once for each reading.
            edges, stamps = f"edges:{overlap.edge}", f"stamps:{overlap.edge}"
            pairs = [
                torch.stack([plan[edges][p], plan[edges][q]])
                for p, q in pairs_like(overlap.slots, groups)
            ]
            plan, overlap = {**plan, edges: torch.cat(pairs, dim=1)}, overlap._replace(slots=(0, 1))
            x = None if x is None else x.repeat(len(pairs), 1)
            if stamps in plan:
                plan[stamps] = plan[stamps].repeat(len(pairs))
        if f"stamps:{overlap.edge}" not in plan:
            return pool_overlap(overlap, plan[f"edges:{overlap.edge}"], x, candidates)
        ends = [(name, candidates[slot]) for slot, name in enumerate(self.slots)]
        return pool_earlier(overlap, plan, x, ends)
