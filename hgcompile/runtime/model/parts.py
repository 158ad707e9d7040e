"""What stands between a model's equivariant layers."""

from collections.abc import Collection, Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels import native
from ..kernels.native.model import activated
from .features import dropped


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

    def forward(
        self,
        h: Mapping[str, Tensor],
        drop: Drop | None = None,
        onto: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Then comes `drop`, and last each type's state in `onto` is added, if there is one."""
        h = {name: norm(h[name]) for name, norm in zip(self.types, self.norms, strict=True)}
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
