"""From a batch whose examples have times to the passes of a model that answer it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hgcompile.training.sampling.past import Reach, apart
from hgcompile.training.tasks.base import Batch

ROWS_AT_ONCE = 2**18
ROWS_KEPT = 2**21  # The passes of a batch are made once if they have no more, and else each time.
FIRST_TRY = 256  # Examples, from whose samples the size of the others is judged.


@dataclass(frozen=True)
class Passes:
    """Each example gets a graph of its own."""

    target: str
    reach: Reach

    def of(self, whole: Batch) -> Iterable[Batch]:
        """Batches with no times, whose joined answers are those to `whole`."""
        if Passes in whole.cache:
            yield from whole.cache[Passes]
            return
        count, rows = self._at_once(whole), 0
        kept: list[Batch] = []
        for first in range(0, len(whole.truth), count):
            yield (plain := self.sample(whole, slice(first, first + count)))
            rows += _rows(plain)
            kept = [*kept, plain] if rows <= ROWS_KEPT else []
        if kept:
            whole.cache[Passes] = kept

    def single(self, whole: Batch) -> Batch:
        """The same in one pass, whatever its size."""
        return self.sample(whole, slice(None))

    def step(self, whole: Batch, rng: np.random.Generator) -> Batch:
        """What a step trains on where no `batch_size` is set: as many examples as fit one pass."""
        if (count := self._at_once(whole)) >= len(whole.truth):
            return whole
        return self.sample(whole, rng.choice(len(whole.truth), count, replace=False))

    def sample(self, whole: Batch, asked: np.ndarray | slice) -> Batch:
        return apart(whole.some(asked), self.target, self.reach)

    def _at_once(self, whole: Batch) -> int:
        if len(whole.truth) <= FIRST_TRY:
            return FIRST_TRY
        if FIRST_TRY not in whole.cache:
            tried = self.sample(whole, np.linspace(0, len(whole.truth) - 1, FIRST_TRY, dtype=int))
            whole.cache[FIRST_TRY] = max(ROWS_AT_ONCE * FIRST_TRY // _rows(tried), 16)
        return int(whole.cache[FIRST_TRY])


def _rows(batch: Batch) -> int:
    return sum(map(batch.visible.count, batch.visible.schema.types))
