"""The time and memory of finding derived rows: ZINC's rings and angles, and a hub that is refused.

Each case runs on one thread in a process of its own, whose data may not pass 4 GB (Linux only).
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd
import psutil
import torch
from expressivity import BLUEPRINTS

from hgcompile.blueprint import parse_blueprint
from hgcompile.compiler.importing import package_of

MEMORY_CAP = 4 * 2**30


def measured(title: str, rounds: int, job: Callable[[], object]) -> None:
    """The median time, and the most memory that the process held beyond what it had before."""
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before, seconds = psutil.Process().memory_info().rss, []
    for _ in range(rounds):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    peak = max(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, 0)
    print(
        f"{title}: {statistics.median(seconds):.2f} s, {peak / 1e6:,.0f} MB: {result}", flush=True
    )


def in_zinc(graph_class: Any, name: str, data: Path, copies: int) -> None:
    graph_of, bonds = _zinc(data)
    count, graphs = len(graph_of), int(graph_of.max()) + 1
    bonds = torch.cat([bonds + n * count for n in range(copies)], dim=1)
    batch = {"atom": torch.cat([graph_of + n * graphs for n in range(copies)])}
    measured(
        f"{name}, ZINC x {copies}",
        3,
        lambda: repr(graph_class({"atom": count * copies}, {"bond": bonds}, batch=batch)),
    )


def by_networkx(data: Path) -> None:
    """A graph for each molecule, which is faster than one for all. Making them is not timed."""
    graph_of, bonds = _zinc(data)
    graphs = [nx.Graph() for _ in range(int(graph_of.max()) + 1)]
    for number, bond in zip(graph_of[bonds[0]].tolist(), bonds.T.tolist(), strict=True):
        graphs[number].add_edge(*bond)
    measured("networkx", 1, lambda: sum(1 for g in graphs for _ in nx.chordless_cycles(g, 8)))


def refused(graph_class: Any, title: str, bonds: torch.Tensor) -> None:
    def job() -> object:
        try:
            return graph_class({"atom": int(bonds.max()) + 1}, {"bond": bonds})
        except ValueError as error:
            return error

    measured(title, 1, job)


def _zinc(data: Path) -> tuple[torch.Tensor, torch.Tensor]:
    atoms, bonds = (pd.read_csv(data / f"{name}.csv.gz") for name in ("atoms", "bonds"))
    return torch.tensor(atoms.molecule.values), torch.tensor(bonds[["atom1", "atom2"]].values).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/molecules/zinc"))
    data, names = parser.parse_args().data, ("rings", "angles")
    torch.set_num_threads(1)
    graphs = {name: package_of(parse_blueprint(BLUEPRINTS[name])).Graph for name in names}
    leaves = torch.arange(2, 1_000_002)
    two_hubs = torch.stack([torch.arange(2).repeat_interleave(len(leaves)), leaves.repeat(2)])
    dense = torch.randint(2_000, (2, 20_000), generator=torch.Generator().manual_seed(0))
    cases: list[tuple[Any, ...]] = [(by_networkx, data)]
    cases += [(in_zinc, graphs[name], name, data, copies) for name in names for copies in (1, 10)]
    cases += [(refused, graphs[name], f"{name}, two hubs", two_hubs) for name in names]
    cases += [(refused, graphs["rings"], "rings, a random graph of degree 20", dense)]
    for job, *arguments in cases:
        process = get_context("fork").Process(target=job, args=arguments)
        process.start()
        process.join()


if __name__ == "__main__":
    main()
