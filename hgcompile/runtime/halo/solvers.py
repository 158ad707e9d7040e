"""Iterative methods for a symmetric operator that is given only as a function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]

MAX_ITERATIONS = 10_000


@torch.no_grad()
def conjugate_gradients(operator: Operator, b: Tensor, diagonal: Tensor) -> Tensor:
    """Solve `operator(x) = b` for a positive definite operator, preconditioned by `diagonal`."""
    x, residual = torch.zeros_like(b), b.clone()
    direction = residual / diagonal
    size = residual @ direction
    goal = size * 1e-26
    for _ in range(MAX_ITERATIONS):
        if not size.isfinite():
            return torch.full_like(b, torch.nan)
        if size <= goal:
            return x
        image = operator(direction)
        length = size / (direction @ image)
        x += length * direction
        residual -= length * image
        scaled = residual / diagonal
        size, before = residual @ scaled, size
        direction = scaled + size / before * direction
    raise RuntimeError(
        f"no solution within {MAX_ITERATIONS} iterations; lower lam, or scale H down"
    )


def at_root(root: Tensor, residual: Tensor, solve: Operator) -> Tensor:
    """`root`, differentiable as the point where `residual` is 0. `solve` inverts its Jacobian."""
    result: Tensor = _AtRoot.apply(root, residual, solve)
    return result


class _AtRoot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, root: Tensor, residual: Tensor, solve: Operator) -> Tensor:
        ctx.solve = solve
        return root.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, -ctx.solve(grad), None


@torch.no_grad()
def largest_eigenvalue(operator: Operator, start: Tensor) -> float:
    """By Lanczos' method. What is left of the error is added, so the result is not too small."""
    vector, previous = start / start.norm(), torch.zeros_like(start)
    diagonal: list[float] = []
    beside = [0.0]
    while True:
        image = operator(vector) - beside[-1] * previous
        diagonal.append(float(image @ vector))
        image -= diagonal[-1] * vector
        beside.append(float(image.norm()))
        tolerance = 1e-10 * max(*map(abs, diagonal), *beside)
        if len(diagonal) % 10 == 0 or beside[-1] <= tolerance:
            lower = start.new_tensor(diagonal).diag() + start.new_tensor(beside[1:-1]).diag(-1)
            values, vectors = torch.linalg.eigh(lower)
            error = beside[-1] * abs(float(vectors[-1, -1]))
            if error <= tolerance or len(diagonal) >= 1000:
                return float(values[-1]) + error
        vector, previous = image / beside[-1], vector
