"""States that are computed a block of rows at a time, and never held whole."""

import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import torch
from torch import Tensor

BLOCK = 2**14  # Rows.
LARGEST_IN_MEMORY = 2**29  # Bytes.

Index = slice | Tensor


class Rows:
    """Stands for a `[count, channels]` tensor. Indexing it computes the rows asked for.

    A torch function of `Rows` is `Rows` again: it is taken to work row by row, with any plain
    tensor among its arguments as a constant. That holds for all that a model in evaluation mode
    does between its primitives, so the generated source runs on these unchanged.
    """

    def __init__(self, count: int, compute: Callable[[Index], Tensor]) -> None:
        self.count, self.compute = count, compute
        self.whole: Tensor | None = None
        self._last: tuple[Index, Tensor] | None = None  # A residual reads each block twice.

    @staticmethod
    def of(x: "Rows | Tensor") -> "Rows":
        if isinstance(x, Rows):
            return x
        rows = Rows(
            len(x), lambda some: x[some] if isinstance(some, slice) else x.index_select(0, some)
        )
        rows.whole = x
        return rows

    @cached_property
    def like(self) -> Tensor:
        """No rows, with the others' width and dtype."""
        return self.compute(slice(0, 0))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.like.shape[1:])

    def __getattr__(self, name: str) -> Any:
        if name not in ("dtype", "device", "layout", "dim", "is_floating_point"):
            raise AttributeError(f"rows that come in blocks have no {name!r}")
        return getattr(self.like, name)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: Index) -> Tensor:
        if self._last is None or self._last[0] is not rows:
            self._last = rows, self.compute(rows)
        return self._last[1]

    def take(self, rows: Tensor) -> Tensor:
        """Any number of rows."""
        return torch.cat([self[some] for some in rows.split(BLOCK)])

    def to(self, dtype: torch.dtype) -> "Rows":
        return self if dtype == self.dtype else by_rows(Tensor.to, self, dtype)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> "Rows":
        return by_rows(func, *args, **(kwargs or {}))

    def __add__(self, other: Any) -> "Rows":
        return by_rows(torch.add, self, other)

    def __mul__(self, other: Any) -> "Rows":
        return by_rows(torch.mul, self, other)

    def __matmul__(self, other: Tensor) -> "Rows":
        return by_rows(torch.matmul, self, other)


def by_rows(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Rows:
    """`function`, called with each block of the `Rows` among its arguments."""
    counts: list[int] = []
    _replaced([args, kwargs], lambda state: counts.append(state.count))

    def compute(rows: Index) -> Any:
        block_args, block_kwargs = _replaced([args, kwargs], lambda state: state[rows])
        return function(*block_args, **block_kwargs)

    return Rows(counts[0], compute)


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


def numbers(rows: Index) -> Tensor:
    return torch.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def table(count: int, channels: int, dtype: torch.dtype) -> Tensor:
    """Zeros. Many of them lie in a temporary file, so that the system can page them out."""
    size = count * channels * dtype.itemsize
    if size <= LARGEST_IN_MEMORY:
        return torch.zeros(count, channels, dtype=dtype)
    try:
        with TemporaryFile() as file:
            _reserve(file, size)
            mapped = mmap.mmap(file.fileno(), size)
    except OSError as error:
        problem = f"{error.strerror}, and a large graph's states need {size / 1e9:,.1f} GB more"
        remedy = "free some space, or set TMPDIR to another folder"
        raise OSError(error.errno, f"{problem}; {remedy}", gettempdir()) from None
    return torch.frombuffer(mapped, dtype=dtype).view(count, channels)


def _reserve(file: IO[bytes], size: int) -> None:
    """Take the file's space now: a mapped page that finds none ends the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.writelines(bytes(min(2**24, size - first)) for first in range(0, size, 2**24))
        file.flush()


def stored(state: Rows | Tensor) -> Tensor:
    """All rows, computed once."""
    state = Rows.of(state)
    if state.whole is not None:
        return state.whole
    values = table(len(state), state.like.shape[1], state.dtype)
    for rows in blocks(len(state)):
        values[rows] = state[rows]
    return values
