"""What `run.json` must hold. A damaged one is named before anything is built from it."""

import json
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hgcompile.errors import UserError

Check = Callable[[Any], bool]

# The weights belong with these, so from format 2 on the record has their checksums.
SEALED = ("settings", "sizes", "fitted", "profile", "blueprint_checksum")


def _of(*kinds: type) -> Check:
    return lambda value: type(value) in kinds


def _each(check: Check) -> Check:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**40


def _is_text(value: Any) -> bool:
    """JSON can spell half of a surrogate pair, which is no character."""
    return isinstance(value, str) and not any("\ud800" <= c <= "\udfff" for c in value)


def _is_path(value: Any) -> bool:
    return value is None or (isinstance(value, str) and "\0" not in value)


def _is_threshold(value: Any) -> bool:
    numbers = value if isinstance(value, list) else [value]
    return all(type(x) in (int, float) and (abs(x) < 1e300 or abs(x) == math.inf) for x in numbers)


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _are_sizes(value: Any) -> bool:
    checks = {
        "in_channels": _each(_is_count),
        "out_channels": _is_count,
        "num_embeddings": _each(_is_count),
    }
    return isinstance(value, dict) and all(check(value.get(key)) for key, check in checks.items())


def _are_id_files(value: Any) -> bool:
    return _each(_of(str))(value) and {*value.values()} == {*map(ids_file, range(len(value)))}


BEGUN: dict[str, Check] = {
    "finished": _of(bool),
    "package": _is_text,
    "settings": _of(dict),
    "data": _is_path,
    "data_checksum": _of(str),
    "cache": _is_path,
}
FINISHED: dict[str, Check] = {
    "sizes": _are_sizes,
    "sparse": _are_texts,
    "threshold": _is_threshold,
    "fitted": _of(dict),
    "ids": _are_id_files,
}


def ids_file(number: int) -> str:
    return f"ids/{number}.parquet"


def sealed(record: Mapping[str, Any]) -> dict[str, Any]:
    return {**record, "checksums": {key: _checksum(record[key]) for key in SEALED if key in record}}


def text_checksum(text: str) -> str:
    """Whatever its line ends, which git may change."""
    return _checksum(text.splitlines())


def check_record(record: Mapping[str, Any], path: Path) -> None:
    checks = BEGUN | (FINISHED if record.get("finished") else {})
    if record["format"] > 1:
        checks["checksums"] = _of(dict)
    for key, check in checks.items():
        if key not in record:
            raise damaged(path, f"{key!r} is missing")
        if not check(record[key]):
            raise damaged(path, f"{key!r} is not as hgcompile writes it")
    if record["finished"]:
        classes = record["fitted"].get("classes", [])
        count = record["sizes"]["out_channels"]
        if isinstance(record["threshold"], list) and len(record["threshold"]) != count:
            raise damaged(path, "'threshold' needs a number for each class")
        if not _are_texts(classes) or (classes and not len({*classes}) == len(classes) == count):
            raise damaged(path, f"'classes' must be the {count:,} names that training found")
    for key in record if record["format"] > 1 else ():
        if key in SEALED and record["checksums"].get(key) != _checksum(record[key]):
            what = "'fitted' (the classes and encoders)" if key == "fitted" else repr(key)
            raise damaged(path, f"{what} was edited, and the weights may no longer fit it")


@contextmanager
def blaming(record: Mapping[str, Any]) -> Iterator[None]:
    """Format 1 has no checksums, so damage to its encoders shows only when they are used."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if record["format"] > 1:
            raise
        raise damaged("run.json", f"its encoders cannot be used ({error!r})") from error


def damaged(path: Path | str, problem: str) -> UserError:
    return UserError(f"{path}: {problem}; restore the file, or train again")


def _checksum(value: Any) -> str:
    """Of the values alone: a tool that reformats JSON may sort keys, or write 1.0 as 1."""
    plain = json.loads(json.dumps(value), parse_int=float)
    return f"{zlib.crc32(json.dumps(plain, sort_keys=True).encode()):08x}"
