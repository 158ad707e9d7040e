"""The queries of a link task's held-out parts, and the ranks that a model or a rule gives them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from hgcompile.data.tuples import with_each_in
from hgcompile.training.tasks.base import Metrics
from hgcompile.training.tasks.ranking import (
    Queries,
    Scorer,
    Slot,
    Tally,
    answers_among,
    distinct_queries,
    never_repeated,
)
from hgcompile.training.tasks.showing import LinkSight
from hgcompile.training.visible import Visible

FEWEST_QUERIES = 16

# From the links that may be seen, to a scorer for each slot.
Ranker = Callable[[Visible], Callable[[Slot], Scorer]]


class _Asked(NamedTuple):
    stretch: int
    slot: Slot
    links: np.ndarray
    queries: np.ndarray
    nodes: int


class Standings:
    """All queries of a part or, if they would take more than `most_scores`, an even sample."""

    def __init__(self, sight: LinkSight, slots: list[Slot], part: int, most_scores: int) -> None:
        stretches, known, types = sight.stretches(part), sight.known(part), sight.task.schema.types
        asked = []
        for number, (visible, units) in enumerate(stretches):
            links = sight.links(visible, units)
            for slot in slots:
                nodes = visible.num_nodes[types[slot.edge].slots[slot.number]]
                held = with_each_in(slot.number, links[slot.edge], types[slot.edge].unordered)
                queries, _ = distinct_queries(held, slot.number)
                asked.append(_Asked(number, slot, held, queries, nodes))
        sizes = [some.queries.shape[1] for some in asked]
        scores = sum(size * some.nodes for size, some in zip(sizes, asked, strict=True))
        self.total = sum(sizes)
        self.ranked = min(self.total, max(FEWEST_QUERIES, self.total * most_scores // scores))
        rng = np.random.default_rng([sight.task.settings.seed, 0, part, 1])
        chosen = np.split(rng.permutation(self.total) < self.ranked, np.cumsum(sizes)[:-1])

        self.stretches: list[tuple[Visible, list[Queries]]] = [(v, []) for v, _ in stretches]
        for (number, slot, links_of_slot, queries, nodes), some in zip(asked, chosen, strict=True):
            if some.any():
                visible, found = self.stretches[number]
                held_out, true = (
                    answers_among(queries[:, some], slot.number, index, nodes)
                    for index in (links_of_slot, slot.links_of(known))
                )
                shown = slot.links_of(visible)
                barred = never_repeated(shown, types[slot.edge].slots, slot.number)
                found.append(Queries(slot, queries[:, some], held_out, true, barred))

    def of(self, ranker: Ranker) -> Metrics:
        tally = Tally()
        for visible, found in self.stretches:
            if found:
                scorer_for = ranker(visible)
                for queries in found:
                    tally.add(
                        queries, among_existing(scorer_for(queries.slot), queries.slot, visible)
                    )
        return tally.metrics()


def among_existing(scorer: Scorer, slot: Slot, visible: Visible) -> Scorer:
    """The scorer, with the lowest score for each node that does not exist yet."""
    later = torch.tensor(visible.later(visible.schema.types[slot.edge].slots[slot.number]))

    def scores(queries: np.ndarray) -> torch.Tensor:
        y = scorer(queries)
        return y.index_fill_(1, later.to(y.device), -torch.inf)

    return scores
