"""The examples of any task as one table, and the labels that a model is fed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, UNUSED, VALID, Dataset
from hgcompile.runtime.graph.timeline import Timeline, sums

PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}
FED_LABELS = 4  # A forecast is fed the mean of so many of its node's latest labels.


@dataclass(frozen=True)
class Examples:
    """Nodes, edges, links, whole graphs, or a forecast's nodes at their times.

    Other code names examples by their numbers here. Those of several targets follow each other.
    """

    ends: Mapping[str, np.ndarray]  # Each target's `[slots, examples]`. Whole graphs have none.
    time: np.ndarray | None  # With these, each is predicted from its own past.
    label: np.ndarray | None  # Links have none.
    known_at: np.ndarray  # From when its label or link may be fed in.
    part: np.ndarray
    period: np.ndarray  # The first part of a split by time in which its row exists.
    group: np.ndarray  # Copies of one link have one number, and are hidden together.
    is_late: np.ndarray  # Whether a training label became known too late to learn from.

    @staticmethod
    def read(blueprint: Blueprint, dataset: Dataset) -> "Examples":
        task, target = blueprint.task, dataset.target
        assert task is not None and target is not None
        count = len(target.part)
        nodes = np.arange(count) if target.nodes is None else target.nodes
        period = np.zeros(count, np.int8)
        if dataset.period and not task.forecast:
            period = np.concatenate([dataset.period[name] for name in task.targets])
        if task.has_timed_labels:  # An edge is asked about at its own time, even before its ends.
            period = np.where(target.part == UNUSED, period, np.minimum(period, target.part))
        return Examples(
            {name: dataset.edges.get(name, nodes[None]) for name in task.targets},
            target.times,
            target.labels,
            np.broadcast_to(-np.inf, count) if target.known is None else target.known,
            target.part,
            period,
            np.arange(count) if target.group is None else target.group,
            np.zeros(count, bool) if target.late is None else target.late,
        )

    def __len__(self) -> int:
        return len(self.part)

    def of(self, part: int) -> np.ndarray:
        """The examples that a part learns from, or is scored on."""
        return np.flatnonzero((self.part == part) & (self.period <= part) & ~self.is_late)

    def before(self, part: int) -> np.ndarray:
        return np.flatnonzero((self.part != UNUSED) & (self.part < part))

    @cached_property
    def spans(self) -> dict[str, slice]:
        """The examples of each target."""
        sizes = np.array([ends.shape[1] for ends in self.ends.values()], int)
        bounds = zip(self.ends, sizes, sizes.cumsum(), strict=True)
        return {name: slice(end - size, end) for name, size, end in bounds}

    def rows(self, some: np.ndarray) -> dict[str, np.ndarray]:
        """Some examples by target, as columns of its `ends`."""
        return {
            name: some[(some >= span.start) & (some < span.stop)] - span.start
            for name, span in self.spans.items()
        }

    def ends_of(self, some: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.ends[name][:, rows] for name, rows in self.rows(some).items()}


@dataclass(frozen=True)
class KnownLabels:
    """A table of labels that a model may read, each from its own time on."""

    row: np.ndarray  # The node or edge that has the label. In a forecast, a node has many.
    ends: np.ndarray  # `[slots, labels]`
    known_at: np.ndarray
    value: np.ndarray  # `[labels, channels]`, with a class one-hot.
    weight: float = 1.0
    votes: np.ndarray | None = None  # For every row of the target: the labels near it.

    def latest(
        self, rows: np.ndarray, times: np.ndarray, count: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each row's last `count` labels by its time, and `[rows, 1]`: if any."""
        span = self._line.span(torch.tensor(rows), torch.tensor(times))
        span = span if count is None else self._line.latest(span, count)
        size = span.size[:, None].numpy()
        if size.max(initial=0) > 1:
            return sums(self._running, span).numpy() / size.clip(min=1), size > 0
        mean, has = np.zeros((len(rows), self.value.shape[1]), self.value.dtype), size[:, 0] > 0
        mean[has] = self.value[self._line.order.numpy()[span.end.numpy()[has] - 1]]
        return mean, size > 0

    def as_input(
        self, rows: np.ndarray, times: np.ndarray, voted: np.ndarray | slice
    ) -> np.ndarray:
        """`Model`'s `labels` for some rows: the label, any vote, and a weight that is 0 for none.

        Only the places `voted` get their vote.
        """
        label, has = self.latest(rows, times, FED_LABELS)
        vote = np.zeros((len(rows), 0 if self.votes is None else label.shape[1]), self.value.dtype)
        if self.votes is not None:
            vote[voted] = self.votes[rows[voted]]
        return np.hstack([label, vote, has * self.weight], dtype=self.value.dtype)

    @cached_property
    def _line(self) -> Timeline:
        return Timeline.of(torch.tensor(self.row), torch.tensor(self.known_at))

    @cached_property
    def _running(self) -> torch.Tensor:
        return self._line.running_sums(torch.tensor(self.value))
