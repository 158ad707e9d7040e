"""An epoch's steps: the task's own batches, cut to `batch_size` and dealt among the ranks."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np
import torch

from hgcompile.blueprint.settings import fan_outs
from hgcompile.training.network import Network
from hgcompile.training.ranks import ALONE, Ranks
from hgcompile.training.sampling.subgraphs import around
from hgcompile.training.tasks.base import Batch, Task

ENOUGH_ROWS = 512  # For each unit. Every hop multiplies a sample, so by default it stops here.


class Steps:
    """Call it in place of `task.steps`. All ranks deal alike, and each keeps its own share."""

    def __init__(self, task: Task, network: Network, ranks: Ranks = ALONE) -> None:
        self.task, self.network, self.ranks = task, network, ranks
        self.fan_out = fan_outs(task.settings.fan_out, task.dataset.edges)

    def __call__(self, rng: np.random.Generator) -> Iterator[Batch]:
        task = self.task
        for whole in task.steps(rng):
            if not task.takes_samples and self.ranks.size > 1:
                share, weight = self._share(np.arange(len(whole.truth)))
                yield replace(task.narrowed(whole, share), weight=weight)
            elif not task.takes_samples or task.settings.batch_size is None:
                yield whole
            else:
                with self.network.pooling_over(whole):
                    yield from self._samples(whole, task.settings.batch_size, rng)

    def sample(
        self, whole: Batch, asked: np.ndarray, generator: torch.Generator | None = None
    ) -> Batch:
        name, network, hops = self.task.name, self.network, self.task.settings.hops
        is_limited = hops is None and any(self.fan_out.values())
        options = {
            "generator": generator,
            "enough": ENOUGH_ROWS * len(asked) if is_limited else inf,
        }
        hops = network.depth if hops is None else hops
        return around(whole, asked, name, network.overlaps, hops, self.fan_out, **options)

    def _samples(self, whole: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """A true link and the false ones made from it are one unit, and stay together."""
        unit = np.arange(len(whole.truth)) if whole.query is None else whole.query
        count = int(unit.max()) + 1
        place = rng.permutation(count)[unit]
        order = place.argsort(kind="stable")
        starts = np.concatenate([[0], np.bincount(place, minlength=count).cumsum()])
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)) + self.ranks.rank)
        for units in np.array_split(np.arange(count), -(-count // size)):
            share, weight = self._share(units)
            asked = order[starts[share[0]] : starts[share[-1] + 1]]
            yield replace(self.sample(whole, asked, generator), weight=weight)

    def _share(self, units: np.ndarray) -> tuple[np.ndarray, float]:
        """This rank's units, and the weight that makes the ranks' mean the mean over all units.

        A rank that gets none must still take the step, so it repeats one with no weight.
        """
        share = np.array_split(units, self.ranks.size)[self.ranks.rank]
        return share if len(share) else units[:1], len(share) * self.ranks.size / len(units)
