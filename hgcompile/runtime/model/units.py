"""The units of a number to predict."""

import torch
from torch import Tensor, nn


class Units(nn.Module):
    """Converts between the units of a number to predict and the standard ones used inside."""

    center: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def standard(self, labels: Tensor | None) -> Tensor | None:
        if labels is None:
            return None
        return torch.cat([(labels[:, :-1] - self.center) / self.scale, labels[:, -1:]], dim=1)

    def original(self, y: Tensor) -> Tensor:
        return y * self.scale + self.center
