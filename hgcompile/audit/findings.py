"""What a check reports, and how it narrows a fault down."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from hgcompile.audit.reference import OperatorKey
from hgcompile.compiler.wording import display

MAX_FAULTS = 3  # For each check. Narrowing one down takes many passes.

Suspect = TypeVar("Suspect")


@dataclass(frozen=True)
class Result:
    module: str
    check: str
    scope: str
    faults: tuple[str, ...]
    skipped: bool = False

    @property
    def outcome(self) -> str:
        return "skipped" if self.skipped else "FAILED" if self.faults else "ok"


def run_check(module: str, check: str, scope: str, faults: Iterable[str]) -> Result:
    """Draw a lazy check's first faults. A crash in the package is a fault like any other."""
    found = []
    try:
        for fault in islice(faults, MAX_FAULTS):
            found.append(fault)
    except Exception as error:
        found.append(crash(error))
    return Result(module, check, scope, tuple(found))


def crash(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame for frame in frames if Path(torch.__file__).parent not in Path(frame.filename).parents
    ]
    where = f" (at {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"raised {type(error).__name__}: {error}{where}"


def culprits(
    suspects: Sequence[Suspect], fails: Callable[[Sequence[Suspect]], bool]
) -> Iterator[Suspect]:
    """The suspects that fail alone, found by halving a group that is known to fail."""
    if len(suspects) < 2:
        yield from suspects
        return
    for half in (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]):
        if fails(half):
            yield from culprits(half, fails)


def differing(
    found: Mapping[Any, Tensor], expected: Mapping[Any, Tensor], tolerance: float = 1e-8
) -> list[Any]:
    """The keys of `expected` whose tensors are not matched. NaN matches nothing."""
    return [
        key
        for key, value in expected.items()
        if key not in found
        or found[key].shape != value.shape
        or not torch.allclose(found[key], value, rtol=tolerance, atol=tolerance)
    ]


def gradients(
    y: Mapping[Any, Tensor], x: Mapping[str, Tensor], weights: Sequence[Tensor]
) -> dict[str | None, Tensor]:
    """A loss's gradient for each input and, under None, along the weights themselves.

    That one number is the same however the weights are laid out in tensors.
    """
    loss = torch.stack([value.sin().sum() for value in [*x.values(), *y.values()]]).sum()
    found = torch.autograd.grad(loss, [*x.values(), *weights], materialize_grads=True)
    parts = [(grad * weight).sum() for grad, weight in zip(found[len(x) :], weights, strict=True)]
    return {**dict(zip(x, found, strict=False)), None: sum(parts, loss.new_zeros(()))}


def operator_name(key: OperatorKey) -> str:
    source, target, signature = key
    into = "the whole graph" if target is None else display(target)
    if source is None:
        return f"bias {signature} of {into}"
    return f"{display(source)} -> {into}, operator {signature}"
