"""A sample for each timed example: the latest rows around it, as of its own time.

It is how a model whose layers have no direction in time is kept from the future. Nothing is drawn
at random, and what an example sees depends on no other example.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np
import torch
from torch import Tensor

from hgcompile.compiler.architecture import Overlap, as_stored
from hgcompile.runtime.graph.timeline import Timeline
from hgcompile.runtime.swaps import peers
from hgcompile.runtime.tuples import BASE, LAST_KEY, pair_keys
from hgcompile.training.sampling.indices import entries, spans, viewed
from hgcompile.training.sampling.neighbours import NONE, Drawn
from hgcompile.training.sampling.subgraphs import Sampled
from hgcompile.training.tasks.base import Batch
from hgcompile.training.visible import Visible

SURE_HOPS = 2
ENOUGH_ROWS = 64  # Every hop multiplies a sample, so by default one that has these stops.


@dataclass(frozen=True)
class Reach:
    """A sample goes `hops` far, or else as far as the model's `depth` unless it is large."""

    depth: int
    fan_out: Mapping[str, int | None]
    hops: int | None = None
    overlaps: Sequence[Overlap] = ()
    static: frozenset[tuple[str, int]] = frozenset()  # As `static_slots` gives them.

    def goes_on(self, hop: int, sizes: Tensor) -> Tensor:
        """Whether samples that have so many rows after `hop` hops take another."""
        if self.hops is not None:
            return torch.full(sizes.shape, hop < self.hops)
        return ((sizes < ENOUGH_ROWS) | (hop < SURE_HOPS)) & (hop < self.depth)


@dataclass(frozen=True, eq=False)
class Apart(Sampled):
    """One graph for each example. A row of the data set may be in several."""

    example: Mapping[str, np.ndarray] = field(kw_only=True)  # Node type -> each node's, ascending.
    examples: int = field(kw_only=True)

    @cached_property
    def batch(self) -> dict[str, np.ndarray] | None:
        return dict(self.example)

    @property
    def num_graphs(self) -> int:
        return self.examples


