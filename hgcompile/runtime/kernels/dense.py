"""torch's calls on dense matrices, with large results in memory of their own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..modes import is_plain
from .memory import fresh, is_large

PIECES = 16


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for two matrices, in memory of its own."""
    if is_plain(x) and is_large(x, (len(x), weight.shape[1])):
        result: Tensor = _Product.apply(x, weight)
        return result
    return x @ weight


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`"""
    if len(parts) == 1:
        return parts[0]
    if is_plain(parts[0]):
        shape = list(parts[0].shape)
        shape[dim] = sum(part.shape[dim] for part in parts)
        if is_large(parts[0], shape):
            result: Tensor = _Joined.apply(dim, shape, *parts)
            return result
    return torch.cat(list(parts), dim)


def parted(x: Tensor, sizes: list[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`x.split`, whose gradient is `joined`."""
    if len(sizes) == 1:
        return (x,)
    if is_plain(x) and is_large(x, x.shape):
        parts: tuple[Tensor, ...] = _Parted.apply(x, sizes, dim)
        return parts
    return x.split_with_sizes(sizes, dim)


def summed_outer(x: Tensor, y: Tensor) -> Tensor:
    """`x.T @ y`, the gradient of a weight. BLAS shares so long a sum poorly between threads."""
    if not x.is_cpu or len(x) < 128 * PIECES:
        return x.T @ y
    whole = len(x) - len(x) % PIECES
    pieces = x[:whole].unflatten(0, (PIECES, -1)).mT @ y[:whole].unflatten(0, (PIECES, -1))
    return pieces.sum(0).addmm(x[whole:].T, y[whole:])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.mm(x, weight, out=fresh(x, (len(x), weight.shape[1])))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight = ctx.needs_input_grad
        grad = grad.contiguous()
        return (
            product(grad, weight.T) if needs_x else None,
            summed_outer(x, grad) if needs_weight else None,
        )


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dim: int, shape: list[int], *parts: Tensor) -> Tensor:
        ctx.dim, ctx.sizes = dim, [part.shape[dim] for part in parts]
        return torch.cat(parts, dim, out=fresh(parts[0], shape))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *parted(grad, ctx.sizes, ctx.dim)


class _Parted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: list[int], dim: int) -> tuple[Tensor, ...]:
        ctx.dim = dim
        return x.split_with_sizes(sizes, dim)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return joined(grads, ctx.dim), None, None
