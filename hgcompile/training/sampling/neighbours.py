"""Drawing the neighbourhood of some nodes, at any arity."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hgcompile.runtime.swaps import Groups, positions
from hgcompile.training.sampling.indices import Incidence, Lookup, spans, viewed

NONE = torch.zeros(0, dtype=torch.int64)
SURE_HOPS = 3


class Drawn(NamedTuple):
    """A subgraph, whose nodes and rows are renumbered from 0 in their old order."""

    rows: dict[str, Tensor]  # Each type's old numbers.
    edge_index: dict[str, Tensor]
    degrees: dict[str, list[Tensor]]  # Those in the whole graph. A group's stand in its first slot.


class Neighbours:
    """A graph, ready to draw from. `times` has a time for each row of some edge types."""

    def __init__(
        self,
        edge_types: Mapping[str, Sequence[str]],
        num_nodes: Mapping[str, int],
        edge_index: Mapping[str, Any],
        times: Mapping[str, Tensor] | None = None,
        unordered: Mapping[str, Groups] | None = None,
    ) -> None:
        self.edge_types, self.node_types = dict(edge_types), tuple(num_nodes)
        self.edge_index = {edge: viewed(index) for edge, index in edge_index.items()}
        self.incidences = {
            (edge, group[0]): Incidence(
                edge_index[edge], group, num_nodes[slots[group[0]]], (times or {}).get(edge)
            )
            for edge, slots in edge_types.items()
            for group in positions(len(slots), (unordered or {}).get(edge, ()))
        }
        self._lookups: dict[tuple[str, tuple[int, ...]], Lookup] = {}

    def holding(self, edge: str, slots: Sequence[int], nodes: Tensor) -> Tensor:
        """The ascending rows whose `slots` hold one of the columns of `nodes`."""
        index, key = self.edge_index[edge], (edge, tuple(slots[:2]))
        if key not in self._lookups:
            self._lookups[key] = Lookup(index, slots[:2])
        nodes = nodes.unique(dim=1) if nodes.numel() else nodes
        column, rows = self._lookups[key].find(nodes[:2])
        return rows[(index[:, rows][list(slots)] == nodes[:, column]).all(0)].unique()

    def draw(
        self,
        seeds: Sequence[tuple[str, Tensor]],
        hops: int,
        fan_out: Mapping[str, int | None],
        *,
        generator: torch.Generator | None = None,
        hidden: Mapping[str, Tensor] | None = None,
        before: float | None = None,
        including: Sequence[tuple[str, Tensor]] = (),
        enough: float = inf,
    ) -> Drawn:
        """In each hop, every new node draws up to `fan_out` rows for each slot that it can fill.

        An unordered group counts as one slot. A row comes with all its nodes.

        The `hidden` rows, which ascend, and those from the time
        `before` on are neither drawn nor counted. The rows of `including` are added at the end.
        After `SURE_HOPS`, it stops early once it has drawn `enough` rows.
        """
        lists = {
            (edge, slot): _Lists(incidence, (hidden or {}).get(edge, NONE), before)
            for (edge, slot), incidence in self.incidences.items()
        }
        nodes = frontier = _merged(self.node_types, seeds)
        rows = list(including)
        for hop in range(hops):
            drawn = [
                (edge, some.draw(frontier[self.edge_types[edge][slot]], fan_out[edge], generator))
                for (edge, slot), some in lists.items()
            ]
            rows += drawn
            if hop + 1 >= SURE_HOPS and sum(len(some) for _, some in rows) >= enough:
                break
            if hop + 1 < hops:
                reached = _merged(self.node_types, self._ends(drawn))
                frontier = {
                    name: some[~torch.isin(some, nodes[name], assume_unique=True)]
                    for name, some in reached.items()
                }
                nodes = {name: torch.cat([nodes[name], new]) for name, new in frontier.items()}
                if not any(map(len, frontier.values())):
                    break

        kept = _merged(tuple(self.edge_types), rows)
        ends, local = self._ends(list(kept.items())), {}
        for name in self.node_types:  # One sort finds a type's nodes and renumbers their ends.
            parts = [*(some for node, some in ends if node == name), nodes[name]]
            kept[name], numbers = torch.cat(parts).unique(return_inverse=True)
            local[name] = iter(numbers.split([len(part) for part in parts]))
        edge_index, degrees = {}, {}
        for edge, slots in self.edge_types.items():
            edge_index[edge] = torch.stack([next(local[name]) for name in slots])
            degrees[edge] = [
                lists[edge, p].extent(kept[n])[1] if (edge, p) in lists else 0 * kept[n]
                for p, n in enumerate(slots)
            ]
        return Drawn(kept, edge_index, degrees)

    def _ends(self, rows: Sequence[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
        return [
            (name, nodes.index_select(0, some))
            for edge, some in rows
            for name, nodes in zip(self.edge_types[edge], self.edge_index[edge], strict=True)
        ]


class _Lists:
    """An `Incidence` as one draw sees it: places are counted with the hidden rows taken out."""

    def __init__(self, incidence: Incidence, hidden: Tensor, before: float | None) -> None:
        self.incidence, self.before = incidence, before
        hidden = (hidden[:, None] * incidence.width + torch.arange(incidence.width)).flatten()
        self.gaps = incidence.place[hidden].long().sort().values if len(hidden) else NONE

    def extent(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The place of each node's first row, and its number of rows."""
        first, end = self.incidence.bounds(nodes, self.before)
        if len(self.gaps):
            first, end = (place - torch.searchsorted(self.gaps, place) for place in (first, end))
        return first, end - first

    def draw(self, nodes: Tensor, most: int | None, generator: torch.Generator | None) -> Tensor:
        """Cut each node's list, turned by a random offset, into equal parts; take one row of each.

        So no row comes twice, all have the same chance, and a hub costs no more than any node.
        """
        first, degree = self.extent(nodes)
        count = degree if most is None else degree.clamp(max=most)
        owner, nth = spans(count)
        if most is not None:
            offset = torch.randint(2**62, nodes.shape, generator=generator)[owner]
            within = torch.randint(2**62, owner.shape, generator=generator)
            degree, count = degree[owner], count[owner]
            low, high = nth * degree // count, (nth + 1) * degree // count
            nth = (offset + low + within % (high - low)) % degree
        place = first[owner] + nth
        if len(self.gaps):
            place += torch.searchsorted(self.gaps - torch.arange(len(self.gaps)), place, right=True)
        return self.incidence.order.index_select(0, place).long() // self.incidence.width


def _merged(types: Sequence[str], parts: Sequence[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """For each type, the distinct numbers in its parts, ascending."""
    by_type = {name: [NONE] for name in types}
    for name, numbers in parts:
        by_type[name].append(numbers)
    return {name: torch.cat(numbers).unique() for name, numbers in by_type.items()}
