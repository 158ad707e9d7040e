"""Reading every table of a folder or a database, and listing whatever else is there."""

import re
from collections.abc import Iterator
from dataclasses import replace
from operator import eq
from pathlib import Path
from typing import Any

from hgcompile.blueprint.data import Source
from hgcompile.data.drafting.draft import Draft
from hgcompile.data.drafting.layouts import NEIGHBOURS, reading_keys
from hgcompile.data.drafting.mending import mended
from hgcompile.data.drafting.names import words
from hgcompile.data.drafting.sheets import Sheet
from hgcompile.data.formats.fact_files import PART_WORDS
from hgcompile.data.tables.columns import stack
from hgcompile.data.tables.delimited import NO_QUOTES
from hgcompile.data.tables.files import PARQUET
from hgcompile.data.tables.json_lines import JSON
from hgcompile.data.tables.matching import one_id_a_row
from hgcompile.data.tables.sheets import SPREADSHEETS, sheet_names
from hgcompile.data.tables.sqlite import is_sqlite, open_sqlite
from hgcompile.data.tables.stores import Store, stem
from hgcompile.errors import UserError

PROSE = r"(?i)^(readme|licen[cs]e|notes?|changelog|citation)|\.(md|rst|html?|pdf|ya?ml|py|ipynb)$"
EDGE_LISTS = (".sif", ".txt", ".dat", ".tab", ".edges", ".edgelist", ".cites")
NOT_DELIMITED = (*PARQUET, *JSON, *SPREADSHEETS)
SHADOWS = "_(data|idx|content|docsize|config|segments|segdir|stat|node|parent|rowid)"
FEW_ROWS = 20  # Beside a database, a file with so few is a note about it.


def gather(path: Path, encoding: str, draft: Draft) -> tuple[dict[str, Sheet], Path | None]:
    """The tables, and the database if they are in one."""
    if is_sqlite(path):
        return _of_database(path, draft), path
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if not file.name.startswith((".", "~$"))]
    else:
        files, draft.inside = [path], ".."
    store = Store(path if path.is_dir() else path.parent)
    known, databases = set(store.names()), list(filter(is_sqlite, files))
    sheets, others = list[Sheet](), list[str]()
    for file in (file for file in files if file not in databases):
        is_text = file.name.lower().removesuffix(".gz").endswith(EDGE_LISTS)
        is_text = is_text or (file.name not in known and _is_tabbed(file))
        if re.search(PROSE, file.name) and (is_text or file.name not in known):
            others.append(file.name)
        elif file.name in known or (is_text and file.is_file()):
            sheets += _of_file(store, file, encoding, draft)
        else:
            others.append(file.name + "/" * file.is_dir())
    if others:
        draft.left_out.append(f"{', '.join(others)}: no table of a kind that is read")
    if len(databases) == 1 and not any(sheet.table.size > FEW_ROWS for sheet in sheets):
        draft.inside = databases[0].name
        draft.left_out += [f"{sheet.origin}: it is not in the database" for sheet in sheets]
        return _of_database(databases[0], draft), databases[0]
    draft.left_out += [f"{file.name}: a database; draft from it alone" for file in databases]
    joined = _joined(sheets, path.resolve().stem, draft)
    return {sheet.origin: mended(sheet) for sheet in joined}, None


def _is_tabbed(file: Path) -> bool:
    """Whether a file begins with lines of equally many tabbed cells, whatever its suffix."""
    try:
        with file.open("rb") as stream:
            lines = stream.read(2**16).split(b"\n")[:-1]
    except OSError:
        return False
    tabs = {-1 if b"\0" in line else line.count(b"\t") for line in lines if line.strip()}
    return len(lines) > 1 and len(tabs) == 1 and tabs.pop() > 0


def _has_namesakes(file: Path) -> bool:
    """As `films.user` has in `films.item`: then the suffix says what it holds."""
    return any(other.stem == file.stem and other != file for other in file.parent.iterdir())


def _of_database(path: Path, draft: Draft) -> dict[str, Sheet]:
    with open_sqlite(path) as connection:
        query = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view')"
        entries = sorted(connection.execute(query))
    virtual = [name for name, _, sql in entries if re.match(r"(?i)create\s+virtual", sql or "")]
    store, sheets = Store(path), dict[str, Sheet]()
    for name, kind, _ in entries:
        if kind == "view":
            draft.left_out.append(f"{name}: a view, which repeats what the tables hold")
        elif any(re.fullmatch(rf"{re.escape(other)}({SHADOWS})?", name) for other in virtual):
            draft.left_out.append(f"{name}: part of a virtual table, such as a search index")
        elif not name.startswith("sqlite_"):
            try:
                sheets[name] = mended(_read(store, name, name, Source(), {}))
            except UserError as error:
                draft.left_out.append(_unread(name, error))
    return sheets


