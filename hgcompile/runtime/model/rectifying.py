"""Has a layer apply ReLU and a residual while it writes an edge type's rows.

Edge states are a model's largest tensors, and a pass of their own would be a third of its time.
"""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from ..graph.base import GraphLike
from ..graph.plans import Keys, Plan
from ..kernels import native
from ..kernels.native.layers import rectified
from ..layers.base import Layer


class _Tensors(dict[str, Tensor]):
    """A graph's tensors, which bring their own back end."""

    kernels: Any


def rectifying(layer: Layer, graph: GraphLike, residuals: Mapping[str, Tensor | None]) -> GraphLike:
    """`graph`, on which `layer` gives `residual + relu(y)` for each type of `residuals`."""
    tensors = _Tensors(layer.graph_class.tensors_for(graph, layer.wiring))
    plan = Plan(layer.wiring, tensors)

    def spread(messages: Sequence[Tensor], keys: Keys, onto: Any) -> Tensor:
        for name, residual in residuals.items():
            if keys is plan.targets[name]:
                return rectified(messages, keys, onto, residual)
        return native.spread(messages, keys, onto)

    changed = {"layer_plan": lambda *_: plan, "spread": spread}
    tensors.kernels = SimpleNamespace(**vars(native) | changed)
    return tensors


def is_hooked(layer: nn.Module) -> bool:
    """A hook must see the layer's own inputs and outputs."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(layer, kind, True) for kind in kinds)
