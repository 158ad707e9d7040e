"""HALO's terms for edge types whose rows have weights.

`A` and `D` then hold sums of weights in place of counts. A back end knows only counts, so these
terms are computed here, row by row, and reach it as a part of `f`.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from torch import Tensor

from ..graph.plans import sample_weights
from ..graph.sparse import added
from ..swaps import peers
from ..wiring import HaloWiring, Slot, SlotPair
from .terms import Term

Values = Mapping[str, Tensor]


class WeightedTerm(NamedTuple):
    pair: SlotPair
    weights: Tensor  # [rows, 1] for an `A`, and [nodes, 1] for a `D`.
    matrix: Tensor


class WeightedRows:
    def __init__(self, wiring: HaloWiring, tensors: Values, weights: Values, like: Tensor) -> None:
        self.edges = tuple(weights)
        self._slots, self._tensors = wiring.edge_types, tensors
        self._by_row: dict[Slot, Tensor] = {}
        self._by_node: dict[Slot, Tensor] = {}
        self.degree: dict[str, Tensor] = {}
        for node, slots in wiring.slots.items():
            self.degree[node] = none = like.new_zeros(tensors[f"batch:{node}"].shape[0], 1)
            for edge, p in slots:
                ends = tensors[f"edges:{edge}"][p]
                w = weights[edge].to(like.dtype) if edge in weights else like.new_ones(ends.shape)
                scale = sample_weights(tensors, edge, peers(p, wiring.unordered[edge]))
                w = w[:, None] if scale is None else (w * scale.index_select(0, ends))[:, None]
                self._by_row[edge, p], self._by_node[edge, p] = w, added(none, ends, w)
                terms = len(self._slots[edge]) - 1
                self.degree[node] = self.degree[node] + terms * self._by_node[edge, p]

    def terms(self, force: Iterable[Term]) -> list[WeightedTerm]:
        """Those of `force` that belong to the weighted edge types."""
        return [
            WeightedTerm((e, p, q), (self._by_node if p == q else self._by_row)[e, p], matrix)
            for (e, p, q), _, matrix in force
            if e in self.edges
        ]

    def pulled(
        self, f: Values, y: Values, terms: Iterable[WeightedTerm], nodes: Collection[str]
    ) -> dict[str, Tensor]:
        """`f`, plus the terms that act on `nodes`."""
        pull = dict(f)
        for (edge, p, q), weights, matrix in terms:
            node, index = self._slots[edge][p], self._tensors[f"edges:{edge}"]
            if node in nodes:
                sent = y[self._slots[edge][q]] @ matrix
                if p == q:
                    pull[node] = pull[node] + weights * sent
                else:
                    rows = weights * sent.index_select(0, index[q])
                    pull[node] = added(pull[node], index[p], rows)
        return pull
