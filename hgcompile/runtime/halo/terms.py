"""The two kinds of term in HALO's gradient, and the kernels that add them up."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..graph.sparse import gather, multiply
from ..kernels.dense import is_plain, product, summed_outer
from ..kernels.memory import fresh, is_large
from ..wiring import HaloWiring, Slot, SlotPair
from .plans import HaloPlan


class Terms:
    """All that stays the same from step to step. The small matrices already hold `lam`.

    `D_p` counts a node's rows in slot p, and `A_pq` counts the rows that join two nodes.
    """

    def __init__(
        self,
        wiring: HaloWiring,
        plan: HaloPlan,
        compatibility: Mapping[SlotPair, Tensor],
        lam: float | Tensor,
        dtype: torch.dtype,
    ) -> None:
        h = {pair: matrix.to(dtype) for pair, matrix in compatibility.items()}
        self.plan = plan
        self.scale = {node: 1 + lam * degree.to(dtype) for node, degree in plan.degree.items()}
        self.slot_degrees = {node: counts.to(dtype) for node, counts in plan.slot_degrees.items()}
        self.coupling = {(e, p, q): lam * (h[e, p, q].T + h[e, q, p]) for e, p, q in h}

        gram: dict[Slot, Tensor] = {}
        for (edge, p, _), matrix in h.items():
            gram[edge, p] = gram.get((edge, p), 0) - lam * (matrix @ matrix.T)
        grams = {node: [gram[slot] for slot in slots] for node, slots in wiring.slots.items()}
        self.grams = {node: torch.cat(grams[node]) for node in self.slot_degrees if grams[node]}
        self.stacks = {
            (node, other): torch.stack(
                (grams[node] if other == node else [])
                + [self.coupling[pair] for pair in wiring.neighbours[node][other]]
            )
            for node, other in plan.occurrences
        }

    def own(self, node: str, y: Tensor) -> Tensor:
        """`-lam D_p y H_pq H_pq^T`, summed over the slots p that `node` fills and all q."""
        if not is_plain(y):
            return _by_degree(y, self.slot_degrees[node]) @ self.grams[node]
        force: Tensor = _Own.apply(y, self.grams[node], self.slot_degrees[node])
        return force

    def add_neighbours(self, force: Tensor, pair: SlotPair, y_q: Tensor) -> Tensor:
        """`force + lam A_pq y_q (H_pq^T + H_qp)`, multiplied on the side with fewer nodes."""
        adjacency, coupling = self.plan.adjacency[pair], self.coupling[pair]
        if pair[:2] in self.plan.weights:
            sums = multiply(adjacency, y_q) * self.plan.weights[pair[:2]]
            return force.add_(product(sums, coupling))
        if is_plain(y_q) and len(force) < len(y_q):
            return force.add_(product(multiply(adjacency, y_q), coupling))
        return multiply(adjacency, product(y_q, coupling), onto=force)

    def occurring(self, node: str, other: str, y: Tensor) -> Tensor:
        """For a wide `node`: all its terms, of both kinds, that read the values `y` of `other`."""
        terms = self.plan.occurrences[node, other]
        sums = multiply(terms.sums, y)
        sums = sums if terms.weights is None else sums * terms.weights
        rows = gather(sums, terms.source)  # [tiles, height, channels]
        tiles = rows @ self.stacks[node, other].index_select(0, terms.matrix)
        return multiply(terms.target, tiles.flatten(0, 1))


def _by_degree(y: Tensor, degrees: Tensor) -> Tensor:
    """`[D_1 y | D_2 y | ...]`"""
    out = _room(y, (*degrees.shape, y.shape[1]))
    return torch.mul(degrees[:, :, None], y[:, None, :], out=out).flatten(1)


def _room(like: Tensor, shape: Sequence[int]) -> Tensor | None:
    """Memory for a large result that needs no gradient of its own."""
    is_free = is_plain(like) and not torch.is_grad_enabled()
    return fresh(like, shape) if is_free and is_large(like, shape) else None


def scaled_relu(x: Tensor, scale: Tensor) -> Tensor:
    """`relu(x * scale)`. It may overwrite `x`."""
    if scale.requires_grad or not is_plain(x):
        return (x * scale).relu()
    result: Tensor = _ScaledRelu.apply(x, scale)
    return result


class _ScaledRelu(torch.autograd.Function):
    """Its gradient allocates one tensor, where the two operations' would allocate two."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.mul_(scale).relu_(), scale)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        y, scale = ctx.saved_tensors
        grad = torch.mul(grad, scale, out=_room(grad, grad.shape))
        if torch.is_grad_enabled():
            return grad * (y > 0), None
        return torch.ops.aten.threshold_backward.grad_input(grad, y, 0, grad_input=grad), None


class _Own(torch.autograd.Function):
    """Each gram matrix is symmetric, so the gradient is the same product and only `y` is kept."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, grams: Tensor, degrees: Tensor) -> Tensor:
        ctx.save_for_backward(y, grams, degrees)
        return product(_by_degree(y, degrees), grams)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        y, grams, degrees = ctx.saved_tensors
        needs_y, needs_grams, _ = ctx.needs_input_grad
        scaled = _by_degree(grad, degrees)
        # This is each block's gradient transposed, which H H^T does not tell apart.
        return (
            product(scaled, grams) if needs_y else None,
            summed_outer(scaled, y) if needs_grams else None,
            None,
        )
