"""Planning and an epoch of a forecast on made-up logs: `python benchmarks/causal.py`.

A log has a user for each 20 events, an item for each 100, and an example for each 10, at one of a
thousand times. Planning is all that a first epoch does and a later one does not: it builds the
graph, adds the examples to it, and plans each layer.
"""

import resource
import time
from itertools import pairwise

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


def measure(package: object, events: int) -> tuple[float, float]:
    """The processor seconds of planning, and of an epoch's forward and backward pass."""
    torch.manual_seed(0)
    nodes = {"user": events // 20, "item": events // 100}
    ends = torch.stack([torch.randint(count, [events]) for count in nodes.values()])
    times = torch.rand(events, dtype=torch.float64).sort().values
    users = torch.randint(nodes["user"], [events // 10])
    asked = (torch.randint(TIMES, users.shape).double() + 1) / TIMES
    x, truth = {"event": torch.randn(events, 1)}, torch.randn(len(users), 1)
    model = package.Model({"event": 1})

    def epochs(count: int) -> list[float]:
        clock = [time.process_time()]
        graph = package.Graph(nodes, {"event": ends}, times={"event": times})
        graph, _, (places,) = with_examples(graph, [("user", users, asked)], HOPS)
        for _ in range(count):
            F.mse_loss(model(x, graph)[places], truth).backward()
            clock.append(time.process_time())
        return [after - before for before, after in pairwise(clock)]

    epochs(1)  # So that the system's first touch of the memory does not count as planning.
    first, *later = epochs(3)
    return first - min(later), min(later)


@click.command()
@click.argument("events", nargs=-1, type=int)
def main(events: tuple[int, ...]) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()  # As `hgcompile train` does.
    package = package_of(parse_blueprint(BLUEPRINT))
    print("| Events | Planning | An epoch | Peak memory |\n| --- | --- | --- | --- |")
    for count in events or (10**6, 10**7):
        planning, epoch = measure(package, count)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {count:,} | {planning:.2f} s | {epoch:.2f} s | {peak:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
