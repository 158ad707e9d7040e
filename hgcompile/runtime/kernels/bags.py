"""The product of a sparse matrix with dense rows, added in place where that saves a pass.

It and its gradient are the same call to `embedding_bag`, which is several times as fast as
`index_add_` and needs no atomic adds.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..graph.sparse import Bags, Sparse, bag_sums
from ..modes import widened
from .memory import fresh, is_large

CHUNK_VALUES = 2**19  # A block of output that stays in the processor's cache.


def multiply(matrix: Sparse, x: Tensor, onto: Tensor | None = None) -> Tensor:
    """`matrix @ x`, or `onto + matrix @ x`, which may overwrite `onto`."""
    if onto is not None:
        x = x.to(onto.dtype)
    if x.shape[1] == 0:
        return x.new_zeros(matrix.rows.size, 0)
    product: Tensor = _Multiply.apply(onto, x, matrix)
    return product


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
        onto = bag_sums(x, bags.head_index, bags.starts)
    elif x.is_cpu and onto.numel() > 2 * CHUNK_VALUES:
        _by_blocks(Tensor.add_, onto, bags, x)
    else:
        onto.add_(bag_sums(x, bags.head_index, bags.starts))
    if has_tails:
        onto.index_add_(0, bags.tail_owner, bag_sums(x, bags.tail_index, bags.tail_starts))
    return onto


def _by_blocks(
    put: Callable[[Tensor, Tensor], Tensor], result: Tensor, bags: Bags, x: Tensor
) -> Tensor:
    """`embedding_bag` cannot write to memory that exists, so it gets one small block at a time."""
    rows = max(1, CHUNK_VALUES // x.shape[1])
    for first in range(0, bags.size, rows):
        starts = bags.starts[first : first + rows + 1]
        index = bags.head_index[int(starts[0]) : int(starts[-1])]
        put(result[first : first + rows], bag_sums(x, index, starts - starts[0]))
    return result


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
