"""Labels of nodes and edges that have times. Each is predicted from its own past."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.settings import FAN_OUT
from hgcompile.data import TEST, TRAIN, VALID, Candidates, Dataset
from hgcompile.data.targets.moments import asked_time
from hgcompile.errors import UserError
from hgcompile.training.tasks.base import Batch, Question, answers
from hgcompile.training.tasks.baselines import HOPS, neighbour_vote
from hgcompile.training.tasks.edges import EdgeTask
from hgcompile.training.tasks.labels import TURNS, LabelTask
from hgcompile.training.tasks.nodes import NodeTask
from hgcompile.training.tasks.objectives import LOWER_IS_BETTER
from hgcompile.training.tasks.predicting import own_columns, table_of
from hgcompile.training.tasks.recent import History
from hgcompile.training.visible import Visible, existing_at

if TYPE_CHECKING:
    from hgcompile.training.network import Network

COUNTS = (1, 4, 16, 64)  # The baseline is the mean of so many of a node's latest labels.
VOTES_AT_ONCE = 2**10


class TimedTask(LabelTask):
    """A batch has the rows up to its last example, and the model keeps each to its own time."""

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        assert self.target.times is not None and self.target.known is not None
        self.moments, self.known = self.target.times, self.target.known
        if self.out_channels == 2 and set(self.labels[self.units(VALID)].ravel()) == {0, 1}:
            self.metric = "roc_auc" if self.spec.predict == "class" else self.metric
        self._step: Batch | None = None

    def existing(self, part: int) -> Visible:
        if (part := min(part, TEST)) not in self._existing:
            last = (
                np.inf
                if part == TEST
                else self.moments[self.known_before(part + 1)].max(initial=-np.inf)
            )
            self._existing[part] = existing_at(last, self.dataset, self.schema, self.name)
        return self._existing[part]

    def shown(self, part: int) -> np.ndarray:
        """The units whose labels the later examples of a part are fed."""
        return np.flatnonzero((self.fed_as >= TRAIN) & (self.fed_as < self.first_hidden(part)))

    def batches(self, part: int, units: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        """Batches that ask about these units as `part` does, and the units that each asks about."""
        yield units, self.batch(self.seen_by(part, units), units, self.shown(part))

    def seen_by(self, part: int, units: np.ndarray) -> Visible:
        last = self.moments[units].max(initial=-np.inf)
        if last >= self.moments[self.known_before(part + 1)].max(initial=-np.inf):
            return self.existing(part)
        return existing_at(last, self.dataset, self.schema, self.name)

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        if self._step is None:
            [(_, self._step)] = self.batches(TRAIN, self.units(TRAIN))
        yield self._step

    def everything(self, last: int = TEST) -> Iterator[tuple[np.ndarray, Batch]]:
        for part in np.unique(self.period):
            yield from self.batches(last, np.flatnonzero(self.period == part))

    def test_batch(self) -> Batch:
        return next(iter(self.held_out(TEST)), None) or next(self.everything())[1]

    def _hold_out(self, part: int) -> list[Batch]:
        return [batch for _, batch in self.batches(part, self.units(part))]

    def earlier_mean(self, part: int, units: np.ndarray) -> np.ndarray:
        """The mean of all the labels that were known at each unit's time, or 0 if none was."""
        everyone = np.zeros(len(self.labels), np.int64)
        return self.history(part, everyone).mean(everyone[units], self.moments[units])[0]

    def history(self, part: int, nodes: np.ndarray) -> History:
        """`nodes` has the node that each unit's label is counted for."""
        shown = self.shown(part)
        return History(nodes[shown], self.known[shown], self.objective.encode(self.labels[shown]))


class RecentBaseline(TimedTask):
    """The baseline is a node's own recent labels, from whichever slot and span validate best."""

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        self.baseline_name = "the mean of each node's own latest labels"

    def owners(self) -> np.ndarray:
        """`[slots, units]`."""
        return self.dataset.edges[self.name]

    def baseline(self, part: int) -> np.ndarray:
        return self._recent(part, *self._best_baseline)

    def _recent(self, part: int, slot: int, count: int) -> np.ndarray:
        nodes, units = self.owners()[slot], self.units(part)
        mean, has = self.history(part, nodes).mean(nodes[units], self.moments[units], count)
        return np.where(has, mean, self._of_newcomers(nodes))

    def _of_newcomers(self, nodes: np.ndarray) -> np.ndarray:
        """The mean training label of the nodes that had none before."""
        units = self.units(TRAIN)
        _, has = self.history(TRAIN, nodes).mean(nodes[units], self.moments[units])
        firsts = units if has.all() else units[~has[:, 0]]
        return np.asarray(self.objective.encode(self.labels[firsts]).mean(0, dtype=np.float64))

    @cached_property
    def _best_baseline(self) -> tuple[int, int]:
        part = VALID if len(self.units(VALID)) else TRAIN
        truth = self.labels[self.units(part)]

        def badness(choice: tuple[int, int]) -> float:
            y = self.objective.as_answers(self._recent(part, *choice))
            metrics = self.objective.measure(y, truth, self.objective.threshold(y, truth))
            return metrics[self.metric] * (1 if self.metric in LOWER_IS_BETTER else -1)

        slots = range(len(self.owners()))
        return min(((slot, count) for slot in slots for count in COUNTS), key=badness)


