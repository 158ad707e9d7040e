"""The primitives of `plain` in bounded memory, with no gradients, on `Rows` and on the CPU.

Only what belongs to a key is stored: a node, a graph, or a tuple that two rows can share. An edge's
state is computed again from those whenever a later layer reads it. Nothing is sorted but tuples.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.as_of import Run, dense_carriers, places, run_of
from ..graph.keying import Keyer, Keying
from ..graph.sparse import equal_pairs
from ..graph.timeline import maxima_so_far
from ..halo.terms import Update
from ..wiring import Bundle, Carrier, HaloWiring, Wiring
from .rows import Index, Rows, blocks, by_rows, numbers, stored, table
from .scans import running_sums

States = Mapping[str, Rows | Tensor]


class Blocks(dict[str, Tensor]):
    """A graph's tensors, with no plans. A module that is given them runs on this back end."""

    def __init__(self, slots: Mapping[str, tuple[str, ...]], tensors: Mapping[str, Tensor]) -> None:
        super().__init__(tensors)
        self.keyer = Keyer(slots, tensors)
        self.kernels = sys.modules[__name__]


class LayerPlan:
    def __init__(self, wiring: Wiring, graph: Blocks) -> None:
        keyer = graph.keyer

        def keys(name: str, bundle: Bundle) -> tuple[int, list[Keying]]:
            return keyer.count(name), list(map(keyer.keying, bundle.views, bundle.matched))

        self.num_graphs = len(graph["graphs"])
        self.sources = {name: keys(name, bundle) for name, bundle in wiring.contracted.items()}
        self.targets = {name: keys(name, bundle) for name, bundle in wiring.expanded.items()}
        self.matches = {c.name: Matches(keyer, c) for c in wiring.carriers.values() if c.matched}
        self.runs: dict[str, list[Run]] = {}
        self.as_of: dict[str, list[Tensor]] = {}
        if keyer.is_timed:
            self.runs = {name: list(map(run_of, some)) for name, (_, some) in self.sources.items()}
            self.as_of = {
                name: places(keyer, wiring.carriers[name]) for name in dense_carriers(wiring)
            }


class Matches:
    def __init__(self, keyer: Keyer, carrier: Carrier) -> None:
        self.sizes = [keyer.keying(view, True).size for view in carrier.expansions]
        self.places = places(keyer, carrier) if keyer.is_timed else None
        if self.places is None:
            codes = keyer.numbered([*carrier.expansions, *carrier.contractions])
            self.targets, self.sources = codes[: len(self.sizes)], codes[len(self.sizes) :]

    def find(self, contraction: int, expansion: int, keys: Index) -> tuple[Tensor, Tensor]:
        """The places among an expansion's `keys` that have a match, and their matches."""
        if self.places is None:
            return equal_pairs(self.sources[contraction], self.targets[expansion][keys])
        found = self.places[expansion][contraction, keys]
        return (found >= 0).nonzero()[:, 0], found[found >= 0]


class HaloPlan:
    def __init__(self, wiring: HaloWiring, graph: Blocks) -> None:
        self.wiring = wiring
        self.index = {edge: graph[f"edges:{edge}"] for edge in wiring.edge_types}
        self.counts: dict[tuple[str, int], Tensor] = {}
        self.degree: dict[str, Tensor] = {}
        for node, slots in wiring.slots.items():
            self.degree[node] = torch.zeros(graph.keyer.count(node), 1, dtype=torch.int64)
            for edge, p in slots:
                counts = torch.bincount(self.index[edge][p], minlength=len(self.degree[node]))
                self.counts[edge, p] = counts[:, None]
                self.degree[node] += (len(self.index[edge]) - 1) * counts[:, None]


layer_plan, halo_plan = LayerPlan, HaloPlan


def pool(
    x: Rows | Tensor, keys: tuple[int, list[Keying]], how: str, identity: Tensor | None
) -> tuple[Rows | None, list[Tensor]]:
    x, (count, keyings) = Rows.of(x), keys
    pools = [RunningPool(k.size, x.like, how, k.nodes is None or len(k.nodes) < 2) for k in keyings]
    for rows in blocks(count):
        for running, keying in zip(pools, keyings, strict=True):
            some, key = _entries(keying, rows)
            running.add(key, x[rows][some])
    return None if identity is None else x @ identity, [running.result() for running in pools]


def running(pooled: Tensor, run: Run, how: str) -> Tensor:
    """In place. Each block goes on from the last key of the block before."""
    last = pooled.new_zeros(1, pooled.shape[1], dtype=torch.float64)
    for keys in blocks(len(pooled)):
        first = F.pad((run.first[keys] - keys.start + 1).clamp(min=0), (1, 0))
        x = torch.cat([last, pooled[keys]])
        x = (maxima_so_far if how == "max" else running_sums)(x, first)[1:]
        pooled[keys], last = x / run.counts[keys, None] if how == "mean" else x, x[-1:]
    return pooled


def taken(x: Rows | Tensor, keys: Tensor) -> Rows:
    source = Rows.of(x)

    def compute(rows: Index) -> Tensor:
        found = keys[rows]
        some = (found >= 0).nonzero()[:, 0]
        y = source.like.new_zeros(len(found), source.like.shape[1])
        return y.index_copy_(0, some, source[found[some]])

    return Rows(len(keys), compute)


