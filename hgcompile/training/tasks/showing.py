"""Which links a model is shown while it is asked about others. How it answers is not known here."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hgcompile.data import TRAIN, UNUSED
from hgcompile.training.tasks.base import Task
from hgcompile.training.visible import Visible


class Stretch(NamedTuple):
    """Some units, and the graph from which they are predicted. It holds none of them."""

    visible: Visible
    units: np.ndarray


class LinkSight:
    """The units of a link task are the rows of its targets, one target after another."""

    def __init__(self, task: Task) -> None:
        self.task, self.dataset = task, task.dataset
        sizes = np.array([task.dataset.edges[name].shape[1] for name in task.spec.targets])
        self.spans = {
            name: slice(end - size, end)
            for name, size, end in zip(task.spec.targets, sizes, sizes.cumsum(), strict=True)
        }
        self._stretches: dict[int, list[Stretch]] = {}
        self._walked: dict[int, Visible] = {}

    def rows(self, units: np.ndarray) -> dict[str, np.ndarray]:
        """Each target's rows among some units, in their order."""
        return {
            name: units[(units >= span.start) & (units < span.stop)] - span.start
            for name, span in self.spans.items()
        }

    def links(self, visible: Visible, units: np.ndarray) -> dict[str, np.ndarray]:
        """The same rows as `[slots, links]`, numbered as in `visible`."""
        rows, edges = self.rows(units), self.dataset.edges
        return {name: visible.local_index(name, edges[name][:, rows[name]]) for name in rows}

    def training(self, rng: np.random.Generator) -> Iterator[Stretch]:
        """What one epoch asks about."""
        task = self.task
        existing = task.existing(TRAIN)
        shown, asked, times = task.deal(task.units(TRAIN), rng)
        kept = {}
        if times is not None:
            for name, rows in task.timed_edges(existing).items():
                kept[name] = rows[~(self.dataset.times[name][rows] >= times[0])]
        for name, rows in self.rows(shown).items():
            kept[name] = np.intersect1d(rows, kept[name]) if name in kept else rows
        yield Stretch(existing.with_edges(kept), asked)

    def in_reach(self, visible: Visible, units: np.ndarray) -> np.ndarray:
        """The units whose open slots all hold a node that `visible` offers as an answer."""
        return units

    def stretches(self, part: int) -> list[Stretch]:
        """The units of VALID or TEST. Each graph has the nodes of `existing(part)`."""
        if part not in self._stretches:
            self._stretches[part] = self._cut(part)
        return self._stretches[part]

    def _cut(self, part: int) -> list[Stretch]:
        return [Stretch(self.before(part), self.task.units(part))]

    def before(self, part: int) -> Visible:
        """The links of the parts before `part`, and nothing else that happened during it."""
        existing = self.task.existing(part)
        timed = self.task.timed_edges(existing).items()
        kept = {name: rows[self.dataset.period[name][rows] < part] for name, rows in timed}
        for name, span in self.spans.items():
            rows = kept.get(name, existing.rows(name))
            parts = self.task.target.part[span][rows]
            kept[name] = rows[(parts != UNUSED) & (parts < part)]
        return existing.with_edges(kept)

    def asked_at(
        self, times: np.ndarray | None, edge: str, index: np.ndarray, stage: int
    ) -> Iterator[tuple[np.ndarray, Visible]]:
        """The graphs that score some candidates, each with the numbers of those that it scores."""
        yield np.arange(index.shape[1]), self.before(stage)

    def up_to(self, at: object, stage: int) -> Visible:
        """What `predict --top` ranks from. Only links that have times take an `at`."""
        return self.before(stage)

    def walked(self, visible: Visible, part: int) -> Visible:
        """The graph along which false links are found for those that `visible` is to score."""
        if part not in self._walked:
            self._walked[part] = self.known(part)
        return self._walked[part]

    def known(self, part: int) -> Visible:
        """The true links up to the end of `part`. Later ones must not shape even the rivals."""
        existing, kept = self.task.existing(part), {}
        for name, span in self.spans.items():
            rows = existing.rows(name)
            kept[name] = rows[self.task.target.part[span][rows] <= part]
        return existing.with_edges(kept)

    def fed(self, visible: Visible) -> Visible:
        """What the model gets of a graph: with `feed: 0`, no link of a target."""
        none = dict.fromkeys(self.spans, np.empty(0, np.int64))
        return visible if self.task.feed else visible.with_edges(none)
