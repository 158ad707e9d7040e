"""The two passes over a type's rows: one pools all its contractions, one spreads its expansions."""

from typing import Any

import torch
from torch import Tensor

from ..graph.plans import Keys
from ..graph.sparse import Sparse, largest, multiply, sum_bags
from .dense import is_plain, joined, parted, product, summed_outer, widened


def contract(
    x: Tensor, keys: Keys, pool: str, identity: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Pool `x` under each view of `keys`. With `identity`, `x @ identity` comes first."""
    own: tuple[Tensor, ...] = ()
    rows = widened(x) if x.dtype == torch.float16 else x  # A sum may overflow where a mean won't.
    if identity is not None and pool != "max" and rows is x and x.shape[1] and is_plain(x):
        projected, pooled = _ProjectAndSum.apply(x, identity, keys.matrix)
        own = (projected,)
    elif pool != "max" and _is_one_set(keys, x):
        pooled = widened(x).sum(0, keepdim=True)
    else:
        pooled = largest(keys.matrix, x) if pool == "max" else multiply(keys.matrix, rows)
        if identity is not None:
            own = (product(x, identity),)
    if pool == "mean":
        pooled = pooled.div_(keys.counts)
    elif pool == "sum" and keys.weights is not None:
        pooled = pooled * keys.weights
    return own + parted(pooled.to(x.dtype), keys.sizes)


def expand(keys: Keys, *messages: Tensor, onto: Tensor | None = None) -> Tensor:
    """Give each row the sum of its keys' messages, added to `onto`, which may be overwritten."""
    if _is_one_set(keys, messages[0]):
        return messages[0].expand(keys.matrix.columns.size, -1)
    return multiply(keys.matrix.transposed(), joined(messages), onto)


def _is_one_set(keys: Keys, x: Tensor) -> bool:
    """The nodes of a single graph, which a sum pools and a broadcast spreads without a copy."""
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
