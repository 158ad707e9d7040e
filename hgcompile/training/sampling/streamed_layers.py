"""A trained layer or HALO, applied exactly to a graph whose rows pass by in blocks.

Only what belongs to a key is stored: a node, a graph, or a tuple that two rows can share. An edge's
state is computed again from those whenever a later layer reads it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hgcompile.training.sampling.indices import viewed
from hgcompile.training.sampling.rows import Index, Rows, blocks, stored, table
from hgcompile.training.tasks.negatives import TupleSet
from hgcompile.training.visible import Visible


class Half(NamedTuple):
    """A contraction or an expansion: which rows of a type take part, and which slots key them."""

    type: str
    ties: tuple[int, ...]  # For each slot, the first slot that has to hold the same node.
    slots: tuple[int, ...]

    @staticmethod
    def of(name: str, letters: str, shared: Collection[str] = ()) -> "Half":
        return Half(name, tuple(map(letters.index, letters)), tuple(map(letters.index, shared)))


class Keying:
    """Gives the rows of a graph their keys, a block at a time."""

    def __init__(self, visible: Visible) -> None:
        self.visible = visible
        self.slots = {name: relation.slots for name, relation in visible.schema.types.items()}
        self.edges = {name: viewed(index) for name, index in visible.edge_index.items()}
        self.counts = visible.num_nodes | {name: i.shape[1] for name, i in self.edges.items()}
        self.degree = cache(self._degree)
        self.tuples = cache(self._tuples)

    def size(self, half: Half) -> int:
        if len(half.slots) > 1:
            return len(self.tuples(half).prefixes[-1])
        if half.slots:
            return self.counts[self.slots[half.type][half.slots[0]]]
        return self.visible.num_graphs

    def keys(self, half: Half, rows: Index, of: Half | None = None) -> tuple[Index, Tensor]:
        """Which of these rows have a key, and their keys. Tuples are numbered as those `of`."""
        chosen, index = self._tied(half, rows)
        if len(half.slots) > 1:
            key = viewed(self.tuples(of or half).number(index[list(half.slots)].numpy()))
            found = (key >= 0).nonzero()[:, 0]
            return found if isinstance(chosen, slice) else chosen[found], key[found]
        if half.slots:
            return chosen, index[half.slots[0]]
        if self.visible.batch is None:
            return chosen, torch.zeros_like(index[0])
        return chosen, viewed(self.visible.batch[self.slots[half.type][0]])[index[0]]

    def _tied(self, half: Half, rows: Index) -> tuple[Index, Tensor]:
        if half.type in self.edges:
            index = self.edges[half.type][:, rows]
        else:
            index = (torch.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)[None]
        if len(set(half.ties)) == len(half.ties):
            return slice(None), index
        chosen = (index == index[list(half.ties)]).all(0).nonzero()[:, 0]
        return chosen, index[:, chosen]

    def _degree(self, edge: str, slot: int) -> Tensor:
        return torch.bincount(self.edges[edge][slot], minlength=self.counts[self.slots[edge][slot]])

    def _tuples(self, half: Half) -> TupleSet:
        return TupleSet(self._tied(half, slice(None))[1][list(half.slots)].numpy())


class StreamedLayer:
    """Takes the place of `layer`. After a call, `pooled` has what it pooled over whole graphs."""

    def __init__(self, layer: Any, keying: Keying) -> None:
        self.layer, self.keying = layer, keying
        self.pooled: dict[Half, Tensor] = {}

    def __call__(self, x: Mapping[str, Rows], graph: object) -> dict[str, Rows]:
        keying, identities = self.keying, {}
        messages: dict[Half, Tensor] = {}
        joins: list[tuple[Half, Rows | Tensor, Half, Tensor]] = []
        operators: dict[str, dict[Half, dict[Half, Tensor]]] = defaultdict(dict)
        for (source, target, signature), weight in self.layer.operator_state().items():
            before, after = signature.split("->")
            shared = [letter for letter in dict.fromkeys(before) if letter in after]
            expansion = Half.of(target, after, shared)
            if source is None:
                self._message(messages, expansion, weight).add_(weight)
            elif source == target and before == after and len(shared) == len(before):
                identities[target] = weight
            else:
                contraction = Half.of(source, before, shared)
                operators[source].setdefault(contraction, {})[expansion] = weight

        for source, by_contraction in operators.items():
            for contraction, pooled in self._contract(source, x[source], by_contraction).items():
                weights = by_contraction[contraction]
                if len(contraction.slots) > 1:
                    joins += [(contraction, pooled, *item) for item in weights.items()]
                    continue
                if not contraction.slots:
                    self.pooled[contraction] = stored(pooled)
                for keys in blocks(len(pooled)):
                    values = pooled[keys]
                    for expansion, weight in weights.items():
                        self._message(messages, expansion, weight)[keys].addmm_(values, weight)

        like = next(self.layer.parameters()).new_zeros(1)

        def expand(name: str, channels: int, rows: Index) -> Tensor:
            count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
            is_own = name in identities
            y = x[name][rows] @ identities[name] if is_own else like.new_zeros(count, channels)
            for expansion, message in messages.items():
                if expansion.type == name:
                    chosen, key = keying.keys(expansion, rows)
                    y[chosen] += message if len(message) == 1 else message.index_select(0, key)
            for contraction, pooled, expansion, weight in joins:
                if expansion.type == name:
                    chosen, key = keying.keys(expansion, rows, contraction)
                    y[chosen] += pooled[key] @ weight
            return y

        return {
            name: Rows(keying.counts[name], partial(expand, name, channels))
            for name, channels in self.layer.out_channels.items()
        }

    def _message(self, messages: dict[Half, Tensor], half: Half, weight: Tensor) -> Tensor:
        if half not in messages:
            messages[half] = table(self.keying.size(half), weight.shape[-1], weight.dtype)
        return messages[half]

    def _contract(self, name: str, x: Rows, halves: Collection[Half]) -> dict[Half, Rows | Tensor]:
        """All contractions of one type, in one pass over its rows."""
        keying, like = self.keying, x[slice(0, 0)]
        direct = [half for half in halves if half.slots and name not in keying.edges]
        pools = {
            half: _Pool(keying.size(half), like, self.layer.pool, len(half.slots) < 2)
            for half in halves
            if half not in direct
        }
        for rows in blocks(len(x) if pools else 0):
            for half, pool in pools.items():
                chosen, key = keying.keys(half, rows)
                pool.add(key, x[rows][chosen])
        return dict.fromkeys(direct, x) | {half: pool.result() for half, pool in pools.items()}


class _Pool:
    """A running sum, mean or maximum. A hub's sum needs double precision to stay right."""

    def __init__(self, size: int, like: Tensor, pool: str, has_hubs: bool = True) -> None:
        self.pool, self.dtype = pool, like.dtype
        dtype = torch.float64 if has_hubs and pool != "max" else like.dtype
        self.values = table(size, like.shape[1], dtype)
        self.counts = torch.zeros(size if pool != "sum" else 0, dtype=torch.int64)
        if pool == "max":
            self.values.fill_(-torch.inf)

    def add(self, key: Tensor, x: Tensor) -> None:
        if self.pool == "max":
            self.values.scatter_reduce_(0, key[:, None].expand_as(x), x, "amax")
        else:
            self.values.index_add_(0, key, x.to(self.values.dtype))
        if self.pool != "sum":
            self.counts.index_add_(0, key, torch.ones_like(key))

    def result(self) -> Tensor:
        same = self.values.dtype == self.dtype
        result = self.values if same else table(len(self.values), self.values.shape[1], self.dtype)
        for keys in blocks(len(result)):
            values, counts = self.values[keys], self.counts[keys, None]
            if self.pool == "mean":
                values = values / counts.clamp(min=1)
            result[keys] = values.masked_fill(counts == 0, 0) if self.pool == "max" else values
        return result


