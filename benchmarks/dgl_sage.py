"""DGL's `SAGEConv`, in a process of its own, since DGL needs an older torch than ours.

`passes.Dgl` runs this with a Python that has DGL. Each line that it sends names a file with a graph
and a model's size, or is empty: then a forward and backward pass is timed, and the time sent back.
"""

import sys
import time
from collections.abc import Callable

import dgl
import torch
from dgl.nn import HeteroGraphConv, SAGEConv
from threads import wake_threads


def sage(nodes: dict, edges: dict, width: int, layers: int) -> Callable[[], object]:
    graph = dgl.heterograph({triple: tuple(index) for triple, index in edges.items()}, nodes)
    graph.create_formats_()
    x = {name: torch.randn(count, width, requires_grad=True) for name, count in nodes.items()}
    convs = torch.nn.ModuleList(
        HeteroGraphConv({triple[1]: SAGEConv(width, width, "mean") for triple in edges})
        for _ in range(layers)
    )

    def forward() -> list[torch.Tensor]:
        y = x
        for conv in convs:
            y = {name: v.relu() if layers > 1 else v for name, v in conv(graph, y).items()}
        return list(y.values())

    leaves, upstream = [*x.values(), *convs.parameters()], list(map(torch.randn_like, forward()))
    return lambda: torch.autograd.grad(forward(), leaves, upstream, allow_unused=True)


if __name__ == "__main__":
    for line in sys.stdin:
        wake_threads()
        started = time.perf_counter()
        if line.strip():
            run = sage(**torch.load(line.strip()))
        else:
            run()
        print(time.perf_counter() - started, flush=True)
