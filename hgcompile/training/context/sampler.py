"""The one sampler: the neighbourhood of some nodes at any arity, from random rows or the latest.

It walks over copies, each `pair_keys(reader, number)`. A reader is a place in the times as of which
rows are drawn: an example, or 0 where all read alike, and then a copy is just its number.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hgcompile.runtime.swaps import Groups, positions
from hgcompile.runtime.tuples import BASE, LAST_KEY, pair_keys
from hgcompile.training.context.indices import NONE, Incidence
from hgcompile.training.context.tensors import viewed

Copies = Sequence[tuple[str, Tensor]]  # Of nodes or of rows, each with their type.


@dataclass(frozen=True)
class Reach:
    """Every hop multiplies a sample. So after `sure_hops`, one with `enough` rows stops early."""

    hops: int
    fan_out: Mapping[str, int | None]
    sure_hops: int = 0
    enough: float = inf


class Drawn(NamedTuple):
    """A subgraph, whose nodes and rows are renumbered from 0 in the order of their copies."""

    rows: dict[str, Tensor]  # Each type's old numbers.
    readers: dict[str, Tensor]
    edge_index: dict[str, Tensor]
    degrees: dict[str, list[Tensor]]  # Those in the whole graph. A group's stand in its first slot.


class Neighbours:
    """A graph, ready to draw from. `times` says when the rows of some edge types are first seen."""

    def __init__(
        self,
        edge_types: Mapping[str, Sequence[str]],
        num_nodes: Mapping[str, int],
        edge_index: Mapping[str, Any],
        times: Mapping[str, Tensor],
        unordered: Mapping[str, Groups],
    ) -> None:
        self.edge_types, self.node_types, self.times = dict(edge_types), tuple(num_nodes), times
        self.edge_index = {edge: viewed(index) for edge, index in edge_index.items()}
        self.incidences = {
            (edge, group[0]): Incidence(
                edge_index[edge], group, num_nodes[slots[group[0]]], times.get(edge)
            )
            for edge, slots in edge_types.items()
            for group in positions(len(slots), unordered.get(edge, ()))
        }
        self._pairs: dict[tuple[str, int, int], tuple[Tensor, Incidence]] = {}

    def draw(
        self,
        seeds: Copies,
        reach: Reach,
        times: Tensor | None = None,
        *,
        generator: torch.Generator | None = None,
        hidden: Mapping[str, Tensor] | None = None,
        own: Copies = (),
        including: Copies = (),
        static: Collection[tuple[str, int]] | None = None,
    ) -> Drawn:
        """In each hop, every new node draws up to `fan_out` rows for each slot that it can fill.

        An unordered group counts as one slot. A row comes with all its nodes. The `hidden` rows are
        neither drawn nor counted. Those of `own` join the first hop, and `including` the result.

        With `static`, all readers share one subgraph for causal layers. In those a row reads as of
        its own time, and so its ends draw then, unless it was reached by one of these slots.
        """
        gaps = {
            at: some.gaps((hidden or {}).get(at[0], NONE)) for at, some in self.incidences.items()
        }
        nodes = frontier = _merged(self.node_types, seeds)
        rows, sizes = list(including), torch.zeros(1 if times is None else len(times))
        for hop in range(1, reach.hops + 1):
            drawn = list(own if hop == 1 else ())
            for (edge, slot), incidence in self.incidences.items():
                reader, asking = _parted(frontier[self.edge_types[edge][slot]])
                at = None if times is None else times[reader]
                owner, found = incidence.rows(
                    asking, at, reach.fan_out[edge], generator, gaps[edge, slot]
                )
                reader = reader[owner]
                if times is not None and static is not None and (edge, slot) not in static:
                    moments, reader = self._times(edge, found).unique(return_inverse=True)
                    times, reader = torch.cat([times, moments]), reader + len(times)
                copies = pair_keys(reader, found)
                drawn.append((edge, copies if static is None else copies.unique()))
            rows += drawn
            if static is None:
                sizes += sum(torch.bincount(c // BASE, minlength=len(sizes)) for _, c in drawn)
            else:
                sizes += sum(len(copies) for _, copies in drawn) / len(sizes)
            goes_on = (sizes < reach.enough) | (hop < reach.sure_hops)
            if hop == reach.hops or not goes_on.any():
                break
            drawn = drawn if goes_on.all() else [(e, c[goes_on[c // BASE]]) for e, c in drawn]
            frontier = {
                name: some[~torch.isin(some, nodes[name], assume_unique=True)]
                for name, some in _merged(self.node_types, self._ends(drawn)).items()
            }
            nodes = {name: torch.cat([nodes[name], new]) for name, new in frontier.items()}
            if not any(map(len, frontier.values())):
                break
        if static is not None:
            seeds, rows, times = (
                [(n, c % BASE) for n, c in seeds],
                [(e, c % BASE) for e, c in rows],
                None,
            )
        return self._subgraph(seeds, rows, times, gaps)

    def sharing(
        self,
        edge: str,
        slots: Sequence[int],
        nodes: Tensor,
        times: Tensor | None = None,
        most: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The latest rows whose first and last of `slots` hold those of a column of `nodes`."""
        if (key := (edge, slots[0], slots[-1])) not in self._pairs:
            index = self.edge_index[edge]
            pairs, number = pair_keys(index[slots[0]], index[slots[-1]]).unique(return_inverse=True)
            incidence = Incidence(number[None], [0], len(pairs) + 1, self.times.get(edge))
            self._pairs[key] = torch.cat([pairs, torch.tensor([LAST_KEY])]), incidence
        (pairs, incidence), wanted = self._pairs[key], pair_keys(nodes[0], nodes[-1])
        place = torch.searchsorted(pairs, wanted)
        return incidence.rows(place.where(pairs[place] == wanted, len(pairs) - 1), times, most)

    def _subgraph(
        self, seeds: Copies, rows: Copies, times: Tensor | None, gaps: Mapping[Any, Tensor]
    ) -> Drawn:
        kept = _merged(tuple(self.edge_types), rows)
        ends, local = self._ends(list(kept.items())), {}
        for name in self.node_types:  # One sort finds a type's nodes and renumbers their ends.
            parts = [*(some for node, some in (*ends, *seeds) if node == name), NONE]
            kept[name], numbers = torch.cat(parts).unique(return_inverse=True)
            local[name] = iter(numbers.split([len(part) for part in parts]))
        drawn = Drawn({}, {}, {}, {})
        for name, copies in kept.items():
            drawn.readers[name], drawn.rows[name] = _parted(copies)
        for edge, slots in self.edge_types.items():
            drawn.edge_index[edge] = torch.stack([next(local[name]) for name in slots])
            drawn.degrees[edge] = [torch.zeros_like(kept[name]) for name in slots]
        for (edge, slot), incidence in self.incidences.items():
            name = self.edge_types[edge][slot]
            at = None if times is None else times[drawn.readers[name]]
            _, drawn.degrees[edge][slot] = incidence.extent(drawn.rows[name], at, gaps[edge, slot])
        return drawn

    def _ends(self, rows: Copies) -> Copies:
        return [
            (name, pair_keys(copies // BASE, nodes.index_select(0, copies % BASE)))
            for edge, copies in rows
            for name, nodes in zip(self.edge_types[edge], self.edge_index[edge], strict=True)
        ]

    def _times(self, edge: str, rows: Tensor) -> Tensor:
        always = torch.full(rows.shape, -inf, dtype=torch.float64)
        return self.times[edge][rows] if edge in self.times else always


def _parted(copies: Tensor) -> tuple[Tensor, Tensor]:
    return copies // BASE, copies % BASE


def _merged(types: Sequence[str], parts: Copies) -> dict[str, Tensor]:
    """For each type, the distinct copies in its parts, ascending."""
    return {
        name: torch.cat([NONE, *(some for of, some in parts if of == name)]).unique()
        for name in types
    }
