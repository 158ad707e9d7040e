"""Sorted views of an edge type's rows. Building one sorts; no query grows with the graph."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hgcompile.data.cache import derived
from hgcompile.runtime.tuples import pair_keys


def viewed(array: Any) -> Tensor:
    """A tensor on the same memory, which may be a file that is mapped for reading only."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(array)


def spans(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Every `(i, j)` with `j < counts[i]`."""
    owner = torch.repeat_interleave(counts)
    return owner, torch.arange(len(owner)) - (counts.cumsum(0) - counts)[owner]


def entries(index: Tensor, slots: Sequence[int], times: Tensor | None) -> tuple[Tensor, Any]:
    """The nodes in some slots, row after row, and the time of each."""
    if len(slots) == 1:
        return index[slots[0]], times
    nodes = index[list(slots)].T.flatten()
    return nodes, None if times is None else times.repeat_interleave(len(slots))


class Incidence:
    """Where each node fills one of some slots: `order[starts[node] : starts[node + 1]]`.

    An entry is `row * len(slots) + i` for the `i`-th slot, so with one slot it is a row. With
    `times`, each node's entries are in order of time. Without, the lists of cached data are kept
    in the cache too.
    """

    def __init__(
        self, index: Any, slots: Sequence[int], size: int, times: Tensor | None = None
    ) -> None:
        self.width, slot = len(slots), "_".join(map(str, slots))
        nodes, times = entries(viewed(index), slots, times)
        self.times = times

        def order() -> np.ndarray:
            keys = nodes.to(_narrowest(size))
            if times is None:
                rows = keys.argsort(stable=True)
            else:
                rows = times.argsort(stable=True)
                rows = rows[keys[rows].argsort(stable=True)]
            return rows.to(_narrowest(len(rows))).numpy()

        def starts() -> np.ndarray:
            return F.pad(torch.bincount(nodes, minlength=size).cumsum(0), (1, 0)).numpy()

        self.order = viewed(derived(index, f"order{slot}", order) if times is None else order())
        self.starts = viewed(derived(index, f"starts{slot}-{size}", starts))

    @cached_property
    def place(self) -> Tensor:
        """Where each entry stands in `order`."""
        place = torch.empty_like(self.order)
        place[self.order] = torch.arange(len(place), dtype=place.dtype)
        return place

    def bounds(self, nodes: Tensor, before: float | None) -> tuple[Tensor, Tensor]:
        """Where the nodes' rows start and end, leaving out those from the time `before` on."""
        first, high = self.starts.index_select(0, nodes), self.starts[1:].index_select(0, nodes)
        if before is None or self.times is None:
            return first, high
        low = first.clone()
        while len(unsettled := (low < high).nonzero()[:, 0]):
            middle = (low[unsettled] + high[unsettled]) // 2
            is_early = self.times[self.order[middle]] < before
            low[unsettled[is_early]] = middle[is_early] + 1
            high[unsettled[~is_early]] = middle[~is_early]
        return first, low


class Lookup:
    """Finds rows by the nodes that they hold in one or two slots."""

    def __init__(self, index: Tensor, slots: Sequence[int]) -> None:
        self.codes, self.order = pair_keys(index[slots[0]], index[slots[-1]]).sort()

    def find(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Each match, as a column of `nodes` and a row."""
        codes = pair_keys(nodes[0], nodes[-1])
        first = torch.searchsorted(self.codes, codes)
        column, nth = spans(torch.searchsorted(self.codes, codes, right=True) - first)
        return column, self.order[first[column] + nth]


def _narrowest(count: int) -> torch.dtype:
    return torch.int32 if count < 2**31 else torch.int64
