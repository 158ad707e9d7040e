"""Plans for matched carriers: the keys at which a contraction and an expansion meet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..wiring import Carrier, Wiring
from .keying import Keyer, Keying
from .plans import named_sizes, operator_grid
from .sparse import Sparse, starts_of
from .tiles import tile


def plan_matches(wiring: Wiring, keyer: Keyer) -> dict[str, Tensor]:
    plans: dict[str, Tensor] = {}
    for carrier, name in wiring.matches.items():
        if f"{name}.operator" not in keyer.tensors:
            plans |= _matches(keyer, wiring.carriers[carrier], name)
    return plans


def _matches(keyer: Keyer, carrier: Carrier, name: str) -> dict[str, Tensor]:
    sources = [keyer.keying(view, True) for view in carrier.contractions]
    targets = [keyer.keying(view, True) for view in carrier.expansions]
    source_view, target_view = _view_of_key(sources), _view_of_key(targets)
    numbers, count = keyer.numbered([*carrier.contractions, *carrier.expansions])
    left, right = torch.cat([*numbers]).split([len(source_view), len(target_view)])
    source, target = _join(left, right, count)

    operator = operator_grid(carrier).to(keyer.device)[source_view[source], target_view[target]]
    present = operator >= 0
    tiling = tile(operator[present])
    results = Sparse.build(target[present], tiling.place, (len(target_view), tiling.places))
    return {
        f"{name}.operator": tiling.matrix,
        f"{name}.source": tiling.arrange(source[present]),
        **results.named(name),
        **named_sizes(name, targets),
    }


def _view_of_key(keyings: Sequence[Keying]) -> Tensor:
    return torch.repeat_interleave(keyings[0].key.new_tensor([k.size for k in keyings]))


def _join(left: Tensor, right: Tensor, values: int) -> tuple[Tensor, Tensor]:
    """Every pair of positions `(i, j)` with `left[i] == right[j]`."""
    counts = torch.bincount(right, minlength=values)
    partners = counts[left]
    i = torch.repeat_interleave(partners)
    nth = torch.arange(len(i), device=i.device) - starts_of(partners)[i]
    return i, right.argsort(stable=True)[starts_of(counts)[left[i]] + nth]
