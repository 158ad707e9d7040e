"""One id or label in the several spellings that programs give it."""

import json
import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

HEX = "([0-9a-fA-F]{8})-?([0-9a-fA-F]{4})-?([0-9a-fA-F]{4})-?([0-9a-fA-F]{4})-?([0-9a-fA-F]{12})"


def computed(column: str, expression: str, name: str | None = None) -> str:
    """An entry of `columns` for a remedy to show. `{}` in the expression stands for the column."""
    quoted, name = '"' + column.replace('"', '""') + '"', name or column
    text = expression.replace("{}", quoted).replace("'", "''")
    return f"{name if name.isidentifier() else json.dumps(name, ensure_ascii=False)}: '{text}'"


def hex_texts(cells: pa.Array) -> pa.Array:
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    return pa.array([cell and cell.hex() for cell in cells.to_pylist()], pa.large_string())


def uuid_texts(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(hex_texts(cells), f"^{HEX}$", r"\1-\2-\3-\4-\5")


def plain_uuids(texts: pa.Array) -> pa.Array:
    """A UUID is the same in either case, and with or without its dashes. Other texts are null."""
    dashed = pc.replace_substring_regex(texts, f"^{HEX}$", r"\1-\2-\3-\4-\5")
    return pc.if_else(pc.match_substring_regex(texts, f"^{HEX}$"), pc.utf8_lower(dashed), None)


def without_point_zero(texts: pa.Array) -> pa.Array:
    """`7.0` as `7`."""
    return pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.0+$", r"\1")


def shortest_decimals(texts: pa.Array) -> pa.Array:
    """`7.50` as `7.5`, too."""
    return pc.replace_substring_regex(without_point_zero(texts), r"^(-?[0-9]+\.[0-9]+?)0+$", r"\1")


def plain_labels(texts: pa.Array) -> pa.Array:
    coded = pc.dictionary_encode(texts.cast(pa.large_string()))
    plain = without_point_zero(coded.dictionary)
    is_truth = pc.match_substring_regex(plain, "^(?i:true|false)$")
    return pc.if_else(is_truth, pc.utf8_lower(plain), plain).take(coded.indices)


def plain_spaces(texts: pa.Array) -> pa.Array:
    """Equal for texts that look the same: accents composed or not, and any kind of space."""
    return pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), r"[\s\pZ]+", " ")


def plain_words(texts: pa.Array) -> pa.Array:
    """Equal for categories that differ only as typing makes them differ."""
    return pc.replace_substring_regex(_as_typed(without_point_zero(texts)), r"(\pL)\.$", r"\1")


def loosely(ids: pa.Array) -> pa.Array:
    """Equal for ids that a user may have meant to be the same. NUL parts a composite one."""
    ids = _as_typed(ids)
    if pc.match_substring(ids, ".0").true_count:
        ids = pc.replace_substring_regex(ids, r"([0-9])\.0+(\x00|$)", r"\1\2")
    if pc.starts_with(ids, "0").true_count or pc.match_substring(ids, "\0" + "0").true_count:
        ids = pc.replace_substring_regex(ids, r"(^|\x00)0+([0-9])", r"\1\2")
    return ids


def _as_typed(texts: pa.Array) -> pa.Array:
    if pc.string_is_ascii(texts).false_count:
        texts = pc.utf8_normalize(texts, "NFKD")
        for pattern, plain in (("[\u2018\u2019]", "'"), ("[\u2010-\u2015]", "-")):
            texts = pc.replace_substring_regex(texts, pattern, plain)
    if pc.match_substring(texts, "  ").true_count:
        texts = pc.replace_substring_regex(texts, "  +", " ")
    return pc.utf8_lower(texts)


def respelling(one: str, other: str, keys: Iterable[tuple[str, Sequence[str]]]) -> str:
    """How to make two near ids equal. `keys` has each type that spells them, with its columns."""
    entries: dict[str, dict[str, None]] = {}
    parts = list(zip(one.split("\0"), other.split("\0"), strict=True))
    for name, key in keys:
        for column, pair in zip(key, parts, strict=True):
            if pair[0] == pair[1]:
                continue
            if len({normalize("NFC", text) for text in pair}) == 1:
                expression = "nfc_normalize({}::text)"
            elif len({normalize("NFC", text.lower()) for text in pair}) == 1:
                expression = "nfc_normalize(lower({}::text))"
            elif all(re.fullmatch(r"[0-9]{1,18}|-?[0-9]{1,15}(\.0+)?", text) for text in pair):
                expression = "{}::bigint"
            else:
                return "spell them alike"
            entries.setdefault(name, {})[computed(column, expression)] = None
    given = (f"{name!r} `columns: {{{', '.join(own)}}}`" for name, own in entries.items())
    return f"give {' and '.join(given)}"


def shown_beside(text: str, other: str) -> str:
    """An id, with escapes if it would look the same as the other."""
    looks_same = normalize("NFKC", text) == normalize("NFKC", other)
    return (ascii if looks_same else repr)(text.replace("\0", "|"))
