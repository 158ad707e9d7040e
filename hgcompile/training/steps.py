"""An epoch's steps: the task's own batches, cut to `batch_size` and shared among the ranks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hgcompile.training.context.batch import Batch
from hgcompile.training.context.visibility import GraphVisibility
from hgcompile.training.devices import device_of, restore_draws, saved_draws
from hgcompile.training.network import Network
from hgcompile.training.ranks import ALONE, Ranks
from hgcompile.training.tasks.base import Task


class Steps:
    """Call it in place of `task.steps`. All ranks shuffle alike, and each keeps its own share."""

    def __init__(self, task: Task, network: Network, ranks: Ranks = ALONE) -> None:
        self.task, self.network, self.ranks = task, network, ranks
        self.pooled_with: dict[str, Tensor] = {}  # The weights that `pooling_over` last read.
        self._generator = torch.Generator()
        self._resumed: tuple[int, dict[str, Tensor]] = 0, {}

    def __call__(self, rng: np.random.Generator) -> Iterator[Batch]:
        task, size = self.task, self.task.settings.batch_size
        (taken, draws), self._resumed = self._resumed, (0, {})
        if draws:
            restore_draws(draws, device_of(self.network))
        for whole in task.steps(rng):
            if not task.takes_graphs and size is not None:
                pieces = self._pieces(whole, size, rng)
                if taken and draws:
                    self._generator.set_state(draws["samples"])
                if taken < len(pieces):
                    with self._pooling_over(whole, is_resumed=taken > 0):
                        for asked, weight in pieces[taken:]:
                            yield replace(self.sample(whole, asked), weight=weight)
                taken = max(0, taken - len(pieces))
            elif taken:
                taken -= 1
            elif isinstance(task.visibility, GraphVisibility) and self.ranks.size > 1:
                share, weight = self._share(np.asarray(whole.examples))
                yield replace(task.asking(task.visibility.graphs.some(share), share), weight=weight)
            else:
                yield self.network.passes.step(whole, rng)

    def draws(self) -> dict[str, Tensor]:
        """Between two steps, the state of each generator that this rank's next step draws from."""
        return {**saved_draws(device_of(self.network)), "samples": self._generator.get_state()}

    def resume(self, taken: int, draws: dict[str, Tensor], pooled_with: dict[str, Tensor]) -> None:
        """Let the next epoch go on after its first `taken` steps."""
        self._resumed, self.pooled_with = (taken, draws), pooled_with

    def sample(self, whole: Batch, asked: np.ndarray) -> Batch:
        return self.task.sampled(whole, asked, self.network.passes, self._generator)

    def _pooling_over(self, whole: Batch, is_resumed: bool) -> AbstractContextManager[None]:
        network = self.network
        if not network.family.pools_everything:
            return network.pooling_over(whole)
        now = deepcopy(network.state_dict())
        self.pooled_with = self.pooled_with if is_resumed else now
        network.load_state_dict(self.pooled_with)
        pooling = network.pooling_over(whole)
        network.load_state_dict(now)
        return pooling

    def _pieces(
        self, whole: Batch, size: int, rng: np.random.Generator
    ) -> list[tuple[np.ndarray, float]]:
        """What each step asks about, and its weight.

        A true link and the false ones made from it are one example, and stay together.
        """
        example = np.arange(len(whole.truth)) if whole.query is None else whole.query
        count = int(example.max()) + 1
        place = rng.permutation(count)[example]
        order = place.argsort(kind="stable")
        starts = np.concatenate([[0], np.bincount(place, minlength=count).cumsum()])
        self._generator.manual_seed(int(rng.integers(2**62)) + self.ranks.rank)
        shares = map(self._share, np.array_split(np.arange(count), -(-count // size)))
        return [(order[starts[some[0]] : starts[some[-1] + 1]], weight) for some, weight in shares]

    def _share(self, examples: np.ndarray) -> tuple[np.ndarray, float]:
        """This rank's examples, and the weight that makes the ranks' mean that of all of them.

        A rank that gets none must still take the step, so it repeats one with no weight.
        """
        share = np.array_split(examples, self.ranks.size)[self.ranks.rank]
        return share if len(share) else examples[:1], len(share) * self.ranks.size / len(examples)
