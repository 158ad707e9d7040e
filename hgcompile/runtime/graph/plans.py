"""Index plans: all the sorting and joining that a layer needs, done once for each graph."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..views import View
from ..wiring import Bundle, Carrier, Wiring
from .sparse import Sparse, starts_of
from .tiles import tile


class Keys(NamedTuple):
    """Ties the rows of one type to its keys under several views, stacked view after view."""

    matrix: Sparse  # [keys, rows]
    counts: Tensor  # [keys, 1]: the rows with each key, and at least 1.
    sizes: list[int]  # The keys of each view.
    of_nodes: bool  # A node type's one view, which keys each node by its graph.
    weights: Tensor | None  # [keys, 1], in a sample: the rows that each of a key's stands for.


class Matches(NamedTuple):
    """Where a contraction and an expansion of one carrier have the same key, tiled by operator."""

    operator: Tensor  # [tiles]
    source: Tensor  # [tiles, height]: a key of the stacked contractions.
    target: Sparse  # [keys of the stacked expansions, tiles * height]
    sizes: list[int]  # The keys of each expansion.


class Plan:
    """One layer's plans for one graph, read from the graph's flat tensors.

    Sizes are kept as the shapes of tensors, so that an exported program follows them.
    """

    def __init__(self, wiring: Wiring, tensors: Mapping[str, Tensor]) -> None:
        self.num_graphs = tensors["graphs"].shape[0]
        self.sources = {t: _read_keys(tensors, b) for t, b in wiring.contracted.items()}
        self.targets = {t: _read_keys(tensors, b) for t, b in wiring.expanded.items()}
        self.matches = {
            carrier: Matches(
                tensors[f"{name}.operator"],
                tensors[f"{name}.source"],
                Sparse.read(tensors, name),
                _read_sizes(tensors, name, len(wiring.carriers[carrier].expansions)),
            )
            for carrier, name in wiring.matches.items()
        }


def _read_keys(tensors: Mapping[str, Tensor], bundle: Bundle) -> Keys:
    sizes = _read_sizes(tensors, bundle.name, len(bundle.views))
    of_nodes = f"batch:{bundle.views[0].type}" in tensors
    counts, weights = column(tensors[f"{bundle.name}.counts"]), read_weights(tensors, bundle.name)
    return Keys(Sparse.read(tensors, bundle.name), counts, sizes, of_nodes, weights)


def _read_sizes(tensors: Mapping[str, Tensor], name: str, count: int) -> list[int]:
    return [tensors[f"{name}.size{i}"].shape[0] for i in range(count)]


def column(x: Tensor) -> Tensor:
    """`x`, of shape `[rows, 1]`, in a form that broadcasts even if an export left the 1 open."""
    return x[:, 0, None]


def read_weights(tensors: Mapping[str, Tensor], name: str) -> Tensor | None:
    return column(tensors[f"{name}.weights"]) if f"{name}.weights" in tensors else None


def size_tensor(size: int, device: torch.device) -> Tensor:
    """A tensor that says only its length."""
    return torch.zeros(size, dtype=torch.uint8, device=device)


def sample_weights(tensors: Mapping[str, Tensor], edge: str, slot: int) -> Tensor | None:
    """In a sample: for each node, its rows in a slot of the whole graph over its rows here."""
    degrees = tensors.get(f"degrees:{edge}:{slot}")
    if degrees is None:
        return None
    here = torch.bincount(tensors[f"edges:{edge}"][slot], minlength=len(degrees))
    return degrees.float() / here.clamp(min=1)


def operator_grid(carrier: Carrier) -> Tensor:
    """[contractions, expansions]: each operator's number, in reading order, and -1 for a gap."""
    present = torch.ones(
        len(carrier.contractions), len(carrier.expansions), dtype=torch.bool, device="cpu"
    )
    for cell in carrier.without:
        present[cell] = False
    return (present.flatten().cumsum(0).view_as(present) - 1).masked_fill(~present, -1)


class _Keying(NamedTuple):
    rows: Tensor  # The rows on the view's diagonal,
    key: Tensor  # the key of each,
    size: int  # the number of keys,
    nodes: Tensor  # and in a matched carrier [carrier slots, keys]: what each key stands for.


