"""Labels of edges, at any arity."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, Candidates
from hgcompile.training.tasks.base import Batch, Question, answers
from hgcompile.training.tasks.labels import LabelTask
from hgcompile.training.tasks.predicting import Columns, ends_of, own_columns, table_of
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network


class EdgeTask(LabelTask):
    largest_decay = 1e-5  # A score starts as a product of weak states, which more would pull to 0.
    takes_candidates = True
    reads_own_features = True

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        target = blueprint.task and blueprint.task.target
        return any(edge.name == target for edge in blueprint.schema.edges)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        features = self.dataset.features.get(self.name)
        return Batch(
            visible,
            self.labels[units],
            candidates=visible.local_index(self.name, self.dataset.edges[self.name][:, units]),
            features=None if features is None else features[units],
        )

    def teaching(self, units: np.ndarray) -> Batch:
        """Only timed edges have paths, which read a label only after its own time."""
        return self.batch(self.existing(TRAIN), units, self.units(TRAIN))

    def keys(self) -> Columns:
        return ends_of(self.schema.types[self.name], self.dataset, self.dataset.edges[self.name])

    def test_batch(self) -> Batch:
        if batches := self.held_out(TEST):
            return batches[0]
        index, features = self.dataset.edges[self.name], self.dataset.features.get(self.name)
        return replace(self.context(TEST), candidates=index, features=features)

    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        """With candidates: their own table with the answers. None is added to the graph."""
        if asked is None:
            return super().predictions(network, question, asked)
        context = self.context(question.stage)
        batch = replace(context, candidates=asked.index, features=asked.features)
        y = answers(network, [batch]).double().cpu().numpy()
        return table_of(own_columns(asked), {**self.decided(y), "score": self.objective.score(y)})
