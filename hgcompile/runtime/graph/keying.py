"""The key of each row under each view. Every plan, and every back end, starts from these."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..tuples import tuple_keys
from ..views import View


class Keying(NamedTuple):
    rows: Tensor | None  # The ascending rows on the view's diagonal, or None for all rows,
    key: Tensor  # the key of each,
    size: int  # the number of keys,
    nodes: Tensor | None  # and where only keys that occur count, [slots kept, keys]: their nodes.

    def row_numbers(self) -> Tensor:
        if self.rows is not None:
            return self.rows
        return torch.arange(len(self.key), device=self.key.device)


class Keyer:
    """Keys the rows of one graph, and remembers the results."""

    def __init__(self, slots: Mapping[str, tuple[str, ...]], tensors: Mapping[str, Tensor]) -> None:
        self.slots = slots
        self.tensors = tensors
        self.device = tensors["graphs"].device
        self._keyings: dict[tuple[View, bool], Keying] = {}
        self._diagonals: dict[tuple[str, str], tuple[Tensor | None, Tensor]] = {}

    def count(self, name: str) -> int:
        kind = "batch" if self.slots[name] == (name,) else "edges"
        return self.tensors[f"{kind}:{name}"].shape[-1]

    def keying(self, view: View, matched: bool) -> Keying:
        """A `matched` view has the keys that occur. Any other has one for each node or graph."""
        if (view, matched) not in self._keyings:
            self._keyings[view, matched] = self._keying(view, matched)
        return self._keyings[view, matched]

    def numbered(self, views: Sequence[View]) -> tuple[Sequence[Tensor], int]:
        """For matched views of one carrier: an ascending number for each key, which equal keys of
        other views share, and the count of such numbers."""
        nodes = [k.nodes for view in views if (k := self.keying(view, True)).nodes is not None]
        numbers, count = _number_columns(torch.cat(nodes, dim=1))
        return numbers.split([some.shape[1] for some in nodes]), count

    def _keying(self, view: View, matched: bool) -> Keying:
        rows, index = self._diagonal(view.type, view.slots)
        node_types = self.slots[view.type]
        if matched:
            nodes = index[list(view.key_slots)]
            key, size = _number_columns(nodes)
            distinct = nodes.new_empty(len(nodes), size).index_copy_(1, key, nodes)
            return Keying(rows, key, size, distinct)
        if view.keeps:
            (slot,) = view.key_slots
            return Keying(rows, index[slot], self.count(node_types[slot]), None)
        graphs = len(self.tensors["graphs"])
        if graphs == 1:
            return Keying(rows, index.new_zeros(1).expand(index.shape[1]), 1, None)
        return Keying(rows, self.tensors[f"batch:{node_types[0]}"][index[0]], graphs, None)

    def _diagonal(self, name: str, pattern: str) -> tuple[Tensor | None, Tensor]:
        """The rows whose slots are equal wherever `pattern` repeats a letter, and their nodes."""
        if (name, pattern) not in self._diagonals:
            rows, index = None, self._index(name)
            for slot, letter in enumerate(pattern):
                if pattern.index(letter) != slot:
                    tied = (index[slot] == index[pattern.index(letter)]).nonzero()[:, 0]
                    rows, index = tied if rows is None else rows[tied], index[:, tied]
            self._diagonals[name, pattern] = rows, index
        return self._diagonals[name, pattern]

    def _index(self, name: str) -> Tensor:
        if self.slots[name] == (name,):
            return torch.arange(self.count(name), device=self.device)[None]
        return self.tensors[f"edges:{name}"]


def _number_columns(columns: Tensor) -> tuple[Tensor, int]:
    """Number the distinct columns from 0, in dictionary order, and count them."""
    keys = tuple_keys(columns, lambda keys: keys.unique(return_inverse=True)[1])
    distinct, number = keys.unique(return_inverse=True)
    return number, len(distinct)
