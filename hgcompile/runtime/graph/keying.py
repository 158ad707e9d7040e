"""The key of each row under each view. Every plan, and every back end, starts from these."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..tuples import tuple_keys
from ..views import View
from ..wiring import WHOLE_GRAPH


class Keying(NamedTuple):
    rows: Tensor | None  # The ascending rows, once for each key, or None for every row once,
    key: Tensor  # the key of each,
    size: int  # the number of keys,
    nodes: Tensor | None  # and where only keys that occur count, [slots kept, keys]: their nodes.
    stamps: Tensor | None = None  # In a graph with times, [keys]: the rank of each one's time.

    def columns(self) -> Tensor:
        """What each key of a graph with times stands for, in ascending order."""
        assert self.nodes is not None and self.stamps is not None
        return torch.cat([self.nodes, self.stamps[None]])

    def row_numbers(self) -> Tensor:
        if self.rows is not None:
            return self.rows
        return torch.arange(len(self.key), device=self.key.device)


def is_timed(tensors: Mapping[str, Tensor]) -> bool:
    return "latest" in tensors


class Keyer:
    """Keys the rows of one graph, and remembers the results."""

    def __init__(self, slots: Mapping[str, tuple[str, ...]], tensors: Mapping[str, Tensor]) -> None:
        self.slots = slots
        self.tensors = tensors
        self.device = tensors["graphs"].device
        self.is_timed = is_timed(tensors)
        self._keyings: dict[tuple[View, bool], Keying] = {}
        self._diagonals: dict[tuple[str, str], tuple[Tensor | None, Tensor]] = {}

    def count(self, name: str) -> int:
        kind = "batch" if self.slots[name] == (name,) else "edges"
        return self.tensors[f"{kind}:{name}"].shape[-1]

    def ends(self, name: str) -> list[tuple[str, Tensor]]:
        """The node type and the nodes in each slot of an edge type. A node type has none."""
        index = self.tensors.get(f"edges:{name}")
        return [] if index is None else list(zip(self.slots[name], index, strict=True))

    def keying(self, view: View, matched: bool) -> Keying:
        """A `matched` view has the keys that occur. Any other has one for each node or graph."""
        matched = matched or self.is_timed
        if (view, matched) not in self._keyings:
            self._keyings[view, matched] = self._keying(view, matched)
        return self._keyings[view, matched]

    def numbered(self, views: Sequence[View]) -> Sequence[Tensor]:
        """For matched views of one carrier: an ascending number for each key, which equal keys of
        other views share."""
        nodes = [k.nodes for view in views if (k := self.keying(view, True)).nodes is not None]
        return column_keys(torch.cat(nodes, dim=1)).split([some.shape[1] for some in nodes])

    def _keying(self, view: View, matched: bool) -> Keying:
        if view == WHOLE_GRAPH:  # With times, a readout comes after all of them.
            graphs = torch.arange(len(self.tensors["graphs"]), device=self.device)
            return Keying(
                None,
                graphs,
                len(graphs),
                2 * graphs[None],
                self.tensors["latest"].expand(len(graphs)),
            )
        rows, index = self._read(view)
        node_types = self.slots[view.type]
        if matched:
            columns = (
                index[list(view.key_slots)]
                if view.keeps
                else self._graph_of(node_types[0], index[:1])
            )
            if self.is_timed:
                stamps = self.tensors[f"stamps:{view.type}"]
                columns = torch.cat([columns, (stamps if rows is None else stamps[rows])[None]])
            key, size = _number_columns(columns)
            distinct = columns.new_empty(len(columns), size).index_copy_(1, key, columns)
            if self.is_timed:
                return Keying(rows, key, size, distinct[:-1], distinct[-1])
            return Keying(rows, key, size, distinct)
        if view.keeps:
            (slot,) = view.key_slots
            return Keying(rows, index[slot], self.count(node_types[slot]), None)
        size = len(self.tensors["graphs"])
        if size == 1:
            return Keying(rows, index.new_zeros(1).expand(index.shape[1]), 1, None)
        return Keying(rows, self.tensors[f"batch:{node_types[0]}"][index[0]], size, None)

    def _graph_of(self, name: str, nodes: Tensor) -> Tensor:
        """Twice each node's graph, plus 1 for an example's copy of a node, which nothing pools."""
        origins = self.tensors.get(f"origins:{name}")
        is_copy = 0 if origins is None else origins[nodes] != nodes
        return 2 * self.tensors[f"batch:{name}"][nodes] + is_copy

    def _read(self, view: View) -> tuple[Tensor | None, Tensor]:
        """The rows under each reading of a view, with the kept nodes in the view's own slots."""
        if len(view.readings) == 1:
            return self._diagonal(view.type, view.slots)
        numbers, columns = [], []
        for reading in view.readings:
            rows, index = self._diagonal(view.type, reading.slots)
            source = dict(zip(view.key_slots, reading.key_slots, strict=True))
            columns.append(index[[source.get(slot, slot) for slot in range(len(index))]])
            numbers.append(
                torch.arange(index.shape[1], device=self.device) if rows is None else rows
            )
        if not view.is_diagonal:  # Every row has every reading, so nothing needs sorting.
            return torch.stack(numbers, dim=1).flatten(), torch.stack(columns, dim=2).flatten(1)
        rows, order = torch.cat(numbers).sort(stable=True)
        return rows, torch.cat(columns, dim=1)[:, order]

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


def column_keys(columns: Tensor) -> Tensor:
    """One integer for each column, which compares as the columns do in dictionary order."""
    return tuple_keys(columns, lambda keys: keys.unique(return_inverse=True)[1])


def _number_columns(columns: Tensor) -> tuple[Tensor, int]:
    """Number the distinct columns from 0, in dictionary order, and count them."""
    distinct, number = column_keys(columns).unique(return_inverse=True)
    return number, len(distinct)
