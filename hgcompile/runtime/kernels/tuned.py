"""The primitives of `plain` in torch's fastest calls, with gradients written by hand."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..graph.plans import Keys, Matches
from ..graph.sparse import Sparse
from ..halo.plans import HaloPlan
from ..halo.terms import Update
from ..modes import is_plain, widened
from . import plain
from .bags import multiply, sum_bags
from .dense import joined, parted, product, summed_outer
from .memory import fresh, is_large
from .plain import States

layer_plan, halo_plan, first_states = plain.layer_plan, plain.halo_plan, plain.first_states
running, taken = plain.running, plain.taken


class Spare(NamedTuple):
    """A result that nothing else reads, so that `spread` may add to it in place."""

    rows: Tensor


def pool(
    x: Tensor, keys: Keys, how: str, identity: Tensor | None
) -> tuple[Spare | None, Sequence[Tensor]]:
    rows = widened(x) if x.dtype == torch.float16 else x  # A sum may overflow where a mean won't.
    if identity is not None and how != "max" and rows is x and x.shape[1] and is_plain(x):
        own, pooled = _ProjectAndSum.apply(x, identity, keys.matrix)
    else:
        own = None if identity is None else product(x, identity)
        if how == "max":
            pooled = plain.largest(keys.matrix, x)
        elif _is_one_set(keys, x):
            pooled = widened(x).sum(0, keepdim=True)
        else:
            pooled = multiply(keys.matrix, rows)
    if how == "mean":
        pooled = pooled.div_(keys.counts)
    elif how == "sum" and keys.weights is not None:
        pooled = pooled * keys.weights
    return None if own is None else Spare(own), parted(pooled.to(x.dtype), keys.sizes)


def mix(parts: Sequence[Tensor], weight: Tensor, widths: list[int]) -> Sequence[Tensor]:
    return parted(product(joined(parts, dim=1), weight), widths, dim=1)


def mix_matched(parts: Sequence[Tensor], weights: Any, matches: Matches) -> Sequence[Tensor]:
    products = weights.products(joined(weights.padded(parts)), matches)
    return weights.trimmed(parted(multiply(matches.target, products), matches.sizes))


def spread(messages: Sequence[Tensor], keys: Keys, onto: Spare | Tensor | None) -> Tensor:
    if isinstance(onto, Spare):
        return multiply(keys.matrix.transposed(), joined(messages), onto.rows)
    if onto is not None and _is_one_set(keys, onto):
        return onto + messages[0]
    y = multiply(keys.matrix.transposed(), joined(messages))
    return y if onto is None else y.to(onto.dtype).add_(onto)


def step(y: States, f: States, plan: HaloPlan, updates: Mapping[str, Update]) -> dict[str, Tensor]:
    return {node: _stepped(node, y, f[node], plan, update) for node, update in updates.items()}


def _stepped(node: str, y: States, f: Tensor, plan: HaloPlan, update: Update) -> Tensor:
    if update.own is None:
        pull = f.clone()
    else:
        pull = _Own.apply(y[node], update.own, plan.slot_degrees[node].to(f.dtype)).add_(f)
    for (edge, p, q), matrix in update.neighbours.items():
        adjacency, y_q = plan.adjacency[edge, p, q], y[plan.edge_types[edge][q]]
        if (edge, p) in plan.weights:
            pull.add_(product(multiply(adjacency, y_q) * plan.weights[edge, p], matrix))
        elif len(pull) < len(y_q):  # Multiply on the side with fewer nodes.
            pull.add_(product(multiply(adjacency, y_q), matrix))
        else:
            pull = multiply(adjacency, product(y_q, matrix), onto=pull)
    for other, matrices in update.stacks.items():
        terms = plan.occurrences[node, other]
        pull = multiply(terms.target, terms.times(multiply(terms.sums, y[other]), matrices), pull)
    if update.relu and not update.keeps and not update.rate.requires_grad:
        stepped: Tensor = _ScaledRelu.apply(pull, update.rate)
        return stepped
    moved = update.rate * pull + update.keep * y[node] if update.keeps else update.rate * pull
    return moved.relu() if update.relu else moved


def _is_one_set(keys: Keys, x: Tensor) -> bool:
    """The nodes of a single graph, which a sum pools and a broadcast spreads without an index."""
    return keys.of_nodes and is_plain(x) and keys.sizes == [1]


class _ProjectAndSum(torch.autograd.Function):
    """Both readers of an edge type's rows in one node, so their gradients share one tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, matrix: Sparse) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, weight)
        ctx.matrix = matrix
        ctx.set_materialize_grads(False)
        return product(x, weight), sum_bags(matrix.rows, x)

    @staticmethod
    def backward(
        ctx: Any, grad_rows: Tensor | None, grad_sums: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, _ = ctx.needs_input_grad
        grad_x = grad_weight = None
        if grad_rows is not None:
            grad_x = product(grad_rows, weight.T) if needs_x else None
            grad_weight = summed_outer(x, grad_rows) if needs_weight else None
        if grad_sums is not None and needs_x:
            grad_x = multiply(ctx.matrix.transposed(), grad_sums, onto=grad_x)
        return grad_x, grad_weight, None


def _by_degree(y: Tensor, degrees: Tensor) -> Tensor:
    """`[D_1 y | D_2 y | ...]`"""
    out = _room(y, (*degrees.shape, y.shape[1]))
    return torch.mul(degrees[:, :, None], y[:, None, :], out=out).flatten(1)


def _room(like: Tensor, shape: Sequence[int]) -> Tensor | None:
    """Memory for a large result that needs no gradient of its own."""
    is_free = not torch.is_grad_enabled()
    return fresh(like, shape) if is_free and is_large(like, shape) else None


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
    """`[D_0 y | D_1 y | ...] @ own`, which keeps only `y` for its gradient."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, own: Tensor, degrees: Tensor) -> Tensor:
        ctx.save_for_backward(y, own, degrees)
        return product(_by_degree(y, degrees), own)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        y, own, degrees = ctx.saved_tensors
        needs_y, needs_own, _ = ctx.needs_input_grad
        scaled = _by_degree(grad, degrees)

        def turned(blocks: Tensor) -> Tensor:
            return blocks.unflatten(0, (degrees.shape[1], y.shape[1])).mT.flatten(0, 1)

        return (
            product(scaled, turned(own)) if needs_y else None,
            turned(summed_outer(scaled, y)) if needs_own else None,
            None,
        )
