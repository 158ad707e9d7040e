"""What stands between a model's equivariant layers."""

from collections.abc import Collection, Mapping
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from ..graph.base import GraphLike
from ..kernels import native
from ..kernels.choice import back_end
from ..kernels.native.model import activated
from ..layers.base import Layer
from .features import dropped
from .rectifying import is_hooked, rectifying


class RowNorm(nn.BatchNorm1d):
    """Batch norm over the stored rows of a type, which may be too few to have a spread."""

    def forward(self, x: Tensor) -> Tensor:
        fitting = self.training and x.shape[0] > 1
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, fitting)


class Drop(nn.Module):
    """Dropout on single entries of node states, or on whole channels of every state."""

    def __init__(self, rate: float, *, by: str, node_types: Collection[str]) -> None:
        super().__init__()
        self.rate = rate
        self.by = by
        self.node_types = tuple(node_types)

    def extra_repr(self) -> str:
        return f"{self.rate}, by={self.by!r}"

    def forward(self, h: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self.by == "channel" and self.training and self.rate:
            return {name: x * F.dropout(x.new_ones(x.shape[1]), self.rate) for name, x in h.items()}
        return {
            name: dropped(x, self.rate, True) if self.rate_of(name) else x for name, x in h.items()
        }

    def rate_of(self, name: str) -> float:
        """The share of a type's single entries that it drops now."""
        is_dropped = self.training and self.by == "entry" and name in self.node_types
        return self.rate if is_dropped else 0.0


class Activate(nn.Module):
    """A norm for each type, then the nonlinearity."""

    def __init__(
        self,
        channels: Mapping[str, int],
        activation: type[nn.Module],
        norm: type[nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        self.types = tuple(channels)
        self.norms = nn.ModuleList(norm(width) for width in channels.values())
        self.activation = activation()

    def of(
        self,
        layer: Layer,
        h: Mapping[str, Tensor],
        graph: GraphLike,
        drop: Drop | None = None,
        residual: Literal["before", "after"] | None = None,
    ) -> dict[str, Tensor]:
        """`drop(self(layer(h, graph)))`, with `h` added before the norm or after the dropout."""
        onto = h if residual == "after" else {}
        done = self._foldable(layer, h, graph, drop)
        done = [name for name in done if residual != "before" or name not in h]
        y = layer(h, rectifying(layer, graph, {n: onto.get(n) for n in done}) if done else graph)
        rest = {name: x for name, x in y.items() if name not in done}
        y |= self(plus(rest, h) if residual == "before" else rest, drop, onto)
        return {name: y[name] for name in self.types}

    def _foldable(
        self, layer: Layer, h: Mapping[str, Tensor], graph: GraphLike, drop: Drop | None
    ) -> list[str]:
        """The edge types whose ReLU and residual the layer can apply as it writes their rows."""
        is_relu = type(self.activation) is nn.ReLU and (drop is None or drop.by == "entry")
        tensors = layer.graph_class.tensors_for(graph)
        if not is_relu or back_end(tensors, h.values()) is not native or is_hooked(layer):
            return []
        pairs = zip(self.types, self.norms, strict=True)
        unnormed = [name for name, norm in pairs if type(norm) is nn.Identity]
        edges = layer.graph_class.edge_types
        return [name for name in unnormed if name in edges and name in layer.wiring.expanded]

    def forward(
        self,
        h: Mapping[str, Tensor],
        drop: Drop | None = None,
        onto: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Then comes `drop`, and last each type's state in `onto` is added, if there is one."""
        pairs = zip(self.types, self.norms, strict=True)
        h = {name: norm(h[name]) for name, norm in pairs if name in h}
        added = {name: onto[name] for name in h if onto is not None and name in onto}
        is_by_entry = drop is None or drop.by == "entry"
        if is_by_entry and native.suits([*h.values(), *added.values()]):  # All in one pass.
            is_relu = type(self.activation) is nn.ReLU
            return {
                name: activated(
                    x if is_relu else self.activation(x),
                    is_relu,
                    0.0 if drop is None else drop.rate_of(name),
                    added.get(name),
                )
                for name, x in h.items()
            }
        h = {name: self.activation(x) for name, x in h.items()}
        return plus(h if drop is None else drop(h), added)


def plus(h: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each state of `h`, plus that of the same type in `other` if there is one."""
    return {name: x + other[name] if name in other else x for name, x in h.items()}


def with_empty_edges(
    h: Mapping[str, Tensor], plan: Mapping[str, Tensor], edge_types: Collection[str]
) -> dict[str, Tensor]:
    """The node states, and a state of no channels for each edge type."""
    like = next(iter(h.values()))
    return {name: like.new_zeros(plan[f"edges:{name}"].shape[1], 0) for name in edge_types} | dict(
        h
    )
