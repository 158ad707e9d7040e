"""Ways to score every node for some queries: a model's, and two rules that need no training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from hgcompile.runtime.kernels import dense
from hgcompile.runtime.kernels.rows import stored
from hgcompile.training.context.batch import Batch
from hgcompile.training.context.visible import Visible
from hgcompile.training.tasks.ranking import Scorer, Slot

TUPLES_AT_ONCE = 2**19


def by_products(head: Any, z: Mapping[str, Any], slot: Slot) -> Scorer:
    """One matrix product, from the states `z` of a `ProductHead`."""
    types, product = head.targets[slot.edge], head.product(slot.edge)
    states = {name: stored(z[name]).to(product.weight.device) for name in set(types)}
    columns = states[types[slot.number]].T.contiguous()

    def scores(queries: np.ndarray) -> Tensor:
        others = [
            states[name][torch.tensor(nodes)] for name, nodes in zip(types, queries, strict=True)
        ]
        vectors, offsets = product.query(
            others[: slot.number] + others[slot.number + 1 :], slot.number
        )
        return dense.product(vectors, columns).add_(offsets)

    return scores


def one_by_one(network: Any, z: Mapping[str, Any], visible: Visible, slot: Slot) -> Scorer:
    """For a head that can only score whole links."""
    size = visible.num_nodes[visible.schema.types[slot.edge].slots[slot.number]]

    def scores(queries: np.ndarray) -> Tensor:
        y = torch.empty(queries.shape[1] * size)
        for first in range(0, len(y), TUPLES_AT_ONCE):
            query, node = divmod(np.arange(first, min(first + TUPLES_AT_ONCE, len(y))), size)
            index = queries[:, query]
            index[slot.number] = node
            batch = Batch(visible, np.empty(len(node)), {slot.edge: index})
            y[first : first + len(node)] = network.score(z, batch)[:, 0]
        return y.view(queries.shape[1], size)

    return scores


class Popularity:
    """A node's links in the slot. Where a slot holds the relation, only those of the same one."""

    def __init__(self, visible: Visible, slot: Slot, relation_type: str | None) -> None:
        types, index = visible.schema.types[slot.edge].slots, slot.links_of(visible)
        others = {name: at for at, name in enumerate(types) if at != slot.number}
        self.slot, self.by = slot.number, others.get(relation_type or "")
        rows = 1 if self.by is None else visible.num_nodes[types[self.by]]
        shape = rows, visible.num_nodes[types[slot.number]]
        self.counts = _counts(self._relations(index), index[self.slot], shape)

    def __call__(self, queries: np.ndarray) -> Tensor:
        return torch.from_numpy(self.counts[self._relations(queries)].toarray())

    def of_links(self, index: np.ndarray) -> np.ndarray:
        found = self.counts[self._relations(index), index[self.slot]] if index.size else ()
        return np.asarray(found, np.float64)

    def _relations(self, index: np.ndarray) -> np.ndarray:
        return np.zeros_like(index[0]) if self.by is None else index[self.by]


def by_neighbours(visible: Visible, slot: Slot) -> Scorer:
    """For pairs: an item's summed cosines with the user's items, each item a set of users."""
    types, index = visible.schema.types[slot.edge].slots, slot.links_of(visible)
    user, item = 1 - slot.number, slot.number
    shape = visible.num_nodes[types[user]], visible.num_nodes[types[item]]
    links = _counts(index[user], index[item], shape).sign()
    units = (links @ diags_array(links.sum(0).clip(min=1) ** -0.5)).tocsr()
    users_of = units.T.tocsr()

    def scores(queries: np.ndarray) -> Tensor:
        return torch.from_numpy((links[queries[user]] @ users_of @ units).toarray())

    return scores


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
