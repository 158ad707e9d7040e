"""What every generated layer shares: its weights, their start, and their names as operators."""

from collections import Counter
from collections.abc import Iterator, Mapping
from string import ascii_lowercase
from typing import ClassVar

import torch
from torch import Tensor, nn

from ..checks import as_count
from ..graph.base import GraphLike
from ..kernels.choice import back_end
from ..module import Channels, SchemaModule, copy_state
from ..views import signature
from ..wiring import WHOLE_GRAPH, Wiring
from .primitives import Primitives
from .weights import DenseMix, GraphMix, Mix

POOLS = ("sum", "mean", "max")

# (source, target, signature). A bias has no source, and a readout's operators have no target.
OperatorKey = tuple[str | None, str | None, str]


class Layer(SchemaModule):
    wiring: ClassVar[Wiring]

    def __init__(
        self, in_channels: Channels, out_channels: Channels, pool: str, bias: bool, rank: int | None
    ) -> None:
        if pool not in POOLS:
            raise ValueError(f"pool is {pool!r}; use 'sum', 'mean' or 'max'")
        if WHOLE_GRAPH.type in self.wiring.targets and isinstance(out_channels, Mapping):
            raise ValueError("out_channels of a readout is one number")
        ins = self.widths_of("in_channels", in_channels, self.wiring.sources)
        outs = self.widths_of("out_channels", out_channels, self.wiring.targets)
        super().__init__(ins, outs)
        self.in_channels = ins
        self.out_channels = outs
        self.pool = pool
        self.rank = None if rank is None else as_count("rank", rank, least=1)
        self._has_bias = bias

    def extra_repr(self) -> str:
        return f"pool={self.pool!r}"

    def reset_parameters(self) -> None:
        """Scale each weight by the whole fan-in of its target.

        Operators that pool everything start at 0 (except in a readout, which has no others): they
        are most of a layer, and at random they drown what tells one row from another.
        """
        is_readout = WHOLE_GRAPH.type in self.wiring.targets
        active = [mix for mix in self._mixes() if mix.carrier.nodes or is_readout]
        fan_in = Counter({name: self.in_channels[name] for name in self.wiring.identities})
        for mix in active:
            for view, channels in zip(mix.carrier.expansions, mix.fan_ins(), strict=True):
                fan_in[view.type] += channels
        deviation = {name: max(fan_in[name], 1) ** -0.5 for name in self.out_channels}
        for mix in self._mixes():
            mix.reset([deviation[view.type] * (mix in active) for view in mix.carrier.expansions])
        for name, attribute in self.wiring.identities.items():
            bound = 3**0.5 * deviation[name]
            nn.init.uniform_(getattr(self, attribute), -bound, bound)

    def operator_state(self) -> dict[OperatorKey, Tensor]:
        """A copy of each operator's `[in, out]` weight and of each `[out]` bias."""
        return {
            key: weight.clone(memory_format=torch.contiguous_format)
            for key, weight in self._weights()
        }

    def load_operator_state(self, state: Mapping[OperatorKey, Tensor]) -> None:
        """Set the operators and biases that `state` names, and leave the rest."""
        if self.rank is not None:
            raise ValueError("a layer with a rank shares factors between operators; use state_dict")
        copy_state(dict(self._weights()), state)

    def bind(
        self, x_dict: Mapping[str, Tensor], graph: GraphLike
    ) -> tuple[dict[str, Tensor], Primitives]:
        """The checked inputs, and `pool`, `mix` and `spread` for this layer on `graph`."""
        tensors = self.graph_class.tensors_for(graph, self.wiring)
        x = self.checked("x_dict", x_dict, self.in_channels, tensors)
        return x, Primitives(self, back_end(tensors, x.values()), tensors)

    def _mix(self, name: str, kind: type[Mix] = DenseMix) -> Mix:
        carrier = self.wiring.carriers[name]
        if not carrier.nodes:
            return GraphMix(carrier, self.in_channels, self.out_channels, self.rank, self._has_bias)
        return kind(carrier, self.in_channels, self.out_channels, self.rank)

    def _identity(self, name: str) -> nn.Parameter:
        return nn.Parameter(torch.empty(self.in_channels[name], self.out_channels[name]))

    def _mixes(self) -> list[Mix]:
        return [getattr(self, name) for name in self.wiring.carriers]

    def _weights(self) -> Iterator[tuple[OperatorKey, Tensor]]:
        for name, attribute in self.wiring.identities.items():
            letters = ascii_lowercase[: len(self.graph_class.edge_types[name])]
            yield (name, name, f"{letters}->{letters}"), getattr(self, attribute).detach()
        for mix in self._mixes():
            sources, targets = mix.carrier.contractions, mix.carrier.expansions
            for i, j, weight in mix.blocks():
                source, target = sources[i], targets[j]
                yield (source.type, target.type or None, signature(source, target)), weight
            if isinstance(mix, GraphMix) and mix.bias is not None:
                for target, bias in zip(targets, mix.bias.detach().split(mix.outs), strict=True):
                    yield (None, target.type or None, target.as_expansion), bias
