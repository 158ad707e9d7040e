"""Tasks that predict a label for nodes, edges or whole graphs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, UNUSED, Dataset
from hgcompile.training.tasks.base import PARTS, Batch, Metrics, Task, truth_of
from hgcompile.training.tasks.baselines import neighbour_vote
from hgcompile.training.tasks.objectives import OBJECTIVES, best_threshold
from hgcompile.training.visible import GraphPicker, Visible

GRAPHS_AT_ONCE = 1024
TURNS = 5  # Rows whose own labels are known are predicted in this many turns, with those hidden.


class LabelTask(Task):
    """Labels of nodes or edges. Every row that exists is in the graph; only labels are hidden."""

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        assert self.target.labels is not None
        self.labels = self.target.labels
        self.objective = OBJECTIVES[self.spec.predict](
            self.labels[self.units(TRAIN)], len(self.target.classes), self.settings.label_smoothing
        )
        self.out_channels = self.objective.channels
        self.metric = self.objective.metric
        self.votes = self.name in dataset.ids and self.spec.predict != "number"
        plain = "the mean" if self.spec.predict == "number" else "the commonest labels"
        self.baseline_name = "a vote of neighbours" if self.votes else plain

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
        labels, truth = self.fed(visible, shown, weight), self.labels[asked]
        if self.name in self.dataset.ids:
            return Batch(visible, truth, nodes=visible.local(self.name, asked), labels=labels)
        features = self.dataset.features.get(self.name)
        return Batch(
            visible,
            truth,
            candidates=visible.local_index(self.name, self.dataset.edges[self.name][:, asked]),
            features=None if features is None else features[asked],
            labels=labels,
        )

    def fed(self, visible: Visible, shown: np.ndarray, weight: float = 1.0) -> np.ndarray | None:
        if not self.feed:
            return None
        rows = visible.rows(self.name)
        shown = shown[np.isin(shown, rows)]
        labels = np.zeros((len(rows), self.out_channels + 1), dtype=np.float32)
        place = visible.local(self.name, shown)
        values = self.objective.encode(self.labels[shown])
        labels[place, :-1], labels[place, -1] = values, weight
        if not self.settings.votes(self.schema, self.spec):
            return labels
        lead = np.zeros_like(labels[:, :-1])
        if len(shown):
            lead[:] = neighbour_vote(visible, self.name, place, values) - values.mean(0)
            lead[place] = 0  # Theirs is mostly an echo of their own label.
        return np.hstack([labels[:, :-1], lead, labels[:, -1:]])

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
        return self.objective.loss(y, torch.from_numpy(truth).to(y.device))

    def calibrate(self, y: np.ndarray) -> None:
        if self.spec.predict == "multilabel":
            self.threshold = best_threshold(y, truth_of(self.held_out(PARTS["valid"])))

    def measure(self, y: np.ndarray, part: int) -> Metrics:
        return self.objective.measure(y, truth_of(self.held_out(part)), self.threshold)

    def baseline(self, part: int) -> np.ndarray:
        known, asked = self.known_before(part), self.units(part)
        if self.votes:
            visible = self.existing(part)
            known = known[self.period[known] <= part]
            labels = self.objective.encode(self.labels[known])
            votes = neighbour_vote(visible, self.name, visible.local(self.name, known), labels)
            return votes[visible.local(self.name, asked)]
        labels = self.objective.encode(self.labels[known])
        return np.tile(labels.mean(0, dtype=np.float64), (len(asked), 1))

    def _hold_out(self, part: int) -> list[Batch]:
        return [self.batch(self.existing(part), self.units(part), self.known_before(part))]


class GraphTask(LabelTask):
    """Labels of whole graphs. A batch holds only the graphs that it asks about."""

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        self.picker = GraphPicker(dataset, self.schema)

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        graphs = rng.permutation(self.units(TRAIN))
        for some in _pieces(graphs, self.settings.batch_size or len(graphs)):
            yield self._graphs(np.sort(some))

    def everything(self, last: int = TEST) -> Iterator[tuple[np.ndarray, Batch]]:
        for some in _pieces(np.arange(len(self.labels)), GRAPHS_AT_ONCE):
            yield some, self._graphs(some)

    def _hold_out(self, part: int) -> list[Batch]:
        return [self._graphs(some) for some in _pieces(self.units(part), GRAPHS_AT_ONCE)]

    def _graphs(self, graphs: np.ndarray) -> Batch:
        return Batch(self.picker.pick(graphs), self.labels[graphs])


def _pieces(units: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(units, -(-len(units) // most)) if len(units) else []
