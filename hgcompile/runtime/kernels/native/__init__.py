"""The primitives of `plain` as fused C kernels, for float32 on a CPU."""

from .. import plain
from .halo import step, steps
from .layers import mix, mix_matched, pool, spread
from .sorting import sorted_bags
from .tensors import suits
from .times import running, taken

layer_plan, halo_plan, first_states = plain.layer_plan, plain.halo_plan, plain.first_states
__all__ = [
    "mix",
    "mix_matched",
    "pool",
    "running",
    "sorted_bags",
    "spread",
    "step",
    "steps",
    "suits",
    "taken",
]
