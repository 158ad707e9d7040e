"""Differentiate a run of steps in memory that does not grow with their number."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Step `k` maps a state and the constants to the next state.
Step = Callable[[int, Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]

KEPT_STATES = 4


def recomputed(
    step: Step, steps: int, state: Sequence[Tensor], constants: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Keep a few states, and in the backward pass run again from the nearest to each step."""
    final: Sequence[Tensor] = _Recomputed.apply(step, steps, len(state), *state, *constants)
    return final


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, steps: int, size: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.step, ctx.steps, ctx.size = step, steps, size
        ctx.stride = -(-steps // KEPT_STATES)
        state: Sequence[Tensor] = inputs[:size]
        kept: list[Tensor] = []
        for k in range(steps):
            if k % ctx.stride == 0:
                kept += state
            state = step(k, state, inputs[size:])
        ctx.kept = len(kept)
        ctx.save_for_backward(*kept, *inputs[size:])
        return tuple(y.clone() for y in state)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        needed = ctx.needs_input_grad[3 + ctx.size :]
        pairs = zip(saved[ctx.kept :], needed, strict=True)
        constants = [tensor.detach().requires_grad_(needs) for tensor, needs in pairs]
        learned = [tensor for tensor in constants if tensor.requires_grad]
        totals = [torch.zeros_like(tensor) for tensor in learned]
        for k in reversed(range(ctx.steps)):
            nearest = k // ctx.stride
            state = saved[nearest * ctx.size : (nearest + 1) * ctx.size]
            for earlier in range(nearest * ctx.stride, k):
                state = ctx.step(earlier, state, constants)
            inputs = [tensor.detach().requires_grad_() for tensor in state]
            with torch.enable_grad():
                outputs = ctx.step(k, inputs, constants)
            found = torch.autograd.grad(outputs, inputs + learned, grads, materialize_grads=True)
            grads = found[: ctx.size]
            for total, part in zip(totals, found[ctx.size :], strict=True):
                total += part
        each = iter(totals)
        return None, None, None, *grads, *(next(each) if needs else None for needs in needed)
