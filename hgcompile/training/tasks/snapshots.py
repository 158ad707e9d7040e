"""Links that have times. Each is predicted from the latest of a few snapshots before it.

A link is ranked among all nodes, so the nodes need states that many links share: a copy of each
for every example, as labels have, would cost their product.

A node with no table is known only by its edges. If a snapshot offered one that has none yet, having
none would give away that it is about to get one. So it is no answer, and a link to it is missed.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from hgcompile.data import TEST, TRAIN, UNUSED, VALID
from hgcompile.data.targets.moments import asked_time
from hgcompile.errors import UserError
from hgcompile.runtime.swaps import peers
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
        # The first has nothing before it, so it is of use only where no other is.
        found = (
            self._stretch(TRAIN, stretches[1 + n]) for n in rng.permutation(len(stretches) - 1)
        )
        useful = (Stretch(v, units) for v, every in found if len(units := self.in_reach(v, every)))
        if (first := next(useful, None)) is None:
            visible, units = self._stretch(TRAIN, stretches[0])
            first = Stretch(replace(visible, unheard_of={}), units)
        yield first
        yield from islice(useful, count - 1)

    def in_reach(self, visible: Visible, units: np.ndarray) -> np.ndarray:
        types, kept = self.task.schema.types, {}
        for name, rows in self.rows(units).items():
            for slot in (s for edge, s in self._open if edge == name):
                for peer in peers(slot, types[name].unordered):
                    node = types[name].slots[peer]
                    ends = visible.local(node, self.dataset.edges[name][peer, rows])
                    rows = rows[~np.isin(ends, visible.unheard_of.get(node, ()))]
            kept[name] = rows + self.spans[name].start
        return np.concatenate([*kept.values()])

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
            return self._naming_unheard(self.before(stage))
        time = asked_time(at, self.dataset)
        return self._naming_unheard(self.at(time, stage, self.task.existing(TEST)))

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
        found = [self._stretch(part, units[some]) for some in _by_value(level.astype(np.int64))]
        if part == VALID and found and not any(len(self.in_reach(*each)) for each in found):
            names = " or ".join(map(repr, self._tableless))
            raise UserError(
                f"every validation link has a {names} that is in no earlier edge, so none can be "
                "predicted; give that type a table, or fill another slot with `task.corrupt`"
            )
        return found

    def _stretch(self, part: int, units: np.ndarray) -> Stretch:
        times = self.moments[units]
        visible = self.at(times.min(), self.task.first_hidden(part), self.task.existing(part))
        return Stretch(self._naming_unheard(replace(visible, until=times.max())), units)

    def _naming_unheard(self, visible: Visible) -> Visible:
        return replace(visible, unheard_of={n: visible.in_no_edge(n) for n in self._tableless})

    @cached_property
    def _open(self) -> list[tuple[str, int]]:
        return list(self.task.spec.open_slots(self.task.schema))

    @cached_property
    def _tableless(self) -> list[str]:
        """The node types of the targets that have their times from their first edges."""
        data, types = self.task.blueprint.data, self.task.schema.types
        dated = {name for name, source in data.types.items() if source.time} if data else set()
        ends = {node for name in self.spans for node in types[name].slots}
        return sorted(ends & self.dataset.times.keys() - dated)


def _by_value(values: np.ndarray) -> list[np.ndarray]:
    """The ascending places of each distinct value."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.unique(values[order], return_index=True)[1])[1:]
