"""What a run of format 1 stored about its data, in the spellings and units that readers give.

Ids, classes and vocabularies keep their places, so the weights still fit them.
"""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.data import Feature, Source
from hgcompile.data.tables.columns import TEXT, join, joined_ids, parted_ids, positions
from hgcompile.data.tables.dates import packed_dates
from hgcompile.data.tables.lists import BRACKETED, bracketed_items
from hgcompile.data.tables.spelling import plain_uuids

OPENS_A_LIST = re.compile(r"""\[[^\]]*|\{[^}]*|\(['"][^)]*""")  # As `['a'` of `['a', 'b']`.
DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+(E-[0-9]{1,2})?|-?[0-9]E-[0-9]{1,2}")


def converted(
    blueprint: Blueprint, fitted: Mapping[str, Any], ids: Mapping[str, pa.Table]
) -> tuple[Blueprint, dict[str, Any], dict[str, pa.Table]]:
    """A run's blueprint, `fitted` state and tables of ids. Later versions are left as they are."""
    fitted = deepcopy(dict(fitted))
    if fitted.get("version") != 1:
        return blueprint, fitted, dict(ids)
    fitted["version"] = 2
    fitted["nodes"] = {name: len(table) for name, table in ids.items()}
    if "separator" in fitted:
        fitted["classes"] = _items(fitted["classes"], fitted["separator"])
    cuts = None if fitted.get("dates", True) else packed_dates(np.array(fitted["cuts"]))
    if cuts is not None:
        fitted |= {"cuts": cuts.tolist(), "dates": True}
    if (data := blueprint.data) is not None:
        encoders = fitted.get("encoders", {})
        types = {name: _source(own, encoders.get(name, {})) for name, own in data.types.items()}
        blueprint = replace(blueprint, data=replace(data, types=types))
    return blueprint, fitted, {name: _with_respelt(table) for name, table in ids.items()}


def _source(source: Source, states: Mapping[str, dict[str, Any]]) -> Source:
    """Converts the states in place. A `date` that was read as a plain number becomes a `number`."""
    features = dict(source.features)
    for column in features.keys() & states.keys():
        state, separator = states[column], features[column].split
        if separator:
            state["values"] = _items(state["values"], separator)
        elif state.get("periods") == [] and (state["mean"], state["scale"]) != (0, 1):
            features[column] = Feature("number")
            del state["periods"]
    return replace(source, features=features)


def _items(pieces: list[str], separator: str) -> list[str]:
    """Cells such as `['a', 'b']` were split as plain text. Each item takes the first piece that
    held it alone; the other pieces stay, and match nothing."""
    were_cut = any(map(OPENS_A_LIST.fullmatch, pieces))
    items, taken = [], set(pieces)
    for piece in pieces:
        cell = piece
        if were_cut and not re.match(BRACKETED, piece):
            cell = "[" + re.sub(r"""^[\[{]|^\((?=['"])|[\]}]$|(?<=['"])\)$""", "", piece) + "]"
        found = bracketed_items(cell, separator) if re.match(BRACKETED, cell) else None
        item = found[0].strip() if found and len(found) == 1 else piece
        items.append(piece if item in taken else item)
        taken.add(item)
    return items


def _with_respelt(table: pa.Table) -> pa.Table:
    """A stored `7.00`, or 32 hexadecimal digits, is text or else a decimal or a UUID, which readers
    spell `7` and with dashes. Only the data can tell, so the node is listed in both spellings."""
    kind = table["id"].type
    key = tuple(field.name for field in kind) if pa.types.is_struct(kind) else ("id",)
    for at in range(len(key)):
        known = table["id"].combine_chunks()
        parts = known.flatten() if key[1:] else [known]
        if (respelt := _respelt(parts[at].cast(TEXT))) is not None:
            ids = join([*parts[:at], respelt, *parts[at + 1 :]])
            more = table.set_column(0, "id", parted_ids(ids, key).cast(kind))
            table = pa.concat_tables([table, more.filter(positions(ids, joined_ids(known)) < 0)])
    return table


def _respelt(ids: pa.Array) -> pa.Array | None:
    """A column of ids as it is read if it is stored as UUIDs or as decimals; None if it is not."""
    if not (uuids := plain_uuids(ids)).null_count:
        return uuids
    if not all(DECIMAL.fullmatch(text.as_py()) for text in ids):
        return None
    numbers = list(map(Decimal, ids.to_pylist()))
    are_whole = all(number == int(number) for number in numbers)
    return pa.array([str(int(n)) if are_whole else f"{n:f}" for n in numbers], TEXT)
