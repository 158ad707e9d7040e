"""An epoch of a forecast in one causal pass, beside a subgraph for each example, on made-up logs.

A log has a user for each 20 events, an item for each 100, and an example for each 10.
"""

import argparse
import resource
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from hgcompile.training.sampling.passes import Passes

from hgcompile.blueprint import parse_blueprint
from hgcompile.blueprint.changes import with_settings
from hgcompile.compiler.importing import package_of
from hgcompile.data import TRAIN, Dataset, Target
from hgcompile.training.context.batch import Batch
from hgcompile.training.network import Network
from hgcompile.training.tasks.choice import task_of

BLUEPRINT = """
name: log
nodes: [user, item]
edges: {event: [user, item]}
data: {types: {event: {ends: [user, item], time: at, features: {amount: number}}}}
task: {predict: number, target: user, forecast: {of: event, value: "count(*)", within: 0.001}}
train: {layers: 2, embeddings: []}
"""
TIMED, AT_ONCE = 2048, 256  # Subgraphs are timed on so many examples, and scaled to all.


def made_up(events: int, times: int) -> Dataset:
    rng, sizes = np.random.default_rng(0), {"user": events // 20, "item": events // 100}
    asked = rng.integers(1, times + 1, events // 10) / times
    target = Target(
        np.full(len(asked), TRAIN, np.int8),
        rng.normal(size=len(asked)).astype(np.float32),
        times=asked,
        known=asked + 1 / times,
        nodes=rng.integers(sizes["user"], size=len(asked)),
    )
    return Dataset(
        {name: pa.array(np.arange(size)).cast(pa.string()) for name, size in sizes.items()},
        {"event": np.stack([rng.integers(size, size=events) for size in sizes.values()])},
        {"event": rng.normal(size=(events, 1)).astype(np.float32)},
        {"event": np.sort(rng.random(events))},
        target=target,
    )


def seconds(job: Callable[[], object]) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


def measure(events: int, times: int, width: int, epochs: int) -> list[str]:
    blueprint = with_settings(parse_blueprint(BLUEPRINT), {"width": width})
    task = task_of(blueprint, made_up(events, times))
    network = Network.start(blueprint, package_of(blueprint), task)
    (whole,) = task.steps(np.random.default_rng(0))

    def step(batch: Batch) -> None:
        task.loss(network(batch), batch.truth).backward()

    def subgraphs(fan_out: int | None) -> float:
        reach = replace(network.passes.reach, hops=2, fan_out={"event": fan_out})
        passes = Passes(task.name, reach)
        pieces = [slice(first, first + AT_ONCE) for first in range(0, TIMED, AT_ONCE)]
        passes.sample(whole, pieces[0])  # This sorts the rows, once.
        spent = sum(seconds(lambda some=some: step(passes.sample(whole, some))) for some in pieces)
        return spent * len(whole.truth) / TIMED

    first = seconds(lambda: step(whole))
    epoch = min(seconds(lambda: step(whole)) for _ in range(epochs))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    figures = [f"{spent:,.1f}" for spent in (first - epoch, epoch, subgraphs(10), subgraphs(None))]
    return [f"{events:,}", f"{times:,}", *figures, f"{peak:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--times", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(1)
    measure(10**5, 10, args.width, 1)  # Whatever is compiled or imported once.
    print(
        "| events | times | sorting, once | one pass | latest 10 rows | all rows | peak GB so far |"
    )
    for events in args.events:
        for times in args.times:
            print("|", " | ".join(measure(events, times, args.width, args.epochs)), "|", flush=True)


if __name__ == "__main__":
    main()
