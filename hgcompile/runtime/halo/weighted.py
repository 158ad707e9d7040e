"""HALO's terms for edge types whose rows have weights.

`A` and `D` then hold sums of weights in place of counts. torch's back ends know only counts, so
these terms are computed here, row by row, and reach them as a part of `f`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.plans import sample_weights
from ..graph.sparse import added
from ..swaps import peers
from ..wiring import HaloWiring, Slot
from .samples import Balance
from .terms import Term

Values = Mapping[str, Tensor]


class WeightedRows(NamedTuple):
    wiring: HaloWiring
    tensors: Values
    edges: tuple[str, ...]  # Those whose weights the graph's plans lack.
    by_row: dict[Slot, Tensor]  # [rows, 1]: a row's weight in the terms of its node in that slot.
    by_node: dict[Slot, Tensor]  # [nodes, 1]: their sums.

    @staticmethod
    def of(
        wiring: HaloWiring, tensors: Values, weights: Values, balance: Balance | None, like: Tensor
    ) -> "WeightedRows":
        edges = tuple(weights if balance is None else balance.weights)
        rows = WeightedRows(wiring, tensors, edges, {}, {})
        for node, slots in wiring.slots.items():
            none = like.new_zeros(tensors[f"batch:{node}"].shape[0], 1)
            for edge, p in slots:
                ends = tensors[f"edges:{edge}"][p]
                w = weights[edge].to(like.dtype) if edge in weights else like.new_ones(ends.shape)
                if balance is None:
                    scale = sample_weights(tensors, edge, peers(p, wiring.unordered[edge]))
                else:
                    w, scale = w * balance.weights[edge], balance.scales[node]
                w = w[:, None] if scale is None else (w * scale.index_select(0, ends))[:, None]
                rows.by_row[edge, p], rows.by_node[edge, p] = w, added(none, ends, w)
        return rows

    def degree(self, node: str, none: Tensor) -> Tensor:
        slots = self.wiring.edge_types
        terms = ((len(slots[e]) - 1) * self.by_node[e, p] for e, p in self.wiring.slots[node])
        return sum(terms, none)

    def slot_degrees(self, node: str, like: Tensor) -> Tensor:
        return torch.cat([like[:, :0], *(self.by_node[s] for s in self.wiring.slots[node])], dim=1)

    def weights(self) -> list[Tensor]:
        return [*self.by_row.values(), *self.by_node.values()]

    def with_weights(self, given: Iterator[Tensor]) -> "WeightedRows":
        """The same rows, with the next of `given` in the place of each of `weights()`."""
        by_row, by_node = ({slot: next(given) for slot in self.by_row} for _ in range(2))
        return self._replace(by_row=by_row, by_node=by_node)

    def pulled(self, node: str, f: Tensor, y: Values, terms: Iterable[Term]) -> Tensor:
        """`f`, plus these terms of the force on `node`."""
        if node in self.wiring.wide:
            return self._pulled_by_rows(f, y, terms)
        for (edge, p, q), source, matrix in terms:
            index, sent = self.tensors[f"edges:{edge}"], y[source] @ matrix
            if p == q:
                f = f + self.by_node[edge, p] * sent
            else:
                f = added(f, index[p], self.by_row[edge, p] * sent.index_select(0, index[q]))
        return f

    def _pulled_by_rows(self, f: Tensor, y: Values, terms: Iterable[Term]) -> Tensor:
        """Each term has few of the nodes, so they are read and written once for all terms."""
        by_source = defaultdict(list)
        for (edge, p, q), source, matrix in terms:
            index = self.tensors[f"edges:{edge}"]
            by_source[source].append((index[p], index[q], self.by_row[edge, p], matrix))
        for source, some in by_source.items():
            own, others, weights, matrices = zip(*some, strict=True)
            rows = y[source].index_select(0, torch.cat(others)) * torch.cat(weights)
            parts = rows.split_with_sizes([ends.shape[0] for ends in own])
            f = added(f, torch.cat(own), torch.cat(list(map(torch.matmul, parts, matrices))))
        return f
