"""What layers and HALO share: checks of their input, and checkpoints that know their schema."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from .checks import as_count, check_names
from .graph.base import BaseGraph

Channels = int | Mapping[str, int]
RowWeights = Mapping[str, Tensor] | None  # For some edge types, `[rows]`.
Key = TypeVar("Key")


class Fact(NamedTuple):
    """Whole numbers that describe a module."""

    numbers: list[int]
    otherwise: str  # Where a `state_dict` with other numbers came from.

    def agrees_with(self, stored: Tensor) -> bool:
        """Up to the rounding of a weighted mean, or of a cast to half precision."""
        expected = torch.tensor(self.numbers, device=stored.device).to(stored.dtype)
        return stored.shape == expected.shape and bool(((stored - expected).abs() < 0.1).all())


class SchemaModule(nn.Module):
    """A module of one schema. It refuses a `state_dict` that would mean something else in it.

    Fused weights have the same shapes under many schemas, so loading by shape alone could move
    weights between relations in silence.
    """

    graph_class: ClassVar[type[BaseGraph]]

    def __init__(self, *widths: Mapping[str, int]) -> None:
        super().__init__()
        self._widths = [width for by_type in widths for width in by_type.values()]

    def _facts(self) -> dict[str, Fact]:
        """What a `state_dict` says of its module, beside the weights."""
        return {
            "fingerprint": Fact(list(self.graph_class.fingerprint.encode()), "another schema"),
            "widths": Fact(self._widths, "a module of other widths"),
        }

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Facts are no buffers, which `to_empty` would change, and floats, which have a mean."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, fact in self._facts().items():
            destination[prefix + name] = torch.tensor(fact.numbers, device="cpu").float()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, fact in self._facts().items():
            stored = state_dict.pop(prefix + name, None)
            if stored is not None and not fact.agrees_with(stored):
                raise RuntimeError(
                    f"this state_dict was saved from {fact.otherwise} ({prefix}{name} differs); "
                    "carry weights over with operator_state() or compatibility_state()"
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @classmethod
    def widths_of(cls, what: str, channels: Channels, types: Iterable[str]) -> dict[str, int]:
        if isinstance(channels, Mapping):
            check_names(what, channels, needed=types, known=cls.graph_class.slots())
        widths = {t: channels[t] if isinstance(channels, Mapping) else channels for t in types}
        return {name: as_count(f"{what} of {name!r}", width) for name, width in widths.items()}

    def checked(
        self,
        what: str,
        x_dict: Mapping[str, Tensor],
        widths: Mapping[str, int],
        tensors: Mapping[str, Tensor],
    ) -> dict[str, Tensor]:
        """The entries of `x_dict` that `widths` names, once their shapes agree with the graph."""
        for name in self.graph_class.derived:  # One with no channels may be left out.
            if widths.get(name) == 0 and name not in x_dict:
                index = tensors[f"edges:{name}" if f"edges:{name}" in tensors else f"batch:{name}"]
                like = next((x_dict[n] for n in widths if n in x_dict), index.float())
                x_dict = {**x_dict, name: torch.as_tensor(like).new_zeros(index.shape[-1], 0)}
        check_names(what, x_dict, needed=widths, known=self.graph_class.slots())
        found = {name: x_dict[name] for name in widths}
        for name, width in widths.items():
            x = x_dict[name]
            kind = "batch" if name in self.graph_class.node_types else "edges"
            rows = tensors[f"{kind}:{name}"].shape[-1]
            if not torch.overrides.is_tensor_like(x):
                raise TypeError(f"{what}[{name!r}] is a {type(x).__name__}; give a tensor")
            if x.layout != torch.strided:
                raise ValueError(f"{what}[{name!r}] is sparse; project it to dense channels first")
            if not x.is_floating_point():
                raise ValueError(
                    f"{what}[{name!r}] has dtype {x.dtype}; give floating-point values"
                )
            if x.dim() == 2 and x.shape[1] != width and x.shape[0] == rows == 0:
                found[name] = x.new_zeros(0, width)  # Data that lacks a type shows no width for it.
            elif x.dim() != 2 or x.shape[0] != rows or x.shape[1] != width:
                raise ValueError(
                    f"{what}[{name!r}] has shape {list(x.shape)}; expected [{rows}, {width}]: "
                    "the graph's rows of that type, and its channels"
                )
        first, *others = widths
        for name in others:
            dtype, expected = x_dict[name].dtype, x_dict[first].dtype
            if dtype != expected and not torch.is_autocast_enabled(x_dict[name].device.type):
                raise ValueError(
                    f"{what}[{name!r}] has dtype {dtype} and {what}[{first!r}] has {expected}; "
                    "give all the module's dtype"
                )
        return found

    def checked_weights(
        self, row_weights: RowWeights, tensors: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        if row_weights is None:
            return {}
        if not isinstance(row_weights, Mapping):
            raise TypeError("row_weights is no mapping; give {edge type: tensor}")
        check_names("row_weights", row_weights, needed=(), known=self.graph_class.edge_types)
        for name, weights in row_weights.items():
            what, rows = f"row_weights[{name!r}]", tensors[f"edges:{name}"].shape[1]
            if not isinstance(weights, Tensor):
                raise TypeError(f"{what} is a {type(weights).__name__}; give a tensor")
            if weights.dim() != 1 or weights.shape[0] != rows:
                raise ValueError(
                    f"{what} has shape {list(weights.shape)}; expected [{rows}]: one for each row"
                )
        return dict(row_weights)


@torch.no_grad()
def copy_state(weights: Mapping[Key, Tensor], state: Mapping[Key, Tensor]) -> None:
    """Copy `state` into `weights`: all of it or, if an entry does not fit, none."""
    values = {}
    for key, value in state.items():
        if key not in weights:
            raise KeyError(f"this module has no weight {key!r}")
        values[key] = torch.as_tensor(value, dtype=weights[key].dtype)
        if values[key].shape != weights[key].shape:
            raise ValueError(
                f"{key!r} has shape {list(values[key].shape)}; expected {list(weights[key].shape)}"
            )
    for key, value in values.items():
        weights[key].copy_(value)
