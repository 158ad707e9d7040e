"""Labels of nodes."""

import numpy as np

from hgcompile.blueprint import Blueprint
from hgcompile.data import Dataset
from hgcompile.training.tasks.base import Batch
from hgcompile.training.tasks.baselines import neighbour_vote
from hgcompile.training.tasks.labels import LabelTask
from hgcompile.training.tasks.predicting import Columns
from hgcompile.training.visible import Visible


class NodeTask(LabelTask):
    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        if self.objective.can_vote:
            self.baseline_name = "a vote of neighbours"

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        target = blueprint.task and blueprint.task.target
        return any(node.name == target for node in blueprint.schema.nodes)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        return Batch(visible, self.labels[units], nodes=visible.local(self.name, units))

    def keys(self) -> Columns:
        return {"id": self.dataset.ids[self.name]}

    def fed(self, visible: Visible, shown: np.ndarray, weight: float = 1.0) -> np.ndarray | None:
        labels = super().fed(visible, shown, weight)
        if labels is None or not self.settings.votes(self.schema, self.spec):
            return labels
        shown = shown[np.isin(shown, visible.rows(self.name))]
        place, values = visible.local(self.name, shown), self.objective.encode(self.labels[shown])
        lead = np.zeros_like(labels[:, :-1])
        if len(shown):
            lead[:] = neighbour_vote(visible, self.name, place, values) - values.mean(0)
            lead[place] = 0  # Theirs is mostly an echo of their own label.
        return np.hstack([labels[:, :-1], lead, labels[:, -1:]])

    def baseline(self, part: int) -> np.ndarray:
        if not self.objective.can_vote:
            return super().baseline(part)
        visible, known = self.existing(part), self.known_before(part)
        known = known[self.period[known] <= part]
        labels = self.objective.encode(self.labels[known])
        votes = neighbour_vote(visible, self.name, visible.local(self.name, known), labels)
        return votes[visible.local(self.name, self.units(part))]
