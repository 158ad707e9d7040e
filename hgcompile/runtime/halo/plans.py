"""HALO's index plans: degrees and adjacency, built once for each graph."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.keying import Keyer
from ..graph.plans import column, read_weights, rows_at, sample_weights
from ..graph.sparse import Sparse, gather
from ..swaps import peers
from ..wiring import HaloWiring, Slot, SlotPair


class Occurrences(NamedTuple):
    """The terms of a wide node type that read one node type, tiled by their matrix."""

    sums: Sparse  # [terms, nodes read]: the rows that each term adds up.
    source: Tensor  # [tiles, height]: a term.
    matrix: Tensor  # [tiles]
    target: Sparse  # [nodes, tiles * height]
    weights: Tensor | None  # [terms, 1], in a sample.

    def times(self, sums: Tensor, matrices: Tensor) -> Tensor:
        """`[tiles * height, channels]`: each term's sum times its matrix."""
        rows = gather(sums if self.weights is None else sums * self.weights, self.source)
        return (rows @ matrices.index_select(0, self.matrix)).flatten(0, 1)


class HaloPlan:
    """HALO's plans for one graph, read from the graph's flat tensors."""

    def __init__(self, wiring: HaloWiring, tensors: Mapping[str, Tensor]) -> None:
        self.edge_types = wiring.edge_types
        self.degree: dict[str, Tensor] = {}  # [nodes, 1]
        self.slot_degrees: dict[str, Tensor] = {}  # [nodes, slots that the node type fills]
        self.adjacency: dict[SlotPair, Sparse] = {}  # [nodes of slot p, nodes of slot q]
        self.occurrences: dict[tuple[str, str], Occurrences] = {}
        self.weights: dict[Slot, Tensor] = {}  # [nodes, 1], in a sample: see `sample_weights`.
        for node in wiring.node_types:
            name = f"halo{wiring.number[node]}"
            self.degree[node] = column(tensors[f"{name}.degree"])
            if node in wiring.wide:
                for other in wiring.neighbours[node]:
                    terms = f"{name}.terms{wiring.number[other]}"
                    self.occurrences[node, other] = Occurrences(
                        Sparse.read(tensors, f"{terms}.sums"),
                        tensors[f"{terms}.source"],
                        tensors[f"{terms}.matrix"],
                        Sparse.read(tensors, f"{terms}.target"),
                        read_weights(tensors, terms),
                    )
                continue
            self.slot_degrees[node] = tensors[f"{name}.slot_degrees"]
            if f"{name}.weights" in tensors:
                columns = tensors[f"{name}.weights"].split(1, dim=1)
                self.weights |= zip(wiring.slots[node], columns, strict=True)
            for pairs in wiring.neighbours[node].values():
                for edge, p, q in pairs:
                    matrix = Sparse.read(tensors, _adjacency_name(wiring, edge, p, q))
                    self.adjacency[edge, p, q] = matrix if p < q else matrix.transposed()


def plan_halo(wiring: HaloWiring, keyer: Keyer) -> dict[str, Tensor]:
    tensors = keyer.tensors
    index = {edge: tensors[f"edges:{edge}"] for edge in wiring.edge_types}
    size = {node: len(tensors[f"batch:{node}"]) for node in wiring.node_types}
    plans = {}
    for node, slots in wiring.slots.items():
        name = f"halo{wiring.number[node]}"
        groups = [(edge, peers(p, wiring.unordered[edge])) for edge, p in slots]
        weights = [w for group in groups if (w := sample_weights(tensors, *group)) is not None]
        if weights:  # A slot in which a node has no rows here has no terms.
            counts = [
                tensors[f"degrees:{edge}:{p}"] * (rows_at(tensors, *group, size[node]) > 0)
                for (edge, p), group in zip(slots, groups, strict=True)
            ]
            plans[f"{name}.weights"] = torch.stack(weights, dim=1)
        else:
            counts = [torch.bincount(index[edge][p], minlength=size[node]) for edge, p in slots]
        degree = torch.zeros_like(tensors[f"batch:{node}"])
        for (edge, _), count in zip(slots, counts, strict=True):
            degree += (len(index[edge]) - 1) * count
        plans[f"{name}.degree"] = degree[:, None]
        if node not in wiring.wide:
            stacked = torch.stack(counts, dim=1) if counts else degree.new_zeros(size[node], 0)
            plans[f"{name}.slot_degrees"] = stacked

    for edge, p, q in wiring.pairs:
        node, other = wiring.edge_types[edge][p], wiring.edge_types[edge][q]
        if p < q and not (node in wiring.wide and other in wiring.wide):
            matrix = Sparse.build(index[edge][p], index[edge][q], (size[node], size[other]))
            plans |= matrix.named(_adjacency_name(wiring, edge, p, q))
    return plans


def _adjacency_name(wiring: HaloWiring, edge: str, p: int, q: int) -> str:
    return f"halo{wiring.number[edge]}.slots{min(p, q)}_{max(p, q)}"
