"""The norm of a model that pools by sums, whose states would otherwise grow with the degrees."""

from typing import Any

from torch import Tensor, nn


class SumNorm(nn.LayerNorm):
    """Layer norm. Loading weights that were trained without it turns it off."""

    def forward(self, x: Tensor) -> Tensor:
        return x if self.weight is None else super().forward(x)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if f"{prefix}weight" not in state_dict:
            self.register_parameter("weight", None)
            self.register_parameter("bias", None)
        super()._load_from_state_dict(state_dict, prefix, *args)
