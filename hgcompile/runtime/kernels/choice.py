"""Chooses the back end of the primitives: a module with the functions of `plain`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..modes import is_traced
from . import plain, tuned


def back_end(graph: Mapping[str, Tensor]) -> Any:
    """A graph that is too large for one pass brings its own."""
    return plain if is_traced() else getattr(graph, "kernels", tuned)
