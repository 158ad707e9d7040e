"""Fused C kernels, for float32 on a CPU."""

from .. import tuned
from .sorting import sorted_bags
from .tensors import suits

layer_plan, halo_plan, first_states = tuned.layer_plan, tuned.halo_plan, tuned.first_states
pool, mix, mix_matched, spread = tuned.pool, tuned.mix, tuned.mix_matched, tuned.spread
running, taken = tuned.running, tuned.taken
__all__ = ["sorted_bags", "suits"]
