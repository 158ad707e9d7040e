"""Forecasts: one node is asked about at many times, and labelled by what followed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, Candidates
from hgcompile.data.targets.moments import Clock, asked_time, extent
from hgcompile.training.tasks.base import Batch, Question, answers
from hgcompile.training.tasks.predicting import Columns, own_columns, table_of, warn_outside
from hgcompile.training.tasks.recent import History
from hgcompile.training.tasks.timed import RecentBaseline
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network

FED = 4  # An example is fed the mean of so many of its node's latest labels.


class ForecastTask(RecentBaseline):
    takes_candidates = takes_time = True

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        return blueprint.task is not None and blueprint.task.forecast is not None

    @cached_property
    def nodes(self) -> np.ndarray:
        assert self.target.nodes is not None
        return self.target.nodes

    @cached_property
    def period(self) -> np.ndarray:
        return np.zeros_like(self.target.part)

    def owners(self) -> np.ndarray:
        return self.nodes[None]

    def training_rows(self, name: str) -> np.ndarray:
        return self.training_graph().rows(name)

    def keys(self) -> Columns:
        return self._keys(self.nodes, self.moments)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        nodes = visible.local(self.name, self.nodes[units])
        return self._recalling(Batch(visible, self.labels[units], nodes, times=self.moments[units]))

    def batches(self, part: int, units: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        yield units, self.asking(self.existing(part), units)

    def history(self, part: int, nodes: np.ndarray) -> History:
        """Labels are made of rows, so one is known to all once its window has closed."""
        return History(nodes, self.known, self.objective.encode(self.labels))

    def test_batch(self) -> Batch:
        return self._forecasting(*self._everyone(None))

    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        """One row for each node that exists by the time asked about, or for each candidate."""
        if asked is None:
            nodes, times = self._everyone(question.at)
            keys = self._keys(nodes, times)
            first = last = asked_time(question.at, self.dataset)
        else:
            assert asked.times is not None
            nodes, times, keys = asked.index[0], asked.times, own_columns(asked)
            first, last = extent(times)
        warn_outside(self.dataset, first, last)
        y = answers(network, [self._forecasting(nodes, times)]).double().cpu().numpy()
        return table_of(keys, self.decided(y))

    def _everyone(self, at: object) -> tuple[np.ndarray, np.ndarray]:
        time = asked_time(at, self.dataset)
        nodes = np.flatnonzero(self.existing(TEST).times(self.name) <= time)
        return nodes, np.full(len(nodes), time)

    def _forecasting(self, nodes: np.ndarray, times: np.ndarray) -> Batch:
        return self._recalling(Batch(self.existing(TEST), np.empty(len(nodes)), nodes, times=times))

    def _recalling(self, batch: Batch) -> Batch:
        if not self.feed:
            return batch
        exists = np.isin(self.nodes, batch.visible.rows(self.name))
        nodes = batch.visible.local(self.name, self.nodes[exists])
        earlier = nodes[None], self.known[exists], self.objective.encode(self.labels[exists])
        return replace(batch, recall=self._recall, earlier=earlier)

    def _keys(self, nodes: np.ndarray, times: np.ndarray) -> Columns:
        column = Clock.of(self.dataset.fitted).column(times)
        return {"id": self.dataset.ids[self.name].take(nodes), "time": column}

    @cached_property
    def _recall(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        history = self.history(TEST, self.nodes)
        return lambda nodes, times: np.hstack(history.mean(nodes, times, FED), dtype=np.float32)