class Past:
    """A visible graph, ready to draw from. A copy of a row is `pair_keys(example, row)`."""

    def __init__(self, visible: Visible) -> None:
        self.schema = visible.schema
        self.index = {edge: viewed(index) for edge, index in visible.edge_index.items()}
        self.times = {edge: torch.tensor(visible.times(edge)) for edge in self.index}
        self.lines = {
            (edge, slot): self._line(edge, slot)
            for edge, index in self.index.items()
            for slot in range(len(index))
        }
        self._pairs: dict[tuple[str, tuple[int, ...]], tuple[Tensor, Timeline]] = {}

    @staticmethod
    def of(visible: Visible) -> "Past":
        if Past not in visible.cache:
            visible.cache[Past] = Past(visible)
        past: Past = visible.cache[Past]
        return past

    def draw(self, target: str, ends: Tensor, times: Tensor, reach: Reach) -> dict[str, Tensor]:
        """The ascending copies of each type, around `ends`, which is `[slots, examples]`."""
        types, examples = self.schema.types, torch.arange(len(times))
        seeds = [
            (n, pair_keys(examples, e)) for n, e in zip(types[target].slots, ends, strict=True)
        ]
        nodes, reached = self._nodes([]), seeds
        rows, sizes = {edge: [NONE] for edge in self.index}, torch.zeros_like(examples)
        for hop in count():
            goes_on = reach.goes_on(hop, sizes)
            near = self._nodes([(name, some[goes_on[some // BASE]]) for name, some in reached])
            frontier = {name: new[~torch.isin(new, nodes[name])] for name, new in near.items()}
            if not any(map(len, frontier.values())):
                break
            nodes = {name: torch.cat([nodes[name], new]) for name, new in frontier.items()}
            reached = []
            for (edge, slot), line in self.lines.items():
                asking = frontier[types[edge].slots[slot]]
                drawn = _latest(line, asking // BASE, asking % BASE, times, reach.fan_out[edge])
                rows[edge].append(drawn)
                sizes += torch.bincount(drawn // BASE, minlength=len(sizes))
                reached += self._ends(edge, drawn)
        for edge, drawn in self.overlapping(target, ends, times, reach):
            rows[edge].append(drawn)
        copies = {edge: torch.cat(parts).unique() for edge, parts in rows.items()}
        ending = [end for edge, some in copies.items() for end in self._ends(edge, some)]
        return self._nodes(seeds + ending) | copies

    def merged(self, target: str, ends: Tensor, times: Tensor, reach: Reach) -> dict[str, Tensor]:
        """The ascending rows of one graph for all the examples, for causal layers.

        In those a row reads as of its own time, so that is the time at which its ends draw.
        """
        types = self.schema.types
        seeds = list(zip(types[target].slots, ends, strict=True))
        asking = [(name, nodes, times) for name, nodes in seeds]
        rows, size = {edge: [NONE] for edge in self.index}, 0
        for hop in count():
            if not (reach.goes_on(hop, torch.tensor(size / len(times))) and asking):
                break
            reached = []
            for (edge, slot), line in self.lines.items():
                mine = [(some, at) for name, some, at in asking if name == types[edge].slots[slot]]
                if not mine:
                    continue
                nodes, at = map(torch.cat, zip(*mine, strict=True))
                drawn = _latest(line, torch.arange(len(nodes)), nodes, at, reach.fan_out[edge])
                own, at = self.times[edge][drawn % BASE], at[drawn // BASE]
                at = at if (edge, slot) in reach.static else own
                moments, moment = at.unique(return_inverse=True)
                drawn = pair_keys(moment, drawn % BASE).unique()
                rows[edge].append(drawn % BASE)
                size += len(drawn)
                ending = self._ends(edge, drawn) if len(drawn) else []
                reached += [(name, some % BASE, moments[some // BASE]) for name, some in ending]
            asking = reached
        for edge, drawn in self.overlapping(target, ends, times, reach):
            rows[edge].append(drawn % BASE)
        kept = {edge: torch.cat(parts).unique() for edge, parts in rows.items()}
        return self._nodes(seeds + [end for e in kept for end in self._ends(e, kept[e])]) | kept

    def overlapping(
        self, target: str, ends: Tensor, times: Tensor, reach: Reach
    ) -> list[tuple[str, Tensor]]:
        """The latest rows that share two nodes with each candidate, which the head reads."""
        found = []
        for edge, slots, shared in as_stored(reach.overlaps, self.schema, target):
            if (edge, slots) not in self._pairs:
                keys, number = pair_keys(*self.index[edge][list(slots)]).unique(return_inverse=True)
                padded = torch.cat([keys, torch.tensor([LAST_KEY])])
                self._pairs[edge, slots] = padded, Timeline.of(number, self.times[edge])
            keys, line = self._pairs[edge, slots]
            wanted = pair_keys(*ends[list(shared)])
            place = torch.searchsorted(keys, wanted)
            asking = (keys[place] == wanted).nonzero()[:, 0]
            found.append((edge, _latest(line, asking, place[asking], times, reach.fan_out[edge])))
        return found

    def subgraph(self, copies: Mapping[str, Tensor], times: Tensor) -> Drawn:
        """The copies as a graph, whose nodes have their degrees as of their examples' times."""
        edge_index, degrees = {}, {}
        for edge in self.index:
            ends = self._ends(edge, copies[edge])
            edge_index[edge] = torch.stack([torch.searchsorted(copies[n], e) for n, e in ends])
            degrees[edge] = [
                self.lines[edge, slot].span(copies[name] % BASE, times[copies[name] // BASE]).size
                for slot, (name, _) in enumerate(ends)
            ]
        return Drawn({name: some % BASE for name, some in copies.items()}, edge_index, degrees)

    def _line(self, edge: str, slot: int) -> Timeline:
        """Each node's rows in a slot. The first slot of an unordered group has all the group's."""
        group = peers(slot, self.schema.types[edge].unordered)
        rows = slice(None if slot == group[0] else 0)
        line = Timeline.of(*entries(self.index[edge][:, rows], group, self.times[edge][rows]))
        return line._replace(order=line.order // len(group)) if group[1:] else line

    def _ends(self, edge: str, copies: Tensor) -> list[tuple[str, Tensor]]:
        ends = zip(self.schema.types[edge].slots, self.index[edge], strict=True)
        return [(name, pair_keys(copies // BASE, nodes[copies % BASE])) for name, nodes in ends]

    def _nodes(self, parts: Sequence[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {
            node.name: torch.cat([NONE, *(some for n, some in parts if n == node.name)]).unique()
            for node in self.schema.nodes
        }


def _latest(
    line: Timeline, example: Tensor, keys: Tensor, times: Tensor, most: int | None
) -> Tensor:
    """Among rows of one time, those that come later in the table count as the later ones."""
    span = line.span(keys, times[example])
    owner, nth = spans(span.size if most is None else span.size.clamp(max=most))
    return pair_keys(example[owner], line.order[span.end[owner] - 1 - nth])


def apart(whole: Batch, target: str, reach: Reach) -> Batch:
    """A batch with no times that gives the answers of one that has them."""
    visible, ends, times = whole.visible, torch.tensor(whole.ends), torch.tensor(whole.times)
    copies = Past.of(visible).draw(target, ends, times, reach)
    drawn = Past.of(visible).subgraph(copies, times)
    rows = {name: numbers.numpy() for name, numbers in drawn.rows.items()}
    kept = {n: visible.kept[n][some] if n in visible.kept else some for n, some in rows.items()}
    example = {node.name: (copies[node.name] // BASE).numpy() for node in visible.schema.nodes}
    seeds = zip(visible.schema.types[target].slots, ends, strict=True)
    numbers = torch.arange(len(times))
    local = np.stack([torch.searchsorted(copies[n], pair_keys(numbers, e)) for n, e in seeds])
    graphs = Apart(
        visible.dataset, visible.schema, kept, drawn=drawn, example=example, examples=len(times)
    )
    return whole.placed(graphs, local, rows[target], times[copies[target] // BASE].numpy(), target)
