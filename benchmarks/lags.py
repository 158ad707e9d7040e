"""Gradient boosting on the features that one would make by hand for a forecast."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from hgcompile.data import TRAIN, VALID
from hgcompile.data.targets.moments import length
from hgcompile.runtime.graph.timeline import Timeline, maxima, sums
from hgcompile.training.tasks.labels import LabelTask

COUNTS = (1, 2, 4, 16, 2**30)
WINDOWS = (1, 3, 12)  # In lengths of the forecast's own window.
GRID = {"max_leaf_nodes": (4, 15), "min_samples_leaf": (20, 100)}


class LagBoosting:
    """The size and number of the trees are chosen on validation. It trains on training alone."""

    def __init__(self, task: LabelTask) -> None:
        self.task, self.is_number = task, task.spec.predict == "number"
        self.x = np.hstack([*own_columns(task), *row_columns(task)])
        known, valid = task.examples.of(TRAIN), task.examples.of(VALID)
        self.x = self.x[:, np.nanstd(np.nan_to_num(self.x[known]), axis=0) > 0]
        kind = HistGradientBoostingRegressor if self.is_number else HistGradientBoostingClassifier
        options = {"loss": "absolute_error"} if self.is_number else {}
        options |= {"learning_rate": 0.05, "max_iter": 500, "max_features": 0.3}
        options |= {"early_stopping": True, "n_iter_no_change": 20}
        models = [
            kind(**options, **dict(zip(GRID, sizes, strict=True)), random_state=task.settings.seed)
            for sizes in product(*GRID.values())
        ]
        for model in models:
            model.fit(
                self.x[known], task.labels[known], X_val=self.x[valid], y_val=task.labels[valid]
            )
        self.model = max(models, key=lambda model: model.validation_score_[-1])

    def answers(self, part: int) -> np.ndarray:
        x = self.x[self.task.examples.of(part)]
        return self.model.predict(x)[:, None] if self.is_number else self.model.predict_proba(x)


def own_columns(task: LabelTask) -> Iterator[np.ndarray]:
    """Means of the node's latest labels, and its features, each date as its distance from now."""
    known, (nodes,) = task.known(task.visibility.fed(TRAIN)), task.examples.ends[task.name]
    for count in COUNTS:
        mean, has = known.latest(nodes, task.examples.time, count)
        yield np.where(has, mean, np.nan)[:, -1:]
    if task.name in task.dataset.features:
        x = csr_array(task.dataset.features[task.name][nodes]).toarray()
        yield x
        for state in task.dataset.fitted["encoders"][task.name].values():
            assert "periods" in state, "these blueprints give their targets one feature, a date"
            yield task.examples.time[:, None] - (x[:, :1] * state["scale"] + state["mean"])


def row_columns(task: LabelTask) -> Iterator[np.ndarray]:
    """Pools of the node's rows of each type, and of those of the other ends of its latest row."""
    dataset, times = task.dataset, torch.tensor(task.examples.time)
    window = length(task.spec.forecast.within)
    for edge in task.schema.edges:
        index, at = torch.tensor(dataset.edges[edge.name]), torch.tensor(dataset.times[edge.name])
        x = torch.tensor(dataset.features.get(edge.name, np.zeros((len(at), 0))))
        own = edge.slots.index(task.name)
        line = Timeline.of(index[own], at)
        span = line.span(torch.tensor(task.examples.ends[task.name][0]), times)
        columns = [span.size[:, None], (times - line.last_time(span))[:, None]]
        columns.append((times - at[line.order[span.first.clamp(max=len(at) - 1)]])[:, None])
        columns += [maxima(line.running_maxima(sign * x), span) for sign in (1, -1) if x.numel()]
        pools = [(line, span)]
        for slot, nodes in enumerate(index):
            if slot != own:
                other = Timeline.of(nodes, at)
                pools.append((other, other.span(nodes[line.order[span.end - 1]], times)))
        for (some, rows), count in product(pools, COUNTS):
            rows = some.latest(rows, count)
            columns.append(sums(some.running_sums(x), rows) / rows.size[:, None])
        for steps in WINDOWS:
            earlier = line.span(
                torch.tensor(task.examples.ends[task.name][0]), times - steps * window
            )
            columns.append((span.end - earlier.end)[:, None])
        yield torch.cat(columns, dim=1).where(span.size[:, None] > 0, torch.nan).numpy()
