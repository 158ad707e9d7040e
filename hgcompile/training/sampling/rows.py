"""States that are computed a block of rows at a time, and never held whole."""

from collections.abc import Callable, Iterator, Mapping
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor

BLOCK = 2**14  # Rows.
LARGEST_IN_MEMORY = 2**29  # Bytes.

Index = slice | Tensor


class Rows:
    """Stands for a `[count, channels]` tensor. Indexing it computes the rows asked for.

    A torch function of `Rows` is `Rows` again: it is taken to work row by row, with any plain
    tensor among its arguments as a constant. That holds for all that a model in evaluation mode
    does between its layers, so the generated source runs on these unchanged.
    """

    def __init__(self, count: int, compute: Callable[[Index], Tensor]) -> None:
        self.count, self.compute = count, compute
        self._last: tuple[Index, Tensor] | None = None  # A residual reads each block twice.

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: Index) -> Tensor:
        if self._last is None or self._last[0] is not rows:
            self._last = rows, self.compute(rows)
        return self._last[1]

    def take(self, rows: Tensor) -> Tensor:
        """Any number of rows."""
        return torch.cat([self[some] for some in rows.split(BLOCK)])

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> "Rows":
        counts: list[int] = []
        _replaced([args, kwargs], lambda state: counts.append(state.count))

        def compute(rows: Index) -> Any:
            block_args, block_kwargs = _replaced([args, kwargs or {}], lambda state: state[rows])
            return func(*block_args, **block_kwargs)

        return Rows(counts[0], compute)

    def __add__(self, other: Any) -> "Rows":
        return self.__torch_function__(torch.add, (), (self, other))

    def __mul__(self, other: Any) -> "Rows":
        return self.__torch_function__(torch.mul, (), (self, other))

    def __matmul__(self, other: Tensor) -> "Rows":
        return self.__torch_function__(torch.matmul, (), (self, other))


def _replaced(value: Any, replace: Callable[[Rows], Any]) -> Any:
    if isinstance(value, Rows):
        return replace(value)
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, replace) for item in value)
    if isinstance(value, dict):
        return {key: _replaced(item, replace) for key, item in value.items()}
    return value


def blocks(count: int) -> Iterator[slice]:
    return (slice(first, min(first + BLOCK, count)) for first in range(0, count, BLOCK))


def table(count: int, channels: int, dtype: torch.dtype) -> Tensor:
    """Zeros. Many of them lie in a temporary file, so that the system can page them out."""
    size = count * channels * dtype.itemsize
    if size <= LARGEST_IN_MEMORY:
        return torch.zeros(count, channels, dtype=dtype)
    with TemporaryFile() as file:
        mapped = np.memmap(file, np.uint8, "w+", shape=size)
    return torch.from_numpy(mapped).view(dtype).view(count, channels)


def stored(state: Rows | Tensor) -> Tensor:
    """All rows, computed once."""
    if isinstance(state, Tensor):
        return state
    like = state[slice(0, 0)]
    values = table(len(state), like.shape[1], like.dtype)
    for rows in blocks(len(state)):
        values[rows] = state[rows]
    return values
