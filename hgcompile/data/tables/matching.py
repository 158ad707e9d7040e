"""Matching the ids in edges' ends with their nodes', and saying why some do not match."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key
from hgcompile.blueprint.schema import Relation
from hgcompile.data.request import Request, count
from hgcompile.data.tables.cells import is_list, read_lists
from hgcompile.data.tables.columns import Table, clean, is_known, positions
from hgcompile.data.tables.doubts import ask
from hgcompile.data.tables.spelling import (
    loosely,
    plain_uuids,
    respelling,
    shortest_decimals,
    shown_beside,
)


def find_ids(ids: pa.Array, among: pa.Array, *also: Callable[[pa.Array], pa.Array]) -> np.ndarray:
    """Each id's place in `among`, or -1. UUIDs match by value, and so does what `also` respells."""
    found = positions(ids, among)
    for spelt in (plain_uuids, *also):
        lost = np.flatnonzero((found < 0) & is_known(ids))
        if len(lost) and (respelt := spelt(ids.take(lost))).null_count < len(lost):
            found[lost] = positions(respelt, spelt(among))
    return found


def match_ends(
    request: Request,
    edge: Relation,
    table: Table,
    ids: Mapping[str, pa.Array],
    tables: Mapping[str, Table],
) -> tuple[Table, np.ndarray]:
    """The rows to keep, and their index: complete in the slots whose node type has a table."""
    ends = table.source.ends or ()
    table = one_id_a_row(table, [column for end in ends for column in end])
    whole = np.logical_and.reduce([is_known(table.columns[name]) for end in ends for name in end])
    kept, index = whole.copy(), np.zeros((len(ends), table.size), dtype=np.int64)
    for slot, (node_type, end) in enumerate(zip(edge.slots, ends, strict=True)):
        if node_type not in ids:
            continue
        own, nodes = table.ids(end), tables[node_type]
        are_decimals = _are_decimals(table, end) or _are_decimals(nodes, nodes.source.key or ())
        index[slot] = find_ids(own, ids[node_type], *[shortest_decimals] * are_decimals)
        if not (dangling := whole & (index[slot] < 0)).any():
            continue
        kept &= ~dangling
        problem, lost = f"is no {node_type!r} of {nodes.name}", np.flatnonzero(dangling)
        near = positions(loosely(own.take(lost)), loosely(ids[node_type]))
        if (is_near := near >= 0).any():
            dangling[lost[~is_near]] = False
            mine, theirs = own[lost[is_near][0]].as_py(), ids[node_type][near[is_near][0]].as_py()
            remedy = respelling(
                mine, theirs, [(edge.name, end), (node_type, nodes.source.key or ())]
            )
            problem += f", but {shown_beside(theirs, mine)} is; if they are one, {remedy}"
        else:
            problem += (
                f"; add it there, or set `dangling: drop` for {edge.name!r} to skip such rows"
            )
        if table.source.dangling == "error":
            raise table.blame(dangling, end, problem)
        if is_near.any():
            ask(request, node_type, table, dangling, end, problem)
    for skipped, why in ((~whole, "an empty end"), (whole & ~kept, "an unknown id")):
        if number := int(np.count_nonzero(skipped)):
            request.notes.append(f"{edge.name}: skipped {count(number, 'row')} with {why}")
    if 2 * np.count_nonzero(kept) < np.count_nonzero(whole):
        request.notes.append(
            f"warning: `dangling: drop` leaves {edge.name} {np.count_nonzero(kept):,} of its "
            f"{count(int(whole.sum()), 'row')}; check that `ends` names the right columns, in order"
        )
    return (table, index) if kept.all() else (table.take(np.flatnonzero(kept)), index[:, kept])


def one_id_a_row(table: Table, columns: Sequence[str]) -> Table:
    """A row with a list of ids in one of these columns becomes a row for each id."""
    for column in [name for name in columns if is_list(table.columns[name])][:1]:
        lists = read_lists(table, column, "")
        sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(table.size), sizes.clip(min=1))  # No ids make an empty end.
        at = pa.array(np.cumsum(sizes[rows] > 0) - 1, mask=sizes[rows] == 0)
        ids = clean(pc.list_flatten(lists), table.source).take(at)
        table = table.with_columns({column: pa.nulls(table.size)}).take(rows)
        table = table.with_columns({column: ids})
    return table


def _are_decimals(table: Table, key: Key) -> bool:
    return any(pa.types.is_decimal(table.columns[column].type) for column in key)
