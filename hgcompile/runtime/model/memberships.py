"""What a node's first state is told of the derived rows that it is in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..checks import check_names
from ..graph.base import BaseGraph, GraphLike
from ..graph.plans import rows_at
from ..graph.sparse import added
from ..kernels.choice import back_end
from ..patterns import Cycles
from ..swaps import positions
from .features import Projection
from .inputs import degrees_of


class Place(NamedTuple):
    """A slot, or an unordered group, of a derived type."""

    edge: str
    slots: Sequence[int]
    source: str  # The type whose features a row stands for: its own, or for a side its ring.
    channels: int


class Memberships(nn.Module):
    """For each node type among `types`: a linear map of `log(1 + s)`, where `s` has the number of
    a node's derived rows and the sum of their features, such as its rings of each length."""

    def __init__(
        self,
        graph_class: type[BaseGraph],
        in_channels: Mapping[str, int],
        width: int,
        *,
        types: Iterable[str],
    ) -> None:
        super().__init__()
        self.graph_class, wanted = graph_class, set(types)
        self.places: dict[str, list[Place]] = {}
        for edge in sorted(graph_class.derived.keys() & graph_class.edge_types.keys()):
            slots = graph_class.edge_types[edge]
            source = slots[0] if isinstance(graph_class.derived[edge], Cycles) else edge
            for group in positions(len(slots), graph_class.unordered.get(edge, ())):
                if (node := slots[group[0]]) in wanted and node != source:
                    place = Place(edge, group, source, in_channels.get(source, 0))
                    self.places.setdefault(node, []).append(place)
        self.maps = nn.ModuleList(
            Projection("memberships", sum(1 + place.channels for place in places), width, 0.0)
            for places in self.places.values()
        )

    def forward(self, x_dict: Mapping[str, Any], graph: GraphLike) -> dict[str, Tensor]:
        plan, h = self.graph_class.tensors_for(graph), {}
        for (node, places), linear in zip(self.places.items(), self.maps, strict=True):
            check_names(
                "x_dict", x_dict, needed=[p.source for p in places if p.channels], known=x_dict
            )
            nodes = plan[f"batch:{node}"].shape[0]
            sums = torch.cat([_sums(place, x_dict, plan, nodes) for place in places], dim=1)
            h[node] = back_end(plan).first_states(
                lambda rows, x, linear=linear: linear(x, rows), nodes, sums.log1p(), keep=False
            )
        return h


def _sums(
    place: Place, x_dict: Mapping[str, Any], plan: Mapping[str, Tensor], nodes: int
) -> Tensor:
    """`[nodes, 1 + channels]`. A sample's mean stands for that of all the node's rows."""
    edge, slots, source, channels = place
    index, counts = plan[f"edges:{edge}"], degrees_of(plan, edge, slots, nodes)[:, None].float()
    rows, counts = (slice(0, index.shape[1]), counts) if source == edge else (index[0], counts / 2)
    if not channels:
        return counts
    count = index.shape[1] if source == edge else plan[f"batch:{source}"].shape[0]
    shape = x_dict[source].shape
    if len(shape) != 2 or shape[0] != count or shape[1] != channels:
        raise ValueError(
            f"x_dict[{source!r}] has shape {list(shape)}; expected {[count, channels]}, as "
            "graph.derived_features() gives"
        )
    x = x_dict[source][rows].float()
    total = x.new_zeros(nodes, x.shape[1])
    for slot in slots:
        total = added(total, index[slot], x)
    means = total / rows_at(plan, edge, slots, nodes).clamp(min=1)[:, None]
    if f"reads:{edge}:{slots[0]}" in plan:  # An example's copy of a node has its original's rows.
        means = means.index_select(0, plan[f"reads:{edge}:{slots[0]}"])
    return torch.cat([counts, counts * means], dim=1)
