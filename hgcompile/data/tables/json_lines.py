"""JSON Lines, and JSON files that are one list of records. A record's keys are its columns."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from hgcompile.blueprint.data import Source
from hgcompile.data.formats.lines import read_lines
from hgcompile.data.tables.columns import Table, fold, make_table, pick_columns
from hgcompile.data.tables.frames import to_arrow
from hgcompile.errors import UserError

JSON = (".jsonl", ".ndjson", ".json")


def read_json(
    path: Path, source: Source, wanted: Sequence[str] | None, optional: Sequence[str] = ()
) -> Table:
    sought = None if wanted is None else set(map(fold, [*wanted, *optional]))
    cells: dict[str, list[Any] | None] = {}  # None for a key that is not asked for.
    places: list[int] = []
    for place, record in _records(path, source):
        if not isinstance(record, dict):
            problem = f"{json.dumps(record)[:40]} is not a record"
            raise UserError(f'{_shown(path, place)}: {problem}; write it like {{"id": 1}}')
        for key, value in record.items():
            if key not in cells:
                cells[key] = [] if sought is None or fold(key) in sought else None
            if (column := cells[key]) is not None:
                column += [None] * (len(places) - len(column))
                column.append(value)
        places.append(place)
    if places == [1] and record and all(isinstance(v, dict | list) for v in record.values()):
        raise UserError(
            f"{path}: this is one object that holds a table; write one record on each line, or "
            'one list of records, as pandas does with `to_json(orient="records")`'
        )
    header, columns = list(cells) if places else list(wanted or ()), {}
    for name, at in pick_columns(str(path), header, wanted, optional).items():
        column = cells.get(header[at]) or []
        columns[name] = to_arrow(column + [None] * (len(places) - len(column)))
    return make_table(str(path), columns, len(places), lambda r: _shown(path, places[r]), source)


def _shown(path: Path, place: int) -> str:
    return f"{path}:{place}" if place > 0 else f"{path}: record {-place}"


def _records(path: Path, source: Source) -> Iterator[tuple[int, Any]]:
    """Each with its line or, in a list, with its number negated."""
    lines = read_lines(path, source.encoding)
    if (first := next(lines, None)) is None:
        return
    if first[1].lstrip().startswith("["):
        kept = dict([first, *lines])
        text = "\n".join(kept.get(line, "") for line in range(1, max(kept) + 1))
        yield from ((-i, record) for i, record in enumerate(_parse(path, 1, text), 1))
    else:
        yield from ((line, _parse(path, line, text)) for line, text in chain([first], lines))


def _parse(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise UserError(
            f"{path}:{line}: this is not JSON ({getattr(error, 'msg', error)}); "
            "write one record on each line, or one list of records"
        ) from None
