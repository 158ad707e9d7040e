"""Each key's rows in order of time, so that a pool as of any time is one look-up.

Rows are sorted once. A query `(key, time)` finds a span of places in that order by binary search,
and reads running sums or maxima at its ends. The cost grows with rows plus queries.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tuples import pair_keys


class Span(NamedTuple):
    """For each query, the places from `first` up to but not including `end`."""

    first: Tensor
    end: Tensor

    @property
    def size(self) -> Tensor:
        return self.end - self.first


class Timeline(NamedTuple):
    """Keys are int64 from 0, and times are float64, with minus infinity for "always"."""

    order: Tensor  # The row at each place.
    times: Tensor  # All rows' times, ascending. A time's rank is the number of them below it.
    codes: Tensor  # `key * (rows + 1) + rank` at each place, ascending.

    @staticmethod
    def of(keys: Tensor, times: Tensor) -> "Timeline":
        ascending, by_time = times.sort(stable=True)
        ranks = torch.searchsorted(ascending, ascending)
        codes, by_key = (keys[by_time] * (keys.shape[0] + 1) + ranks).sort(stable=True)
        return Timeline(by_time[by_key], ascending, codes)

    @property
    def keys(self) -> Tensor:
        """The key at each place."""
        return self.codes // (self.codes.shape[0] + 1)

    def span(self, keys: Tensor, times: Tensor, *, strictly: bool = False) -> Span:
        """The rows of each key that are not later than its time, or else `strictly` earlier."""
        lowest = keys * (self.codes.shape[0] + 1)
        rank = torch.searchsorted(self.times, times.contiguous(), right=not strictly)
        first, end = (torch.searchsorted(self.codes, code) for code in (lowest, lowest + rank))
        return Span(first, end)

    def latest(self, span: Span, count: int) -> Span:
        """The latest `count` rows of each span, and all that share a time with one of them.

        Parting rows of one time would make the result depend on their order in the table.
        """
        oldest = F.pad(self.codes, (0, 1))[torch.maximum(span.first, span.end - count)]
        return Span(torch.searchsorted(self.codes, oldest).clamp(span.first, span.end), span.end)

    def last_time(self, span: Span) -> Tensor:
        """The time of each span's latest row, or minus infinity if it has none."""
        rank = F.pad(self.codes, (1, 0))[span.end] % (self.codes.shape[0] + 1)
        return F.pad(self.times, (0, 1))[rank].where(span.size > 0, -torch.inf)

    def running_sums(self, x: Tensor) -> Tensor:
        """`[rows + 1, channels]` for `sums`, from finite `x` in the rows' own order.

        It is float64, so that the difference of two totals keeps the precision of float32.
        """
        return F.pad(x.index_select(0, self.order), (0, 0, 1, 0)).cumsum(0, dtype=torch.float64)

    def running_maxima(self, x: Tensor) -> Tensor:
        """`[rows + 1, channels]` for `maxima`. Each one's gradient goes to one row that has it."""
        return F.pad(maxima_so_far(x.index_select(0, self.order), self.keys), (0, 0, 1, 0))


def maxima_so_far(x: Tensor, keys: Tensor) -> Tensor:
    """For each row, the maximum of the rows up to it that have its key. The keys ascend."""
    # With the key in the high bits, one running maximum starts afresh at each key.
    codes = pair_keys(keys, _as_integers(x.detach().T.contiguous()))
    return x.gather(0, codes.cummax(1).indices.T)


def sums(running: Tensor, span: Span) -> Tensor:
    """The float64 sum of each span's rows."""
    return running.index_select(0, span.end) - running.index_select(0, span.first)


def maxima(running: Tensor, span: Span) -> Tensor:
    """The maximum of each span, which must start at its key's first row, or 0 if it is empty."""
    return running.index_select(0, span.end * (span.size > 0))


def _as_integers(x: Tensor) -> Tensor:
    """Integers of 32 bits that compare as the numbers in each line of `x` do."""
    if x.dtype == torch.float64:
        return x.argsort(dim=1).argsort(dim=1)
    bits = x.float().view(torch.int32)
    return bits ^ ((bits >> 31) & (2**31 - 1))
