"""The primitives of `plain` as fused C kernels, for float32 on a CPU."""

from .. import plain, tuned
from .halo import step, steps
from .layers import mix, mix_matched, pool, spread
from .sweeps import suits

layer_plan, halo_plan, first_states = plain.layer_plan, plain.halo_plan, plain.first_states
running, taken = tuned.running, tuned.taken
__all__ = ["mix", "mix_matched", "pool", "spread", "step", "steps", "suits"]
