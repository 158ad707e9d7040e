"""How sharply the energy can curve at each node, which limits the size of its step.

The energy's Hessian is the identity plus, for each row, one small matrix on the states of the row's
nodes. That matrix is the same for all rows of an edge type, and is at most its largest eigenvalue
`c` times the identity. So the Hessian is at most the diagonal matrix that has, at each node, 1 plus
the `c` of each of its rows. No other node, and no other graph of a batch, has a say in that.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from ..wiring import HaloWiring
from .terms import Forces, collected


def row_curvatures(
    force: Forces, lam: float | Tensor, wiring: HaloWiring, widths: Mapping[str, int], like: Tensor
) -> dict[str, Tensor]:
    """Each edge type's `c`, as `[1, 1]`. It is read from `force`, which a subclass may edit."""
    matrices = {
        t.counts: t.matrix for n, terms in force.items() for t in collected(n, terms, wiring)
    }

    def block(edge: str, p: int, q: int) -> Tensor:
        if (edge, p, q) in matrices:
            return matrices[edge, p, q]
        slots = wiring.edge_types[edge]
        return like.new_zeros(widths[slots[q]], widths[slots[p]])

    alike = defaultdict(list)  # Edge types whose matrices have one shape go together.
    for edge, slots in wiring.edge_types.items():
        if len(slots) > 1:
            alike[len(slots), sum(widths[node] for node in slots)].append(edge)
    curvatures: dict[str, Tensor] = {}
    for (arity, size), edges in alike.items():
        lines = [
            torch.cat([block(edge, p, q) for p in range(arity)], dim=1)
            for edge in edges
            for q in range(arity)
        ]
        identity = torch.eye(size, dtype=like.dtype, device=like.device)
        hessians = lam * (arity - 1) * identity - torch.cat(lines).view(len(edges), size, size)
        curvatures |= zip(edges, norm_bounds(hessians).unbind(), strict=True)
    return curvatures


def norm_bounds(matrices: Tensor) -> Tensor:
    """Each matrix's largest singular value, times a factor from 1 to `size ** (1 / 64)`.

    This is the 64-norm of the singular values. Unlike their maximum it is smooth, and it takes only
    products, which every device and exporter has.
    """

    def scaled(x: Tensor) -> tuple[Tensor, Tensor]:  # Or the powers would overflow.
        norms = x.square().sum((1, 2), keepdim=True).clamp(min=1e-30).sqrt()
        return x / norms, norms

    x, first = scaled(matrices)
    for _ in range(3):
        x = x @ x.mT
    x, eighth = scaled(x)
    for _ in range(2):
        x = x @ x
    return (
        first
        * eighth ** (1 / 8)
        * x.square().sum((1, 2), keepdim=True).clamp(min=1e-30) ** (1 / 64)
    )
