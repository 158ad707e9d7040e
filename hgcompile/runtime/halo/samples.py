"""The energy of a sample, whose gradient estimates that of the whole graph.

Scaling each node's rows in each slot up to their true number gives such an estimate, but the two
ends of a row then pull with unrelated weights. That is the gradient of no energy, and can diverge
at any step size. So each row gets one weight, and each node one scale for all its rows:

    energy = 1/2 sum_nodes |y - f|^2 / scale + lam/2 sum_rows weight * (the row's terms)

The scale gives a node its true degree. The weights are fitted, by iterative proportional fitting,
so that a node's slots share that degree as they do in the whole graph.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.sparse import added
from ..swaps import peers
from ..wiring import HaloWiring

ROUNDS = 4
PACE = 1.4  # Shared among a row's nodes. With 1 each, they would overshoot together.


class Balance(NamedTuple):
    weights: dict[str, Tensor]  # For each edge type of two or more slots, [rows].
    scales: dict[str, Tensor]  # For each node type, [nodes].


def is_sample(wiring: HaloWiring, tensors: Mapping[str, Tensor]) -> bool:
    return any(f"degrees:{edge}:0" in tensors for edge, _, _ in wiring.pairs[:1])


def balance(wiring: HaloWiring, tensors: Mapping[str, Tensor], like: Tensor) -> Balance:
    """The weights and scales of a sample, from its rows and its nodes' true degrees alone."""
    index = {edge: tensors[f"edges:{edge}"] for edge, _, _ in wiring.pairs}
    num_nodes = {node: tensors[f"batch:{node}"].shape[0] for node in wiring.node_types}
    num_rows = {edge: ends.shape[1] for edge, ends in index.items()}
    first_node, first_row = _firsts(num_nodes), _firsts(num_rows)

    # An entry is a slot of a row. A group is a node's entries in one slot, or in unordered ones.
    entries, groups, first_group = [], [], 0
    for name, slots in wiring.slots.items():
        numbers = first_node[name] + torch.arange(num_nodes[name], device=like.device)
        for edge, alike in dict.fromkeys((e, peers(p, wiring.unordered[e])) for e, p in slots):
            rows = first_row[edge] + torch.arange(num_rows[edge], device=like.device)
            entries += [torch.stack([rows, first_group + index[edge][p]]) for p in alike]
            degrees = torch.stack([tensors[f"degrees:{edge}:{p}"] for p in alike]).sum(0)
            arity = torch.full_like(numbers, len(wiring.edge_types[edge]))
            groups.append(torch.stack([numbers, degrees, arity]))
            first_group += num_nodes[name]
    row, group = torch.cat(entries, dim=1).unbind()
    owner, degree, arity = torch.cat(groups, dim=1).unbind()
    ones = like.new_ones(group.shape[0])
    by_row, by_group = like.new_zeros(sum(num_rows.values())), like.new_zeros(owner.shape[0])
    by_node, node = like.new_zeros(sum(num_nodes.values())), owner[group]

    # A sample that takes every row within some hops must stay exact. Each of its rows has a node
    # that lacks none, so only a node with some other row may change the weights of its rows.
    count = added(by_group, group, ones)
    is_whole = (added(by_node, owner, (degree - count).relu()) == 0).to(like.dtype)
    is_loose = (added(by_row, row, is_whole[node]) == 0).to(like.dtype)
    pace = (added(by_node, node, is_loose[row]) > 0).to(like.dtype)[node] * PACE / arity[group]

    terms = (arity - 1)[group]
    wanted = (degree.maximum(count) / count.clamp(min=1))[group]  # The rows that each stands for.
    total, weights = added(by_node, node, terms * wanted), by_row + 1
    for done in range(ROUNDS + 1):
        scales = (total / added(by_node, node, terms * weights[row])).where(total > 0, 1)
        if done < ROUNDS:
            found = scales[node] * (added(by_group, group, weights[row]) / count)[group]
            weights = weights * added(by_row, row, pace * (wanted / found).log()).exp()
    return Balance(_parts(weights, num_rows), _parts(scales, num_nodes))


def _firsts(sizes: Mapping[str, int]) -> dict[str, int]:
    return dict(zip(sizes, accumulate([0, *sizes.values()]), strict=False))


def _parts(x: Tensor, sizes: Mapping[str, int]) -> dict[str, Tensor]:
    return dict(zip(sizes, x.split_with_sizes(list(sizes.values())), strict=True))
