"""Guessing what kind of feature a column is, from what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.drafting.names import ID_WORDS, names_an_id, says, words
from hgcompile.data.drafting.sheets import Sheet
from hgcompile.data.drafting.times import NUMERIC_DATE, Stamps
from hgcompile.data.tables.cells import is_list, try_numbers
from hgcompile.data.tables.columns import TEXT, Table, is_known

MAX_FEATURES = 50
FEW_VALUES = 50
FEW_CLASSES = 20  # A label with more different numbers is a number.
CHANCE = 1e-4  # A pattern that is less likely than this is no accident.
PRIVATE = {"email", "phone", "fax", "url", "address", "password"}
NAME_PARTS = {"first", "last", "given", "middle", "family"}
LABEL_NAMES = {"y", "label", "labels", "target", "class", "outcome", "churn", "churned", "fraud"}


class Unfit(Exception):
    """Why a column makes no feature."""


@dataclass
class Description:
    features: dict[str, Any] = field(default_factory=dict)
    needs: dict[str, Any] = field(default_factory=dict)  # The keys that read them.
    left_out: dict[str, str] = field(default_factory=dict)  # Column -> why.


def may_be_label(sheet: Sheet, column: str) -> bool:
    said = words(column)
    if said == ["y"] and "x" in map(str.lower, sheet.table.columns):  # A coordinate?
        return len(sheet.distinct(column)) <= FEW_CLASSES
    if column.endswith(":token_seq") or (said == ["label"] and _names_rows(sheet, column)):
        return False
    is_named = "".join(said[said[:1] == ["is"] :]) in LABEL_NAMES or said[1:] == ["label"]
    return (is_named or said[:1] == ["will"]) and len(sheet.distinct(column)) > 1


def _names_rows(sheet: Sheet, column: str) -> bool:
    """Whether a `label` is what a drawing shows beside a node or an edge, as Gephi's is."""
    cells, many = sheet.table.text(column), len(sheet.distinct(column))
    if sheet.is_numeric(column):
        return many == len(cells) and cells.equals(sheet.table.text(sheet.plain_columns[0]))
    return many > 0.9 * (len(cells) - cells.null_count) and not sheet.share_like(column, r"\|")


def label_kind(sheet: Sheet, column: str) -> str:
    """What `task.predict` should be for the column."""
    if sheet.share_like(column, r"[|;]") > 0.2:
        return "multilabel"
    is_number = not np.isnan(try_numbers(sheet.distinct(column), ".")).any()
    return "number" if is_number and len(sheet.distinct(column)) > FEW_CLASSES else "class"


def describe(
    table: Table,
    columns: list[str],
    stamps: Mapping[str, Stamps],
    needs: Mapping[str, Any],
    labels: list[str],
) -> Description:
    """Features from `columns`, for a type that is already read with the keys `needs`."""
    found = Description(needs=dict(needs))
    # Whole numbers that are equal for columns that part the rows alike, whatever their values.
    patterns = {_pattern(table, label): label for label in labels}
    fullest = sorted(columns, key=lambda column: table.columns[column].null_count)
    for column in fullest:
        try:
            kind, wanted = _kind(table, column, stamps)
            pattern = _pattern(table, column)
            if pattern is not None and (twin := patterns.setdefault(pattern, column)) != column:
                raise Unfit(f"the same as {twin}")
            for label in labels:
                _refuse_telling_gaps(table, column, label)
            if len(found.features) == MAX_FEATURES:
                raise Unfit(f"the type has {MAX_FEATURES} fuller columns")
            _agree(table, found, column, kind, wanted)
            found.features[column] = kind
        except Unfit as reason:
            found.left_out[column] = str(reason)
    found.features = {c: found.features[c] for c in columns if c in found.features}
    return found


def _pattern(table: Table, column: str) -> int | None:
    cells = table.columns[column]
    if pa.types.is_nested(cells.type):
        return None
    codes = cells.cast(TEXT).dictionary_encode()
    if len(codes.dictionary) > table.size / 10:  # So many values agree by chance.
        return None
    return hash(np.asarray(codes.indices.fill_null(-1)).tobytes())


def _refuse_telling_gaps(table: Table, column: str, label: str) -> None:
    """A reason for leaving is filled in only for those who left."""
    if not table.columns[column].null_count:
        return
    codes = np.asarray(table.text(label).dictionary_encode().indices.fill_null(-1))
    is_filled, codes = is_known(table.columns[column])[codes >= 0], codes[codes >= 0]
    for state, own in (("filled", codes[is_filled]), ("empty", codes[~is_filled])):
        is_pure = len(own) and (own == own[0]).all()
        if is_pure and np.mean(codes == own[0]) ** (len(own) - 1) < CHANCE:
            raise Unfit(f"{state} for only one value of {label}")


