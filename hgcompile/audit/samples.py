"""Small graphs held as plain tensors, for checks. They share no code with a generated `Graph`."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hgcompile.blueprint.schema import Schema


@dataclass(frozen=True)
class Sample:
    """A graph, or a batch of them."""

    schema: Schema
    edge_index: Mapping[str, Tensor]  # Every edge type -> [slots, rows].
    batch: Mapping[str, Tensor]  # Every node type -> the graph of each node.
    num_graphs: int = 1
    times: Mapping[str, Tensor] | None = None  # As `Graph` takes them.

    @classmethod
    def of(
        cls, schema: Schema, num_nodes: Mapping[str, int], edge_index: Mapping[str, Any]
    ) -> "Sample":
        """One graph, from the arguments that `Graph` takes."""
        edges = {
            edge.name: torch.as_tensor(
                edge_index.get(edge.name, [[]] * len(edge.slots)), dtype=torch.int64
            )
            for edge in schema.edges
        }
        batch = {n.name: torch.zeros(num_nodes[n.name], dtype=torch.int64) for n in schema.nodes}
        return cls(schema, edges, batch)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        """A batch, with each type's rows laid out graph after graph."""
        whole, *rest = parts
        for part in rest:
            edges = {}
            for edge in whole.schema.edges:
                offsets = torch.tensor([[len(whole.batch[slot])] for slot in edge.slots])
                both = [whole.edge_index[edge.name], part.edge_index[edge.name] + offsets]
                edges[edge.name] = torch.cat(both, dim=1)
            batch = {
                name: torch.cat([graph_of, part.batch[name] + whole.num_graphs])
                for name, graph_of in whole.batch.items()
            }
            whole = cls(whole.schema, edges, batch, whole.num_graphs + part.num_graphs)
        return whole

    def rows(self, name: str | None) -> Tensor:
        """A type's `[slots, rows]`. None is a readout's target: no slots, and a row per graph."""
        if name is None:
            return torch.zeros(0, self.num_graphs, dtype=torch.int64)
        if name in self.batch:
            return torch.arange(len(self.batch[name]))[None]
        return self.edge_index[name]

    def orders(self, name: str | None) -> list[list[int]]:
        """The orders of a type's slots that give the same row."""
        if name is None:
            return [[]]
        relation = self.schema.types[name]
        orders = [list(range(len(relation.slots)))]
        for group in relation.unordered:
            moves = [dict(zip(group, moved, strict=True)) for moved in permutations(group)]
            orders = [
                [move.get(slot, slot) for slot in order] for order in orders for move in moves
            ]
        return orders

    def graph_of(self, name: str | None) -> Tensor:
        if name is None:
            return torch.arange(self.num_graphs)
        return self.batch[self.schema.types[name].slots[0]][self.rows(name)[0]]

    def time_of(self, name: str | None) -> Tensor:
        """A row with no time was always there, an edge is no earlier than its ends, and a readout
        comes after everything."""
        time = torch.full((self.rows(name).shape[1],), -torch.inf, dtype=torch.float64)
        if name is None:
            return -time
        time = time.fmax((self.times or {}).get(name, time))
        if name in self.edge_index:
            for slot, nodes in zip(self.schema.types[name].slots, self.rows(name), strict=True):
                time = time.maximum(self.time_of(slot)[nodes])
        return time

    def timed(self, seed: int = 0) -> "Sample":
        """With random times for most types: many equal, some missing, and too close for float32."""
        generator, times = torch.Generator().manual_seed(seed), {}
        for number, name in enumerate(self.schema.types):
            latest = 3 if name in self.batch else 6
            steps = torch.randint(latest, self.rows(name).shape[1:], generator=generator).double()
            if (number + seed) % 4 != 1:
                times[name] = (1.7e9 + steps / 1000).where(steps > 0, torch.nan)
        return replace(self, times=times)

    def graph(self, package: ModuleType) -> Any:
        """The same graph, as a generated package holds it. Derived types have the rows given."""
        num_nodes = {name: len(graph_of) for name, graph_of in self.batch.items()}
        timed = {"times": self.times} if self.times else {}
        return getattr(package.Graph, "part_class", package.Graph)(
            num_nodes, self.edge_index, batch=self.batch, num_graphs=self.num_graphs, **timed
        )

    def features(self, channels: int | Mapping[str, int], seed: int = 0) -> dict[str, Tensor]:
        """Random float64 inputs, for every type or for those that `channels` names."""
        if isinstance(channels, int):
            channels = dict.fromkeys(self.schema.types, channels)
        generator = torch.Generator().manual_seed(seed)
        return {
            name: torch.randn(self.rows(name).shape[1], width, generator=generator).double()
            for name, width in channels.items()
        }

    def shuffled(self, seed: int = 0) -> tuple["Sample", dict[str, Tensor]]:
        """The graph with its nodes renumbered, its rows reordered and the slots of its unordered
        rows swapped, and each type's new order."""
        generator = torch.Generator().manual_seed(seed)
        order = {}
        for name in self.schema.types:
            graph_of = self.graph_of(name)
            order[name] = (graph_of + torch.rand(len(graph_of), generator=generator) / 2).argsort()
        edges = {}
        for edge in self.schema.edges:
            slots = zip(edge.slots, self.edge_index[edge.name][:, order[edge.name]], strict=True)
            edges[edge.name] = torch.stack([order[slot].argsort()[nodes] for slot, nodes in slots])
            if edge.unordered:
                index, orders = edges[edge.name], torch.tensor(self.orders(edge.name))
                drawn = torch.randint(len(orders), index.shape[1:], generator=generator)
                edges[edge.name] = index.gather(0, orders[drawn].T)
        times = self.times and {name: time[order[name]] for name, time in self.times.items()}
        return replace(self, edge_index=edges, times=times), order


def random_graph(schema: Schema, nodes: int, rows: int, seed: int = 0) -> Sample:
    """About `nodes` nodes of each type and up to `rows` rows, unsorted and with one repeated.

    So few nodes make diagonals, and matches between relations, common.
    """
    rng = random.Random(seed)
    num_nodes = {node.name: nodes + rng.randrange(2) for node in schema.nodes}
    edge_index = {}
    for edge in schema.edges:
        if rows and all(num_nodes[slot] for slot in edge.slots):
            draws = range(rng.randint((rows + 1) // 2, rows))
            drawn = [[rng.randrange(num_nodes[slot]) for slot in edge.slots] for _ in draws]
            drawn[-1] = drawn[0]
            edge_index[edge.name] = list(zip(*drawn, strict=True))
    return Sample.of(schema, num_nodes, edge_index)


def random_graphs(schema: Schema, seed: int = 0) -> list[Sample]:
    """The parts of a varied batch: one in which types may be empty, a dense one, a sparse one."""
    sizes = [(0, 1), (2, 9), (4, 9)]
    return [random_graph(schema, *size, seed=3 * seed + i) for i, size in enumerate(sizes)]