def _of_file(store: Store, file: Path, encoding: str, draft: Draft) -> list[Sheet]:
    """A file's table, or one for each sheet of a workbook."""
    name, source, sheets = file.name, Source(encoding=encoding), []
    title = stem(name) if stem(name) != name else name.split(".")[0]
    if stem(name) == name and file.suffix not in (*EDGE_LISTS, ".gz", "") and _has_namesakes(file):
        title = file.suffix[1:]
    try:
        readings: list[dict[str, Any]] = [{}]
        if name.lower().endswith(SPREADSHEETS) and (names := sheet_names(file))[1:]:
            readings = [{"sheet": sheet} for sheet in names]
        elif file.is_file() and not name.lower().removesuffix(".gz").endswith(NOT_DELIMITED):
            readings = [reading_keys(file, encoding)]
    except UserError as error:
        draft.left_out.append(_unread(name, error))
        return []
    for keys in readings:
        origin = f"{name}[{keys['sheet']}]" if "sheet" in keys else name
        try:
            sheet = replace(
                _read(store, name, keys.get("sheet", title), source, keys), origin=origin
            )
        except UserError as error:
            draft.left_out.append(_unread(origin, error))
            continue
        if not sheet.table.size:
            draft.left_out.append(f"{origin}: it has no rows")
        elif len(sheet.table.columns) == 1 and name.lower().endswith(EDGE_LISTS):
            draft.left_out.append(f"{origin}: it is text, not a table")
        else:
            sheets.append(sheet)
    return sheets


def _unread(name: str, error: UserError) -> str:
    problem = error.problems[0].replace("in `data.encoding`", "with --encoding")
    return f"{name}, which cannot be read: {problem}"


def _read(store: Store, name: str, title: str, source: Source, keys: dict[str, Any]) -> Sheet:
    try:
        table = store.read(name, replace(source, **keys), None)
    except UserError as error:
        if NO_QUOTES not in str(error):
            raise
        keys = {**keys, "quotes": False}
        try:
            table = store.read(name, replace(source, **keys), None)
        except UserError:
            raise error from None
    if keys.get("header") == NEIGHBOURS:
        table = one_id_a_row(table, ["right"])
    sheet = Sheet(name, title, table, {"from": name, **keys})
    for column in sheet.plain_columns:
        table.text(column)
    return sheet


def _joined(sheets: list[Sheet], folder: str, draft: Draft) -> Iterator[Sheet]:
    """Files such as `sales_2023.csv` and `sales_2024.csv`, or `train.csv` and `test.csv`, are one
    table if they have the same columns."""
    part_of = {word: part for part, said in PART_WORDS.items() for word in said}
    families: dict[str, list[Sheet]] = {}
    for sheet in sheets:
        said = (word.rstrip("0123456789") for word in words(sheet.title))
        name = "_".join(word for word in said if word and word not in part_of)
        families.setdefault(sheet.origin if "sheet" in sheet.reading else name, []).append(sheet)
    for name, members in families.items():
        family = _without_copies(members, draft)
        widest = max(family, key=lambda sheet: len(sheet.table.columns))
        alike = [sheet for sheet in family if _layout(sheet) == _layout(widest)]
        parts = {part_of.get(w): s.origin for s in family for w in words(s.title) if w in part_of}
        for sheet in family:
            is_short = set(sheet.table.columns) < set(widest.table.columns)
            if is_short and len(parts) > 1 and sheet.origin == parts.get("test"):
                draft.left_out.append(f"{sheet.origin}: it lacks columns of {widest.origin}")
            elif len(alike) == 1 or not any(sheet is other for other in alike):
                yield sheet
        if len(alike) > 1:
            files = [sheet.origin for sheet in alike]
            table = stack([sheet.table for sheet in alike])
            whole = Sheet(
                ", ".join(files), name or folder, table, {**widest.reading, "from": files}
            )
            if "train" in parts and sorted(parts.values()) == files:
                whole.parts = {part: parts[part] for part in PART_WORDS if part in parts}
            yield whole


def _without_copies(family: list[Sheet], draft: Draft) -> list[Sheet]:
    """`orders (1).csv` or `orders.parquet` beside `orders.csv` would give every row twice."""
    kept: list[Sheet] = []
    for sheet in sorted(family, key=lambda sheet: len(sheet.title)):
        if original := next((other for other in kept if _is_copy(sheet, other)), None):
            draft.left_out.append(f"{sheet.origin}: it seems to be a copy of {original.origin}")
        else:
            kept.append(sheet)
    origins = {sheet.origin for sheet in kept}
    return [sheet for sheet in family if sheet.origin in origins]


def _is_copy(sheet: Sheet, other: Sheet) -> bool:
    one, two = sheet.table, other.table
    if one.size != two.size or list(one.columns) != list(two.columns):
        return False
    # Two formats may spell the same number or date differently.
    return sheet.title == other.title or all(map(eq, one.columns.values(), two.columns.values()))


def _layout(sheet: Sheet) -> object:
    return list(sheet.table.columns), {**sheet.reading, "from": None}
