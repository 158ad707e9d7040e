"""Sampled and distributed training: its accuracy on DBLP, and its cost on large graphs.

    python benchmarks/scale.py dblp [--seeds 0 1 2]
    python benchmarks/scale.py large [--edges 5000000 50000000]
    python benchmarks/scale.py estimate

Each stage runs in a fresh process, so that its peak memory is its own. Times are processor seconds.
"""

import argparse
import json
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median, stdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import hgcompile
from hgcompile.blueprint import load_blueprint
from hgcompile.blueprint.changes import with_settings
from hgcompile.cli.train import keep_freed_memory
from hgcompile.compiler.importing import package_of
from hgcompile.data import write_predictions
from hgcompile.data.cache import load_cached
from hgcompile.training.context.batch import Batch
from hgcompile.training.footprint import footprint
from hgcompile.training.loop import State, fit
from hgcompile.training.network import Network
from hgcompile.training.runs.trainer import Fitted
from hgcompile.training.steps import Steps
from hgcompile.training.tasks.choice import task_of

ROOT = Path(__file__).parents[1]
CLASSES, LABELLED, ROWS_AT_ONCE = 4, 40_000, 2**20
BLUEPRINT = """
nodes: [user, item, tag]
edges: {likes: [user, item], has: [item, tag]}
data:
  path: .
  types:
    user: {key: id, features: {age: number}}
    item: {key: id, features: {kind: category}}
    tag: {key: id}
    likes: {ends: [user, item]}
    has: {ends: [item, tag]}
task: {predict: class, target: user, column: club}
train: {width: 16, batch_size: 256, epochs: 2, feed: 0, embedding_degree: 0}
"""


def dblp(data: Path, seeds: list[int], models: list[str], epochs: int, folder: Path) -> None:
    """The commands that a user would run. A sampled epoch has two steps, so half as many run."""
    print("| Model | Training | Test Micro-F1 | By seed |\n|---|---|---|---|")
    for model in models:
        for name, ranks in (("whole graph", 0), ("samples, 1 rank", 1), ("samples, 2 ranks", 2)):
            scores = []
            for seed in seeds:
                command = ["-m", "hgcompile", "train", ROOT / "schemas" / "dblp.yaml", "--force"]
                command += ["--data", data / "hgb" / "DBLP", "--cache", folder / "cache"]
                command += ["--out", folder / "run", "--model", model, f"--seed={seed}"]
                command += ["--set", "paths=0"]
                command += ["--batch-size=256", f"--epochs={epochs // 2}"] if ranks else []
                command += [] if ranks else [f"--epochs={epochs}"]
                subprocess.run(
                    [sys.executable, *(torchrun(ranks) if ranks > 1 else ()), *command],
                    env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
                    check=True,
                    capture_output=True,
                )
                metrics = json.loads((folder / "run" / "metrics.json").read_text())
                scores.append(100 * metrics["test"]["micro_f1"])
            spread = f" ± {stdev(scores):.1f}" if len(scores) > 1 else ""
            each = ", ".join(f"{score:.1f}" for score in scores)
            print(f"| {model} | {name} | {fmean(scores):.1f}{spread} | {each} |", flush=True)


def torchrun(ranks: int) -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *options]


