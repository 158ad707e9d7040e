"""Time, memory, and the least time that this machine's arithmetic and memory would allow."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate

import torch
from graphs import Case, package_of
from torch.profiler import profile

from hgcompile.blueprint import parse_blueprint

Pass = Callable[[], object]


def race(passes: Mapping[str, Pass], rounds: int) -> dict[str, float]:
    """Median seconds. The passes take turns, so that all meet the same machine and allocator.

    One that runs in another process returns its own time.
    """
    seconds: dict[str, list[float]] = {name: [] for name in passes}
    for _ in range(rounds + 1):
        for name, run in passes.items():
            start = _now()
            own = run()
            seconds[name].append(own if isinstance(own, float) else _now() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def peak_bytes(run: Pass) -> int:
    """The most tensor memory that the pass holds at once, beyond what was there before it.

    That includes the idle blocks which the native kernels keep for their next results.
    """
    for name, module in list(sys.modules.items()):
        if name.endswith("runtime.kernels.memory"):
            module._kept.clear()
    with profile(profile_memory=True) as record:
        run()
    events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def layer_flops(case: Case, width: int) -> int:
    """An identity at each edge, and at each node an operator between any two views that it has.
    Each is three products: forward, and the gradients of its input and its weight."""
    views = {name: torch.ones(count) for name, count in case.num_nodes.items()}
    for edge in case.schema.edges:
        for node, ends in zip(edge.slots, case.edge_index[edge.name].cpu(), strict=True):
            views[node][ends.unique()] += 1
    edges = sum(index.shape[1] for index in case.edge_index.values())
    return 6 * width**2 * (edges + sum(int(count.square().sum()) for count in views.values()))


def halo_flops(case: Case, width: int, steps: int) -> int:
    """In each step, one matrix at each node, and one each way at the smaller end of a relation."""
    smaller = sum(min(case.num_nodes[node] for node in edge.slots) for edge in case.schema.edges)
    return steps * 6 * width**2 * (sum(case.num_nodes.values()) + 2 * smaller)


def layer_bytes(case: Case, width: int) -> int:
    """Forward reads x and writes y; backward reads x and y's gradient, and writes x's."""
    return 5 * 4 * width * sum(case.rows.values())


def halo_bytes(case: Case, width: int, steps: int) -> int:
    """Each step passes five times over the nodes, as a layer does, and once more to read f."""
    return steps * 6 * 4 * width * sum(case.num_nodes.values())


@dataclass(frozen=True)
class Machine:
    flops_per_second: float
    bytes_per_second: float

    @classmethod
    def measure(cls, device: str) -> "Machine":
        """The fastest of three products of equal work, and a copy too large for the caches."""
        square, result = torch.randn(2, 1024, 1024, device=device)
        tall, weight = torch.randn(16384, 256, device=device), torch.randn(256, 256, device=device)
        source, target = torch.randn(2, 2**25, device=device)
        package = package_of(parse_blueprint("nodes: [row]\nedges: {unused: [row]}"))
        layer = package.Encoder({"row": 256, "unused": 0}, 256).requires_grad_(False).to(device)
        x, graph = {"row": tall, "unused": tall[:0, :0]}, package.Graph({"row": 16384}).to(device)
        products = {
            "blas": lambda: torch.mm(square, square, out=result),
            "tall": lambda: tall @ weight,
            "ours": lambda: layer(x, graph),
        }
        fastest = min(race(products, rounds=21).values())
        copy = race({"copy": lambda: target.copy_(source)}, rounds=9)["copy"]
        return cls(2 * 1024**3 / fastest, 2 * source.nbytes / copy)

    def floor(self, flops: int, moved: int) -> float:
        return flops / self.flops_per_second + moved / self.bytes_per_second


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
