"""Which settings a search tries, and which it tries next. Optuna learns from the earlier trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from hgcompile.compiler.families import family_of
from hgcompile.training.tasks.base import Task

NEARBY_TRIALS = 8  # The first trials change a few of the best settings so far, and not all.
CHANGED_KEYS = 3  # On average, in one of those.

Point = dict[str, int]  # For each key, the number of its value.


def default_search(task: Task) -> dict[str, Sequence[Any]]:
    settings = task.settings
    decay = settings.weight_decay or 1e-5
    search: dict[str, Sequence[Any]] = {
        "width": (16, 32, 64, 128),
        "dropout": (0.0, 0.15, 0.3, 0.5, 0.7),
        "lr": (0.001, 0.003, 0.01, 0.03),
        "weight_decay": [float(f"{decay * factor:.1g}") for factor in (0.01, 0.1, 0.3, 3, 10)],
        "base": ("linear", "mlp"),
        **family_of(settings).search(),
    }
    if task.dataset.features:
        search["input_dropout"] = (0.0, 0.2, 0.5, 0.7)
    if settings.paths:
        search["paths"] = (1, 2, 3, 4)
    if settings.feed:
        search["feed"] = (0.3, 0.5, 0.7, 0.9)
    if task.spec.predict in ("class", "multilabel"):
        search["label_smoothing"] = (0.0, 0.1, 0.3)
    if task.takes_graphs:
        search["readout"] = ("mean", "sum", "max")
    return search


@dataclass(frozen=True)
class Space:
    """Each key's values, with numbers in order. `start` is the blueprint's own settings."""

    values: dict[str, list[Any]]
    start: Point

    @staticmethod
    def around(own: Mapping[str, Any], search: Mapping[str, Sequence[Any]]) -> "Space":
        values: dict[str, list[Any]] = {}
        for key, given in search.items():
            listed = [own[key], *given]
            listed = [value for at, value in enumerate(listed) if value not in listed[:at]]
            values[key] = sorted(listed) if _are_numbers(listed) else listed
        return Space(values, {key: listed.index(own[key]) for key, listed in values.items()})

    def changes(self, point: Point) -> dict[str, Any]:
        return {key: self.values[key][at] for key, at in point.items() if at != self.start[key]}

    def point(self, changes: Mapping[str, Any]) -> Point:
        return self.start | {key: self.values[key].index(value) for key, value in changes.items()}

    def next(self, tried: Sequence[tuple[Point, float | None]], seed: int) -> Point | None:
        """A point that was not tried, given each trial's gain, or None where it failed.

        It follows from its arguments alone, so a resumed search goes on as an unbroken one does.
        """
        points = [point for point, _ in tried]
        if len(points) >= prod(map(len, self.values.values())):
            return None
        rng = np.random.default_rng([seed, len(tried)])
        point = self.start
        if len(tried) > NEARBY_TRIALS:
            point = self._suggested(tried, int(rng.integers(2**31)))
        elif scored := [(gain, -at) for at, (_, gain) in enumerate(tried) if gain is not None]:
            point = points[-max(scored)[1]]
        while point in points:
            point = {
                key: int(rng.integers(len(self.values[key])))
                if rng.random() < CHANGED_KEYS / len(point)
                else at
                for key, at in point.items()
            }
        return point

    def _suggested(self, tried: Sequence[tuple[Point, float | None]], seed: int) -> Point:
        kinds: dict[str, BaseDistribution] = {
            key: IntDistribution(0, len(values) - 1)
            if _are_numbers(values)
            else CategoricalDistribution(range(len(values)))
            for key, values in self.values.items()
        }
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for point, gain in tried:
            state = TrialState.PRUNED if gain is None else TrialState.COMPLETE
            study.add_trial(
                create_trial(state=state, value=gain, params=point, distributions=kinds)
            )
        suggested = study.ask(kinds).params
        return {key: suggested[key] for key in kinds}


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)