class TimedEdgeTask(RecentBaseline, EdgeTask):
    """An example sees the rows of the target itself, and their labels, only if they are earlier."""

    takes_time = True

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        return blueprint.is_timed and EdgeTask.fits(blueprint)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        return replace(super().asking(visible, units), times=self.moments[units])

    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        if asked is None and question.at is not None:
            raise UserError("each edge has its own time; give --candidates with --at")
        if asked is None:
            return super().predictions(network, question, asked)
        visible, times, shown = self.existing(TEST), asked.times, self.shown(question.stage)
        if times is None:  # They may be rows of the test part, whose labels must then be hidden.
            now = np.nextafter(asked_time(None, self.dataset), np.inf)
            times, shown = np.full(asked.index.shape[1], now), self.known_before(question.stage)
        batch = Batch(
            visible,
            np.empty(asked.index.shape[1]),
            candidates=asked.index,
            features=asked.features,
            labels=self.fed(visible, shown),
            times=times,
        )
        y = answers(network, [batch]).double().cpu().numpy()
        return table_of(own_columns(asked), {**self.decided(y), "score": self.objective.score(y)})


class TimedNodeTask(TimedTask, NodeTask):
    """A node sees the nodes of its own time, but must not see their labels.

    So a pass hides the labels of some times, and asks about those times. Outside training these
    are every `TURNS`th of the distinct times, counted from the first.
    """

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        self.ranks = np.unique(self.moments, return_inverse=True)[1]
        self.baseline_name = (
            "a vote of earlier neighbours" if self.objective.can_vote else "the mean so far"
        )

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        return blueprint.is_timed and NodeTask.fits(blueprint)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        return replace(super().asking(visible, units), times=self.moments[units])

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        if not self.feed:
            yield from super().steps(rng)
            return
        units = self.units(TRAIN)
        distinct, number = np.unique(self.ranks[units], return_inverse=True)
        asked = max(1, round(len(distinct) * (1 - self.feed)))
        hidden = (rng.permutation(len(distinct)) < asked)[number]
        lead = self._training_lead
        yield self._hiding(
            self.existing(TRAIN), units[hidden], units[~hidden], self.feed, lead[hidden]
        )

    def batches(self, part: int, units: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        if not self.feed:
            yield from super().batches(part, units)
            return
        visible, shown, lead = (
            self.seen_by(part, units),
            self.shown(part),
            self._fed_lead(part, units),
        )
        for turn in np.unique(self.ranks[units] % TURNS):
            now, others = self.ranks[units] % TURNS == turn, self.ranks[shown] % TURNS != turn
            yield (
                units[now],
                self._hiding(visible, units[now], shown[others], 1 - 1 / TURNS, lead[now]),
            )

    def baseline(self, part: int) -> np.ndarray:
        units = self.units(part)
        if self.feed:  # In the order of `held_out`.
            units = units[np.argsort(self.ranks[units] % TURNS, kind="stable")]
        mean = self.earlier_mean(part, units)
        return mean + self._lead(part, units) if self.objective.can_vote else mean

    def _hiding(
        self, visible: Visible, asked: np.ndarray, shown: np.ndarray, share: float, lead: np.ndarray
    ) -> Batch:
        """Weighted as in dropout, so that pooled labels keep their size."""
        labels = LabelTask.fed(self, visible, shown, 1 / share)
        assert labels is not None
        labels = np.insert(labels, [self.out_channels] * lead.shape[1], 0, axis=1)
        own = np.pad(lead, ((0, 0), (self.out_channels, 1))).astype(np.float32)
        return replace(self.asking(visible, asked), labels=labels, own=own)

    @cached_property
    def _training_lead(self) -> np.ndarray:
        return self._fed_lead(TRAIN, self.units(TRAIN))

    def _fed_lead(self, part: int, units: np.ndarray) -> np.ndarray:
        votes = self.settings.votes(self.schema, self.spec)
        return self._lead(part, units) if votes else np.zeros((len(units), 0))

    def _lead(self, part: int, units: np.ndarray) -> np.ndarray:
        """The vote of the earlier labels near each unit, less the mean of all earlier labels."""
        from hgcompile.training.sampling.past import Reach, apart  # It imports this package.

        visible, mean = self.existing(part), self.earlier_mean(part, units)
        known = np.full(len(self.labels), np.nan)
        known[self.shown(part)] = self.known[self.shown(part)]
        reach, lead = Reach(HOPS, dict.fromkeys(self.dataset.edges, FAN_OUT)), np.zeros_like(mean)
        for first in range(0, len(units), VOTES_AT_ONCE):
            some = slice(first, first + VOTES_AT_ONCE)
            near = apart(self.asking(visible, units[some]), self.name, reach)
            assert near.visible.batch is not None
            rows, example = near.visible.rows(self.name), first + near.visible.batch[self.name]
            place = np.flatnonzero(known[rows] <= self.moments[units[example]])
            values = self.objective.encode(self.labels[rows[place]]) - mean[example[place]]
            lead[some] = neighbour_vote(near.visible, self.name, place, values, 0)[near.nodes]
        return lead
