"""Features, dense or sparse, and their linear maps."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..graph.sparse import LONGEST_BAG, bag_sums
from ..kernels import native
from ..kernels.dense import product
from ..kernels.native import model as fused
from ..modes import is_plain

LARGEST_MASS = 10.0


class SparseRows(NamedTuple):
    """Sparse features in plain tensors, which can be compiled and exported.

    The first three are those of a CSR matrix. `by_column` sorts the same entries by column, as
    starts, rows and positions, which makes the gradient as quick as the product.
    """

    starts: Tensor
    columns: Tensor
    values: Tensor
    by_column: tuple[Tensor, Tensor, Tensor] | None = None


Features = Tensor | SparseRows


def prepared(x: Tensor) -> Features:
    """A sparse tensor as `SparseRows`. A dense one stays as it is."""
    if x.layout == torch.strided:
        return x
    x = x.to_sparse_coo().coalesce()
    rows, columns = x.indices()
    return sparse_rows(rows, columns, x.values(), (x.shape[0], x.shape[1]))


def sparse_rows(
    rows: Tensor,
    columns: Tensor,
    values: Tensor,
    shape: tuple[int, int],
    with_gradient: bool = True,
) -> SparseRows:
    """From entries in order of row."""
    starts = torch.searchsorted(rows.contiguous(), torch.arange(shape[0] + 1, device=rows.device))
    if not with_gradient:
        return SparseRows(starts, columns, values)
    ordered, order = columns.sort(stable=True)
    column_starts = torch.searchsorted(ordered, torch.arange(shape[1] + 1, device=rows.device))
    return SparseRows(starts, columns, values, (column_starts, rows[order], order))


def dropped(x: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout. On a CPU it cuts each random word into four draws, which is ten times as fast."""
    if not (training and rate and x.is_cpu and is_plain(x)):
        return F.dropout(x, rate, training)
    if native.suits([x]):
        return fused.activated(x, False, rate)
    words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.int16)[: x.numel()].view(x.shape) >= int(rate * 2**16) - 2**15
    return x * kept.to(x.dtype).div_(1 - rate)


class Projection(nn.Module):
    """A linear map, with dropout, of dense or sparse features."""

    gain: Tensor

    def __init__(self, what: str, in_channels: int, out_channels: int, dropout: float) -> None:
        super().__init__()
        self.what = what
        self.dropout = dropout
        bound = 1 / math.sqrt(in_channels)
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels).uniform_(-bound, bound))
        self.register_buffer("gain", torch.ones(()))

    def damp(self, mass: float) -> None:
        """Scale down features whose rows have a mean absolute sum of `mass`, if that is large.

        One step of Adam moves an output by up to that sum times the learning rate.
        """
        self.gain.fill_(LARGEST_MASS / max(mass, LARGEST_MASS))

    def extra_repr(self) -> str:
        return f"{self.what}, {self.weight.shape[0]} -> {self.weight.shape[1]}"

    def forward(self, x: Features, rows: int) -> Tensor:
        x = prepared(x) if isinstance(x, Tensor) else SparseRows(*x)
        if isinstance(x, Tensor):
            self._check(tuple(x.shape), rows)
            x = dropped(x.to(self.weight.dtype), self.dropout, self.training)
            return product(x, self.weight * self.gain)
        width = self.weight.shape[0] if x.by_column is None else x.by_column[0].shape[0] - 1
        self._check((x.starts.shape[0] - 1, width), rows)
        values = dropped(x.values.to(self.weight.dtype), self.dropout, self.training)
        return sparse_product(x._replace(values=values), self.weight * self.gain)

    def _check(self, shape: tuple[int, ...], rows: int) -> None:
        if len(shape) != 2 or shape[0] != rows or shape[1] != self.weight.shape[0]:
            expected = [rows, self.weight.shape[0]]
            raise ValueError(f"{self.what} has shape {list(shape)}; expected {expected}")


def sparse_product(x: SparseRows, table: Tensor) -> Tensor:
    if x.by_column is None or x.values.requires_grad or not is_plain(x.values):
        return _weighted_sums(table, x.starts, x.columns, x.values.to(table.dtype))
    result: Tensor = _SparseProduct.apply(table, x)
    return result


def _weighted_sums(table: Tensor, starts: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    return bag_sums(table, index, starts, weights)


def _sums_in_pieces(table: Tensor, starts: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """`_weighted_sums` for long bags, such as a common word's: one CUDA thread sums a whole bag."""
    every = torch.arange(0, len(index), LONGEST_BAG, device=index.device, dtype=starts.dtype)
    cuts = torch.cat([starts, every]).sort().values
    owner = (torch.searchsorted(starts, cuts[:-1], right=True) - 1).clamp(max=len(starts) - 2)
    pieces = _weighted_sums(table, cuts, index, weights)
    return pieces.new_zeros(len(starts) - 1, table.shape[1]).index_add(0, owner, pieces)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: SparseRows) -> Tensor:
        ctx.x, ctx.is_native = x, native.suits([x.values, weight])
        multiply = fused.sparse_product if ctx.is_native else _weighted_sums
        return multiply(weight.detach(), x.starts, x.columns, x.values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        starts, rows, order = ctx.x.by_column
        if ctx.is_native and not torch.is_grad_enabled():
            return fused.sparse_product(grad, starts, rows, ctx.x.values, order), None
        values = ctx.x.values.index_select(0, order)
        return _sums_in_pieces(grad.contiguous(), starts, rows, values), None
