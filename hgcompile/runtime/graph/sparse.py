"""Sparse matrices of ones, and their products with dense rows.

Pooling rows into keys, spreading keys onto rows and summing over neighbours are all this one
product. A matrix is stored sorted both ways, so the product and its gradient are the same call to
`embedding_bag`, which is several times as fast as `index_add_` and needs no atomic adds.
"""

from collections.abc import Callable, Mapping
from math import isqrt
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.dense import is_traced, widened
from ..kernels.memory import fresh, is_large

LONGEST_BAG = 512
CHUNK_VALUES = 2**19  # A block of output that stays in the processor's cache.


class Bags(NamedTuple):
    """Output row `i` sums the input rows `head_index[starts[i] : starts[i + 1]]` and its tails.

    A long bag is cut, and the further pieces are its tails: a running float32 sum of a million
    values can be 1% off, and one long bag would leave all threads but one idle.
    """

    head_index: Tensor
    starts: Tensor
    tail_index: Tensor
    tail_starts: Tensor
    tail_owner: Tensor

    @staticmethod
    def build(owner: Tensor, index: Tensor, size: int, index_size: int) -> "Bags":
        dtype = torch.int32 if max(len(index), size, index_size) < 2**31 else torch.int64
        index = index.to(dtype)
        if (owner[1:] < owner[:-1]).any():
            owner, order = owner.to(dtype).sort(stable=True)
            index = index.index_select(0, order)
        counts = torch.bincount(owner, minlength=size)
        longest = int(counts.max()) if size else 0
        limit = max(LONGEST_BAG, isqrt(longest))
        if longest <= limit:
            none = (index.new_zeros(0), index.new_zeros(1), index.new_zeros(0))
            return Bags(index, starts_of(counts).to(dtype), *none)

        place = torch.arange(len(index), device=index.device)
        place -= starts_of(counts).index_select(0, owner)
        in_tail = place >= limit
        opens_piece = (place[in_tail] % limit == 0).nonzero().squeeze(1)
        tail_index = index[in_tail]
        return Bags(
            index[~in_tail],
            starts_of(counts.clamp(max=limit)).to(dtype),
            tail_index,
            F.pad(opens_piece, (0, 1), value=len(tail_index)).to(dtype),
            owner[in_tail][opens_piece].long(),
        )

    @property
    def size(self) -> int:
        return self.starts.shape[0] - 1

    def entries(self) -> tuple[Tensor, Tensor]:
        """The (output row, input row) of every entry."""
        head = torch.repeat_interleave(self.starts.diff(), output_size=self.head_index.shape[0])
        piece = torch.repeat_interleave(
            self.tail_starts.diff(), output_size=self.tail_index.shape[0]
        )
        owner = torch.cat([head.long(), self.tail_owner.index_select(0, piece)])
        return owner, torch.cat([self.head_index, self.tail_index])


class Sparse(NamedTuple):
    """A matrix that has a 1 for each entry. Repeated entries add up."""

    rows: Bags
    columns: Bags

    @staticmethod
    def build(row: Tensor, column: Tensor, shape: tuple[int, int]) -> "Sparse":
        return Sparse(Bags.build(row, column, *shape), Bags.build(column, row, *shape[::-1]))

    @staticmethod
    def read(tensors: Mapping[str, Tensor], name: str) -> "Sparse":
        rows = Bags(*[tensors[f"{name}.rows.{part}"] for part in BAG_PARTS])
        return Sparse(rows, Bags(*[tensors[f"{name}.columns.{part}"] for part in BAG_PARTS]))

    def named(self, name: str) -> dict[str, Tensor]:
        return {
            f"{name}.{side}.{part}": tensor
            for side, bags in self._asdict().items()
            for part, tensor in bags._asdict().items()
        }

    def transposed(self) -> "Sparse":
        return Sparse(self.columns, self.rows)


BAG_PARTS = Bags._fields


def starts_of(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0), (1, 0))


def multiply(matrix: Sparse, x: Tensor, onto: Tensor | None = None) -> Tensor:
    """`matrix @ x`, or `onto + matrix @ x`, which may overwrite `onto`."""
    if onto is not None:
        x = x.to(onto.dtype)
    if x.shape[1] == 0:
        return x.new_zeros(matrix.rows.size, 0)
    if not is_traced():
        product: Tensor = _Multiply.apply(onto, x, matrix)
        return product
    bags, wide = matrix.rows, widened(x)
    tails = _bag_sums(wide, bags.tail_index, bags.tail_starts)
    product = _bag_sums(wide, bags.head_index, bags.starts).index_add(0, bags.tail_owner, tails)
    return product.to(x.dtype) if onto is None else onto + product.to(x.dtype)


def gather(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, with a faster gradient."""
    return x.index_select(0, index.flatten()).view(*index.shape, x.shape[1])


def largest(matrix: Sparse, x: Tensor) -> Tensor:
    """Like `matrix @ x` with the maximum of each channel for the sum. No entries give 0."""
    owner, index = matrix.rows.entries()
    values = x.index_select(0, index)
    # Starting from 0 instead would share the gradient of a maximum of 0 with the start.
    lowest = x.new_full((matrix.rows.size, x.shape[1]), -torch.inf)
    maxima = lowest.scatter_reduce(0, owner[:, None].expand_as(values), values, "amax")
    return maxima.masked_fill(matrix.rows.starts.diff()[:, None] == 0, 0)


def sum_bags(bags: Bags, x: Tensor, onto: Tensor | None = None) -> Tensor:
    """The work of `multiply`, with no gradient."""
    dtype, x = x.dtype, x.detach().contiguous()
    has_tails = bags.tail_owner.shape[0] > 0
    if has_tails and widened(x[:0]).dtype != dtype:
        sums = sum_bags(bags, widened(x)).to(dtype)
        return sums if onto is None else onto.add_(sums)

    shape = (bags.size, x.shape[1])
    if onto is None and is_large(x, shape):
        onto = _by_blocks(Tensor.copy_, fresh(x, shape), bags, x)
    elif onto is None:
        onto = _bag_sums(x, bags.head_index, bags.starts)
    elif x.is_cpu and onto.numel() > 2 * CHUNK_VALUES:
        _by_blocks(Tensor.add_, onto, bags, x)
    else:
        onto.add_(_bag_sums(x, bags.head_index, bags.starts))
    if has_tails:
        onto.index_add_(0, bags.tail_owner, _bag_sums(x, bags.tail_index, bags.tail_starts))
    return onto


def _by_blocks(
    put: Callable[[Tensor, Tensor], Tensor], result: Tensor, bags: Bags, x: Tensor
) -> Tensor:
    """`embedding_bag` cannot write to memory that exists, so it gets one small block at a time."""
    rows = max(1, CHUNK_VALUES // x.shape[1])
    for first in range(0, bags.size, rows):
        starts = bags.starts[first : first + rows + 1]
        index = bags.head_index[int(starts[0]) : int(starts[-1])]
        put(result[first : first + rows], _bag_sums(x, index, starts - starts[0]))
    return result


def _bag_sums(x: Tensor, index: Tensor, starts: Tensor) -> Tensor:
    return F.embedding_bag(index, x, starts, mode="sum", include_last_offset=True)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, onto: Tensor | None, x: Tensor, matrix: Sparse) -> Tensor:
        ctx.matrix = matrix
        if onto is not None:
            ctx.mark_dirty(onto)
        return sum_bags(matrix.rows, x, onto)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        needs_onto, needs_x, _ = ctx.needs_input_grad
        grad_x = multiply(ctx.matrix.transposed(), grad) if needs_x else None
        return grad if needs_onto else None, grad_x, None