class StreamedHalo:
    """Takes the place of `halo`: the step of the generated `halo.py`, one term after another."""

    def __init__(self, halo: Any, keying: Keying) -> None:
        self.halo, self.keying = halo, keying
        self.matrices: dict[tuple[str, int, int], Tensor] = halo.compatibility_state()
        self.alpha = float(halo._step_size(list(self.matrices.values())))

    def __call__(
        self, f_dict: Mapping[str, Rows | Tensor], graph: object, *, targets: Collection[str]
    ) -> dict[str, Rows]:
        y = f = {node: stored(values) for node, values in f_dict.items()}
        for nodes in self.halo._schedule(targets):
            y = {node: self._step(node, y, f[node]) for node in nodes}
        return {node: Rows(len(y[node]), y[node].__getitem__) for node in targets}

    def _step(self, node: str, y: Mapping[str, Tensor], f: Tensor) -> Tensor:
        keying, lam, h = self.keying, self.halo.lam, self.matrices
        pairs = [(edge, p, q) for edge, p, q in h if keying.slots[edge][p] == node]
        neighbours = _Pool(len(f), f, "sum")
        for edge, p, q in pairs:  # A_pq y_q (H_pq^T + H_qp)
            index, other = keying.edges[edge], y[keying.slots[edge][q]]
            coupling = h[edge, p, q].T + h[edge, q, p]
            sent = stored(Rows(len(other), other.__getitem__) @ coupling)
            for rows in blocks(index.shape[1]):
                neighbours.add(index[p, rows], sent.index_select(0, index[q, rows]))
        stepped = neighbours.result()
        for rows in blocks(len(f)):
            own, force, degree = y[node][rows], stepped[rows], 0 * f[rows, :1]
            for edge, p, q in pairs:  # - D_p y H_pq H_pq^T
                count = keying.degree(edge, p)[rows, None]
                force = force - count * (own @ h[edge, p, q] @ h[edge, p, q].T)
                degree = degree + count
            moved = torch.lerp(own, (f[rows] + lam * force) / (1 + lam * degree), self.alpha)
            stepped[rows] = moved.relu() if self.halo.prox == "relu" else moved
        return stepped
