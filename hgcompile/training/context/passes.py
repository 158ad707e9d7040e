"""The passes in which one model answers a batch: on samples, or each example on its own past."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.settings import fan_outs
from hgcompile.compiler.families import architecture, family_of
from hgcompile.training.context.batch import Batch
from hgcompile.training.context.sampler import Reach
from hgcompile.training.context.subgraphs import apart, causal, causal_sample, sampled
from hgcompile.training.context.visibility import own_slots, static_slots

# By default a sample stops early once it has taken so many hops and has so many rows an example.
RANDOM_HOPS, RANDOM_ROWS = 3, 512
LATEST_HOPS, LATEST_ROWS = 2, 64
ROWS_AT_ONCE = 2**18
ROWS_KEPT = 2**21  # The passes of a batch are made once if they have no more, and else each time.
FIRST_TRY = 256  # Examples, from whose samples the size of the others is judged.


class Passes:
    def __init__(self, blueprint: Blueprint, graph_class: Any) -> None:
        assert blueprint.task is not None
        settings, plan = blueprint.train.for_task(blueprint.task), architecture(blueprint)
        self.family, self.hops, self.graph_class = family_of(settings), settings.hops, graph_class
        self.depth, self.overlaps = self.family.hops(plan), plan.overlaps
        self.fan_out = fan_outs(settings.fan_out, [edge.name for edge in blueprint.schema.edges])
        self.static = static_slots(blueprint)

    def of(self, whole: Batch) -> Iterator[Batch]:
        """Batches with no times, whose joined answers are those to `whole`."""
        if whole.times is None:
            yield whole
        elif (key := (Passes, self.graph_class)) in whole.cache:
            yield from whole.cache[key]
        else:
            count, rows, kept = self._at_once(whole), 0, list[Batch]()
            for first in range(0, len(whole.truth), count):
                yield (placed := self.single(whole.some(slice(first, first + count))))
                rows += _rows(placed)
                kept = [*kept, placed] if rows <= ROWS_KEPT or count >= len(whole.truth) else []
            if kept:
                whole.cache[key] = kept

    def single(self, whole: Batch) -> Batch:
        """The same in one pass, whatever its size."""
        if whole.times is None:
            return whole
        if self._is_causal(whole):
            return causal(whole, self.graph_class, self.depth, self.static)
        return apart(whole, self._latest, self.overlaps)[0]

    def step(self, whole: Batch, rng: np.random.Generator) -> Batch:
        """What a step trains on where no `batch_size` is set: as many examples as fit one pass."""
        if whole.times is None or (count := self._at_once(whole)) >= len(whole.truth):
            return whole
        return self.single(whole.some(rng.choice(len(whole.truth), count, replace=False)))

    def sample(self, batch: Batch, generator: torch.Generator) -> Batch:
        """The batch on a sample of the graph around what it asks about."""
        if batch.times is None:
            return sampled(batch, self.random(len(batch.truth)), self.overlaps, generator)[0]
        if not self._is_causal(batch):
            return self.single(batch)
        options = self.graph_class, self.depth, self.static, self._latest, self.overlaps
        return causal_sample(batch, *options)

    def random(self, examples: int) -> Reach:
        """How far one random sample around so many examples goes."""
        enough = RANDOM_ROWS * examples if any(self.fan_out.values()) else inf
        return self._reach(RANDOM_HOPS, enough)

    def for_head(
        self, placed: Batch, timed: Batch | None, z: Mapping[str, Any]
    ) -> tuple[Batch, dict[str, Tensor]]:
        """Candidates on a graph of only what the head reads, and its states, from the blocks `z`.

        `timed` is the batch that `placed` was made from, if that has times.
        """
        if timed is None:
            near, drawn = sampled(placed, Reach(0, {}), self.overlaps, None)
        else:
            near, drawn = apart(timed, Reach(0, dict.fromkeys(self.fan_out)), self.overlaps)
            slots = placed.visible.schema.types[placed.target].slots
            for name, here, there in zip(slots, near.candidates, placed.candidates, strict=True):
                drawn.rows[name] = drawn.rows[name].index_put(
                    (torch.tensor(here),), torch.tensor(there)
                )
        return replace(near, known=None), {name: z[name].take(drawn.rows[name]) for name in z}

    @property
    def _latest(self) -> Reach:
        return self._reach(LATEST_HOPS, LATEST_ROWS)

    def _reach(self, sure_hops: int, enough: float) -> Reach:
        if self.hops is not None:
            return Reach(self.hops, self.fan_out)
        return Reach(self.depth, self.fan_out, sure_hops, enough)

    def _is_causal(self, batch: Batch) -> bool:
        """In one graph, rows can be shown to a single example only on a node of its own."""
        target = batch.visible.dataset.target
        assert target is not None
        return self.family.is_causal and target.own.keys() == own_slots(batch).keys()

    def _at_once(self, whole: Batch) -> int:
        if len(whole.truth) <= FIRST_TRY or self._is_causal(whole):
            return max(len(whole.truth), 1)
        if FIRST_TRY not in whole.cache:
            tried = whole.some(np.linspace(0, len(whole.truth) - 1, FIRST_TRY, dtype=int))
            whole.cache[FIRST_TRY] = max(ROWS_AT_ONCE * FIRST_TRY // _rows(self.single(tried)), 16)
        return int(whole.cache[FIRST_TRY])


def _rows(batch: Batch) -> int:
    return sum(map(batch.visible.count, batch.visible.schema.types))
