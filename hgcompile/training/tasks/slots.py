"""One step of softmax training: true links against the other nodes that could fill a slot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgcompile.runtime.kernels import dense
from hgcompile.runtime.modes import sent
from hgcompile.training.context.visible import Visible
from hgcompile.training.tasks.ranking import Slot, answers_among, distinct_queries, never_repeated

NO_CANDIDATE = -1e4  # A logit that counts for nothing, yet leaves gradients finite.


@dataclass(frozen=True)
class Softmax:
    """Some links of one target with one slot open. Links with the same query share its work."""

    edge: str
    slot: int
    types: Sequence[str]  # The node type of each array in `nodes`.
    # The distinct queries' nodes for each other slot, each link's own node, then the negatives.
    nodes: Sequence[np.ndarray]
    query: np.ndarray  # Each link's query.
    stands_for: np.ndarray  # For each negative, the nodes that it represents if they are drawn.
    excluded: np.ndarray  # [2, pairs]: a query, and a node that is no negative for it.
    size: int  # The nodes that could fill the slot.

    def renumbered(self, rows: Mapping[str, np.ndarray]) -> "Softmax":
        """In a sample that has these ascending rows of each node type."""
        pairs = zip(self.types, self.nodes, strict=True)
        return replace(self, nodes=[np.searchsorted(rows[name], nodes) for name, nodes in pairs])


class OpenSlot:
    """The training links of one open slot, ready to set against other nodes."""

    def __init__(self, slot: Slot, graph: Visible) -> None:
        self.slot, self.types = slot, graph.schema.types[slot.edge].slots
        self.rows, links = graph.rows(slot.edge), slot.links_of(graph)
        self.size, self.own = graph.num_nodes[self.types[slot.number]], links[slot.number]
        self.queries, self.query = distinct_queries(links, slot.number)
        self.answers = answers_among(self.queries, slot.number, links, self.size)
        self.barred = never_repeated(links, self.types, slot.number)
        # Half of the draws are even, and half follow the links: popular nodes are harder negatives.
        counts = np.bincount(self.own, minlength=self.size)
        self.chance = (1 / max(self.size, 1) + counts / max(len(self.own), 1)) / 2

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where some training rows of the data set stand among the links here. An unordered row
        stands there once for each of its nodes that could fill the slot."""
        firsts = np.arange(0, len(self.own), max(len(self.rows), 1))
        return (firsts[:, None] + np.searchsorted(self.rows, rows)).ravel()

    def softmax(
        self, places: np.ndarray, draws: int, visible: Visible, rng: np.random.Generator
    ) -> Softmax:
        distinct, query = np.unique(self.query[places], return_inverse=True)
        queries, (negatives, stands_for) = self.queries[:, distinct], self._negatives(draws, rng)
        exists = ~np.isin(negatives, visible.later(self.types[self.slot.number]))
        negatives, stands_for = (
            (negatives[exists], stands_for[exists]) if exists.any() else (negatives, stands_for)
        )
        pairs = [np.stack(self.answers[distinct].nonzero())]
        pairs += [np.stack([np.arange(len(distinct)), queries[at]]) for at in self.barred]
        row, node = np.concatenate(pairs, axis=1).astype(np.int64)
        column = np.searchsorted(negatives, node).clip(max=len(negatives) - 1)
        others = [at for at in range(len(self.types)) if at != self.slot.number]
        return Softmax(
            *self.slot,
            types=[self.types[at] for at in (*others, self.slot.number, self.slot.number)],
            nodes=[*queries[others], self.own[places], negatives],
            query=query,
            stands_for=stands_for,
            excluded=np.stack([row, column])[:, negatives[column] == node],
            size=self.size,
        )

    def _negatives(self, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each stands for one over its chance to be drawn, so a sum over them is unbiased."""
        if draws >= self.size:
            return np.arange(self.size), np.ones(self.size)
        even = rng.random(draws) < 0.5
        drawn = np.where(even, rng.integers(self.size, size=draws), rng.choice(self.own, draws))
        negatives = np.unique(drawn)
        return negatives, -1 / np.expm1(draws * np.log1p(-self.chance[negatives]))


def outcomes(head: Any, s: Mapping[str, Tensor], softmaxes: Sequence[Softmax]) -> Tensor:
    """`[links, 2]`, from a `ProductHead` and its states `s`.

    The columns are the log odds of a link against all its negatives together, and the logarithm
    of the negatives' mean odds.
    """
    device = next(iter(s.values())).device

    def tensor(array: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(array), device)

    gathered = {}
    for name in s:  # All at once, as the gradient of each gathering is as large as all the states.
        wanted = [n for c in softmaxes for t, n in zip(c.types, c.nodes, strict=True) if t == name]
        if wanted:
            rows = s[name].index_select(0, tensor(np.concatenate(wanted)))
            gathered[name] = iter(rows.split([len(nodes) for nodes in wanted]))
    found = []
    for softmax in softmaxes:
        *others, own, negatives = (next(gathered[name]) for name in softmax.types)
        vectors, offsets = head.product(softmax.edge).query(others, softmax.slot)
        stands_for = tensor(softmax.stands_for).log().to(own.dtype)
        logits = dense.product(vectors, negatives.T) + stands_for
        with torch.no_grad():  # Their gradient is 0 already.
            logits[tuple(tensor(softmax.excluded))] = NO_CANDIDATE
        query, total = tensor(softmax.query), logits.logsumexp(1)
        odds = (vectors.index_select(0, query) * own).sum(1) - total[query]
        level = (total + offsets[:, 0] - log(softmax.size)) * (total > NO_CANDIDATE / 2)
        found.append(torch.stack([odds, level[query]], dim=1))
    return torch.cat(found)
