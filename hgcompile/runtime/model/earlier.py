"""Weights of a link model that were saved with the independent decoder, the default of old."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from .tuples import TupleHead


class EarlierHead(TupleHead):
    """A `TupleHead` that is called as a `ProductHead` is."""

    def states(self, z: Mapping[str, Tensor], *unused: object) -> dict[str, Tensor]:
        return {name: z[name] for name in (*self.slots, *self.pooled)}


def accept_earlier_weights(model: nn.Module, *args: Any, **options: Any) -> None:
    """Loading such weights will replace `model.head` by a `TupleHead` with these arguments."""
    model.register_load_state_dict_pre_hook(partial(_replace_head, args, options))


def _replace_head(
    args: Any, options: Any, model: Any, state: Mapping[str, Tensor], prefix: str, *unused: object
) -> None:
    if f"{prefix}head.direct.weight" in state and not isinstance(model.head, EarlierHead):
        like = next(model.head.parameters())
        model.head = EarlierHead(*args, **options).to(like).train(model.training)