class Planner:
    """Builds the plans of one graph."""

    def __init__(self, slots: Mapping[str, tuple[str, ...]], tensors: Mapping[str, Tensor]) -> None:
        self.slots = slots
        self.tensors = tensors
        self.device = tensors["graphs"].device
        self.keyings: dict[tuple[View, bool], _Keying] = {}
        self.diagonals: dict[tuple[str, str], tuple[Tensor, Tensor]] = {}

    def missing(self, wiring: Wiring) -> dict[str, Tensor]:
        """The plans of `wiring` that the graph does not hold yet."""
        plans: dict[str, Tensor] = {}
        bundles = [*wiring.contracted.values(), *wiring.expanded.values()]
        for bundle in dict.fromkeys(bundles):
            if f"{bundle.name}.counts" not in self.tensors:
                plans |= self._keys(bundle)
        for carrier, name in wiring.matches.items():
            if f"{name}.operator" not in self.tensors:
                plans |= self._matches(wiring.carriers[carrier], name)
        return plans

    def _keys(self, bundle: Bundle) -> dict[str, Tensor]:
        keyings = list(map(self._keying, bundle.views, bundle.matched))
        total, keys = 0, []
        for keying in keyings:
            keys.append(keying.key + total)
            total += keying.size
        key, row = torch.cat(keys), torch.cat([keying.rows for keying in keyings])
        shape = (total, self._index(bundle.views[0].type).shape[1])
        counts = torch.bincount(key, minlength=total).clamp(min=1)
        return {
            f"{bundle.name}.counts": counts[:, None],
            **Sparse.build(key, row, shape).named(bundle.name),
            **self._sizes(bundle.name, keyings),
            **self._weights(bundle, keyings),
        }

    def _weights(self, bundle: Bundle, keyings: Sequence[_Keying]) -> dict[str, Tensor]:
        if f"degrees:{bundle.views[0].type}:0" not in self.tensors:
            return {}
        weights = []
        for view, matched, keying in zip(bundle.views, bundle.matched, keyings, strict=True):
            is_node = len(view.keeps) == 1
            by_node = sample_weights(self.tensors, view.type, *view.key_slots) if is_node else None
            if by_node is None:
                weights.append(torch.ones(keying.size, device=self.device))
            else:
                weights.append(by_node[keying.nodes[0]] if matched else by_node)
        return {f"{bundle.name}.weights": torch.cat(weights)[:, None]}

    def _matches(self, carrier: Carrier, name: str) -> dict[str, Tensor]:
        sources = [self._keying(view, True) for view in carrier.contractions]
        targets = [self._keying(view, True) for view in carrier.expansions]
        source_view, target_view = self._view_of_key(sources), self._view_of_key(targets)
        tuples, distinct = _number_columns(torch.cat([k.nodes for k in sources + targets], dim=1))
        source, target = _join(tuples[: len(source_view)], tuples[len(source_view) :], distinct)

        operator = operator_grid(carrier).to(self.device)[source_view[source], target_view[target]]
        present = operator >= 0
        tiling = tile(operator[present])
        results = Sparse.build(target[present], tiling.place, (len(target_view), tiling.places))
        return {
            f"{name}.operator": tiling.matrix,
            f"{name}.source": tiling.arrange(source[present]),
            **results.named(name),
            **self._sizes(name, targets),
        }

    def _keying(self, view: View, matched: bool) -> _Keying:
        if (view, matched) not in self.keyings:
            self.keyings[view, matched] = self._new_keying(view, matched)
        return self.keyings[view, matched]

    def _new_keying(self, view: View, matched: bool) -> _Keying:
        rows, index = self._diagonal(view.type, view.slots)
        node_types = self.slots[view.type]
        if matched:
            nodes = index[list(view.key_slots)]
            key, size = _number_columns(nodes)
            distinct = nodes.new_empty(len(nodes), size).index_copy_(1, key, nodes)
            return _Keying(rows, key, size, distinct)
        if view.keeps:
            (slot,) = view.key_slots
            key, size = index[slot], len(self.tensors[f"batch:{node_types[slot]}"])
        else:
            key, size = (
                self.tensors[f"batch:{node_types[0]}"][index[0]],
                len(self.tensors["graphs"]),
            )
        return _Keying(rows, key, size, index[:0])

    def _diagonal(self, name: str, pattern: str) -> tuple[Tensor, Tensor]:
        """The rows whose slots are equal wherever `pattern` repeats a letter, and their nodes."""
        if (name, pattern) not in self.diagonals:
            index = self._index(name)
            rows = torch.arange(index.shape[1], device=self.device)
            for slot, letter in enumerate(pattern):
                if pattern.index(letter) != slot:
                    tied = index[slot] == index[pattern.index(letter)]
                    rows, index = rows[tied], index[:, tied]
            self.diagonals[name, pattern] = rows, index
        return self.diagonals[name, pattern]

    def _index(self, name: str) -> Tensor:
        if self.slots[name] == (name,):
            return torch.arange(len(self.tensors[f"batch:{name}"]), device=self.device)[None]
        return self.tensors[f"edges:{name}"]

    def _view_of_key(self, keyings: Sequence[_Keying]) -> Tensor:
        return torch.repeat_interleave(torch.tensor([k.size for k in keyings], device=self.device))

    def _sizes(self, name: str, keyings: Sequence[_Keying]) -> dict[str, Tensor]:
        return {f"{name}.size{i}": size_tensor(k.size, self.device) for i, k in enumerate(keyings)}


def _number_columns(columns: Tensor) -> tuple[Tensor, int]:
    """Number the distinct columns from 0, in dictionary order, and count them."""
    code, bound = columns[0], 1
    if len(code) == 0:
        return code, 0
    for position, (row, top) in enumerate(zip(columns, columns.amax(1).tolist(), strict=True)):
        if bound * (top + 1) >= 2**63:
            code, bound = _number_columns(code[None])
        code, bound = code * (top + 1) + row if position else code, bound * (top + 1)
    distinct, number = code.unique(return_inverse=True)
    return number, len(distinct)


def _join(left: Tensor, right: Tensor, values: int) -> tuple[Tensor, Tensor]:
    """Every pair of positions `(i, j)` with `left[i] == right[j]`."""
    counts = torch.bincount(right, minlength=values)
    partners = counts[left]
    i = torch.repeat_interleave(partners)
    nth = torch.arange(len(i), device=i.device) - starts_of(partners)[i]
    return i, right.argsort(stable=True)[starts_of(counts)[left[i]] + nth]
