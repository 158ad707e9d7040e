"""Finding equal rows among columns of whole numbers, in bulk."""

from collections.abc import Iterable

import numpy as np

from hgcompile.blueprint.schema import Relation
from hgcompile.runtime.swaps import Groups, peers
from hgcompile.runtime.tuples import pair_keys, tuple_keys


def row_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One int64 for each row, equal where the rows are. The columns hold numbers from 0."""
    return tuple_keys((np.asarray(column, dtype=np.int64) for column in columns), ranks)


class TupleSet:
    """Tells which columns of an index are among some known ones, at any arity."""

    def __init__(self, index: np.ndarray, unordered: Groups = ()) -> None:
        self.unordered, index = unordered, in_order(index, unordered)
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
        for codes, nodes in zip(self.prefixes, in_order(index, self.unordered), strict=True):
            code = pair_keys(number, nodes)
            place = np.searchsorted(codes, code).clip(max=len(codes) - 1)
            number = np.where(codes[place] == code, place, -1)
        return number


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct values."""
    return np.unique(values, return_inverse=True)[1]


def in_order(index: np.ndarray, groups: Groups) -> np.ndarray:
    """Each row with the nodes of each group ascending, so that its reorderings are equal."""
    index = np.array(index) if groups else index
    for group in map(list, groups):
        index[group] = np.sort(index[group], axis=0)
    return index


def apart_from(slot: int, groups: Groups) -> Groups:
    """The groups that are left once `slot` is singled out."""
    return tuple(tuple(at for at in group if at != slot) for group in groups)


def with_each_in(slot: int, index: np.ndarray, groups: Groups) -> np.ndarray:
    """The rows once for each of their nodes that could stand in `slot`: all with the first there,
    then all with the second. The other nodes of each group ascend."""
    if not groups:
        return index
    index, turned = in_order(index, groups), []
    for peer in peers(slot, groups):
        turned.append(index[[{slot: peer, peer: slot}.get(at, at) for at in range(len(index))]])
    return in_order(np.hstack(turned), apart_from(slot, groups))


def copy_groups(index: np.ndarray, edge: Relation, times: np.ndarray | None = None) -> np.ndarray:
    """A number from 0 for each row, shared by its repeats and, where order means nothing, by its
    reorderings."""
    columns = [*in_order(index, ((0, 1),) if edge.symmetric else edge.unordered)]
    return ranks(row_keys(columns if times is None else [*columns, ranks(times)]))


def as_declared(
    edge: Relation,
    index: np.ndarray,
    times: np.ndarray | None = None,
    values: Iterable[np.ndarray] = (),
) -> tuple[np.ndarray, ...]:
    """The rows as the edge type holds them, and the given row that each comes from.

    A symmetric type gains its missing reverses. An unordered one loses each row that only restates
    an earlier one in another order, with the same time and `values`. Repeats in one order stay.
    """
    if edge.symmetric:
        return with_reverses(index, times)
    rows = np.arange(index.shape[1])
    if edge.unordered:
        link, order = copy_groups(index, edge, times), ranks(row_keys(index))
        if len(np.unique(row_keys([link, order]))) > link.max(initial=-1) + 1:
            link = ranks(row_keys([link, *map(ranks, values)]))
            nth = _occurrences(row_keys([link, order]))
            rows = np.sort(np.unique(row_keys([link, nth]), return_index=True)[1])
            index = index[:, rows]
    return index, rows


def _occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    nth = np.empty_like(order)
    nth[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return nth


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
