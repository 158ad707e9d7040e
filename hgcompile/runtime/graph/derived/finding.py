"""All derived types of a graph, as further entries of its flat tensors.

Beside its rows, `tally:<type>` has each row's number of matches, or each ring's length.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...patterns import SHORTEST_CYCLE, Match, Pattern
from ...swaps import Groups
from ..keying import Keyer
from .cycles import find_cycles
from .joins import Join

MAX_ROWS = 20_000_000  # Partial matches count too.


def add_derived(
    tensors: dict[str, Tensor],
    slots: Mapping[str, tuple[str, ...]],
    unordered: Mapping[str, Groups],
    patterns: Mapping[str, Pattern],
    limit: int = MAX_ROWS,
) -> None:
    """`patterns` has each type after those that it needs. A match with timed rows gets times."""
    keyer = Keyer(slots, tensors)
    for name, pattern in patterns.items():
        if isinstance(pattern, Match):
            found = Join(name, pattern, unordered.get(name, ()), keyer).run(limit)
            tensors[f"edges:{name}"], tensors[f"tally:{name}"] = found.rows, found.counts
            if found.times is not None:
                tensors[f"times:{name}"] = found.times
        elif (ring := slots[name][0]) != name:
            rings = find_cycles(name, pattern, keyer, limit)
            tensors[f"batch:{ring}"], tensors[f"tally:{ring}"] = rings.graph, rings.lengths
            tensors[f"edges:{name}"] = rings.sides


def features_of(
    tensors: Mapping[str, Tensor], patterns: Mapping[str, Pattern], dtype: torch.dtype
) -> dict[str, Tensor]:
    """A type with no tally has no channel."""
    features = {}
    for name, pattern in patterns.items():
        tally = tensors.get(f"tally:{name}")
        if tally is None:
            rows = tensors[f"edges:{name}"]
            features[name] = rows.new_zeros(rows.shape[1], 0, dtype=dtype)
        elif isinstance(pattern, Match):
            wide = torch.promote_types(dtype, torch.float32)
            features[name] = tally.to(wide).log().to(dtype)[:, None]
        else:
            lengths = torch.arange(SHORTEST_CYCLE, pattern.longest + 1, device=tally.device)
            features[name] = (tally[:, None] == lengths).to(dtype)
    return features
