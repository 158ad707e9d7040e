"""A graph as halo.c reads it: nodes of equal degrees together, each with its neighbours."""

from collections.abc import Mapping
from ctypes import addressof

import torch
from torch import Tensor

from ...wiring import HaloWiring, Slot
from .library import Address, Struct, Team, call, struct
from .tensors import address, refuse

MOST_ROWS = 2**31 - 2  # Of one type: the layout's indices have 32 bits.


@struct
class HaloNodes(Struct):
    count: int
    slots: int
    given_degrees: Address
    degrees: Address
    order: Address
    place: Address
    tile_starts: Address
    tiles: int
    alike: int


@struct
class HaloWeights(Struct):
    given: Address
    sorted: Address


@struct
class HaloBags(Struct):
    own: Address
    other: Address
    rows: int
    own_ends: Address
    other_ends: Address
    starts: Address
    index: Address
    at_own: HaloWeights
    at_other: HaloWeights


@struct
class HaloLayout(Struct):
    team: Team
    nodes: Address
    node_types: int
    bags: Address
    pairs: int
    error: int


class Layout:
    """For the node types of `degrees`, which are `[nodes, slots]`. Other types can only be read.

    `weights` has, for both or neither of two slots, each row's weight in the terms of its node.
    """

    def __init__(
        self,
        wiring: HaloWiring,
        tensors: Mapping[str, Tensor],
        degrees: Mapping[str, Tensor],
        weights: Mapping[Slot, Tensor],
    ) -> None:
        self._held: list[Tensor] = []
        self._read: list[Tensor] = []  # Needed only until the layout is made.
        self.slots = {node: wiring.slots[node] if node in degrees else [] for node in wiring.slots}
        pairs = [
            (edge, p, q)
            for edge, p, q in wiring.pairs
            if wiring.edge_types[edge][p] in degrees or wiring.edge_types[edge][q] in degrees
        ]
        all_nodes, all_bags = (HaloNodes * len(self.slots))(), (HaloBags * len(pairs))()
        self.nodes = dict(zip(self.slots, all_nodes, strict=True))
        self.bags = dict(zip(pairs, all_bags, strict=True))
        for name, nodes in self.nodes.items():
            nodes.count, nodes.slots = len(tensors[f"batch:{name}"]), len(self.slots[name])
            if name in degrees:
                nodes.given_degrees = self._given(degrees[name], nodes.count, nodes.slots)
            nodes.degrees = self._room(nodes.count * nodes.slots)
            nodes.order, nodes.place = self._room(nodes.count), self._room(nodes.count)
            nodes.tile_starts = self._room(nodes.count + 1)
        for (edge, p, q), bags in self.bags.items():
            index = tensors[f"edges:{edge}"]
            own, other = (self.nodes[wiring.edge_types[edge][slot]] for slot in (p, q))
            bags.own, bags.other, bags.rows = addressof(own), addressof(other), index.shape[1]
            bags.own_ends = self._given(index[p], bags.rows, dtype=torch.int64)
            bags.other_ends = self._given(index[q], bags.rows, dtype=torch.int64)
            bags.starts, bags.index = self._room(own.count + 1), self._room(bags.rows)
            if (edge, p) in weights:
                bags.at_own, bags.at_other = (
                    HaloWeights(
                        self._given(weights[edge, end], bags.rows, 1), self._room(bags.rows)
                    )
                    for end in (p, q)
                )
        layout = HaloLayout(
            nodes=addressof(all_nodes),
            node_types=len(all_nodes),
            bags=addressof(all_bags),
            pairs=len(all_bags),
        )
        call("halo_layout", layout)
        self._read.clear()

    def _given(self, x: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Address:
        if x.shape != shape:
            refuse(x)
        self._read.append(x := x.detach().to(dtype).contiguous())
        return address(x, dtype)

    def _room(self, count: int) -> Address:
        """For so many values of 32 bits."""
        self._held.append(room := torch.empty(count, dtype=torch.int32, device="cpu"))
        return room.data_ptr()
