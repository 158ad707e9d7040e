"""Index plans: all the sorting and joining that a layer needs, done once for each graph."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..swaps import peers
from ..wiring import Bundle, Carrier, Wiring
from .as_of import Run, dense_carriers
from .keying import Keyer, Keying, is_timed
from .sparse import Sparse, added


class Keys(NamedTuple):
    """Ties the rows of one type to its keys under several views, stacked view after view."""

    matrix: Sparse  # [keys, rows]
    counts: Tensor  # [keys, 1]: the rows with each key, and at least 1.
    sizes: list[int]  # The keys of each view.
    of_nodes: bool  # A node type's one view, which keys each node by its graph.
    weights: Tensor | None  # [keys, 1], in a sample: the rows that each of a key's stands for.


class Matches(NamedTuple):
    """Where a contraction and an expansion of one carrier have the same key, tiled by operator."""

    operator: Tensor  # [tiles]
    source: Tensor  # [tiles, height]: a key of the stacked contractions.
    target: Sparse  # [keys of the stacked expansions, tiles * height]
    sizes: list[int]  # The keys of each expansion.


class Plan:
    """One layer's plans for one graph, read from the graph's flat tensors.

    Sizes are kept as the shapes of tensors, so that an exported program follows them.
    """

    def __init__(self, wiring: Wiring, tensors: Mapping[str, Tensor]) -> None:
        self.num_graphs = tensors["graphs"].shape[0]
        self.sources = {t: _read_keys(tensors, b) for t, b in wiring.contracted.items()}
        self.targets = {t: _read_keys(tensors, b) for t, b in wiring.expanded.items()}
        self.matches = {
            carrier: Matches(
                tensors[f"{name}.operator"],
                tensors[f"{name}.source"],
                Sparse.read(tensors, name),
                _read_sizes(tensors, name, len(wiring.carriers[carrier].expansions)),
            )
            for carrier, name in wiring.matches.items()
        }
        # In a graph with times, by source type and by carrier that is not matched: see as_of.py.
        self.runs: dict[str, list[Run]] = {}
        self.as_of: dict[str, list[Tensor]] = {}
        if is_timed(tensors):
            for source, (name, views, _) in wiring.contracted.items():
                self.runs[source] = [
                    Run(tensors[f"{name}.first{i}"], tensors[f"{name}.so_far{i}"])
                    for i in range(len(views))
                ]
            for carrier, name in dense_carriers(wiring).items():
                count = len(wiring.carriers[carrier].expansions)
                self.as_of[carrier] = [tensors[f"{name}.{j}"] for j in range(count)]


def _read_keys(tensors: Mapping[str, Tensor], bundle: Bundle) -> Keys:
    sizes = _read_sizes(tensors, bundle.name, len(bundle.views))
    of_nodes = f"batch:{bundle.views[0].type}" in tensors
    counts, weights = column(tensors[f"{bundle.name}.counts"]), read_weights(tensors, bundle.name)
    return Keys(Sparse.read(tensors, bundle.name), counts, sizes, of_nodes, weights)


def _read_sizes(tensors: Mapping[str, Tensor], name: str, count: int) -> list[int]:
    return [tensors[f"{name}.size{i}"].shape[0] for i in range(count)]


def column(x: Tensor) -> Tensor:
    """`x`, of shape `[rows, 1]`, in a form that broadcasts even if an export left the 1 open."""
    return x[:, 0, None]


def read_weights(tensors: Mapping[str, Tensor], name: str) -> Tensor | None:
    return column(tensors[f"{name}.weights"]) if f"{name}.weights" in tensors else None


def size_tensor(size: int, device: torch.device) -> Tensor:
    """A tensor that says only its length."""
    return torch.zeros(size, dtype=torch.uint8, device=device)


def rows_at(tensors: Mapping[str, Tensor], edge: str, slots: Sequence[int], nodes: int) -> Tensor:
    """How often each node fills one of these slots."""
    counts = tensors[f"edges:{edge}"].new_zeros(nodes)
    for slot in slots:
        ends = tensors[f"edges:{edge}"][slot]
        counts = added(counts, ends, ends.new_ones(1).expand_as(ends))
    return counts


def sample_weights(tensors: Mapping[str, Tensor], edge: str, slots: Sequence[int]) -> Tensor | None:
    """In a sample: for each node, its rows in the whole graph over its rows here. `slots` is one
    slot, or an unordered group."""
    if f"degrees:{edge}:0" not in tensors:
        return None
    degrees = torch.stack([tensors[f"degrees:{edge}:{slot}"] for slot in slots]).sum(0)
    return degrees.float() / rows_at(tensors, edge, slots, degrees.shape[0]).clamp(min=1)


def operator_grid(carrier: Carrier) -> Tensor:
    """[contractions, expansions]: each operator's number, in reading order, and -1 for a gap."""
    present = torch.ones(
        len(carrier.contractions), len(carrier.expansions), dtype=torch.bool, device="cpu"
    )
    for cell in carrier.without:
        present[cell] = False
    return (present.flatten().cumsum(0).view_as(present) - 1).masked_fill(~present, -1)


def plan_keys(wiring: Wiring, keyer: Keyer) -> dict[str, Tensor]:
    """The layer's pools and spreads that the graph has no plan for yet."""
    plans: dict[str, Tensor] = {}
    for bundle in dict.fromkeys([*wiring.contracted.values(), *wiring.expanded.values()]):
        if f"{bundle.name}.counts" not in keyer.tensors:
            plans |= _keys(keyer, bundle)
    return plans


def named_sizes(name: str, keyings: Sequence[Keying]) -> dict[str, Tensor]:
    return {f"{name}.size{i}": size_tensor(k.size, k.key.device) for i, k in enumerate(keyings)}


def _keys(keyer: Keyer, bundle: Bundle) -> dict[str, Tensor]:
    keyings = list(map(keyer.keying, bundle.views, bundle.matched))
    total, keys = 0, []
    for keying in keyings:
        keys.append(keying.key + total)
        total += keying.size
    key, row = torch.cat(keys), torch.cat([keying.row_numbers() for keying in keyings])
    shape = (total, keyer.count(bundle.views[0].type))
    counts = torch.bincount(key, minlength=total).clamp(min=1)
    return {
        f"{bundle.name}.counts": counts[:, None],
        **Sparse.build(key, row, shape).named(bundle.name),
        **named_sizes(bundle.name, keyings),
        **_weights(keyer, bundle, keyings),
    }


def _weights(keyer: Keyer, bundle: Bundle, keyings: Sequence[Keying]) -> dict[str, Tensor]:
    if f"degrees:{bundle.views[0].type}:0" not in keyer.tensors:
        return {}
    weights = []
    for view, keying in zip(bundle.views, keyings, strict=True):
        by_node = None
        if len(view.keeps) == 1:
            slots = peers(view.key_slots[0], view.unordered)
            by_node = sample_weights(keyer.tensors, view.type, slots)
        if by_node is None:
            weights.append(torch.ones(keying.size, device=keyer.device))
        else:
            weights.append(by_node if keying.nodes is None else by_node[keying.nodes[0]])
    return {f"{bundle.name}.weights": torch.cat(weights)[:, None]}
