"""The fastest calls on dense matrices."""

import platform
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..modes import is_plain
from .memory import fresh, is_large

# oneDNN beats the default BLAS by a third or more on AMD's processors, and can lose on Intel's. It
# compiles a kernel for each new shape, which only a large product repays.
HAS_ONEDNN = (
    platform.machine().lower() in ("x86_64", "amd64")
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
ONEDNN_MULTIPLICATIONS = 2**23
# For the gradient of a weight, oneDNN is the faster only with these instructions.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
PIECES = 16


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for two matrices, in memory of its own."""
    if is_plain(x) and (is_large(x, (len(x), weight.shape[1])) or _suits_onednn(x, weight)):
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
    if HAS_AVX512 and _suits_onednn(x, y) and not torch.is_grad_enabled():
        total = _convolution_gradient(x[:whole], y[:whole])
    else:
        pieces = x[:whole].unflatten(0, (PIECES, -1)).mT @ y[:whole].unflatten(0, (PIECES, -1))
        total = pieces.sum(0)
    return total.addmm(x[whole:].T, y[whole:])


def _convolution_gradient(x: Tensor, y: Tensor) -> Tensor:
    """`x.T @ y` as the gradient of a 1 x 1 convolution: oneDNN's one way to do it with no copy."""
    if x.shape[1] > y.shape[1]:  # It is faster with the narrower side as the input.
        return _convolution_gradient(y, x).T
    inputs, grads = (z.reshape(-1, 1, PIECES, z.shape[1]).permute(0, 3, 1, 2) for z in (x, y))
    kernel = x.new_empty(y.shape[1], x.shape[1], 1, 1)
    layout = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)  # Stride 1, and no padding or groups.
    gradients: tuple[Tensor, ...] = torch.ops.aten.convolution_backward(
        grads, inputs, kernel, None, *layout, [False, True, False]
    )
    return gradients[1].flatten(1).T


def _suits_onednn(x: Tensor, other: Tensor) -> bool:
    return (
        HAS_ONEDNN
        and x.is_cpu
        and x.dtype == other.dtype == torch.float32
        and x.numel() * other.shape[1] >= ONEDNN_MULTIPLICATIONS
        and bool(torch.backends.mkldnn.enabled)
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        shape = (len(x), weight.shape[1])
        if is_large(x, shape):
            return torch.mm(x, weight, out=fresh(x, shape))
        result: Tensor = torch.ops.mkldnn._linear_pointwise(
            x.contiguous(), weight.contiguous().T, None, "none", [], ""
        )
        return result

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
