"""Multiply many rows, each by one of many matrices, in a single batched product."""

from typing import NamedTuple

import torch
from torch import Tensor

from .sparse import starts_of

# Fetching a tile's matrix costs about as much as this many of its rows.
ROWS_PER_MATRIX = 24


class Tiling(NamedTuple):
    """Rows grouped by matrix into tiles of equal height. A matrix's last tile is padded."""

    matrix: Tensor  # [tiles]: each tile's matrix.
    place: Tensor  # [rows]: where each row stands among the `tiles * height` places.
    height: int

    @property
    def places(self) -> int:
        return len(self.matrix) * self.height

    def arrange(self, index: Tensor) -> Tensor:
        """[tiles, height]: each row's `index` in its place. Padding repeats its tile's first."""
        tiled = index.new_full((len(self.matrix), self.height), -1)
        tiled.view(-1)[self.place] = index
        return tiled.where(tiled >= 0, tiled[:, :1])


def tile(matrix_of_row: Tensor) -> Tiling:
    """Choose the height that wastes least, and give each row its place."""
    ordered, order = matrix_of_row.sort(stable=True)
    used, group, counts = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    heights = 2 ** torch.arange(1, 11, device=counts.device)
    by_height = (counts + heights[:, None] - 1) // heights[:, None]
    best = int((by_height.sum(1) * (heights + ROWS_PER_MATRIX)).argmin())
    height, tiles = 2 ** (best + 1), by_height[best]
    padding_before = starts_of(tiles * height - counts)
    place = torch.empty_like(order)
    place[order] = torch.arange(len(order), device=order.device) + padding_before[group]
    return Tiling(used.repeat_interleave(tiles), place, height)
