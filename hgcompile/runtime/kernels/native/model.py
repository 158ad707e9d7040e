"""What a model does around its layers: ReLU, dropout and residuals, and sparse features."""

from typing import Any

import torch
from torch import Tensor

from ..memory import reused
from .library import call
from .sweeps import address, bits, empty, matrix


def activated(x: Tensor, relu: bool, rate: float, residual: Tensor | None = None) -> Tensor:
    """`residual + dropout(relu(x), rate)` in one pass. Its draws follow from one of torch's."""
    seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_()) if rate else 0
    settings = (x.numel(), relu, seed, min(round(rate * 2**32), 2**32 - 1))
    remember = x.requires_grad and torch.is_grad_enabled()
    y: Tensor = _Activated.apply(x, residual, settings, remember)
    return y


def sparse_product(
    table: Tensor, starts: Tensor, index: Tensor, values: Tensor, order: Tensor | None = None
) -> Tensor:
    """`S @ table` with no gradient, for the CSR matrix S of `starts`, `index`, `values[order]`."""
    entries, (count, width) = index.numel(), table.shape
    if values.numel() != entries or (order is not None and order.numel() != entries):
        raise ValueError(f"sparse features have {entries} indices, but not as many values")
    held = [x.long().contiguous() for x in (starts, index, index if order is None else order)]
    indices = [address(x, torch.int64) for x in held]
    values, y = _flat(values), empty(starts.numel() - 1, width)
    first, stride = matrix(table, count, width, held)
    sizes = (len(y), width, entries, count, stride)
    by_order = 0 if order is None else indices[2]
    call(
        "sparse_product", *sizes, *indices[:2], by_order, values.data_ptr(), first, y.data_ptr(), 0
    )
    return y


def _flat(x: Tensor) -> Tensor:
    """`[1, values]`, one after another in memory."""
    held = [x.reshape(1, x.numel())]
    matrix(held[0], 1, x.numel(), held)
    return held[-1]


def _like(x: Tensor) -> Tensor:
    return reused(x, x.shape)


class _Activated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, residual: Tensor | None, settings: tuple[int, ...], remember: bool
    ) -> Tensor:
        y, passes = _like(x), bits(1, x.numel() * remember)
        values, added = _flat(x), None if residual is None else _flat(residual.expand_as(x))
        inputs = (values.data_ptr(), 0 if added is None else added.data_ptr())
        call("activate", *settings, *inputs, y.data_ptr(), passes.data_ptr())
        ctx.settings, ctx.passes = settings, passes
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        def masked(x: Tensor) -> Tensor:
            values, y = _flat(x), _like(x)
            call("mask", *ctx.settings, values.data_ptr(), 0, y.data_ptr(), ctx.passes.data_ptr())
            return y

        grad_x = None
        if ctx.needs_input_grad[0]:
            again = torch.is_grad_enabled()
            grad_x = grad * masked(torch.ones_like(grad)) if again else masked(grad)
        return grad_x, grad if ctx.needs_input_grad[1] else None, None, None
