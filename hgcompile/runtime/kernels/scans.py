"""Running sums that start afresh at each key, so that no row can touch another key's digits.

Differences of one `cumsum` would let a huge value round off the rows stored after it, which may be
earlier in time. So blocks of rows are multiplied by a mask, and their totals are summed likewise.
No step depends on a size or a value, so a tracer can follow it and nothing waits for a GPU.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCKS = (16, 64, 64)  # The rows of a block at each level.


def running_sums(x: Tensor, first: Tensor) -> Tensor:
    """Row `i` is `x[first[i] : i + 1].sum(0)` in float64, or NaN if those are not all finite."""
    is_finite = x.isfinite()  # Anything else would pass through a mask's 0.
    faults = F.pad(~is_finite, (0, 0, 1, 0)).cumsum(0)
    is_sound = faults[1:] == faults.index_select(0, first)
    return _sums(x.where(is_finite, 0).double(), first, BLOCKS).where(is_sound, torch.nan)


def _sums(x: Tensor, first: Tensor, blocks: tuple[int, ...]) -> Tensor:
    count, width = x.shape
    rows = torch.arange(count, device=x.device)
    if not blocks:
        return _mask(rows, first).to(x.dtype) @ x
    size = blocks[0]
    starts = size * torch.arange(count // size + 2, device=x.device)[:, None]
    place = starts + torch.arange(size, device=x.device)
    source = place.flatten().clamp(max=count)
    x = F.pad(x, (0, 0, 0, 1)).index_select(0, source).view(*place.shape, width)
    first = F.pad(first, (0, 1)).index_select(0, source).view(place.shape)
    sums = _mask(place, first).to(x.dtype) @ x
    before = F.pad(_sums(sums[:, -1], first[:, -1] // size, blocks[1:]), (0, 0, 1, 0))[:-1]
    sums = sums + before[:, None].where((first < starts)[:, :, None], 0)
    return sums.flatten(0, 1).index_select(0, rows)


def _mask(place: Tensor, first: Tensor) -> Tensor:
    """`[..., i, j]`: whether row `j` counts in the sum of row `i`."""
    return (place[..., None, :] <= place[..., None]) & (place[..., None, :] >= first[..., None])
