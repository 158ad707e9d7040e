"""A generated `Model`, evaluated exactly with no edge's state in memory beyond one block."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hgcompile.data.dataset import Matrix
from hgcompile.training.sampling.rows import Index, Rows, stored
from hgcompile.training.sampling.streamed_layers import Half, Keying, StreamedHalo, StreamedLayer
from hgcompile.training.visible import Visible


class Streamed:
    """Runs the model's own `encode` or `forward`, on `Rows` and on the CPU.

    `tensor_of` turns rows of features into a tensor. `known` has the model's keywords.
    """

    def __init__(
        self,
        model: Any,
        graph_class: Any,
        visible: Visible,
        tensor_of: Callable[[Matrix], Tensor],
        known: Mapping[str, Any],
    ) -> None:
        self.original, self.known = model, known
        self.keying = Keying(visible)
        self.graph = graph_class(visible.num_nodes)  # The stand-ins know the edges.
        is_on_host = all(weight.is_cpu for weight in model.parameters())
        self.model = copy(model) if is_on_host else deepcopy(model).cpu()
        self.layers: dict[str, StreamedLayer] = {}
        for name, part in self.model.named_children():
            if hasattr(part, "operator_state"):
                vars(self.model)[name] = self.layers[name] = StreamedLayer(part, self.keying)
            elif hasattr(part, "compatibility_state"):
                vars(self.model)[name] = StreamedHalo(part, self.keying)
            elif name == "inputs":
                vars(self.model)[name] = _Inputs(part, self.keying, tensor_of)

    def encode(self) -> dict[str, Rows]:
        z: dict[str, Rows] = self.model.encode({}, self.graph, **self.known)
        return z

    def forward(self, x_dict: Mapping[str, Tensor]) -> Rows:
        """Only a model without `inputs` reads `x_dict`."""
        y: Rows = self.model.forward(x_dict, self.graph, **self.known)
        return y

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """After `encode`: within this, the model's pool-everything operators read what they pooled
        here, whatever graph they are given."""
        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                if layer.pooled:
                    mix = getattr(self.original, name).via_graph
                    views, device = mix.carrier.contractions, next(mix.parameters()).device
                    pooled = tuple(layer.pooled[Half.of(v.type, v.slots)].to(device) for v in views)
                    hooks.enter_context(mix.register_forward_pre_hook(partial(_replace, pooled)))
            del self.model, self.layers
            yield


def _replace(pooled: tuple[Tensor, ...], module: object, args: object) -> tuple[Tensor, ...]:
    return pooled


class _Inputs:
    """Takes the place of a model's `inputs`."""

    def __init__(self, inputs: Any, keying: Keying, tensor_of: Callable[[Matrix], Tensor]) -> None:
        self.parts, self.keying, self.tensor_of = inputs.parts, keying, tensor_of

    def __call__(
        self, x_dict: object, graph: object, labels: Tensor | None, ids: Mapping[str, Tensor] | None
    ) -> dict[str, Rows]:
        states = {}
        for part in self.parts:
            own_labels = None if part.labels is None else labels
            compute = partial(self._block, part, own_labels, (ids or {}).get(part.name))
            state = Rows(self.keying.counts[part.name], compute)
            if part.name not in self.keying.edges:
                state = Rows(len(state), stored(state).__getitem__)
            states[part.name] = state
        return states

    def _block(self, part: Any, labels: Tensor | None, ids: Tensor | None, rows: Index) -> Tensor:
        rows = torch.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        visible, x = self.keying.visible, None
        if part.features is not None:
            kept, numbers = visible.kept.get(part.name), rows.numpy()
            x = visible.dataset.features[part.name][numbers if kept is None else kept[numbers]]
        ends = () if part.degrees is None else part.ends
        state: Tensor = part(
            {f"degrees:{edge}:{slot}": self.keying.degree(edge, slot)[rows] for edge, slot in ends},
            len(rows),
            None if x is None else self.tensor_of(x),
            None if labels is None else labels[rows],
            None if ids is None else ids[rows],
        )
        return state
