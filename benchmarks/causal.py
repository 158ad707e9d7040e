"""Planning and an epoch of a forecast on made-up logs: `python benchmarks/causal.py`.

A log has a user for each 20 events, an item for each 100, and an example for each 10, at one of a
thousand times. Planning builds the graph, adds the examples to it, and plans each layer.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from unittest.mock import patch

import click
import torch
import torch.nn.functional as F
from graphs import package_of

from hgcompile.blueprint import parse_blueprint
from hgcompile.cli.train import keep_freed_memory
from hgcompile.runtime.graph.examples import with_examples

BLUEPRINT = """
nodes: [user, item]
edges: {event: [user, item]}
task: {predict: number, target: user}
train: {layers: 2, width: 16, embeddings: []}
"""
TIMES, HOPS = 1000, 3


def measure(package: object, events: int, rounds: int) -> tuple[float, float]:
    """The processor seconds of planning, and of an epoch's forward and backward pass."""
    torch.manual_seed(0)
    nodes = {"user": events // 20, "item": events // 100}
    ends = torch.stack([torch.randint(count, [events]) for count in nodes.values()])
    times = torch.rand(events, dtype=torch.float64).sort().values
    users = torch.randint(nodes["user"], [events // 10])
    asked = (torch.randint(TIMES, users.shape).double() + 1) / TIMES
    x, truth = {"event": torch.randn(events, 1)}, torch.randn(len(users), 1)
    model = package.Model({"event": 1})

    whole, spent = package.runtime.layers.whole, []

    def timed(job: Callable[..., object], *arguments: object, **options: object) -> object:
        started = time.process_time()
        result = job(*arguments, **options)
        spent.append(time.process_time() - started)
        return result

    def round_() -> tuple[float, float]:
        spent.clear()
        graph = timed(package.Graph, nodes, {"event": ends}, times={"event": times})
        graph, _, (places,) = timed(with_examples, graph, [("user", users, asked)], HOPS)
        built = len(spent)
        with patch.object(whole, "Plan", partial(timed, whole.Plan)):
            timed(lambda: F.mse_loss(model(x, graph)[places], truth).backward())
        return sum(spent[:-1]), spent[-1] - sum(spent[built:-1])

    round_()  # The system's first touch of the memory would take longer than the work.
    planning, epochs = zip(*(round_() for _ in range(rounds)), strict=True)
    return median(planning), median(epochs)


@click.command()
@click.argument("events", nargs=-1, type=int)
def main(events: tuple[int, ...]) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()  # As `hgcompile train` does.
    package = package_of(parse_blueprint(BLUEPRINT))
    print("| Events | Planning | An epoch | Peak memory |\n| --- | --- | --- | --- |")
    for count in events or (10**6, 10**7):
        planning, epoch = measure(package, count, rounds=5 if count < 10**7 else 2)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {count:,} | {planning:.2f} s | {epoch:.2f} s | {peak:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
