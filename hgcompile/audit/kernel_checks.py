"""The other checks run in float64. This one tests the kernels that large float32 inputs get."""

from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from hgcompile.audit.findings import Result, run_check
from hgcompile.audit.layer_checks import LAYERS
from hgcompile.audit.samples import Sample, random_graphs
from hgcompile.blueprint.schema import Schema
from hgcompile.runtime.wiring import POOLS

MOST_WEIGHTS = 10_000_000
TOLERANCE = 1e-3  # Of a tensor's largest value.


class _OnPlain(dict[str, Tensor]):
    """A graph's tensors, which choose the back end."""

    kernels: Any


def kernel_results(package: ModuleType, schema: Schema, operators: int) -> Iterator[Result]:
    native = package.runtime.kernels.native
    width = 19 if operators * 19**2 < MOST_WEIGHTS else 3  # Vectors have at most 16 channels.
    sample = Sample.join(random_graphs(schema))

    def layer_faults() -> Iterator[str]:
        cases = [("EquivariantLayer", pool) for pool in POOLS]
        for kind, pool in cases + [(kind, "mean") for kind in LAYERS[1:]]:
            layer, case = getattr(package, kind)(width, width, pool=pool), f"{kind}(pool={pool!r})"
            yield from _faults(package, layer, sample, width, f"in {case}")
            yield from _faults(package, layer, sample.timed(), width, f"with times, in {case}")

    def halo_faults() -> Iterator[str]:
        yield from _faults(package, package.Halo(width, steps=2), sample, width, "in two steps")

    with ExitStack() as patches:  # Small graphs then take the paths of large ones.
        patches.enter_context(patch.object(native.library, "FEWEST_VALUES", 0))
        patches.enter_context(patch.object(package.runtime.graph.sparse, "LONGEST_BAG", 2))
        try:
            scope = "the native kernels" if native.library.is_wanted(1) else "torch's kernels"
        except (RuntimeError, ValueError):  # The checks will say why.
            scope = "the native kernels"
        results = [
            run_check(module, "float32", f"{scope}, with gradients", faults)
            for module, faults in (("EquivariantLayer", layer_faults()), ("Halo", halo_faults()))
        ]
    yield from results


def _faults(
    package: ModuleType, module: Any, sample: Sample, width: int, case: str
) -> Iterator[str]:
    for weight in module.parameters():  # Some start at 0.
        weight.data.add_(torch.randn_like(weight), alpha=0.01)
    graph, x = sample.graph(package), sample.features(width)
    found = _values(module, {name: value.float() for name, value in x.items()}, graph)
    plain = _OnPlain(package.Graph.tensors_for(graph, module.wiring))
    plain.kernels = package.runtime.kernels.plain
    for name, expected in _values(deepcopy(module).double(), x, plain).items():
        limit = TOLERANCE * (1 + expected.abs().max()) if expected.numel() else 0
        if not ((found[name] - expected).abs() <= limit).all():
            yield f"{case}, {name} differs from float64; HGCOMPILE_KERNELS=torch avoids the C code"


def _values(module: nn.Module, x: dict[str, Tensor], graph: Any) -> dict[str, Tensor]:
    leaves = {name: value.detach().requires_grad_() for name, value in x.items()}
    y = module(leaves, graph)
    y = {"the graph": y} if isinstance(y, Tensor) else y
    if not y:  # A decoder, in a schema with no edge types.
        return {}
    loss = torch.stack([value.square().sum() for value in y.values()]).sum()
    leaves |= dict(module.named_parameters())
    grads = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    values = {f"the output for {name!r}": value.detach() for name, value in y.items()}
    return values | {f"the gradient of {n!r}": g for n, g in zip(leaves, grads, strict=True)}
