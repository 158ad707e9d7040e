"""Gradients that are to be differentiated again, which the kernels leave to torch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Gradients = Sequence[Tensor | None]


def by_torch(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], grads: Gradients
) -> Gradients:
    """The gradient of each input that needs one, from `function`, the kernel's definition."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, since one input may be another, or have been computed from another.
        inputs = [x.view_as(x) for x in inputs]
        pairs = zip(function(*inputs), grads, strict=True)
    given = {y: grad for y, grad in pairs if grad is not None and y.requires_grad}
    needed = [x for x in inputs if x.requires_grad]
    found = iter(
        torch.autograd.grad(
            [*given], needed, [*given.values()], create_graph=again, allow_unused=True
        )
    )
    return [next(found) if x.requires_grad else None for x in inputs]
