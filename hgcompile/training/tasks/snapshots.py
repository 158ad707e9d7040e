"""Links that have times. Each is predicted from the latest of a few snapshots before it.

A link is ranked among all nodes, so the nodes need states that many links share: a copy of each
for every example, as labels have, would cost their product.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from hgcompile.data import TEST, TRAIN, UNUSED
from hgcompile.data.targets.moments import asked_time
from hgcompile.training.tasks.showing import LinkSight, Stretch
from hgcompile.training.visible import Visible, existing_at

STRETCHES = 20  # Of the training part.
EVEN = 8  # A held-out part starts with about so many of that size, and then they grow.


class Snapshots(LinkSight):
    """Where a stretch ends depends on the links before that alone."""

    @cached_property
    def moments(self) -> np.ndarray:
        """Each unit's time. A link is asked about when it first appears."""
        times, group = self.task.target.times, self.task.target.group
        assert times is not None and group is not None
        first = np.full(group.max(initial=-1) + 1, np.inf)
        np.minimum.at(first, group, times)
        return np.asarray(first[group])

    def training(self, rng: np.random.Generator) -> Iterator[Stretch]:
        stretches = self._training
        count = max(1, round(len(stretches) * (1 - self.task.feed)))
        # The first has nothing before it, so it is of use only where it is the only one.
        for number in rng.permutation(np.arange(len(stretches) > 1, len(stretches)))[:count]:
            yield self._stretch(TRAIN, stretches[number])

    def at(self, time: float, hidden: int, visible: Visible) -> Visible:
        """The nodes of `visible`, with the edges before `time`, less links from part `hidden` on.

        Edges of that very time are left out, since they often hold the link itself.
        """
        task, kept = self.task, {}
        for name in self.dataset.times.keys() & self.dataset.edges.keys():
            kept[name] = np.flatnonzero(self.dataset.times[name] < time)
        part = np.where(task.target.part == UNUSED, task.period, task.fed_as)
        for name, span in self.spans.items():
            kept[name] = kept[name][part[span][kept[name]] < hidden]
        return replace(visible.with_edges(kept), until=time)

    def asked_at(
        self, times: np.ndarray | None, edge: str, index: np.ndarray, stage: int
    ) -> Iterator[tuple[np.ndarray, Visible]]:
        if times is None:
            yield from super().asked_at(times, edge, index, stage)
            return
        for some in _by_value(times):
            time, slots = float(times[some[0]]), self.task.schema.types[edge].slots
            kept = dict(existing_at(time, self.dataset, self.task.schema, "").kept)
            for name, nodes in zip(slots, index, strict=True):  # They may be new.
                kept |= {name: np.union1d(kept[name], nodes[some])} if name in kept else {}
            nodes_then = Visible(self.dataset, self.task.schema, kept)
            yield some, self.at(time, self.task.first_hidden(stage), nodes_then)

    def up_to(self, at: object, stage: int) -> Visible:
        if at is None:
            return self.before(stage)
        return self.at(asked_time(at, self.dataset), stage, self.task.existing(TEST))

    def before(self, part: int) -> Visible:
        """For links that are asked about with no time. After TEST, that is from all the data."""
        return self.task.existing(TEST) if part > TEST else super().before(part)

    def walked(self, visible: Visible, part: int) -> Visible:
        return visible

    @cached_property
    def _training(self) -> list[np.ndarray]:
        units = self.task.units(TRAIN)
        earlier = np.searchsorted(np.sort(self.moments[units]), self.moments[units])
        return [units[some] for some in _by_value(earlier * STRETCHES // len(units))]

    def _cut(self, part: int) -> list[Stretch]:
        units, size = self.task.units(part), max(len(self.task.units(TRAIN)) / STRETCHES, 1)
        links = np.sort(self.moments[self.task.target.part <= min(part, TEST)])
        earlier = np.searchsorted(links, self.moments[units])
        level = EVEN * np.log1p((earlier - earlier.min(initial=len(links))) / (EVEN * size))
        return [self._stretch(part, units[some]) for some in _by_value(level.astype(np.int64))]

    def _stretch(self, part: int, units: np.ndarray) -> Stretch:
        times = self.moments[units]
        visible = self.at(times.min(), self.task.first_hidden(part), self.task.existing(part))
        return Stretch(replace(visible, until=times.max()), units)


def _by_value(values: np.ndarray) -> list[np.ndarray]:
    """The ascending places of each distinct value."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.unique(values[order], return_index=True)[1])[1:]
