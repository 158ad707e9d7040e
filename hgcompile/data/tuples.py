"""Finding equal rows among columns of whole numbers, in bulk."""

from collections.abc import Iterable

import numpy as np

from hgcompile.runtime.tuples import pair_keys, tuple_keys


def row_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One int64 for each row, equal where the rows are. The columns hold numbers from 0."""
    return tuple_keys((np.asarray(column, dtype=np.int64) for column in columns), ranks)


class TupleSet:
    """Tells which columns of an index are among some known ones, at any arity."""

    def __init__(self, index: np.ndarray) -> None:
        self.prefixes: list[np.ndarray] = []  # The distinct codes of the first 1, 2, ... slots.
        number = np.zeros(index.shape[1], dtype=np.int64)
        for nodes in index:
            codes, number = np.unique(pair_keys(number, nodes), return_inverse=True)
            self.prefixes.append(codes)

    def number(self, index: np.ndarray) -> np.ndarray:
        """Each column's place among the distinct known ones, or -1."""
        number = np.zeros(index.shape[1], dtype=np.int64)
        if not len(self.prefixes[0]):
            return number - 1
        for codes, nodes in zip(self.prefixes, index, strict=True):
            code = pair_keys(number, nodes)
            place = np.searchsorted(codes, code).clip(max=len(codes) - 1)
            number = np.where(codes[place] == code, place, -1)
        return number


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct values."""
    return np.unique(values, return_inverse=True)[1]


def copy_groups(index: np.ndarray, symmetric: bool, times: np.ndarray | None = None) -> np.ndarray:
    """A number from 0 for each row, shared by its repeats and, if `symmetric`, its reverses."""
    columns = [*(np.sort(index, axis=0) if symmetric else index)]
    return ranks(row_keys(columns if times is None else [*columns, ranks(times)]))


def unreversed(index: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """The rows of a two-slot index whose reverse is not there (at the same time)."""
    both = [*np.hstack([index, index[::-1]])]
    if times is not None:
        both.append(np.tile(ranks(times), 2))
    forward, backward = np.split(row_keys(both), 2)
    return np.flatnonzero(~np.isin(backward, forward))


def with_reverses(index: np.ndarray, times: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """The index followed by its missing reverses, and the given row that each row comes from."""
    lonely = unreversed(index, times)
    rows = np.concatenate([np.arange(index.shape[1]), lonely])
    return np.hstack([index, index[::-1, lonely]]), rows


def found_in(index: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row of `index`, whether `other` has it too."""
    keys = row_keys(np.hstack([index, other]))
    return np.isin(keys[: index.shape[1]], keys[index.shape[1] :])