def generate(folder: Path, edges: int) -> dict[str, Any]:
    """Each node has a hidden class, which 4 in 5 edges keep. Only an item's kind hints at it.

    Degrees follow a power law, and neither ids nor the order of rows tell anything.
    """
    rng = np.random.default_rng(0)
    sizes = {"user": edges // 25, "item": edges // 25, "tag": edges // 50}
    ids = {name: rng.permutation(size) for name, size in sizes.items()}
    degrees = {name: np.zeros(size, np.int64) for name, size in sizes.items()}

    def mostly(classes: np.ndarray) -> np.ndarray:
        others = rng.integers(CLASSES, size=len(classes))
        return np.where(rng.random(len(classes)) < 0.8, classes, others)

    def draw(name: str, classes: np.ndarray) -> np.ndarray:
        rank = (rng.random(len(classes)) ** 3 * (sizes[name] // CLASSES)).astype(np.int64)
        degrees[name] += np.bincount(rank * CLASSES + classes, minlength=sizes[name])
        return ids[name][rank * CLASSES + classes]

    for edge, (first, second) in {"likes": ("user", "item"), "has": ("item", "tag")}.items():
        schema = pa.schema({first: pa.int64(), second: pa.int64()})
        with pq.ParquetWriter(folder / f"{edge}.parquet", schema, use_dictionary=False) as writer:
            for done in range(0, edges // 2, ROWS_AT_ONCE):
                classes = rng.integers(CLASSES, size=min(ROWS_AT_ONCE, edges // 2 - done))
                ends = {first: draw(first, classes), second: draw(second, mostly(classes))}
                writer.write(pa.table(ends))

    tables = {name: {"id": numbers} for name, numbers in ids.items()}
    unlabelled = rng.permutation(sizes["user"]) >= LABELLED
    tables["user"]["club"] = pa.array(np.arange(sizes["user"]) % CLASSES, mask=unlabelled)
    tables["user"]["age"] = rng.random(sizes["user"])
    tables["item"]["kind"] = mostly(np.arange(sizes["item"]) % CLASSES)
    for name, columns in tables.items():
        pq.write_table(pa.table(columns).sort_by("id"), folder / f"{name}.parquet")
    (folder / "large.yaml").write_text(BLUEPRINT)
    degree = np.concatenate(list(degrees.values()))
    return {"nodes": len(degree), "median degree": np.median(degree), "largest": degree.max()}


def prepare(folder: Path) -> dict[str, Any]:
    load_cached(load_blueprint(folder / "large.yaml"), folder / "cache", path=folder)
    return {}


def train(folder: Path) -> dict[str, Any]:
    """Sampling counts all up to the model's call: drawing, renumbering and fetching features."""
    sampling, whole, rows, plain = [], [], [], Steps.__call__

    def timed(steps: Steps, rng: np.random.Generator) -> Iterator[Batch]:
        start = time.process_time()
        for batch in plain(steps, rng):
            steps.network.arguments(batch)
            sampling.append(time.process_time() - start)
            rows.append(sum(index.shape[1] for index in batch.visible.edge_index.values()))
            yield batch
            whole.append(time.process_time() - start)
            start = time.process_time()

    Steps.__call__ = timed
    folders = {"out": folder / "run", "cache": folder / "cache"}
    metrics = hgcompile.train(folder / "large.yaml", progress=False, force=True, **folders).metrics
    return {
        "steps": len(whole),
        "edges in a sample": median(rows),
        "ms a step": 1000 * median(whole),
        "ms sampling": 1000 * median(sampling),
        "test accuracy": metrics["test"]["micro_f1"],
        "vote": metrics["baseline"]["test"]["micro_f1"],
    }


def predict(folder: Path) -> dict[str, Any]:
    table = hgcompile.load_run(folder / "run").predict()
    write_predictions(folder / "predictions.csv", table)
    return {"rows": len(table)}


def estimate(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    blueprint = with_settings(load_blueprint(folder / "large.yaml"), settings)
    task = task_of(blueprint, load_cached(blueprint, folder / "cache", path=folder))
    steps = Steps(task, Network.start(blueprint, package_of(blueprint), task))
    state, estimated = State.start(steps.network, task), sum(footprint(steps))
    before = psutil.Process().memory_info().rss
    fit(state, task, steps=steps)
    Fitted(task, steps.network).metrics()
    return {"estimated GB": estimated / 1e9, "added GB": (peak() - before) / 1e9}


def relabel(folder: Path, classes: int) -> dict[str, Any]:
    users = pq.read_table(folder / "user.parquet").drop_columns("club")
    clubs = pa.array(np.arange(len(users)) % classes)
    pq.write_table(users.append_column("club", clubs), folder / "user.parquet")
    return {"users": len(users), "classes": classes}


def peak() -> int:
    """The most memory that this process has held, counting the mapped files that it touched."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measured(stage: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    keep_freed_memory()
    torch.set_num_threads(1)
    start = time.process_time()
    return stage(*args) | {"seconds": time.process_time() - start, "peak GB": peak() / 1e9}


def show(title: str, stage: Callable[..., dict[str, Any]], *args: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        figures = process.submit(measured, stage, *args).result()
    text = ", ".join(f"{name} {value:,.{3 * (value < 1000)}f}" for name, value in figures.items())
    print(f"{title}: {text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["dblp", "large", "estimate"])
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", default=["ehgn", "halo"])
    parser.add_argument("--epochs", type=int, default=200, help="on the whole of DBLP")
    parser.add_argument("--edges", type=int, nargs="+", default=[5_000_000, 50_000_000])
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        if options.table == "dblp":
            dblp(options.data, options.seeds, options.models, options.epochs, folder)
        for edges in options.edges if options.table == "large" else ():
            show(f"{edges:,} edges, generate", generate, folder, edges)
            for stage in (prepare, train, predict):
                show(f"{edges:,} edges, {stage.__name__}", stage, folder)
        if options.table == "estimate":
            show("generate", generate, folder, 1_000_000)
            show("prepare", prepare, folder)
            for settings in ({"layers": 2}, {"layers": 3, "width": 32}, {"model": "halo"}):
                whole = {"batch_size": None, "width": 64} | settings
                show(json.dumps(whole), estimate, folder, whole)
            for model in ("ehgn", "halo"):
                sampled = {"model": model, "batch_size": 2048, "width": 64, "epochs": 1}
                show(json.dumps(sampled), estimate, folder, sampled)
            show("generate", generate, folder, 250_000)
            show("relabel", relabel, folder, 2000)
            for changes in ({"feed": 0.5, "batch_size": None}, {"feed": 0.5}, {"feed": 0}):
                show(json.dumps(changes), estimate, folder, changes | {"epochs": 1})


if __name__ == "__main__":
    main()
