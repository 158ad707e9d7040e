"""What the tasks with labels share: feeding them in, the loss, the metrics and the table."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, UNUSED, VALID, Candidates, Dataset
from hgcompile.runtime.modes import sent
from hgcompile.training.tasks.base import PARTS, Batch, Metrics, Question, Task, answers, truth_of
from hgcompile.training.tasks.objectives import OBJECTIVES
from hgcompile.training.tasks.predicting import Columns, table_of
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network

TURNS = 5  # Rows whose own labels are known are predicted in this many turns, with those hidden.


class LabelTask(Task):
    """Every row that exists is in the graph; only labels are hidden."""

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        assert self.target.labels is not None
        self.labels = self.target.labels
        self.objective = OBJECTIVES[self.spec.predict](
            self.labels[self.units(TRAIN)], self.target.classes, self.settings
        )
        self.out_channels = self.objective.channels
        self.metric = self.objective.metric
        self.baseline_name = self.objective.baseline_name

    @abstractmethod
    def keys(self) -> Columns:
        """The columns that name each unit in the table of predictions."""

    def notes(self) -> list[str]:
        return self.objective.notes()

    def baseline_answers(self, part: int) -> np.ndarray:
        return self.objective.as_answers(self.baseline(part))

    def tested(self, network: "Network") -> pa.Table:
        return LabelTask.predictions(self, network, Question(), None).take(self.units(TEST))

    def prepare(self, model: Any) -> None:
        self.objective.prepare(model)

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        visible = self.existing(TRAIN)
        shown, asked, stretch = self.deal(self.units(TRAIN), rng)
        if stretch is None:  # Weighted as in dropout, so that pooled labels keep their size.
            yield self.batch(visible, asked, shown, 1 / (self.feed or 1))
            return
        timed = self.timed_edges(visible).items()
        kept = {name: rows[~(self.dataset.times[name][rows] > stretch[1])] for name, rows in timed}
        yield self.batch(visible.with_edges(kept), asked, shown)

    def batch(
        self, visible: Visible, asked: np.ndarray, shown: np.ndarray, weight: float = 1.0
    ) -> Batch:
        return replace(self.asking(visible, asked), labels=self.fed(visible, shown, weight))

    def fed(self, visible: Visible, shown: np.ndarray, weight: float = 1.0) -> np.ndarray | None:
        if not self.feed:
            return None
        rows = visible.rows(self.name)
        shown = shown[np.isin(shown, rows)]
        labels = np.zeros((len(rows), self.out_channels + 1), dtype=self.objective.dtype)
        place = visible.local(self.name, shown)
        labels[place, :-1], labels[place, -1] = self.objective.encode(self.labels[shown]), weight
        return labels

    def context(self, stage: int) -> Batch:
        """A batch that asks nothing yet. It has every node, and the labels from before `stage`."""
        visible = self.existing(stage)
        return Batch(visible, np.empty(0), labels=self.fed(visible, self.known_before(stage)))

    def test_batch(self) -> Batch:
        return next(iter(self.held_out(TEST)), None) or self.context(TEST)

    def known_before(self, part: int) -> np.ndarray:
        return np.flatnonzero((self.target.part != UNUSED) & (self.target.part < part))

    def everything(self, last: int = TEST) -> Iterator[tuple[np.ndarray, Batch]]:
        """Batches that ask about every unit once, and the units that each asks about.

        A unit is predicted as its part was scored, and never from its own label. With `last` past
        TEST, all units see the whole graph and the labels of all the others.
        """
        part = self.target.part
        stage = np.maximum(part, self.period)
        if not self.dataset.period:
            stage[part == UNUSED] = TEST
            last = last if self.feed else TEST + 1  # All parts see the same, so one pass serves.
        for now in PARTS.values() if last == TEST else (last,):
            units = np.flatnonzero(stage == now) if last == TEST else np.arange(len(part))
            known = self.known_before(max(now, TRAIN + 1))
            group = units if self.target.group is None else self.target.group[units]
            own = np.isin(units, known) & bool(self.feed)
            turn = np.where(own, np.unique(group, return_inverse=True)[1] % TURNS, -1)
            for number in np.unique(turn):
                asked = units[turn == number]
                yield asked, self.batch(self.existing(now), asked, np.setdiff1d(known, asked))

    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        return self.objective.loss(y, sent(torch.from_numpy(truth), y.device))

    def calibrate(self, y: np.ndarray) -> None:
        self.threshold = self.objective.threshold(y, truth_of(self.held_out(VALID)))

    def measure(self, y: np.ndarray, part: int) -> Metrics:
        return self.objective.measure(y, truth_of(self.held_out(part)), self.threshold)

    def baseline(self, part: int) -> np.ndarray:
        labels = self.objective.encode(self.labels[self.known_before(part)])
        return np.tile(labels.mean(0, dtype=np.float64), (len(self.units(part)), 1))

    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        """One row for each unit."""
        y = np.empty((len(self.labels), self.out_channels))
        for units, batch in self.everything(question.stage):
            y[units] = answers(network, [batch]).cpu().numpy()
        part = self.target.part
        split = pa.array(list(PARTS)).take(pa.array(part, mask=part == UNUSED))
        return table_of(self.keys(), {**self.decided(y), "split": split})

    def decided(self, y: np.ndarray) -> Columns:
        return self.objective.columns(y, self.target.classes, self.threshold)

    def _hold_out(self, part: int) -> list[Batch]:
        return [self.batch(self.existing(part), self.units(part), self.known_before(part))]
