"""One int64 key for each tuple of whole numbers from 0. This module does not need torch.

Keys are equal where the tuples are, and sort as the tuples do. They are made by arithmetic alone,
so NumPy arrays and tensors both serve.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)

BASE = 2**32  # More than the nodes of any type.
LAST_KEY = 2**63 - 2**11  # Above every pair's key, and exact as a float64 too.


def pair_keys(first: Array, second: Array, base: int = BASE) -> Array:
    """Keys that depend on nothing but the pair, so they can be traced, and compared across calls.

    `key // base` and `key % base` give the pair back.
    """
    keys: Array = first * base + second
    return keys


def tuple_keys(columns: Iterable[Array], ranks: Callable[[Array], Array]) -> Array:
    """Keys for tuples of any length, which can be compared only with those of the same call.

    `ranks` gives each value its place among the distinct ones. It is called only where a key would
    otherwise overflow.
    """
    keys, *others = columns
    for column in others if len(keys) else ():
        base = int(column.max()) + 1
        if (int(keys.max()) + 1) * base > 2**63:
            keys = ranks(keys)
        keys = pair_keys(keys, column, base)
    return keys
