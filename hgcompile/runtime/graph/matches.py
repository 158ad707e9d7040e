"""Plans for matched carriers: the keys at which a contraction and an expansion meet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..wiring import Carrier, Wiring
from .as_of import latest_keys
from .keying import Keyer, Keying
from .plans import named_sizes, operator_grid
from .sparse import Sparse, equal_pairs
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
    source, target = (_as_of if keyer.is_timed else _equal)(keyer, carrier)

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


def _equal(keyer: Keyer, carrier: Carrier) -> tuple[Tensor, Tensor]:
    """Each match, as a key of the stacked contractions and one of the stacked expansions."""
    numbers = keyer.numbered([*carrier.contractions, *carrier.expansions])
    count = len(carrier.contractions)
    ascending, order = torch.cat([*numbers[count:]]).sort(stable=True)
    source, place = equal_pairs(ascending, torch.cat([*numbers[:count]]))
    return source, order[place]


def _as_of(keyer: Keyer, carrier: Carrier) -> tuple[Tensor, Tensor]:
    sources, targets, first = [], [], 0
    for view, found in zip(carrier.contractions, latest_keys(keyer, carrier), strict=True):
        targets.append((found >= 0).nonzero()[:, 0])
        sources.append(found[targets[-1]] + first)
        first += keyer.keying(view, True).size
    return torch.cat(sources), torch.cat(targets)
