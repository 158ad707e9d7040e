"""Link prediction, at any arity. A link that is asked about is never in the graph."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from scipy.special import digamma, expit
from sklearn.metrics import roc_auc_score
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, UNUSED, Candidates, Dataset
from hgcompile.errors import UserError
from hgcompile.runtime.tuples import pair_keys
from hgcompile.training.tasks.base import PARTS, Batch, Metrics, Question, Task, answers
from hgcompile.training.tasks.negatives import TupleSet, TwoHops, corrupted
from hgcompile.training.tasks.predicting import own_columns, table_of
from hgcompile.training.tasks.top import slot_numbered, top_links, without
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network

DEFAULT_TOP = 10
RIVALS = 10  # The false links that each held-out link is ranked against.


class LinkTask(Task):
    out_channels = 1
    metric = "roc_auc"
    baseline_name = "popularity"
    largest_decay = 1e-5  # A score starts as a product of weak states, which more would pull to 0.

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        self.index = dataset.edges[self.name]
        self.slots = self.schema.types[self.name].slots
        self.slot = self.spec.corrupt % len(self.slots)
        self._true: dict[int, tuple[TupleSet, TwoHops | None]] = {}
        self.blueprint, self.rivals = blueprint, self.settings.negatives

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        return blueprint.task is not None and blueprint.task.predict == "link"

    def training_graph(self) -> Visible:
        return self.existing(TRAIN).with_edges({self.name: self.units(TRAIN)})

    def handed_out(self) -> tuple[Visible, dict[str, np.ndarray]]:
        whole, rows = super().handed_out()
        split = {name: self.index[:, rows[name]] for name in PARTS}
        return whole.with_edges({self.name: rows["train"]}), split

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        candidates = visible.local_index(self.name, self.index[:, units])
        return Batch(visible, np.ones(len(units), np.float32), candidates=candidates)

    def context(self, stage: int) -> Batch:
        """A batch that asks nothing yet. It has every node, and the links from before `stage`."""
        return Batch(self.visible(stage), np.empty(0))

    def test_batch(self) -> Batch:
        batches = self.held_out(TEST)
        return batches[0] if batches else replace(self.context(TEST), candidates=self.index)

    @classmethod
    def checked(cls, question: Question) -> Question:
        if question.candidates is None and question.top is None:
            return replace(question, top=DEFAULT_TOP)
        if question.top is not None and question.top < 1:
            raise UserError("--top takes a number from 1, and a run that predicts links")
        if question.top is None and question.slot is not None:
            raise UserError("--slot chooses what --top ranks; add --top, or leave it out")
        return question

    @classmethod
    def read(cls, blueprint: Blueprint, question: Question, dataset: Dataset) -> Candidates:
        if question.top is not None:
            blueprint = without(blueprint, slot_numbered(blueprint, question.slot))
        return super().read(blueprint, question, dataset)

    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        """The best new links, or else the candidates' own table with their scores."""
        if question.top is not None:
            slot = slot_numbered(self.blueprint, question.slot)
            queries = None if asked is None else asked.index
            return top_links(network, self, question.top, slot, queries, question.progress)
        assert asked is not None
        y = answers(network, [replace(self.context(question.stage), candidates=asked.index)])
        return table_of(own_columns(asked), {"score": expit(y[:, 0].double().cpu().numpy())})

    def visible(self, part: int) -> Visible:
        """The links of the parts before `part`, and nothing else that happened during it."""
        existing = self.existing(part)
        timed = self.timed_edges(existing).items()
        kept = {name: rows[self.dataset.period[name][rows] < part] for name, rows in timed}
        rows = kept.get(self.name, existing.rows(self.name))
        earlier = (self.target.part[rows] != UNUSED) & (self.target.part[rows] < part)
        return existing.with_edges({**kept, self.name: rows[earlier & bool(self.feed)]})

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        existing = self.existing(TRAIN)
        shown, asked, stretch = self.deal(self.units(TRAIN), rng)
        kept = {}
        if stretch is not None:
            for name, rows in self.timed_edges(existing).items():
                kept[name] = rows[~(self.dataset.times[name][rows] >= stretch[0])]
        if self.name in kept:
            shown = np.intersect1d(shown, kept[self.name])
        visible = existing.with_edges({**kept, self.name: shown})
        yield self._batch(visible, asked, TRAIN, self.settings.negatives, rng)

    def positives(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One copy of each link. With both directions, a model that pools could tell true pairs."""
        if self.target.group is None:
            return rows
        rows = rng.permutation(rows)
        return rows[np.unique(self.target.group[rows], return_index=True)[1]]

    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        """True and false links weigh the same in all, however many false ones are drawn."""
        share = float(np.clip(truth.mean(), 1e-6, 1 - 1e-6))
        is_true = torch.from_numpy(truth).to(y.device)
        weight = torch.where(is_true > 0, 0.5 / share, 0.5 / (1 - share))
        return F.binary_cross_entropy_with_logits(y[:, 0], is_true, weight)

    def measure(self, y: np.ndarray, part: int) -> Metrics:
        (batch,) = self.held_out(part)
        assert batch.query is not None
        if batch.truth.all():  # Every possible link is a true one.
            return {"roc_auc": 0.5, "mrr": 1.0}
        return {
            "roc_auc": float(roc_auc_score(batch.truth, y[:, 0])),
            "mrr": mean_reciprocal_rank(y[:, 0], batch.truth > 0, batch.query),
        }

    def baseline(self, part: int) -> np.ndarray:
        (batch,) = self.held_out(part)
        assert batch.candidates is not None
        filled = batch.visible.edge_index[self.name][self.slot]
        links = np.bincount(filled, minlength=batch.visible.num_nodes[self.slots[self.slot]])
        return links[batch.candidates[self.slot], None].astype(np.float64)

    def _hold_out(self, part: int) -> list[Batch]:
        visible, rng = self.visible(part), np.random.default_rng([self.settings.seed, 0, part])
        if part != TEST or self.target.test_negatives is None:
            # A decoder that pools has to meet the mix of true and false that it was trained on.
            rivals = self.settings.negatives if self.settings.decoder == "pooled" else RIVALS
            return [self._batch(visible, self.units(part), part, rivals, rng)]
        true = self.index[:, self.positives(self.units(part), rng)]
        both = np.concatenate([true, self.target.test_negatives], axis=1)
        rest = np.delete(both, self.slot, axis=0) if len(both) > 1 else np.zeros_like(both)
        truth = (np.arange(both.shape[1]) < true.shape[1]).astype(np.float32)
        candidates = visible.local_index(self.name, both)
        return [Batch(visible, truth, candidates=candidates, query=TupleSet(rest).number(rest))]

    def _batch(
        self, visible: Visible, rows: np.ndarray, part: int, rivals: int, rng: np.random.Generator
    ) -> Batch:
        true = visible.local_index(self.name, self.index[:, self.positives(rows, rng)])
        pool = np.arange(visible.num_nodes[self.slots[self.slot]])
        if self._is_exclusive:
            pool = np.setdiff1d(pool, visible.edge_index[self.name][self.slot])
        false, origin = corrupted(
            np.tile(true, rivals), self.slots, self.slot, pool, *self._known(part), rng
        )
        count = true.shape[1]
        return Batch(
            visible,
            (np.arange(count + len(origin)) < count).astype(np.float32),
            candidates=np.concatenate([true, false], axis=1),
            query=np.concatenate([np.arange(count), origin % count]),
        )

    @cached_property
    def _is_exclusive(self) -> bool:
        """Whether no node fills the replaced slot twice. A taken node is then no rival."""
        links = np.unique(self.index[:, self.units(TRAIN)], axis=1)
        return len(np.unique(links[self.slot])) == links.shape[1]

    def _known(self, part: int) -> tuple[TupleSet, TwoHops | None]:
        """The true links up to `part`. Later ones must not shape even the negatives."""
        if part not in self._true:
            existing = self.existing(part)
            rows = existing.rows(self.name)
            known = existing.with_edges({self.name: rows[self.target.part[rows] <= part]})
            walks = None
            if self.spec.negatives == "two_hop":
                end = self.slots[self.slot]
                walks = TwoHops(self.schema, known.num_nodes, known.edge_index, end)
            self._true[part] = TupleSet(known.edge_index[self.name]), walks
        return self._true[part]


def mean_reciprocal_rank(scores: np.ndarray, is_true: np.ndarray, query: np.ndarray) -> float:
    """Each true link is ranked among the false ones of its query. Ties count as their mean."""
    key = pair_keys(query, np.unique(scores, return_inverse=True)[1])
    false, true, own = np.sort(key[~is_true]), key[is_true], query[is_true]
    first, end = (np.searchsorted(false, pair_keys(own + n, 0 * own)) for n in (0, 1))
    below, through = np.searchsorted(false, true), np.searchsorted(false, true, side="right")
    above, tied = end - through, through - below
    # The mean of 1 / rank over the ranks from `above + 1` to `above + tied + 1`.
    reciprocal = (digamma(above + tied + 2) - digamma(above + 1)) / (tied + 1)
    ranked = reciprocal[end > first]
    return float(ranked.mean()) if len(ranked) else 1.0
