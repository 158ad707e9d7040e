"""Indices and masks that a module holds, out of reach of weight averaging."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

_DIGITS = (1, 2**8, 2**16, 2**24)


class Indexed(nn.Module):
    """A module with whole numbers that follow it from device to device, as buffers do.

    They are no buffers because `AveragedModel(use_buffers=True)` would average them in floating
    point and cut off the fraction, which turns 3 into 2.
    """

    def __init__(self) -> None:
        super().__init__()
        self._is_saved: dict[str, bool] = {}

    def register_index(self, name: str, index: Tensor | None, *, persistent: bool = False) -> None:
        """Like `register_buffer`. A persistent index is a vector, of numbers from 0."""
        self._is_saved[name] = persistent
        setattr(self, name, index)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name in self._is_saved:
            if (index := getattr(self, name)) is not None:
                setattr(self, name, fn(index))
        super()._apply(fn, recurse)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """In digits of base 256, as floats: those survive a mean, and a cast to half precision."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in filter(self._is_saved.get, self._is_saved):
            index = getattr(self, name)
            destination[prefix + name] = (index[:, None] // index.new_tensor(_DIGITS) % 256).float()

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for name in filter(self._is_saved.get, self._is_saved):
            own, stored = getattr(self, name), state_dict.pop(prefix + name, None)
            if stored is None:
                missing_keys.append(prefix + name)
                continue
            index = stored.round().long()
            if len(stored) != len(own) or ((stored - index).abs() > 0.01).any():
                error_msgs.append(
                    f"{prefix}{name} is not {len(own)} whole numbers; a mean of weights needs "
                    "models that read the same columns"
                )
                continue
            if index.dim() == 2:
                index = (index * index.new_tensor(_DIGITS)).sum(1)
            setattr(self, name, index if own.is_meta else index.to(own.device))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
