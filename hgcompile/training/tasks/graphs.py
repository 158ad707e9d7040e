"""Labels of whole graphs. A batch holds only the graphs that it asks about."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN
from hgcompile.training.tasks.base import Batch
from hgcompile.training.tasks.labels import LabelTask
from hgcompile.training.tasks.predicting import Columns
from hgcompile.training.visible import GraphPicker, Visible

GRAPHS_AT_ONCE = 1024


class GraphTask(LabelTask):
    takes_samples = False

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        return blueprint.task is not None and blueprint.task.target is None

    @cached_property
    def picker(self) -> GraphPicker:
        return GraphPicker(self.dataset, self.schema)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        return self._graphs(units)

    def keys(self) -> Columns:
        return {"id": self.dataset.graph_ids}

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        graphs = rng.permutation(self.units(TRAIN))
        for some in _pieces(graphs, self.settings.batch_size or len(graphs)):
            yield self._graphs(np.sort(some))

    def narrowed(self, batch: Batch, rows: np.ndarray) -> Batch:
        assert batch.visible.graphs is not None
        return self._graphs(batch.visible.graphs[rows])

    def everything(self, last: int = TEST) -> Iterator[tuple[np.ndarray, Batch]]:
        for some in _pieces(np.arange(len(self.labels)), GRAPHS_AT_ONCE):
            yield some, self._graphs(some)

    def test_batch(self) -> Batch:
        return Batch(self.existing(TEST), self.labels)

    def _hold_out(self, part: int) -> list[Batch]:
        return [self._graphs(some) for some in _pieces(self.units(part), GRAPHS_AT_ONCE)]

    def _graphs(self, graphs: np.ndarray) -> Batch:
        return Batch(self.picker.pick(graphs), self.labels[graphs])


def _pieces(units: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(units, -(-len(units) // most)) if len(units) else []
