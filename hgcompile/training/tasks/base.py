"""What a task gives the training loop: batches, a loss, metrics and a trivial baseline."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, VALID, Dataset
from hgcompile.data.dataset import Matrix
from hgcompile.training.visible import Visible, existing_in

PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}

Metrics = dict[str, float]


@dataclass(frozen=True)
class Batch:
    """One pass of a model, which answers with `[len(truth), out_channels]`.

    It is asked about `nodes` of the target type, or about `candidates`, or else about each graph.
    Both are numbered as in `visible`.
    """

    visible: Visible
    truth: np.ndarray
    nodes: np.ndarray | None = None
    candidates: np.ndarray | None = None  # [slots, rows]
    features: Matrix | None = None  # The candidates' own.
    # For each visible row of the target: its label, the vote of the labels near it if the
    # settings ask for one, and a weight. A label that is hidden and its weight are 0.
    labels: np.ndarray | None = None
    query: np.ndarray | None = None  # Candidates with one number here are ranked together.
    weight: float = 1.0  # Of its loss, where it is one rank's share of a step.


class Task(ABC):
    """A blueprint's task on one split of its data. All its draws follow from the seed."""

    out_channels: int
    metric: str  # The one to show, and to stop on.
    baseline_name: str
    threshold: float = 0.0  # A multi-label score above this predicts its label.

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        assert blueprint.task is not None and dataset.target is not None
        self.schema, self.spec, self.target = blueprint.schema, blueprint.task, dataset.target
        self.settings = blueprint.train.for_task(blueprint.task)
        self.dataset = dataset
        self.name = self.spec.target or ""
        self.feed = self.settings.feed or 0.0
        self.period = dataset.period.get(self.name, np.zeros_like(self.target.part))
        if self.settings.weight_decay is None:  # A fixed prior weighs less as examples add up.
            # A tuple's score starts as a product of weak states, which more would pull to 0.
            most = 1e-5 if self.name in dataset.edges else 3e-3
            decay = min(most, 2.5 / max(len(self.units(TRAIN)), 1))
            self.settings = replace(self.settings, weight_decay=decay)
        self.times = dataset.times.get(self.name) if dataset.period else None
        self._existing: dict[int, Visible] = {}
        self._held_out: dict[int, list[Batch]] = {}

    @abstractmethod
    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        """The batches of one epoch of training."""

    @abstractmethod
    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        """A mean that is near 1 for a model that knows nothing."""

    @abstractmethod
    def measure(self, y: np.ndarray, part: int) -> Metrics:
        """The metrics of the joined answers to `held_out(part)`."""

    @abstractmethod
    def baseline(self, part: int) -> np.ndarray:
        """The trivial baseline's answers to `held_out(part)`."""

    @abstractmethod
    def _hold_out(self, part: int) -> list[Batch]: ...

    def calibrate(self, y: np.ndarray) -> None:  # noqa: B027
        """Choose what turns scores into predictions, from the answers to the validation part."""

    def held_out(self, part: int) -> list[Batch]:
        """The batches that score VALID or TEST. They show what the earlier parts hold."""
        if part not in self._held_out:
            self._held_out[part] = self._hold_out(part) if len(self.units(part)) else []
        return self._held_out[part]

    def units(self, part: int) -> np.ndarray:
        return np.flatnonzero((self.target.part == part) & (self.period <= part))

    def existing(self, part: int) -> Visible:
        part = part if self.dataset.period else TRAIN
        if part not in self._existing:
            self._existing[part] = existing_in(part, self.dataset, self.schema)
        return self._existing[part]

    def deal(
        self, units: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, tuple[float, float] | None]:
        """Deal training units into those that a step shows and those that it asks about.

        Copies of a link stay together. Under a time split, the step asks about a stretch of time,
        which is also returned, and shows what came before: just as the held-out parts do.
        """
        group = np.arange(len(units)) if self.target.group is None else self.target.group[units]
        _, group = np.unique(group, return_inverse=True)
        count = int(group.max()) + 1
        asked = max(1, round(count * (1 - self.feed)))
        if self.times is None or not self.feed:
            hidden = (rng.permutation(count) < asked)[group]
            return units[~hidden], units[hidden], None
        time = np.full(count, np.inf)
        np.minimum.at(time, group, np.nan_to_num(self.times[units], nan=-np.inf))
        first = int(rng.integers(count - asked // 4))
        start, end = np.sort(time)[[first, min(first + asked, count) - 1]]
        time = time[group]
        return units[time < start], units[(time >= start) & (time <= end)], (start, end)

    def timed_edges(self, visible: Visible) -> dict[str, np.ndarray]:
        """The visible rows of each edge type that a time split cuts by a time of its own."""
        timed = self.dataset.times if self.dataset.period else ()
        return {name: visible.rows(name) for name in timed if name in self.dataset.edges}


def truth_of(batches: Sequence[Batch]) -> np.ndarray:
    return np.concatenate([batch.truth for batch in batches])
