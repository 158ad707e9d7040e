"""The tables of docs/speed.md: `python benchmarks/speed.py [TABLE ...]`."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import graphs
import molecules
import passes
import torch
from measure import Machine, flops, halo_bytes, layer_bytes, peak_bytes, race

TUNED_ON = ["DBLP", "IMDB"]
OTHERS = ["ACM", "FreebaseMovies", "LastFM"]
MEAN = "Geometric mean of " + " and ".join(TUNED_ON)

hgb = cache(graphs.hgb)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"


def mb(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def against(seconds: dict[str, float], peers: Iterable[str]) -> list[str]:
    return [f"{ms(seconds[peer])} ({seconds[peer] / seconds['ours']:.2f}x)" for peer in peers]


def mean_ratios(results: dict[str, dict[str, float]], peers: Iterable[str]) -> list[str]:
    ratios = ([results[name][peer] / results[name]["ours"] for name in TUNED_ON] for peer in peers)
    return [f"{geometric_mean(ratio):.2f}x" for ratio in ratios]


def layer(device: str, rounds: int) -> None:
    _against_sage("`EquivariantLayer`", passes.layer, layer_bytes, 1, device, rounds)


def halo(device: str, rounds: int) -> None:
    moved = partial(halo_bytes, steps=passes.STEPS)
    _against_sage("8 `Halo` steps", passes.halo, moved, passes.STEPS, device, rounds)


def _against_sage(
    title: str, ours: Callable, moved: Callable, layers: int, device: str, rounds: int
) -> None:
    machine, peer = measured(device), f"{layers} SAGEConv"
    wide, narrow = {}, {}
    heading("Graph", title, "Floor", "Memory", peer, "Ours, width 32", f"{peer}, width 32")
    for name in TUNED_ON + OTHERS:
        case = hgb(name).to(device)
        for width, results in ((32, narrow), (64, wide)):
            runs = {"ours": ours(case, width), peer: passes.sage(case, width, layers)}
            results[name] = race(runs, rounds if name in TUNED_ON else 3)
        floor, memory = (
            machine.floor(flops(runs["ours"]), moved(case, 64)),
            peak_bytes(runs["ours"]),
        )
        cells = [ms(wide[name]["ours"]), ms(floor), mb(memory), *against(wide[name], [peer])]
        row(name, *cells, ms(narrow[name]["ours"]), *against(narrow[name], [peer]))
    row(MEAN, "", "", "", *mean_ratios(wide, [peer]), "", *mean_ratios(narrow, [peer]))


def peers(device: str, rounds: int) -> None:
    makers = {"HGTConv": passes.hgt, "GINEConv": passes.gine, "RGCNConv": passes.rgcn}
    results = {}
    heading("Graph", "`EquivariantLayer`", *makers)
    for name in TUNED_ON + OTHERS:
        case = hgb(name).to(device)
        runs = {"ours": passes.layer(case)} | {peer: make(case) for peer, make in makers.items()}
        seconds = results[name] = race(runs, 3)
        row(name, ms(seconds["ours"]), *against(seconds, makers))
    row(MEAN, "", *mean_ratios(results, makers))


def batches(device: str, rounds: int) -> None:
    data = molecules.molecules()
    seconds = race({"ours": molecules.ours(data), "GINEConv": molecules.gine(data)}, 20 * rounds)
    heading("32 molecules", "A training step", "Against GINEConv")
    for name, took in seconds.items():
        row(name, f"{took * 1000:.1f} ms", f"{took / seconds['GINEConv']:.2f}x as long")


def _on_torch(run: passes.Pass) -> passes.Pass:
    return patch.dict(os.environ, HGCOMPILE_KERNELS="torch")(run)


def options(device: str, rounds: int) -> None:
    case = hgb("DBLP").to(device)
    runs = {
        "`EquivariantLayer`": passes.layer(case),
        "on torch's kernels": _on_torch(passes.layer(case)),
        'with `pool="max"`': passes.layer(case, pool="max"),
        "with `rank=16`": passes.layer(case, rank=16),
        "in bfloat16": passes.layer(case, mode="bfloat16"),
        "`Halo`, 8 steps": passes.halo(case),
        "8 steps, on torch's kernels": _on_torch(passes.halo(case)),
        "8 steps, `recompute=True`": passes.halo(case, recompute=True),
        "32 steps": passes.halo(case, steps=32),
        "32 steps, `recompute=True`": passes.halo(case, steps=32, recompute=True),
    }
    _times_and_memory("On DBLP", runs, min(rounds, 3))


def compiled(device: str, rounds: int) -> None:
    case = hgb("DBLP").to(device)
    runs = {
        "`EquivariantLayer`": passes.layer(case),
        "under `torch.compile`": passes.layer(case, mode="compile"),
    }
    _times_and_memory("On DBLP", runs, rounds)


def features(device: str, rounds: int) -> None:
    matrix = graphs.paper_features()
    runs = {form: passes.projection(matrix, form, device) for form in ("dense", "sparse")}
    _times_and_memory("DBLP's paper features to width 64", runs, rounds)


def scaling(device: str, rounds: int) -> None:
    heading("Edges", "Layer, time per edge", "Memory per edge", "8 `Halo` steps, time", "Memory")
    for edges in (10**6, 10**7):
        case, cells = graphs.skewed(edges).to(device), []
        for make in (passes.layer, passes.halo):
            run = make(case, 32)
            seconds = race({"ours": run}, rounds if edges < 10**7 else 2)["ours"]
            cells += [f"{seconds / edges * 1e9:,.0f} ns", f"{peak_bytes(run) / edges:,.0f} B"]
            del run
        row(f"{edges:,}", *cells)


def wide(device: str, rounds: int) -> None:
    cases = [(hgb("DBLP"), 64), (graphs.aifb(), 16), (graphs.fb_auto(), 16)]
    seconds = race({c.name: passes.layer(c.to(device), width) for c, width in cases}, rounds)
    heading("Graph", "Edge types", "Width", "One layer", "Against DBLP")
    for case, width in cases:
        took = seconds[case.name]
        row(case.name, len(case.edge_index), width, ms(took), f"{took / seconds['DBLP']:.1f}x")


def build(device: str, rounds: int) -> None:
    def run(name: str) -> None:
        with TemporaryDirectory() as folder:
            command = ["build", str(graphs.ROOT / "schemas" / f"{name}.yaml"), "-o", folder]
            subprocess.run(
                [sys.executable, "-m", "hgcompile", *command], check=True, capture_output=True
            )

    seconds = race({name: partial(run, name) for name in ("dblp", "freebase")}, min(rounds, 5))
    heading("Blueprint", "`hgcompile build`", "Against DBLP")
    for name, took in seconds.items():
        row(name, ms(took), f"{took / seconds['dblp']:.1f}x")


@cache
def measured(device: str) -> Machine:
    machine = Machine.measure(device)
    print(
        f"{machine.flops_per_second / 1e9:.0f} GFLOP/s, {machine.bytes_per_second / 1e9:.0f} GB/s"
    )
    return machine


def _times_and_memory(title: str, runs: dict[str, passes.Pass], rounds: int) -> None:
    heading(title, "Time", "Memory")
    for name, took in race(runs, rounds).items():
        row(name, ms(took), mb(peak_bytes(runs[name])))


TABLES = {
    t.__name__: t
    for t in (layer, halo, peers, batches, options, compiled, features, scaling, wide, build)
}


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--device", default="cpu")
@click.option("--rounds", default=11)
def main(tables: tuple[str, ...], device: str, rounds: int) -> None:
    warnings.filterwarnings("ignore", message="Sparse")
    print(f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads")
    for name in tables or TABLES:
        TABLES[name](device, rounds)


if __name__ == "__main__":
    main()
