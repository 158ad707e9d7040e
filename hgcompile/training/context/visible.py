"""The part of a data set that a model is given in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hgcompile.blueprint.schema import Schema
from hgcompile.data.dataset import Dataset, Matrix
from hgcompile.training.context.sampler import Neighbours
from hgcompile.training.context.tensors import as_tensor


@dataclass(frozen=True, eq=False)
class Visible:
    """Some rows of each type, renumbered from 0. A type that `kept` does not name is whole.

    A hidden node is absent, not isolated, so it cannot move a norm's statistics either.
    """

    dataset: Dataset
    schema: Schema
    kept: Mapping[str, np.ndarray] = field(default_factory=dict)  # Ascending, but for copies.
    # The arguments of `Graph` that do not follow from `kept`, such as a sample's `degrees`.
    given: Mapping[str, Any] = field(default_factory=dict)
    causal: Any = None  # Or the `Graph` itself, with times and a copy of each example's nodes.
    until: float = np.inf  # In a snapshot: later nodes keep their rows, but are no answers.
    # Nor are these nodes, of which only the edges that a snapshot hides would tell.
    unheard_of: Mapping[str, np.ndarray] = field(default_factory=dict)
    # For whatever a model derives from the nodes alone, and from all rows.
    node_cache: dict[Any, Any] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)

    def with_edges(self, kept: Mapping[str, np.ndarray]) -> "Visible":
        """The same nodes with other rows of some edge types."""
        return replace(self, kept={**self.kept, **kept}, cache={})

    def some(self, rows: Mapping[str, Any], causal: Any = None, **given: Any) -> "Visible":
        """These rows of every type, as they are numbered here."""
        kept = {name: np.asarray(some) for name, some in rows.items()}
        kept = {n: self.kept[n][some] if n in self.kept else some for n, some in kept.items()}
        return Visible(self.dataset, self.schema, {**self.kept, **kept}, given, causal)

    def rows(self, name: str) -> np.ndarray:
        """The data set's number for each visible row."""
        return self.kept[name] if name in self.kept else np.arange(self.count(name))

    def count(self, name: str) -> int:
        ids, edges = self.dataset.ids, self.dataset.edges
        if name in self.kept:
            return len(self.kept[name])
        return len(ids[name]) if name in ids else int(edges[name].shape[1])

    def local(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The numbers here of some visible rows of the data set."""
        return np.searchsorted(self.kept[name], rows) if name in self.kept else rows

    def local_ends(self, ends: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The same for some types' `[slots, rows]`."""
        return {
            name: np.stack([*map(self.local, self.schema.types[name].slots, index)])
            for name, index in ends.items()
        }

    def take(self, name: str, values: Any) -> Any:
        """The visible rows of values that the data set has for a type."""
        return values[self.kept[name]] if name in self.kept else values

    def features(self, name: str) -> Matrix:
        matrix: Matrix = self.take(name, self.dataset.features[name])
        return matrix

    def times(self, name: str) -> np.ndarray:
        """When each row came to exist. Minus infinity is always."""
        if name not in self.dataset.times:
            return np.full(self.count(name), -np.inf)
        return np.asarray(self.take(name, self.dataset.times[name]))

    def later(self, name: str) -> np.ndarray:
        """The nodes of a type that are no answers, as they do not exist yet or are unheard of."""
        later = np.flatnonzero(self.times(name) > self.until if self.until < np.inf else ())
        return np.union1d(later, self.unheard_of[name]) if name in self.unheard_of else later

    def in_no_edge(self, name: str) -> np.ndarray:
        is_alone = np.ones(self.count(name), bool)
        for edge in self.schema.edges:
            for slot in np.flatnonzero([node == name for node in edge.slots]):
                is_alone[self.edge_index[edge.name][slot]] = False
        return np.flatnonzero(is_alone)

    def graph(self, graph_class: Any, **replaced: Any) -> Any:
        """As a generated package's `Graph`, with any of its arguments replaced."""
        if self.causal is not None:
            return self.causal
        arguments = {"edge_index": self.edge_index, "batch": self.batch, **replaced}
        for key in ("edge_index", "batch"):
            arguments[key] = {n: as_tensor(x) for n, x in arguments[key].items()} or None
        options = {"num_graphs": self.num_graphs, "degrees": self.given.get("degrees")}
        return graph_class(self.num_nodes, **options, **arguments)

    @cached_property
    def seen(self) -> dict[str, torch.Tensor]:
        """For the types that have times: from when another example may see each row."""
        return {name: as_tensor(self.take(name, at)) for name, at in self.dataset.seen.items()}

    @cached_property
    def num_nodes(self) -> dict[str, int]:
        return {node.name: self.count(node.name) for node in self.schema.nodes}

    @cached_property
    def edge_index(self) -> dict[str, np.ndarray]:
        if given := self.given.get("edge_index") or (self.causal and self.causal.edge_index):
            return {edge: np.asarray(index) for edge, index in given.items()}
        if not self.kept:  # No copies, so that cached rows stay on disk.
            return dict(self.dataset.edges)
        edges = self.dataset.edges.items()
        return self.local_ends({n: index[:, self.kept.get(n, slice(None))] for n, index in edges})

    @cached_property
    def batch(self) -> dict[str, np.ndarray]:
        """Each node's graph, if there are several."""
        graph_of = self.dataset.graph_of.items()
        return self.given.get("batch") or {name: self.take(name, graph) for name, graph in graph_of}

    @property
    def num_graphs(self) -> int:
        every = self.dataset.graph_ids
        return int(self.given.get("num_graphs", 1 if every is None else len(every)))

    def neighbours(self, in_time: bool) -> Neighbours:
        """This graph, ready to draw from."""
        if (key := (Neighbours, in_time)) not in self.cache:
            slots = {edge.name: edge.slots for edge in self.schema.edges}
            groups = {edge.name: edge.unordered for edge in self.schema.edges}
            times = self.seen if in_time else {}
            self.cache[key] = Neighbours(slots, self.num_nodes, self.edge_index, times, groups)
        neighbours: Neighbours = self.cache[key]
        return neighbours
