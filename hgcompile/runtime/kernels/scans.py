"""Running sums that start afresh at each key, so that no row can touch an earlier one's digits."""

from typing import Any

import torch
from torch import Tensor

Rounds = list[tuple[Tensor, Tensor]]  # In each, some rows get others added to them.


def running_sums(x: Tensor, first: Tensor) -> Tensor:
    """Row `i` is `x[first[i] : i + 1].sum(0)`, by Brent and Kung's scan: two additions a row."""
    rows = torch.arange(len(first), device=first.device)
    if not x.is_cpu:
        return _by_doubling(x, rows - first)
    length, step = rows - first + 1, 1
    up: Rounds = []
    down: Rounds = []
    while len(rows):  # These are the rows whose length is a multiple of `step`.
        is_even = length % (2 * step) == 0
        odd = rows[~is_even & (length > step)]
        rows, length = rows[is_even], length[is_even]
        up.append((rows, rows - step))
        down.insert(0, (odd, odd - step))
        step *= 2
    sums: Tensor = _Added.apply(x, up + down)
    return sums


def _by_doubling(x: Tensor, before: Tensor) -> Tensor:
    """More additions, but no size depends on a value, so nothing waits for a GPU."""
    for step in (2**power for power in range(max(len(x) - 1, 0).bit_length())):
        x = x + x.roll(step, 0).where(before[:, None] >= step, 0)
    return x


class _Added(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rounds: Rounds) -> Tensor:
        ctx.rounds, x = rounds, x.clone(memory_format=torch.contiguous_format)
        for to, source in rounds:
            x.index_copy_(0, to, x.index_select(0, to).add_(x.index_select(0, source)))
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Added.apply(grad, [(source, to) for to, source in reversed(ctx.rounds)]), None
