"""The one place that chooses a back end: a module with the functions of `plain`."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from ..modes import is_traced
from . import native, plain, tuned

# The first that `suits` a call's inputs runs it.
BACK_ENDS = (native, tuned)


def back_end(graph: Mapping[str, Tensor], inputs: Iterable[Tensor]) -> Any:
    if is_traced():
        return plain
    if hasattr(graph, "kernels"):  # A graph too large for one pass brings its own.
        return graph.kernels
    inputs = list(inputs)
    return next(kernels for kernels in BACK_ENDS if kernels.suits(inputs))
