"""A generated `Model` on the blockwise back end: exact, with no edge's state held whole."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

from torch import Tensor

from hgcompile.runtime.kernels.blockwise import Blocks
from hgcompile.runtime.kernels.rows import Index, Rows, numbers
from hgcompile.training.context.tensors import as_tensor, viewed
from hgcompile.training.context.visible import Visible


class Streamed:
    """Runs the model's own `encode` or `forward`, on `Rows` and on the CPU.

    `known` has the model's keywords.
    """

    def __init__(
        self, model: Any, graph_class: Any, visible: Visible, known: Mapping[str, Any]
    ) -> None:
        self.known = known
        is_on_host = all(weight.is_cpu for weight in model.parameters())
        self.model = model if is_on_host else deepcopy(model).cpu()
        self.graph = _blocks(graph_class, visible)

        def features(name: str, rows: Index) -> Tensor:
            kept, some = visible.kept.get(name), numbers(rows).numpy()
            return as_tensor(visible.dataset.features[name][some if kept is None else kept[some]])

        self.x_dict = {
            name: Rows(visible.count(name), partial(features, name))
            for name in visible.dataset.features
        }

    def encode(self) -> dict[str, Rows]:
        z: dict[str, Rows] = self.model.encode(self.x_dict, self.graph, **self.known)
        return z

    def forward(self, whole: Mapping[str, Tensor]) -> Rows:
        """`whole` has any features that the model needs all at once."""
        y: Rows = self.model({**self.x_dict, **whole}, self.graph, **self.known)
        return y

    def pooled(self) -> dict[str, tuple[Tensor, ...]]:
        """What the operators that pool everything read, by the name of their module."""
        found: dict[str, tuple[Tensor, ...]] = {}
        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                if name.endswith(".via_graph"):
                    hooks.enter_context(
                        module.register_forward_pre_hook(partial(_keep, found, name))
                    )
            self.encode()
        return found


@contextmanager
def pinned(model: Any, pooled: Mapping[str, tuple[Tensor, ...]]) -> Iterator[None]:
    """Within this, the operators that pool everything read `pooled`, on whatever graph."""
    with ExitStack() as hooks:
        for name, parts in pooled.items():
            mix = model.get_submodule(name)
            parts = tuple(part.to(next(mix.parameters()).device) for part in parts)
            hooks.enter_context(mix.register_forward_pre_hook(partial(_replace, parts)))
        yield


def _blocks(graph_class: Any, visible: Visible) -> Blocks:
    """The edges are checked already, and may lie in a file, so they go in without a copy."""
    if visible.causal is not None:
        return Blocks(graph_class.slots(), graph_class.tensors_for(visible.causal))
    batch = {name: viewed(graph) for name, graph in visible.batch.items()} or None
    nodes = graph_class(visible.num_nodes, batch=batch, num_graphs=visible.num_graphs)
    edges = {f"edges:{name}": viewed(index) for name, index in visible.edge_index.items()}
    return Blocks(graph_class.slots(), {**graph_class.tensors_for(nodes), **edges})


def _keep(found: dict[str, Any], name: str, module: object, parts: tuple[Tensor, ...]) -> None:
    found[name] = parts


def _replace(parts: tuple[Tensor, ...], module: object, args: object) -> tuple[Tensor, ...]:
    return parts
