"""The primitives of causal layers: running pools, and the rows that `mix` reads as of a time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...graph.as_of import Run
from .. import plain, tuned
from .gradients import Gradients, by_torch
from .library import call
from .sweeps import address, can_read, empty, matrix


class Taken(NamedTuple):
    """Stands for `x[keys]`, which `mix` gathers in its own sweep."""

    x: Tensor
    keys: Tensor


def taken(x: Tensor, keys: Tensor) -> Taken:
    return Taken(x, keys)


def scattered(grad: Tensor, keys: Tensor, count: int) -> Tensor:
    """The gradient of `x[keys]`, for an `x` of `count` rows."""
    held: list[Tensor] = []
    rows, result = keys.numel(), empty(count, width := grad.shape[1])
    places = (*matrix(grad, rows, width, held), result.data_ptr(), width)
    call("scatter", rows, width, count, address(keys, torch.int64), *places)
    return result


def running(pooled: Tensor, run: Run, how: str) -> Tensor:
    if not (can_read([pooled]) and run.first.shape == run.counts.shape == pooled.shape[:1]):
        return tuned.running(pooled, run, how)
    result: Tensor = _Running.apply(run, how, pooled)
    return result


def _scan(
    run: Run, how: str, x: Tensor, grad: Tensor | None = None, maxima: Tensor | None = None
) -> Tensor:
    held: list[Tensor] = []
    (rows, width), y = x.shape, empty(*x.shape)
    counts = address(run.counts, torch.int64) if how == "mean" else 0
    places = [word for z in (x, y, grad, maxima) for word in matrix(z, rows, width, held)]
    call("scan", rows, width, how == "max", address(run.first, torch.int64), counts, *places, 0)
    return y


class _Running(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Run, how: str, x: Tensor) -> Tensor:
        ctx.run, ctx.how, y = run, how, _scan(run, how, x)
        ctx.save_for_backward(*((x, y) if how == "max" else ()))
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        x, maxima = ctx.saved_tensors or (grad, None)
        if not torch.is_grad_enabled():
            return None, None, _scan(ctx.run, ctx.how, x, grad, maxima)
        x = torch.zeros_like(x, requires_grad=True) if maxima is None else x  # Sums are linear.
        return None, None, *by_torch(lambda x: [plain.running(x, ctx.run, ctx.how)], [x], [grad])
