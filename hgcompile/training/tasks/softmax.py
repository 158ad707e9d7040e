"""Links that are trained as they are ranked: by a softmax over the nodes that could fill a slot."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import TRAIN, VALID, Dataset
from hgcompile.training.tasks.base import Batch, Metrics, truth_of
from hgcompile.training.tasks.contests import Contest
from hgcompile.training.tasks.links import RIVALS, LinkTask, among_false
from hgcompile.training.tasks.ranking import (
    Scorer,
    Slot,
    answers_among,
    distinct_queries,
    never_repeated,
)
from hgcompile.training.tasks.scorers import by_products
from hgcompile.training.tasks.showing import Stretch
from hgcompile.training.tasks.standings import Standings
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network
    from hgcompile.training.sampling.subgraphs import Drawing

# Every step runs the layers on the whole graph, so an epoch takes few: up to STEPS while each has
# FEWEST_QUERIES, and more only to keep each within MOST_QUERIES.
STEPS, FEWEST_QUERIES, MOST_QUERIES = 3, 2**11, 2**13
# An epoch that would need more scores to meet all nodes draws its rivals, but no fewer than these.
MOST_SCORES, FEWEST_RIVALS = 3 * 2**21, 512
STATE_COPIES, SCORE_COPIES = 8, 3  # That a step holds at its peak.
RIVALS_IN_SAMPLES = 256  # Each needs its own neighbourhood.
WATCHED_LINKS, WATCHED_SCORES = 2000, 2**25  # The most that validation takes after each epoch.
# A softmax ignores the level of a query's scores. This much of the loss holds their mean odds at
# 1, so that a score is the chance of a true link in an even mix, and compares across queries.
LEVELLING = 0.01


class Rivalry:
    """The training links of one open slot, ready to set against other nodes."""

    def __init__(self, slot: Slot, graph: Visible) -> None:
        self.slot, self.types = slot, graph.schema.types[slot.edge].slots
        self.rows, links = graph.rows(slot.edge), slot.links_of(graph)
        self.size, self.own = graph.num_nodes[self.types[slot.number]], links[slot.number]
        self.queries, self.query = distinct_queries(links, slot.number)
        self.answers = answers_among(self.queries, slot.number, links, self.size)
        self.barred = never_repeated(links, self.types, slot.number)
        # Half of the draws are even, and half follow the links: popular nodes are harder rivals.
        counts = np.bincount(self.own, minlength=self.size)
        self.chance = (1 / max(self.size, 1) + counts / max(len(self.own), 1)) / 2

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where some training rows of the data set stand among the links here. An unordered row
        stands there once for each of its nodes that could fill the slot."""
        firsts = np.arange(0, len(self.own), max(len(self.rows), 1))
        return (firsts[:, None] + np.searchsorted(self.rows, rows)).ravel()

    def contest(
        self, places: np.ndarray, draws: int, visible: Visible, rng: np.random.Generator
    ) -> Contest:
        distinct, query = np.unique(self.query[places], return_inverse=True)
        queries, (rivals, stands_for) = self.queries[:, distinct], self._rivals(draws, rng)
        exists = ~np.isin(rivals, visible.later(self.types[self.slot.number]))
        rivals, stands_for = (
            (rivals[exists], stands_for[exists]) if exists.any() else (rivals, stands_for)
        )
        pairs = [np.stack(self.answers[distinct].nonzero())]
        pairs += [np.stack([np.arange(len(distinct)), queries[at]]) for at in self.barred]
        row, node = np.concatenate(pairs, axis=1).astype(np.int64)
        column = np.searchsorted(rivals, node).clip(max=len(rivals) - 1)
        others = [at for at in range(len(self.types)) if at != self.slot.number]
        return Contest(
            *self.slot,
            types=[self.types[at] for at in (*others, self.slot.number, self.slot.number)],
            nodes=[*queries[others], self.own[places], rivals],
            query=query,
            stands_for=stands_for,
            excluded=np.stack([row, column])[:, rivals[column] == node],
            size=self.size,
        )

    def _rivals(self, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each stands for one over its chance to be drawn, so a sum over them is unbiased."""
        if draws >= self.size:
            return np.arange(self.size), np.ones(self.size)
        even = rng.random(draws) < 0.5
        drawn = np.where(even, rng.integers(self.size, size=draws), rng.choice(self.own, draws))
        rivals = np.unique(drawn)
        return rivals, -1 / np.expm1(draws * np.log1p(-self.chance[rivals]))


class SoftmaxTask(LinkTask):
    most_scores = 2**32
    largest_decay = 3e-5

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        self.metric = "filtered_mrr" if self.spec.corrupt == "all" else "ndcg_at_10"
        self.rivals = 0  # All links share theirs, and a sample holds them already.

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        task = blueprint.task
        return task is not None and blueprint.train.for_task(task).decoder == "product"

    @cached_property
    def rivalries(self) -> list[Rivalry]:
        graph = self.training_graph()
        return [Rivalry(slot, graph) for slot in self.slots]

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        for visible, units in self.sight.training(rng):
            yield from self._steps(visible, units, rng)

    def _steps(
        self, visible: Visible, units: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """The queries of the links that the epoch hides, a few thousand at a time."""
        if self.settings.batch_size is not None:
            yield self.asking(visible, units)
            return
        places = self._places(units)
        found = {r: np.unique(r.query[at], return_inverse=True) for r, at in places.items()}
        counts = [len(distinct) for distinct, _ in found.values()]
        steps = max(min(STEPS, sum(counts) // FEWEST_QUERIES), -(-sum(counts) // MOST_QUERIES))
        draws = max(FEWEST_RIVALS, MOST_SCORES // sum(counts))
        dealt = np.split(rng.permutation(sum(counts)) % steps, np.cumsum(counts)[:-1])
        step_of = {r: some[found[r][1]] for r, some in zip(found, dealt, strict=True)}
        for step in range(steps):
            some = {rivalry: at[step_of[rivalry] == step] for rivalry, at in places.items()}
            yield self._contested(visible, some, draws, rng)

    def scoring_bytes(self, visible: Visible) -> int:
        nodes = sum(visible.num_nodes.values())
        scores = min(nodes * (self.settings.batch_size or len(self.units(TRAIN))), MOST_SCORES)
        return 4 * (4 * self.settings.width * STATE_COPIES * nodes + SCORE_COPIES * scores)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        return replace(super().asking(visible, units), units=units)

    def sampled(self, whole: Batch, asked: np.ndarray, drawing: "Drawing") -> Batch:
        if whole.units is None:  # Held-out links, beside their few false ones.
            return super().sampled(whole, asked, drawing)
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=drawing.generator)))
        batch = self._contested(
            whole.visible, self._places(whole.units[asked]), RIVALS_IN_SAMPLES, rng
        )
        seeds = [pair for c in batch.contests for pair in zip(c.types, c.nodes, strict=True)]
        sample = drawing.around(whole.visible, seeds)
        rows = {name: numbers.numpy() for name, numbers in sample.drawn.rows.items()}
        return Batch(sample, batch.truth, contests=[c.renumbered(rows) for c in batch.contests])

    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        if y.shape[1] == 1:  # Held-out links, beside their few false ones.
            return super().loss(y, truth)
        odds, level = y.unbind(1)
        return F.softplus(-odds).mean() + LEVELLING * F.huber_loss(level, torch.zeros_like(level))

    def scorers(self, network: "Network", visible: Visible) -> Callable[[Slot], Scorer]:
        z = network.encode(Batch(self.sight.fed(visible), np.empty(0)))
        return partial(by_products, network.model.head, z)

    @torch.no_grad()
    def validation(self, network: Any) -> Metrics:
        """On a fixed sample of the validation part, so that it costs less than the epoch."""
        if not len(self.units(VALID)):
            return {}
        (batches, standings), found = self._watched, []

        def ranker(visible: Visible) -> Callable[[Slot], Scorer]:
            z = network.eval().encode(batch := batches[visible])
            found.append((batch, network.score(z, batch)))
            return partial(by_products, network.model.head, z)

        ranks = standings.of(ranker)
        asked, y = [batch for batch, _ in found], torch.cat([y for _, y in found])
        loss = self.loss(y, truth_of(asked)).item()
        few = among_false(y.cpu().numpy(), asked) if np.isfinite(loss) else {}
        return {"loss": loss, **ranks, **few}

    @cached_property
    def _watched(self) -> tuple[dict[Visible, Batch], Standings]:
        standings = Standings(self.sight, self.slots, VALID, WATCHED_SCORES)
        rng = np.random.default_rng([self.settings.seed, 0, VALID])
        slots = len(self.slots) / len(self.spec.targets)
        share, batches = WATCHED_LINKS / slots / len(self.units(VALID)), {}
        stretches = zip(standings.stretches, self.sight.stretches(VALID), strict=True)
        for (visible, _), (_, units) in stretches:
            some = units if share >= 1 else rng.choice(units, int(share * len(units)) + 1, False)
            batches[visible] = self.beside_false(Stretch(visible, some), VALID, RIVALS, rng)
        return batches, standings

    def _places(self, units: np.ndarray) -> dict[Rivalry, np.ndarray]:
        rows = self.sight.rows(units)
        return {rivalry: rivalry.places(rows[rivalry.slot.edge]) for rivalry in self.rivalries}

    def _contested(
        self,
        visible: Visible,
        places: Mapping[Rivalry, np.ndarray],
        draws: int,
        rng: np.random.Generator,
    ) -> Batch:
        contests = [
            rivalry.contest(at, draws, visible, rng) for rivalry, at in places.items() if len(at)
        ]
        truth = np.ones(sum(map(len, places.values())), np.float32)
        return Batch(visible, truth, contests=contests)
