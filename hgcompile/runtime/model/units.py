"""The units of a number to predict."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Labels = TypeVar("Labels", Tensor, Tensor | None)
NO_FLOOR = -3e38  # Finite, so that it survives the averaging of weights.


class Units(nn.Module):
    """Converts between the units of the numbers to predict and the standard ones used inside.

    Numbers such as 1,700,000,000 + i differ in digits that float32 lacks. For those, `center` is
    float64, and so are the labels that come in and the answers that go out.
    """

    center: Tensor
    scale: Tensor
    floor: Tensor  # Outside training, no answer is lower.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("floor", torch.tensor(NO_FLOOR))

    def standard(self, labels: Labels) -> Labels:
        if labels is None:
            return None
        scores = (labels[:, :-1] - self.center) / self.scale
        return torch.cat([scores, labels[:, -1:]], dim=1).to(self.scale.dtype)

    def original(self, y: Tensor) -> Tensor:
        y = (y * self.scale).to(self.center.dtype) + self.center
        return y if self.training else torch.maximum(y, self.floor)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if f"{prefix}center" in state_dict:  # Earlier weights had no floor.
            state_dict.setdefault(f"{prefix}floor", torch.tensor(NO_FLOOR))
        for name, own in list(self.named_buffers()):  # They may be float64, or one for each number.
            if (stored := state_dict.get(prefix + name)) is not None:
                dtype = stored.dtype if stored.dtype == torch.float64 and name == "center" else None
                setattr(self, name, own.new_empty(stored.shape, dtype=dtype))
        super()._load_from_state_dict(state_dict, prefix, *args)
