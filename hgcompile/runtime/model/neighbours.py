"""The neighbours that two nodes of a candidate have in common.

No node state can hold this: two nodes with like surroundings get like states, whether or not those
surroundings are the same nodes.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations, permutations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.sparse import starts_of
from ..modes import is_traced
from ..tuples import BASE, LAST_KEY, pair_keys

LOOKUPS_AT_ONCE = 2**20

Link = tuple[str, int, int]  # An edge type, the slot of a node, and the slot of its neighbour.


class CommonNeighbours:
    """For each two slots and each type that borders on both, three measures of their overlap.

    They are the number of common neighbours, that number with each weighted by one over its degree,
    and the cosine of the two sets. Any edge type makes two nodes neighbours.
    """

    def __init__(self, edge_types: Mapping[str, Sequence[str]], target: str) -> None:
        slots = edge_types[target]
        links: dict[tuple[str, str], list[Link]] = {}
        for edge, types in edge_types.items():
            for own, other in permutations(range(len(types)), 2):
                links.setdefault((types[own], types[other]), []).append((edge, own, other))
        self.links, self.slots = links, tuple(slots)
        self.routes = [
            (p, q, middle)
            for p, q in combinations(range(len(slots)), 2)
            for end, middle in links
            if end == slots[p] and (slots[q], middle) in links
        ]
        self.channels = 3 * len(self.routes)

    def __call__(self, plan: Mapping[str, Tensor], candidates: Tensor) -> list[Tensor]:
        """`[candidates, 3]` for each route."""
        if "latest" in plan:
            raise ValueError("common neighbours would count later rows; give a graph with no times")
        measures = []
        for p, q, middle in self.routes:
            # One table holds the neighbours of both ends: those of the second type come later.
            first, second = self.slots[p], self.slots[q]
            shift = 0 if first == second else plan[f"batch:{first}"].shape[0]
            keys = [
                pair_keys(plan[f"edges:{edge}"][own] + offset, plan[f"edges:{edge}"][other])
                for end, offset in {first: 0, second: shift}.items()
                for edge, own, other in self.links[end, middle]
            ]
            nodes = shift + plan[f"batch:{second}"].shape[0], plan[f"batch:{middle}"].shape[0]
            table = torch.cat(keys).unique()
            measures.append(_measures(table, nodes, candidates[p], candidates[q] + shift))
        return measures


def _measures(table: Tensor, nodes: tuple[int, int], a: Tensor, b: Tensor) -> Tensor:
    """`table` has the key of `(end, middle)` for each two neighbours, in ascending order."""
    middles, ones = table % BASE, torch.ones_like(table)
    sizes = table.new_zeros(nodes[0]).index_add(0, table // BASE, ones)
    weights = 1 / table.new_zeros(nodes[1]).index_add(0, middles, ones).index_select(0, middles)
    starts, padded = starts_of(sizes), F.pad(table, (0, 1), value=LAST_KEY)

    def sums(few: Tensor, many: Tensor) -> Tensor:
        """Look up each neighbour of `few` among those of `many`."""
        counts = sizes[few]
        row = torch.repeat_interleave(counts)
        entry = (starts[few] - starts_of(counts)[:-1]).index_select(0, row)
        entry = entry + torch.arange(row.shape[0], device=row.device)
        wanted = pair_keys(many.index_select(0, row), middles.index_select(0, entry))
        found = padded.index_select(0, torch.searchsorted(padded, wanted)) == wanted
        terms = (found.to(weights.dtype), found * weights.index_select(0, entry))
        return torch.stack([weights.new_zeros(few.shape[0]).index_add(0, row, t) for t in terms], 1)

    smaller = sizes[a] <= sizes[b]
    few, many = torch.where(smaller, a, b), torch.where(smaller, b, a)
    if is_traced():
        common = sums(few, many)
    else:  # In pieces, so that pairs of hubs cannot fill the memory.
        piece = sizes[few].cumsum(0) // LOOKUPS_AT_ONCE
        lengths = piece.unique_consecutive(return_counts=True)[1].tolist() or [0]
        common = torch.cat(list(map(sums, few.split(lengths), many.split(lengths))))
    count, weighted = common.unbind(1)
    cosine = count / (sizes[a] * sizes[b]).clamp(min=1).sqrt()
    # The factors bring typical values near 1.
    return torch.stack([count.log1p(), (32 * weighted).log1p(), 2 * cosine.sqrt()], dim=1)
