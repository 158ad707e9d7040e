"""A data set as many small graphs, from which any of them are gathered by index."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hgcompile.blueprint import Blueprint
from hgcompile.data import Dataset
from hgcompile.data.graphs import graphs_of_nodes
from hgcompile.training.context.visible import Visible


class Graphs:
    """Each type's rows, sorted once by graph. Graph `i` is that of example `i`."""

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        assert blueprint.task is not None and dataset.target is not None
        self.schema, self.dataset, self.target = blueprint.schema, dataset, blueprint.task.target
        graph_of = dict(graphs_of_nodes(blueprint, dataset) if self.target else dataset.graph_of)
        for name, index in dataset.edges.items():
            graph_of[name] = graph_of[self.schema.types[name].slots[0]][index[0]]
        bounds = np.arange(len(dataset.target.part) + 1)
        self.order = {name: graph.argsort(kind="stable") for name, graph in graph_of.items()}
        self.starts = {n: graph_of[n].searchsorted(bounds, sorter=o) for n, o in self.order.items()}
        place = {name: self.order[name].argsort() for name in dataset.ids}
        self.ends = {  # As places in `order`.
            name: [place[n][nodes[self.order[name]]] for n, nodes in self._slots(name, index)]
            for name, index in dataset.edges.items()
        }

    def some(self, graphs: np.ndarray) -> Visible:
        """These graphs, which must ascend. The time that it takes does not grow with the set."""
        owner, shift, places = {}, {}, {}
        for name, starts in self.starts.items():
            sizes = starts[graphs + 1] - starts[graphs]
            owner[name] = np.arange(len(graphs)).repeat(sizes)
            shift[name] = starts[graphs] - (sizes.cumsum() - sizes)
            places[name] = np.arange(len(owner[name])) + shift[name][owner[name]]
        edge_index = {}
        for name, ends in self.ends.items():
            rows, slots = places[name], self._slots(name, ends)
            edge_index[name] = np.stack([nodes[rows] - shift[n][owner[name]] for n, nodes in slots])
        kept = {name: order[places[name]] for name, order in self.order.items()}
        batch = {name: owner[name] for name in self.dataset.ids}
        given = {"edge_index": edge_index, "batch": batch, "num_graphs": len(graphs)}
        return Visible(self.dataset, self.schema, kept, given)

    def alone(self, graph: int) -> Dataset:
        """A data set of this one graph."""
        one, dataset, target = self.some(np.array([graph])), self.dataset, self.dataset.target
        assert target is not None and target.labels is not None
        return replace(
            dataset,
            ids={name: ids.take(one.rows(name)) for name, ids in dataset.ids.items()},
            edges=one.edge_index,
            features={name: one.features(name) for name in dataset.features},
            graph_of={name: one.batch[name] for name in dataset.graph_of},
            graph_ids=dataset.graph_ids and dataset.graph_ids.take([graph]),
            target=replace(target, part=target.part[[graph]], labels=target.labels[[graph]]),
        )

    def _slots(self, edge: str, ends: Any) -> Iterable[tuple[str, np.ndarray]]:
        return zip(self.schema.types[edge].slots, ends, strict=True)
