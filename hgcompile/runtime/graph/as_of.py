"""Plans for a graph with times, in which a row reads only rows that are not later than itself.

A key is then a node (or tuple, or graph) with a time at which it has rows. Pools run on from each
time to the next, and each key of an expansion reads a contraction's latest key up to its own time.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checks import check_names
from ..tuples import pair_keys
from ..wiring import Carrier, Wiring, is_direct
from .keying import Keyer, Keying, column_keys


class Run(NamedTuple):
    """The keys of one view, each node's in order of time."""

    first: Tensor  # [keys]: the earliest key of the same node.
    counts: Tensor  # [keys]: the rows of that node up to this key's time.


def time_tensors(keyer: Keyer, given: Mapping[str, Any]) -> dict[str, Tensor]:
    """The checked times, their ranks (stamps), and each node's degrees as of its own time."""
    check_names("times", given, needed=(), known=keyer.slots)
    times: dict[str, Tensor] = {}
    for name in keyer.slots:  # Node types come first.
        known = [times[node][ends] for node, ends in keyer.ends(name) if node in times]
        if name in given:
            known.append(
                _as_times(f"times[{name!r}]", given[name], keyer.count(name), keyer.device)
            )
        if known:
            times[name] = torch.stack(known).amax(0)

    always = torch.full((1,), -torch.inf, dtype=torch.float64, device=keyer.device)
    distinct, ranks = torch.cat([always, *times.values()]).unique(return_inverse=True)
    stamps = {name: ranks.new_zeros(keyer.count(name)) for name in keyer.slots}
    stamps |= zip(times, ranks[1:].split([len(some) for some in times.values()]), strict=True)
    tensors = {"latest": ranks.new_tensor([len(distinct) - 1])}
    tensors |= {f"times:{name}": some for name, some in times.items()}
    tensors |= {f"stamps:{name}": some.clone() for name, some in stamps.items()}
    for name in keyer.slots:
        for slot, (node, ends) in enumerate(keyer.ends(name)):
            reads = keyer.tensors.get(f"reads:{name}:{slot}")
            if reads is None:  # No row is earlier than its ends.
                counted = ends[stamps[name] == stamps[node][ends]]
                tensors[f"counts:{name}:{slot}"] = counted.bincount(minlength=keyer.count(node))
                continue
            rows, first = (
                pair_keys(ends, stamps[name], len(distinct)).sort()[0],
                reads * len(distinct),
            )
            end = torch.searchsorted(rows, first + stamps[node], right=True)
            tensors[f"counts:{name}:{slot}"] = end - torch.searchsorted(rows, first)
    return tensors


def plan_times(wiring: Wiring, keyer: Keyer) -> dict[str, Tensor]:
    plans: dict[str, Tensor] = {}
    for bundle in wiring.contracted.values():
        for i, view in enumerate(bundle.views):
            if f"{bundle.name}.first{i}" not in keyer.tensors:
                run = run_of(keyer.keying(view, True))
                plans |= {
                    f"{bundle.name}.first{i}": run.first,
                    f"{bundle.name}.so_far{i}": run.counts,
                }
    for carrier, name in dense_carriers(wiring).items():
        if f"{name}.0" not in keyer.tensors:
            tables = places(keyer, wiring.carriers[carrier])
            plans |= {f"{name}.{j}": table for j, table in enumerate(tables)}
    return plans


def dense_carriers(wiring: Wiring) -> dict[str, str]:
    """The carriers that are not matched, each with the name of its plans."""
    return {c: f"{wiring.name}.{c}" for c in wiring.carriers if c not in wiring.matches}


def run_of(keying: Keying) -> Run:
    assert keying.nodes is not None
    nodes = column_keys(keying.nodes).contiguous()
    first = torch.searchsorted(nodes, nodes)
    counts = torch.bincount(keying.key, minlength=keying.size)
    totals = counts.cumsum(0)
    return Run(first, totals - (totals - counts)[first])


def places(keyer: Keyer, carrier: Carrier) -> list[Tensor]:
    """For each expansion, `[contractions, keys]`: what `latest_keys` gives."""
    sizes = [keyer.keying(view, True).size for view in carrier.expansions]
    table = keyer.tensors["latest"].new_empty(len(carrier.contractions), sum(sizes))
    for line, found in zip(table, latest_keys(keyer, carrier), strict=True):
        line.copy_(found)
    return [part.contiguous() for part in table.split(sizes, dim=1)]


def latest_keys(keyer: Keyer, carrier: Carrier) -> Iterator[Tensor]:
    """For each contraction, the key that each key of the stacked expansions reads, or -1."""
    asked = torch.cat([keyer.keying(view, True).columns() for view in carrier.expansions], dim=1)
    for view in carrier.contractions:
        source, nodes = keyer.keying(view, True).columns(), asked[:-1]
        if is_direct(view, carrier):
            yield nodes[0]
            continue
        if not view.keeps:
            nodes = nodes // 2 * 2  # See `Keyer._graph_of`.
        elif f"reads:{view.type}:0" in keyer.tensors:  # See examples.py.
            slots = zip(view.key_slots, nodes, strict=True)
            read = torch.stack([keyer.tensors[f"reads:{view.type}:{p}"][n] for p, n in slots])
            nodes = nodes.where((read == nodes).any(0), read)
        if not source.shape[1]:
            yield torch.full_like(nodes[0], -1)
            continue
        codes = column_keys(torch.cat([source, torch.cat([nodes, asked[-1:]])], dim=1))
        found = (
            torch.searchsorted(codes[: source.shape[1]], codes[source.shape[1] :], right=True) - 1
        )
        yield found.where((source[:-1, found] == nodes).all(0), -1)


def _as_times(what: str, given: Any, rows: int, device: torch.device) -> Tensor:
    """In float64. A row whose time is NaN has none, and was always there."""
    try:
        times = torch.as_tensor(
            given.copy() if hasattr(given, "strides") else given, dtype=torch.float64
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{what} is no array of numbers, such as seconds: {error}") from None
    if times.shape != (rows,):
        raise ValueError(
            f"{what} has shape {list(times.shape)}; expected [{rows}]: each row's time"
        )
    return times.detach().masked_fill(times.isnan(), -torch.inf).to(device)
