"""Each node's rows of an edge type. Building the index sorts; no query grows with the graph."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hgcompile.data.cache import derived
from hgcompile.runtime.graph.timeline import Timeline
from hgcompile.training.context.tensors import viewed

NONE = torch.zeros(0, dtype=torch.int64)


class Incidence:
    """Where each node fills one of some slots, with each node's entries in order of time.

    An entry is `row * len(slots) + i` for the `i`-th slot, so with one slot it is a row. Without
    `times`, the lists of cached data are kept in the cache too.
    """

    def __init__(
        self, index: Any, slots: Sequence[int], size: int, times: Tensor | None = None
    ) -> None:
        self.width, name, self.line = len(slots), "_".join(map(str, slots)), None
        nodes = viewed(index)[list(slots)].T.flatten() if slots[1:] else viewed(index)[slots[0]]

        def order() -> np.ndarray:
            return (
                nodes.to(_narrowest(size)).argsort(stable=True).to(_narrowest(len(nodes))).numpy()
            )

        def starts() -> np.ndarray:
            return F.pad(torch.bincount(nodes, minlength=size).cumsum(0), (1, 0)).numpy()

        if times is None:
            self.order = viewed(derived(index, f"order{name}", order))
        else:
            self.line = Timeline.of(nodes, times.repeat_interleave(self.width))
            self.order = self.line.order
        self.starts = viewed(derived(index, f"starts{name}-{size}", starts))

    def extent(
        self, nodes: Tensor, times: Tensor | None, gaps: Tensor = NONE
    ) -> tuple[Tensor, ...]:
        """The place of each node's first row, and its number of rows up to its time.

        Places are counted with the `gaps` taken out.
        """
        if times is None or self.line is None:
            first, end = self.starts.index_select(0, nodes), self.starts[1:].index_select(0, nodes)
        else:
            first, end = self.line.span(nodes, times)
        if len(gaps):
            first, end = (place - torch.searchsorted(gaps, place) for place in (first, end))
        return first, end - first

    def gaps(self, hidden: Tensor) -> Tensor:
        """The ascending places of some rows."""
        entries = (hidden[:, None] * self.width + torch.arange(self.width)).flatten()
        return self._place[entries].long().sort().values if len(entries) else NONE

    def rows(
        self,
        nodes: Tensor,
        times: Tensor | None = None,
        most: int | None = None,
        generator: torch.Generator | None = None,
        gaps: Tensor = NONE,
    ) -> tuple[Tensor, Tensor]:
        """Up to `most` rows of each node, each with the place of its node in `nodes`.

        They are the latest or, with a `generator`, random: a node's list is turned by a random
        offset and cut into equal parts, and one row of each is taken. So no row comes twice, all
        have the same chance, and a hub costs no more than any node.
        """
        first, degree = self.extent(nodes, times, gaps)
        count = degree if most is None else degree.clamp(max=most)
        owner = torch.repeat_interleave(count)
        nth = torch.arange(len(owner)) - (count.cumsum(0) - count)[owner]
        degree, count = degree[owner], count[owner]
        if generator is None or most is None:
            nth += degree - count
        else:
            offset = torch.randint(2**62, nodes.shape, generator=generator)[owner]
            within = torch.randint(2**62, owner.shape, generator=generator)
            low, high = nth * degree // count, (nth + 1) * degree // count
            nth = (offset + low + within % (high - low)) % degree
        place = first[owner] + nth
        if len(gaps):
            place += torch.searchsorted(gaps - torch.arange(len(gaps)), place, right=True)
        return owner, self.order.index_select(0, place).long() // self.width

    @cached_property
    def _place(self) -> Tensor:
        place = torch.empty_like(self.order)
        place[self.order] = torch.arange(len(place), dtype=place.dtype)
        return place


def _narrowest(count: int) -> torch.dtype:
    return torch.int32 if count < 2**31 else torch.int64
