"""Plans for HALO's wide node types, whose terms are computed only where they occur."""

import torch
from torch import Tensor

from ..graph.keying import Keyer
from ..graph.plans import sample_weights
from ..graph.sparse import Sparse
from ..graph.tiles import tile
from ..swaps import peers
from ..wiring import HaloWiring


def plan_occurrences(wiring: HaloWiring, keyer: Keyer) -> dict[str, Tensor]:
    index = {edge: keyer.tensors[f"edges:{edge}"] for edge in wiring.edge_types}
    plans: dict[str, Tensor] = {}
    for node in wiring.wide:
        by_slot = {
            (edge, p): sample_weights(keyer.tensors, edge, peers(p, wiring.unordered[edge]))
            for edge, p in wiring.slots[node]
        }
        for other in wiring.neighbours[node]:
            pairs = wiring.stacked(node, other)
            ends = [(index[edge][p], index[edge][q]) for edge, p, q in pairs]
            weights = [w for edge, p, _ in pairs if (w := by_slot[edge, p]) is not None]
            name = f"halo{wiring.number[node]}.terms{wiring.number[other]}"
            plans |= _occurrences(name, ends, keyer.count(node), keyer.count(other), weights)
    return plans


def _occurrences(
    name: str, ends: list[tuple[Tensor, Tensor]], nodes: int, others: int, weights: list[Tensor]
) -> dict[str, Tensor]:
    """Matrix `i` multiplies, for each node of `ends[i][0]`, the sum over its `ends[i][1]`."""
    stride = max(nodes, 1)
    code = torch.cat([i * stride + node for i, (node, _) in enumerate(ends)])
    terms, term = code.unique(return_inverse=True)
    sums = Sparse.build(term, torch.cat([other for _, other in ends]), (len(terms), others))
    tiling = tile(terms // stride)
    target = Sparse.build(terms % stride, tiling.place, (nodes, tiling.places))
    return {
        **sums.named(f"{name}.sums"),
        f"{name}.source": tiling.arrange(torch.arange(len(terms), device=terms.device)),
        f"{name}.matrix": tiling.matrix,
        **target.named(f"{name}.target"),
        **({f"{name}.weights": torch.cat(weights)[terms, None]} if weights else {}),
    }