def _agree(
    table: Table, found: Description, column: str, kind: Any, wanted: dict[str, Any]
) -> None:
    """A type has one decimal mark, one layout of dates and one unit of time."""
    numbers = [c for c, k in found.features.items() if k == "number"]
    has_comma = "decimal" in wanted or "decimal" in found.needs
    rivals = numbers if "decimal" in wanted else [column] if kind == "number" else []
    if has_comma and any(pc.match_substring(table.text(c), ".").true_count for c in rivals):
        raise Unfit("another decimal mark")
    if any(found.needs.get(key, wanted[key]) != wanted[key] for key in wanted):
        raise Unfit("times that are written in another way than the type's others")
    found.needs |= wanted


def _kind(table: Table, column: str, stamps: Mapping[str, Stamps]) -> tuple[Any, dict[str, Any]]:
    """The feature's kind, and any keys that its type needs to read it."""
    cells = table.columns[column].drop_null()
    if len(cells) <= table.size / 10:
        raise Unfit("mostly empty")
    if column.endswith((":token_seq", ":float_seq")):
        return {"split": " "} if column.endswith(":token_seq") else "vector", {}
    if is_list(cells):
        inner = cells.type.value_type
        is_measure = inner == TEXT and not np.isnan(try_numbers(cells[:99].flatten(), ".")).any()
        is_measure = is_measure and pc.match_substring(cells[:99].flatten(), ".").true_count
        if (is_measure or pa.types.is_floating(inner)) and len(
            pc.unique(pc.list_value_length(cells))
        ) == 1:
            return "vector", {}
        if not pa.types.is_nested(inner) and not pa.types.is_floating(inner):
            return {"split": "|"}, {}
    if pa.types.is_nested(cells.type) or pa.types.is_duration(cells.type):
        raise Unfit("of a type that has no encoder")
    values = pc.unique(table.text(column)).drop_null()
    if words(column) == ["label"] and len(values) == len(cells):
        raise Unfit("the rows' names")
    if len(values) == 1 and len(cells) == table.size:
        raise Unfit("constant")
    if column in stamps:
        is_date = stamps[column].scale == "date"
        return ("date", dict(stamps[column].needs)) if is_date else ("number", {})
    _refuse_by_name(table, column)
    if names_an_id(column) or (says(column, ID_WORDS) and len(values) > FEW_VALUES):
        if len(values) > min(FEW_VALUES, len(cells) / 2):
            raise Unfit("ids of nothing here")
        return "category", {}
    return _kind_of_values(table, column, values, len(cells))


def _refuse_by_name(table: Table, column: str) -> None:
    said = words(column)
    if PRIVATE & set(said[-1:]) or says(column, {"postal", "zip", "postcode", "zipcode"}):
        raise Unfit("addresses")
    if says(column, {"surname", "forename"}) or ("name" in said and says(column, NAME_PARTS)):
        raise Unfit("people's names")
    years = (words(other) for other in table.columns)
    if said[-1:] in (["day"], ["month"]) and said[:-1] and [*said[:-1], "year"] in years:
        raise Unfit("parts of a date whose year is known")
    if said in ([], ["index"], ["unnamed", "0"], ["index", "level", "0"], ["row", "name"]):
        raise Unfit("row numbers")


def _kind_of_values(
    table: Table, column: str, values: pa.Array, filled: int
) -> tuple[Any, dict[str, Any]]:
    def share(pattern: str) -> float:
        return float(pc.match_substring_regex(values, pattern).true_count / len(values))

    if share(r"^https?://") > 0.5:
        raise Unfit("addresses")
    numbers = try_numbers(values, ".")
    if not np.isnan(numbers).any() and not share(r"^0[0-9]"):
        return "number", {}
    if share(r"^-?[0-9]+(,[0-9]+)?$") == 1 and share(","):
        if share(r"^-?[0-9]{1,3}(,[0-9]{3})*$") == 1:
            raise Unfit("numbers whose comma may be a `decimal` mark or group thousands")
        return "number", {"decimal": ","}
    if share(NUMERIC_DATE) > 0.9:
        raise Unfit("dates that need a `date_format`")
    if share(r"^[+-]?[0-9]+:[0-9]{2}") > 0.3:
        raise Unfit("clock times")
    for separator in "|;":  # In prose, a space follows a semicolon.
        if share(r"\|" if separator == "|" else r"^[^;]+(;[^;\s][^;]*)+$") > 0.2:
            return {"split": separator}, {}
    if len(values) > FEW_VALUES and np.isnan(numbers).mean() < 0.1:
        raise Unfit("numbers mixed with text or codes")
    if len(values) <= filled / (2 if len(values) <= 4 * FEW_VALUES else 10):
        return "category", {}
    if share(r"\s") > 0.4:
        if share("[0-9]") == 1 and len(pc.unique(_without_digits(values))) == 1:
            raise Unfit("different only in a number")
        return "text", {}
    raise Unfit("nearly all different" if len(values) > filled / 2 else "too many rare values")


def _without_digits(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(values, "[0-9]+", "")
