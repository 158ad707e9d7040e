"""The `train` section of a blueprint: hyperparameters and their defaults."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Settings:
    model: Literal["ehgn", "halo"] = "ehgn"
    width: int = 64
    seed: int = 0
