"""Link prediction, at any arity. A link that is asked about is never in the graph.

This task trains on true links beside a few false ones. `softmax.py` trains them against all nodes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, VALID, Candidates, Dataset
from hgcompile.runtime.modes import sent
from hgcompile.training.tasks import top
from hgcompile.training.tasks.base import PARTS, Batch, Metrics, Question, Task, truth_of
from hgcompile.training.tasks.negatives import FalseLinks, in_any_order
from hgcompile.training.tasks.overlap import link_notes
from hgcompile.training.tasks.ranking import Scorer, Slot, distinct_queries, mean_reciprocal_rank
from hgcompile.training.tasks.scorers import Popularity, by_neighbours, one_by_one
from hgcompile.training.tasks.showing import LinkSight, Stretch
from hgcompile.training.tasks.snapshots import Snapshots
from hgcompile.training.tasks.standings import Ranker, Standings
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network

RIVALS = 10  # The false links beside each held-out link, for `roc_auc` and `mrr`.


class LinkTask(Task):
    out_channels = 1
    metric = "roc_auc"
    baseline_name = "popularity"
    takes_time = True
    largest_decay = 1e-5  # A score starts as a product of weak states, which more would pull to 0.
    most_scores: ClassVar[int] = 2**22  # That the ranking of one part may take.

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        super().__init__(blueprint, dataset)
        self.rivals = self.settings.negatives
        self.relation_type = blueprint.data.relation_type if blueprint.data else None
        self.slots = [Slot(*slot) for slot in self.spec.open_slots(self.schema, self.relation_type)]
        self.sight = (Snapshots if blueprint.is_timed else LinkSight)(self)
        self.false_links = FalseLinks(self.sight)
        self._standings: dict[int, Standings] = {}

    @classmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        return blueprint.task is not None and blueprint.task.predict == "link"

    @cached_property
    def period(self) -> np.ndarray:
        periods = [self.dataset.period.get(name) for name in self.spec.targets]
        return _joined(periods) if self.dataset.period else np.zeros_like(self.target.part)

    @cached_property
    def times(self) -> np.ndarray | None:
        times = [self.dataset.times.get(name) for name in self.spec.targets]
        return _joined(times) if self.dataset.period and times[0] is not None else None

    def notes(self) -> list[str]:
        return link_notes(self.sight)

    def training_graph(self) -> Visible:
        return self.existing(TRAIN).with_edges(self.sight.rows(self.units(TRAIN)))

    def training_rows(self, name: str) -> np.ndarray:
        return self.training_graph().rows(name)

    def handed_out(self) -> tuple[Visible, dict[str, Any]]:
        whole, units = super().handed_out()
        split = {name: self.sight.links(whole, units[name]) for name in PARTS}
        visible = whole.with_edges(self.sight.rows(units["train"]))
        return visible, split if self.spec.targets[1:] else {n: split[n][self.name] for n in split}

    def batch(self, visible: Visible, links: Mapping[str, np.ndarray], **fields: Any) -> Batch:
        """A batch that asks about some links of each target. By default they are true ones."""
        fields.setdefault("truth", np.ones(sum(i.shape[1] for i in links.values()), np.float32))
        if self.spec.targets[1:]:
            return Batch(visible, links=links, **fields)
        return Batch(visible, candidates=links[self.name], **fields)

    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        return self.batch(visible, self.sight.links(visible, units))

    def test_batch(self) -> Batch:
        if batches := [batch for batch in self.held_out(TEST) if len(batch.truth)]:
            return batches[0]
        return self.asking(self.sight.fed(self.sight.before(TEST)), np.arange(len(self.period)))

    @classmethod
    def checked(cls, question: Question) -> Question:
        return top.checked(question)

    @classmethod
    def read(cls, blueprint: Blueprint, question: Question, dataset: Dataset) -> Candidates:
        return super().read(top.as_asked(blueprint, question), question, dataset)

    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        """The best new links, or else the candidates' own table with their scores."""
        if question.top is not None:
            return top.best_links(self, network, question, asked)
        assert asked is not None
        return top.scored_links(self, network, question, asked)

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        for stretch in self.sight.training(rng):
            yield self.beside_false(stretch, TRAIN, self.settings.negatives, rng)

    def positives(self, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One copy of each link. With both directions, a model that pools could tell true pairs."""
        if self.target.group is None:
            return units
        units = rng.permutation(units)
        return units[np.unique(self.target.group[units], return_index=True)[1]]

    def beside_false(
        self, stretch: Stretch, part: int, rivals: int, rng: np.random.Generator
    ) -> Batch:
        """For each open slot in turn: the stretch's links, then `rivals` false ones for each."""
        visible = self.sight.fed(stretch.visible)
        true = self.sight.links(visible, self.positives(self.sight.in_reach(*stretch), rng))
        true = {
            n: in_any_order(some, self.schema.types[n].unordered, rng) for n, some in true.items()
        }
        links: dict[str, list[np.ndarray]] = {name: [] for name in true}
        truth, query, first = [], [], 0
        for slot in self.slots:
            count = true[slot.edge].shape[1]
            copies = np.tile(true[slot.edge], rivals)
            false, origin = self.false_links.draw(copies, slot, visible, part, rng)
            links[slot.edge] += [true[slot.edge], false]
            truth.append(np.arange(count + len(origin)) < count)
            query.append(first + np.concatenate([np.arange(count), origin % max(count, 1)]))
            first += count
        joined = {name: np.concatenate(some, axis=1) for name, some in links.items()}
        is_true = np.concatenate(truth).astype(np.float32)
        return self.batch(visible, joined, truth=is_true, query=np.concatenate(query))

    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        """True and false links weigh the same in all, however many false ones are drawn."""
        share = float(np.clip(truth.mean(), 1e-6, 1 - 1e-6))
        is_true = sent(torch.from_numpy(truth), y.device)
        weight = torch.where(is_true > 0, 0.5 / share, 0.5 / (1 - share))
        return F.binary_cross_entropy_with_logits(y[:, 0], is_true, weight)

    def measure(self, y: np.ndarray, part: int) -> Metrics:
        return among_false(y, self.held_out(part))

    def baseline(self, part: int) -> np.ndarray:
        found = []
        for batch, (visible, _) in zip(
            self.held_out(part), self.sight.stretches(part), strict=True
        ):
            links = batch.links or {self.name: batch.ends}
            for name, index in links.items():
                slots = [slot for slot in self.slots if slot.edge == name]
                counts = [Popularity(visible, s, self.relation_type).of_links(index) for s in slots]
                found.append(np.log1p(counts).sum(0))
        return np.concatenate(found)[:, None]

    def scorers(self, network: "Network", visible: Visible) -> Callable[[Slot], Scorer]:
        """The network's scorer for each slot, once it has seen a graph."""
        visible = self.sight.fed(visible)
        z = network.encode(Batch(visible, np.empty(0)))
        return partial(one_by_one, network, z, visible)

    def standings(self, part: int) -> Standings:
        if part not in self._standings:
            self._standings[part] = Standings(self.sight, self.slots, part, self.most_scores)
        return self._standings[part]

    @torch.no_grad()
    def ranked(self, network: Any, part: int) -> Metrics:
        return self._ranks(partial(self.scorers, network.eval()), part)

    def beside(self, baseline: dict[str, Any]) -> dict[str, Any]:
        """Popularity with its ranks, the neighbour rule for pairs, and what they were among."""
        parts = {name: part for name, part in PARTS.items() if name in baseline}

        def ranked(rule: Callable[..., Scorer]) -> dict[str, Metrics]:
            return {n: self._ranks(lambda v: partial(rule, v), part) for n, part in parts.items()}

        popular = ranked(partial(Popularity, relation_type=self.relation_type))
        found: dict[str, Any] = {
            "baseline": baseline | {n: popular[n] | baseline[n] for n in parts}
        }
        are_pairs = all(len(self.schema.types[name].slots) == 2 for name in self.spec.targets)
        if are_pairs and any(popular.values()):
            found["neighbours"] = {"name": "the neighbour rule", **ranked(by_neighbours)}
        return found | {"protocol": self._protocol(parts)}

    @property
    def _pools(self) -> bool:
        """A decoder that pools cannot rank, and has to meet the mix that it was trained on."""
        return self.settings.decoder == "pooled"

    def _ranks(self, ranker: Ranker, part: int) -> Metrics:
        return {} if self._pools else self.standings(part).of(ranker)

    def _protocol(self, parts: Mapping[str, int]) -> str:
        rivals = self.settings.negatives if self._pools else RIVALS
        few = f"roc_auc and mrr set each link beside only {rivals} false link{'s' * (rivals > 1)}"
        if self.target.test_negatives is not None:
            few += ", or in the test part beside the data set's own"
        if self._pools or not parts:
            return f"{few}."
        counts = []
        for name, part in parts.items():
            total, ranked = self.standings(part).total, self.standings(part).ranked
            some = "all" if ranked == total else f"a sample of {ranked:,} of the"
            counts.append(f"{some} {total:,} {name} queries")
        return f"Ranks are among all nodes, for {' and '.join(counts)}; {few}."

    def _hold_out(self, part: int) -> list[Batch]:
        rng, stretches = (
            np.random.default_rng([self.settings.seed, 0, part]),
            self.sight.stretches(part),
        )
        if part == VALID or self.target.test_negatives is None:
            rivals = self.settings.negatives if self._pools else RIVALS
            return [self.beside_false(stretch, part, rivals, rng) for stretch in stretches]
        ((visible, units),) = stretches
        true = self.dataset.edges[self.name][:, self.positives(units, rng)]
        both = np.concatenate([true, self.target.test_negatives], axis=1)
        truth = (np.arange(both.shape[1]) < true.shape[1]).astype(np.float32)
        _, query = distinct_queries(both, self.slots[-1].number)
        links = {self.name: visible.local_index(self.name, both)}
        return [self.batch(self.sight.fed(visible), links, truth=truth, query=query)]


def among_false(y: np.ndarray, batches: Sequence[Batch]) -> Metrics:
    """The metrics of true links beside the few false ones of their batches."""
    truth, queries = truth_of(batches), []
    if truth.all():  # Every possible link is a true one.
        return {"roc_auc": 0.5, "mrr": 1.0}
    for number, batch in enumerate(batches):
        assert batch.query is not None
        queries.append(batch.query * len(batches) + number)
    return {
        "roc_auc": float(roc_auc_score(truth, y[:, 0])),
        "mrr": mean_reciprocal_rank(y[:, 0], truth > 0, np.concatenate(queries)),
    }


def _joined(arrays: Sequence[Any]) -> np.ndarray:
    return np.asarray(arrays[0] if len(arrays) == 1 else np.concatenate(arrays))
