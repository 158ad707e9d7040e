"""What stands between a model's equivariant layers."""

from collections.abc import Collection, Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from .features import dropped
from .states import Deferred, States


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

    def forward(self, h: Mapping[str, Tensor]) -> States:
        if not self.training or not self.rate:
            return h if isinstance(h, States) else States(h)
        if self.by == "channel":
            return States(h).each(lambda x: x * F.dropout(x.new_ones(x.shape[1]), self.rate))
        if (deferred := Deferred.of(h)) is not None:
            return deferred.then(rates=dict.fromkeys(self.node_types, self.rate))
        nodes = {name: dropped(h[name], self.rate, True) for name in h if name in self.node_types}
        return States(h) | nodes


class Norms(nn.Module):
    """A norm for each type."""

    def __init__(self, channels: Mapping[str, int], norm: type[nn.Module]) -> None:
        super().__init__()
        self.types = tuple(channels)
        self.norms = nn.ModuleList(norm(width) for width in channels.values())

    def forward(self, h: Mapping[str, Tensor]) -> States:
        return States({n: norm(h[n]) for n, norm in zip(self.types, self.norms, strict=True)})


class Dense(nn.Module):
    """A linear map for each type, of each row by itself."""

    def __init__(self, channels: Mapping[str, int]) -> None:
        super().__init__()
        self.types = tuple(channels)
        self.maps = nn.ModuleList(nn.Linear(width, width) for width in channels.values())

    def forward(self, h: Mapping[str, Tensor]) -> States:
        return States({n: linear(h[n]) for n, linear in zip(self.types, self.maps, strict=True)})


def with_empty_edges(
    h: Mapping[str, Tensor], plan: Mapping[str, Tensor], edge_types: Collection[str]
) -> dict[str, Tensor]:
    """The node states, and a state of no channels for each edge type."""
    like = next(iter(h.values()))
    return {name: like.new_zeros(plan[f"edges:{name}"].shape[1], 0) for name in edge_types} | dict(
        h
    )
