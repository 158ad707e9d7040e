"""The primitives in ordinary torch: a layer's `pool`, `mix` and `spread`, and HALO's `step`.

This is their definition, and what `torch.compile`, `torch.export` and `torch.func` see. Every other
back end has the same functions and is tested against these.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.as_of import Run
from ..graph.plans import Keys, Matches, Plan
from ..graph.sparse import Sparse, added, bag_sums
from ..graph.timeline import maxima_so_far
from ..halo.plans import HaloPlan
from ..halo.terms import Update
from ..modes import widened
from .scans import running_sums

States = Mapping[str, Tensor]

# What the primitives need to know of a graph.
layer_plan, halo_plan = Plan, HaloPlan


def pool(x: Tensor, keys: Keys, how: str, identity: Tensor | None) -> tuple[Any, Sequence[Tensor]]:
    """For each view, the sum, mean or maximum of the rows that have each key.

    Before those comes `x @ identity`, for a back end that gains by preparing it in this pass, in
    any form that its `spread` takes as `onto`. This one does not, and gives None.
    """
    pooled = largest(keys.matrix, x) if how == "max" else multiply(keys.matrix, widened(x))
    if how == "mean":
        pooled = pooled / keys.counts
    elif how == "sum" and keys.weights is not None:
        pooled = pooled * keys.weights
    return None, pooled.to(x.dtype).split_with_sizes(keys.sizes)


def running(pooled: Tensor, run: Run, how: str) -> Tensor:
    """In a graph with times: from the sum or maximum at each time, the pool of all up to it."""
    if how == "max":
        return maxima_so_far(pooled, run.first)
    sums = running_sums(pooled, run.first)
    return (sums / run.counts[:, None] if how == "mean" else sums).to(pooled.dtype)


def taken(x: Tensor, keys: Tensor) -> Tensor:
    """`x[keys]`, with zeros for the key -1."""
    return F.pad(x, (0, 0, 1, 0)).index_select(0, keys + 1)


def mix(parts: Sequence[Tensor], weight: Tensor, widths: list[int]) -> Sequence[Tensor]:
    """Every operator of a carrier at every key: each is one block of `weight`."""
    return (torch.cat(list(parts), dim=1) @ weight).split_with_sizes(widths, dim=1)


def mix_matched(parts: Sequence[Tensor], weights: Any, matches: Matches) -> Sequence[Tensor]:
    """Each operator only at the keys that its contraction and its expansion both have."""
    products = weights.products(torch.cat(weights.padded(parts)), matches)
    return weights.trimmed(multiply(matches.target, products).split_with_sizes(matches.sizes))


def spread(messages: Sequence[Tensor], keys: Keys, onto: Tensor | None) -> Tensor:
    """For each row, `onto` plus the message at each of its keys."""
    y = multiply(keys.matrix.transposed(), torch.cat(list(messages)))
    return y if onto is None else onto + y.to(onto.dtype)


def step(y: States, f: States, plan: HaloPlan, updates: Mapping[str, Update]) -> dict[str, Tensor]:
    """For each node type of `updates`: `prox(keep * y + rate * (f + its terms A @ y @ M))`."""
    return {node: _stepped(node, y, f[node], plan, update) for node, update in updates.items()}


def _stepped(node: str, y: States, f: Tensor, plan: HaloPlan, update: Update) -> Tensor:
    pull = f
    if update.own is not None:  # [D_0 y | D_1 y | ...] @ [M_0; M_1; ...]
        by_degree = plan.slot_degrees[node][:, :, None] * y[node][:, None, :]
        pull = pull + by_degree.flatten(1) @ update.own
    for (edge, p, q), matrix in update.neighbours.items():
        term = multiply(plan.adjacency[edge, p, q], y[plan.edge_types[edge][q]] @ matrix)
        pull = pull + (term * plan.weights[edge, p] if (edge, p) in plan.weights else term)
    for other, matrices in update.stacks.items():
        terms = plan.occurrences[node, other]
        pull = pull + multiply(terms.target, terms.times(multiply(terms.sums, y[other]), matrices))
    moved = update.keep * y[node] + update.rate * pull
    return moved.relu() if update.relu else moved


def first_states(function: Callable[..., Tensor], count: int, *inputs: Any, keep: bool) -> Tensor:
    """`function(count, *inputs)`, which works row by row. With `keep` it will be read often."""
    return function(count, *inputs)


def multiply(matrix: Sparse, x: Tensor) -> Tensor:
    """`matrix @ x`"""
    if x.shape[1] == 0:
        return x.new_zeros(matrix.rows.size, 0)
    bags, wide = matrix.rows, widened(x)
    heads = bag_sums(wide, bags.head_index, bags.starts)
    tails = bag_sums(wide, bags.tail_index, bags.tail_starts)
    return added(heads, bags.tail_owner, tails).to(x.dtype)


def largest(matrix: Sparse, x: Tensor) -> Tensor:
    """Like `matrix @ x` with the maximum of each channel for the sum. No entries give 0."""
    owner, index = matrix.rows.entries()
    values = x.index_select(0, index)
    # Starting from 0 instead would share the gradient of a maximum of 0 with the start.
    lowest = x.new_full((matrix.rows.size, x.shape[1]), -torch.inf)
    maxima = lowest.scatter_reduce(0, owner[:, None].expand_as(values), values, "amax")
    return maxima.masked_fill(matrix.rows.starts.diff()[:, None] == 0, 0)
