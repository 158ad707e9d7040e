"""Guessing what kind of feature a column is."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.drafting.keys import names_an_id, words
from hgcompile.data.tables.cells import is_list, try_dates, try_numbers
from hgcompile.data.tables.columns import Table

MAX_FEATURES = 8
FEW_VALUES = 50
NO_VALUE = ("NA", "N/A", "NaN", "nan", "NULL", "null", "None", "-", "?")
PRIVATE = {"email", "phone", "fax", "url", "address", "password"}


class Unfit(Exception):
    """Why a column makes no feature."""


def describe(table: Table, columns: list[str]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The keys that make features of `columns`; and those left out, by reason."""
    source: dict[str, Any] = {}
    features: dict[str, Any] = {}
    left_out: dict[str, list[str]] = {}
    for column in columns:
        try:
            if len(features) == MAX_FEATURES:
                raise Unfit(f"past the first {MAX_FEATURES} features")
            kind, needs = _kind(table, column)
            if "decimal" in needs and "number" in features.values() and "decimal" not in source:
                if any(_has_point(table, c) for c, k in features.items() if k == "number"):
                    raise Unfit("another decimal mark")
            elif kind == "number" and "decimal" in source and _has_point(table, column):
                raise Unfit("another decimal mark")
            if "missing" in needs:
                needs["missing"] = sorted({*needs["missing"], *source.get("missing", ())})
            source |= needs
            is_when = kind == "date" and not table.columns[column].null_count
            if is_when and "time" not in source and _names_a_time(column):
                source["time"] = column
            else:
                features[column] = kind
        except Unfit as reason:
            left_out.setdefault(str(reason), []).append(column)
    return source | ({"features": features} if features else {}), left_out


def _names_a_time(column: str) -> bool:
    said = set(words(column))
    return bool(said & {"date", "time", "timestamp", "created", "at"}) and "birth" not in said


def _has_point(table: Table, column: str) -> bool:
    return bool(pc.match_substring(table.text(column), ".").true_count)


def _kind(table: Table, column: str) -> tuple[Any, dict[str, Any]]:
    """The feature's kind, and any keys that its type needs to read it."""
    cells = table.columns[column].drop_null()
    if len(cells) <= table.size / 10:
        raise Unfit("mostly empty")
    if is_list(cells):
        inner = cells.type.value_type
        if pa.types.is_floating(inner) and len(pc.unique(pc.list_value_length(cells))) == 1:
            return "vector", {}
        if not pa.types.is_nested(inner) and not pa.types.is_floating(inner):
            return {"split": "|"}, {}
    if pa.types.is_nested(cells.type) or pa.types.is_duration(cells.type):
        raise Unfit("of a type that has no encoder")
    values = pc.unique(table.text(column)).drop_null()

    def share(pattern: str) -> float:
        return float(pc.match_substring_regex(values, pattern).true_count / len(values))

    if len(values) == 1 and len(cells) == table.size:
        raise Unfit("constant")
    if PRIVATE & set(words(column)[-1:]) or share(r"^https?://") > 0.5:
        raise Unfit("addresses")
    numbers = try_numbers(values, ".")
    if names_an_id(column) and "year" not in words(column):
        if len(values) > min(FEW_VALUES, len(cells) / 2):
            raise Unfit("ids of nothing here")
        return "category", {}
    if not np.isnan(numbers).any() and not share(r"^0[0-9]"):
        is_unix = _names_a_time(column) and numbers.min() > 1e8 and numbers.max() < 1e10
        return "date" if is_unix else "number", {}
    blanks = values.filter(np.isnan(numbers))
    if 0 < len(blanks) < min(len(values), 4) and set(gaps := blanks.to_pylist()) <= set(NO_VALUE):
        elsewhere = (c for c in table.columns if names_an_id(c))
        if not any(pc.is_in(table.text(c), blanks).true_count for c in elsewhere):
            return "number", {"missing": gaps}
    if share(r"^-?[0-9]+(,[0-9]+)?$") == 1 and share(","):
        if share(r"^-?[0-9]{1,3}(,[0-9]{3})*$") == 1:
            raise Unfit("numbers whose comma may be a `decimal` mark or group thousands")
        return "number", {"decimal": ","}
    if share("[0-9]{4}") == 1 and not np.isnan(try_dates(values, None)).any():
        return "date", {}
    if share(r"^[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{2,4}\b") > 0.9:
        raise Unfit("dates that need a `date_format`")
    if share(r"^[+-]?[0-9]+:[0-9]{2}") > 0.3:
        raise Unfit("clock times")
    for separator in "|;":  # In prose, a space follows a semicolon.
        if share(r"\|" if separator == "|" else r"^[^;]+(;[^;\s][^;]*)+$") > 0.2:
            return {"split": separator}, {}
    if len(values) > FEW_VALUES and np.isnan(numbers).mean() < 0.1:
        raise Unfit("numbers mixed with text or codes")
    if len(values) <= len(cells) / 2:
        return "category", {}
    if share(r"\s") > 0.4:
        return "text", {}
    raise Unfit("nearly all different")
