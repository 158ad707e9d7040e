"""The part of a data set that a model may see in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hgcompile.blueprint.schema import Schema
from hgcompile.data.dataset import Dataset, Matrix


@dataclass(frozen=True, eq=False)
class Visible:
    """Some rows of each type, renumbered from 0. A type that `kept` does not name is whole.

    A hidden node is absent, not isolated, so it cannot move a norm's statistics either.
    """

    dataset: Dataset
    schema: Schema
    kept: Mapping[str, np.ndarray] = field(default_factory=dict)  # Ascending row numbers.
    graphs: np.ndarray | None = None  # The ascending numbers of the graphs kept, if not all.
    # For whatever a model derives from the nodes alone, and from all rows.
    node_cache: dict[Any, Any] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)
    delayed: str | None = None  # The edge type asked about: its rows are seen only afterwards.
    until: float | None = None  # In a snapshot: later nodes keep their rows, but are no answers.
    # Nor are these nodes, of which only the edges that a snapshot hides would tell.
    unheard_of: Mapping[str, np.ndarray] = field(default_factory=dict)

    def with_edges(self, kept: Mapping[str, np.ndarray]) -> "Visible":
        """The same nodes with other rows of some edge types."""
        return replace(self, kept={**self.kept, **kept}, cache={})

    def rows(self, name: str) -> np.ndarray:
        """The data set's number for each visible row."""
        if name in self.kept:
            return self.kept[name]
        return np.arange(self.count(name))

    def count(self, name: str) -> int:
        ids, edges = self.dataset.ids, self.dataset.edges
        if name in self.kept:
            return len(self.kept[name])
        return len(ids[name]) if name in ids else int(edges[name].shape[1])

    def local(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The numbers here of some visible rows of the data set."""
        return np.searchsorted(self.kept[name], rows) if name in self.kept else rows

    def local_index(self, edge: str, index: np.ndarray) -> np.ndarray:
        slots = self.schema.types[edge].slots
        return np.stack([self.local(node, row) for node, row in zip(slots, index, strict=True)])

    def features(self, name: str) -> Matrix:
        matrix = self.dataset.features[name]
        return matrix[self.kept[name]] if name in self.kept else matrix

    def times(self, name: str) -> np.ndarray:
        """The time from which each row can be seen. Minus infinity is always."""
        target, times = self.dataset.target, self.dataset.times.get(name)
        if name == self.delayed and target is not None:
            times = target.known
        if times is None:
            return np.full(self.count(name), -np.inf)
        return times[self.kept[name]] if name in self.kept else times

    def existing(self, name: str) -> np.ndarray:
        """The nodes of a type that exist by `until`."""
        return np.flatnonzero(self.times(name) <= (np.inf if self.until is None else self.until))

    def later(self, name: str) -> np.ndarray:
        """The nodes of a type that are no answers, as they do not exist yet or are unheard of."""
        later = np.flatnonzero(self.times(name) > self.until if self.until is not None else ())
        return np.union1d(later, self.unheard_of[name]) if name in self.unheard_of else later

    def in_no_edge(self, name: str) -> np.ndarray:
        is_alone = np.ones(self.count(name), bool)
        for edge in self.schema.edges:
            for slot in np.flatnonzero([node == name for node in edge.slots]):
                is_alone[self.edge_index[edge.name][slot]] = False
        return np.flatnonzero(is_alone)

    @cached_property
    def num_nodes(self) -> dict[str, int]:
        return {node.name: self.count(node.name) for node in self.schema.nodes}

    @cached_property
    def edge_index(self) -> dict[str, np.ndarray]:
        if not self.kept:  # No copies, so that cached rows stay on disk.
            return dict(self.dataset.edges)
        return {
            name: self.local_index(name, index[:, self.kept.get(name, slice(None))])
            for name, index in self.dataset.edges.items()
        }

    @cached_property
    def batch(self) -> dict[str, np.ndarray] | None:
        """Each node's graph, in a set of many graphs."""
        if not self.dataset.graph_of:
            return None
        batch = {name: graph[self.rows(name)] for name, graph in self.dataset.graph_of.items()}
        if self.graphs is None:
            return batch
        return {name: np.searchsorted(self.graphs, graph) for name, graph in batch.items()}

    @property
    def num_graphs(self) -> int:
        if self.graphs is not None:
            return len(self.graphs)
        return 1 if self.dataset.graph_ids is None else len(self.dataset.graph_ids)


def existing_in(part: int, dataset: Dataset, schema: Schema) -> Visible:
    """The rows that exist by the end of a part: all of them, unless the split is by time."""
    exists = {name: period <= part for name, period in dataset.period.items()}
    kept = {name: np.flatnonzero(mask) for name, mask in exists.items() if not mask.all()}
    return Visible(dataset, schema, kept)


def existing_at(time: float, dataset: Dataset, schema: Schema, target: str) -> Visible:
    """The rows that are not later than `time`."""
    exists = {name: times <= time for name, times in dataset.times.items()}
    kept = {name: np.flatnonzero(mask) for name, mask in exists.items() if not mask.all()}
    return Visible(dataset, schema, kept, delayed=target if target in dataset.edges else None)


class GraphPicker:
    """Takes whole graphs out of a set of many, in time that does not grow with the set."""

    def __init__(self, dataset: Dataset, schema: Schema) -> None:
        self.dataset, self.schema = dataset, schema
        graph_of = dict(dataset.graph_of)
        for name, index in dataset.edges.items():
            graph_of[name] = graph_of[schema.types[name].slots[0]][index[0]]
        bounds = np.arange(Visible(dataset, schema).num_graphs + 1)
        self.order = {name: graph.argsort(kind="stable") for name, graph in graph_of.items()}
        self.starts = {n: np.searchsorted(g[self.order[n]], bounds) for n, g in graph_of.items()}

    def pick(self, graphs: np.ndarray) -> Visible:
        kept = {}
        for name, starts in self.starts.items():
            sizes = starts[graphs + 1] - starts[graphs]
            shift = np.repeat(starts[graphs] - (np.cumsum(sizes) - sizes), sizes)
            kept[name] = np.sort(self.order[name][shift + np.arange(sizes.sum())])
        return Visible(self.dataset, self.schema, kept, graphs)