def mix(parts: Sequence[Rows | Tensor], weight: Tensor, widths: list[int]) -> list[Tensor]:
    x = by_rows(torch.cat, [Rows.of(part) for part in parts], dim=1)
    messages = [table(len(x), width, weight.dtype) for width in widths]
    for keys in blocks(len(x)):
        for message, y in zip(messages, (x[keys] @ weight).split(widths, dim=1), strict=True):
            message[keys] = y
    return messages


def mix_matched(parts: Sequence[Rows | Tensor], weights: Any, matches: Matches) -> list[Rows]:
    tables, operators = [stored(part) for part in parts], list(weights.blocks())

    def message(expansion: int, keys: Index) -> Tensor:
        y = tables[0].new_zeros(len(numbers(keys)), weights.outs[expansion])
        for i, j, weight in operators:
            if j == expansion:
                some, found = matches.find(i, j, keys)
                y.index_add_(0, some, tables[i].index_select(0, found) @ weight)
        return y

    return [Rows(size, partial(message, j)) for j, size in enumerate(matches.sizes)]


def spread(
    messages: Sequence[Rows | Tensor], keys: tuple[int, list[Keying]], onto: Rows | Tensor | None
) -> Rows:
    (count, keyings), sent = keys, [Rows.of(message) for message in messages]
    own = None if onto is None else Rows.of(onto)

    def compute(rows: Index) -> Tensor:
        like = sent[0].like
        y = like.new_zeros(len(numbers(rows)), like.shape[1]) if own is None else own[rows].clone()
        for message, keying in zip(sent, keyings, strict=True):
            some, key = _entries(keying, rows)
            if isinstance(some, slice):
                y += message[slice(0, 1) if len(message) == 1 else key]
            else:
                y.index_add_(0, some, message[key])
        return y

    return Rows(count, compute)


def step(y: States, f: States, plan: HaloPlan, updates: Mapping[str, Update]) -> dict[str, Rows]:
    return {node: _stepped(node, y, f[node], plan, update) for node, update in updates.items()}


def _stepped(node: str, y: States, f: Rows | Tensor, plan: HaloPlan, update: Update) -> Rows:
    wiring, own, f = plan.wiring, Rows.of(y[node]), Rows.of(f)
    matrices = dict(update.neighbours)
    if update.own is not None:
        diagonals = [(edge, p, p) for edge, p in wiring.slots[node]]
        matrices |= zip(diagonals, update.own.tensor_split(len(diagonals)), strict=True)
    for other, stack in update.stacks.items():
        matrices |= zip(wiring.stacked(node, other), stack, strict=True)

    neighbours = RunningPool(len(f), f.like, "sum")
    for (edge, p, q), matrix in matrices.items():
        if p != q:
            index, sent = plan.index[edge], stored(Rows.of(y[wiring.edge_types[edge][q]]) @ matrix)
            for rows in blocks(index.shape[1]):
                neighbours.add(index[p, rows], sent.index_select(0, index[q, rows]))
    stepped = neighbours.result()
    keep = torch.as_tensor(update.keep, dtype=stepped.dtype).expand(len(f), 1)
    for rows in blocks(len(f)):
        pull = f[rows] + stepped[rows]
        for (edge, p, q), matrix in matrices.items():
            if p == q:
                pull += plan.counts[edge, p][rows] * (own[rows] @ matrix)
        moved = keep[rows] * own[rows] + update.rate[rows] * pull
        stepped[rows] = moved.relu() if update.relu else moved
    return Rows.of(stepped)


def first_states(function: Callable[..., Tensor], count: int, *inputs: Any, keep: bool) -> Rows:
    def compute(rows: Index) -> Tensor:
        return function(len(numbers(rows)), *(None if x is None else x[rows] for x in inputs))

    return Rows.of(stored(Rows(count, compute))) if keep else Rows(count, compute)


class RunningPool:
    """A running sum, mean or maximum. A hub's sum needs double precision to stay right."""

    def __init__(self, size: int, like: Tensor, how: str, has_hubs: bool = True) -> None:
        self.how, self.dtype = how, like.dtype
        dtype = torch.float64 if has_hubs and how != "max" else like.dtype
        self.values = table(size, like.shape[1], dtype)
        self.counts = torch.zeros(size if how != "sum" else 0, dtype=torch.int64)
        if how == "max":
            self.values.fill_(-torch.inf)

    def add(self, key: Tensor, x: Tensor) -> None:
        if self.how == "max":
            self.values.scatter_reduce_(0, key[:, None].expand_as(x), x, "amax")
        else:
            self.values.index_add_(0, key, x.to(self.values.dtype))
        if self.how != "sum":
            self.counts.index_add_(0, key, torch.ones_like(key))

    def result(self) -> Tensor:
        same = self.values.dtype == self.dtype
        result = self.values if same else table(len(self.values), self.values.shape[1], self.dtype)
        for keys in blocks(len(result)):
            values, counts = self.values[keys], self.counts[keys, None]
            if self.how == "mean":
                values = values / counts.clamp(min=1)
            result[keys] = values.masked_fill(counts == 0, 0) if self.how == "max" else values
        return result


def _entries(keying: Keying, rows: Index) -> tuple[Index, Tensor]:
    """The places among `rows` that have a key, and their keys."""
    if keying.rows is None:
        return slice(None), keying.key[rows]
    some, found = equal_pairs(keying.rows, numbers(rows))
    return some, keying.key[found]
