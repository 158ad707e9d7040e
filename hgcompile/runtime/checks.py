"""Checks of what callers pass in. Each error names the argument, the type and the value."""

from collections.abc import Iterable
from difflib import get_close_matches
from math import inf, nan
from typing import Any

import torch
from torch import Tensor


def as_count(what: str, given: Any, least: int = 0) -> int:
    if not hasattr(given, "__index__") or isinstance(given, bool) or given < least:
        raise ValueError(f"{what} is {given!r}; give a whole number from {least}")
    return int(given)


def as_weight(what: str, given: Any, remedy: str, *, zero: bool) -> Any:
    """A finite float that is not negative, or a tensor of one such, which may be learned."""
    try:
        number = float(given.detach() if isinstance(given, Tensor) else given)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = nan
    if isinstance(given, str | bytes | bool) or not (0 < number < inf or (zero and number == 0)):
        raise ValueError(f"{what} is {given!r}; give {remedy}")
    return given if isinstance(given, Tensor) else number


def check_names(
    what: str, given: Iterable[Any], *, needed: Iterable[str], known: Iterable[str]
) -> None:
    """Raise on the first name that is not `known`, or else on the `needed` ones that are absent."""
    for name in given:
        if name not in known:
            nearest = get_close_matches(str(name), list(known), n=1)
            remedy = f"did you mean {nearest[0]!r}?" if nearest else f"use one of {list(known)}"
            raise ValueError(f"{what} has the unknown type {name!r}; {remedy}")
    missing = [name for name in needed if name not in given]
    if missing:
        raise ValueError(f"{what} has no entry for {', '.join(map(repr, missing))}; add one")


def as_index(what: str, given: Any, device: torch.device) -> Tensor:
    """A copy, so that no later change by the caller can outdate the plans."""
    try:
        if isinstance(given, list | tuple) and given and hasattr(given[0], "shape"):
            index = torch.stack([as_index(what, line, device) for line in given])
        else:  # torch does not take a NumPy array that runs backwards, but it takes its copy.
            index = torch.as_tensor(given.copy() if hasattr(given, "strides") else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{what} is no array of whole numbers: {error}") from None
    if index.layout != torch.strided:
        raise ValueError(f"{what} is a sparse matrix; give its indices")
    if index.numel() and (index.is_floating_point() or index.dtype == torch.bool):
        raise ValueError(
            f"{what} has dtype {index.dtype} (its first value is {index.flatten()[0].item()}); "
            "give whole numbers, as torch.int64"
        )
    if hasattr(index, "as_tensor"):  # PyG's `EdgeIndex` and `Index` wrap a plain tensor.
        index = index.as_tensor()
    return index.to(device, torch.int64, copy=True, memory_format=torch.contiguous_format)


def check_range(what: str, values: Tensor, count: int, things: str) -> None:
    outside = ((values < 0) | (values >= count)).nonzero()
    if len(outside):
        row = int(outside[0])
        valid = f"use 0 to {count - 1}" if count else "it cannot name any"
        raise ValueError(
            f"{what} holds {int(values[row])} at position {row}, but there are {count} {things}; "
            f"{valid}"
        )
