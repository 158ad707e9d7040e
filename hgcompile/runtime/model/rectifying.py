"""Has a layer apply ReLU and a residual while it writes an edge type's rows.

Edge states are a model's largest tensors, and a pass of their own would be a third of its time.
"""

from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from ..graph.base import GraphLike
from ..graph.plans import Keys, Plan
from ..kernels import native
from ..kernels.choice import back_end
from ..kernels.native import layers
from ..layers.base import Layer

# For some types, the rate of dropout and the residual that follow a ReLU.
Endings = Mapping[str, tuple[float, Tensor | None]]


class _Tensors(dict[str, Tensor]):
    """A graph's tensors, which bring their own back end."""

    kernels: Any


def rectified(
    layer: Layer, h: Mapping[str, Tensor], graph: GraphLike, wanted: Endings
) -> tuple[dict[str, Tensor], Collection[str]]:
    """`layer(h, graph)`, and the types for which that is `residual + dropout(relu(y))` already."""
    edges = layer.graph_class.edge_types
    is_native = back_end(layer.graph_class.tensors_for(graph), h.values()) is native
    residuals = {
        name: residual
        for name, (rate, residual) in wanted.items()
        if is_native and not rate and name in edges and name in layer.wiring.expanded
    }
    return layer(h, _rectifying(layer, graph, residuals) if residuals else graph), residuals


def _rectifying(
    layer: Layer, graph: GraphLike, residuals: Mapping[str, Tensor | None]
) -> GraphLike:
    """`graph`, on which `layer` gives `residual + relu(y)` for each type of `residuals`."""
    tensors = _Tensors(layer.graph_class.tensors_for(graph, layer.wiring))
    plan = Plan(layer.wiring, tensors)

    def spread(messages: Sequence[Tensor], keys: Keys, onto: Any) -> Tensor:
        for name, residual in residuals.items():
            if keys is plan.targets[name]:
                return layers.rectified(messages, keys, onto, residual)
        return native.spread(messages, keys, onto)

    changed = {"layer_plan": lambda *_: plan, "spread": spread}
    tensors.kernels = SimpleNamespace(**vars(native) | changed)
    return tensors


def is_hooked(layer: nn.Module) -> bool:
    """A hook must see the layer's own inputs and outputs."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(layer, kind, True) for kind in kinds)
