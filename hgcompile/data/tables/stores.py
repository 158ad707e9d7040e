"""From a `from` to a table, in a folder, a SQLite database, a workbook or data frames."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from glob import glob
from pathlib import Path
from typing import Any

from hgcompile.blueprint.data import Data, Source
from hgcompile.blueprint.values import Blueprint
from hgcompile.data.tables.columns import Table, find_name, fold
from hgcompile.data.tables.files import (
    HIDDEN,
    PLAIN,
    SUFFIXES,
    Names,
    in_order,
    parts_of,
    read_file,
    read_parts,
)
from hgcompile.data.tables.frames import read_frame
from hgcompile.data.tables.sheets import SPREADSHEETS, read_sheet, sheet_names
from hgcompile.data.tables.sqlite import is_sqlite, read_sqlite, sqlite_names, write_ahead_log
from hgcompile.errors import UserError, suggest

# A `from` may leave these off too, but a file is not taken for a table because of them.
VAGUE = (".txt", ".txt.gz")


class Store:
    """Finds a table by its `from`. Reading with `wanted` None gives every column."""

    def __init__(self, path: Path | None, frames: Mapping[str, Any] | None = None) -> None:
        self.path, self.frames = path, frames or {}
        self._reads: list[str] = []
        self.folder = path if path is not None and path.is_dir() else None
        is_file = path is not None and self.folder is None
        self.workbook = path if is_file and str(path).lower().endswith(SPREADSHEETS) else None
        if is_file and not (self.workbook or self.database):
            raise UserError(
                f"{path}: this is not a SQLite database; give the folder that holds the tables"
            )

    @cached_property
    def database(self) -> Path | None:
        """The path itself, or the only SQLite file in its folder."""
        files = [self.folder / name for name in self._entries] if self.folder else [self.path]
        found = [file for file in files if file and is_sqlite(file)]
        return found[0] if len(found) == 1 else None

    def names(self) -> list[str]:
        """Everything here that looks like a table."""
        return [*self.frames, *filter(self._is_table, self._entries), *self._inner]

    def find(self, origin: str) -> str | None:
        """The table's own name. It may differ in case, in being gzipped, or by a suffix."""
        if origin in self.frames or (self.folder and os.path.isfile(self.folder / origin)):
            return origin
        folder, entries = self.folder or Path(), self._entries
        files = [name for name in entries if (folder / name).is_file()]
        plain = [*self.frames, *(name for name in files if name.lower().endswith(PLAIN))]
        found = _matches(origin, plain) or [self._inner[i] for i in find_name(origin, self._inner)]
        if not found and self.folder and os.path.isdir(self.folder / origin):
            return origin
        found = found or _matches(origin, [n for n in entries if n.lower().endswith(SUFFIXES)])
        found = found or _matches(origin, entries)
        if not found and self._matching(origin):
            return origin
        return found[0] if len(found) == 1 else None

    def missing(self, origin: str) -> str:
        place = self.path or "`frames`"
        if len(several := _matches(origin, self._entries)) > 1:
            return f"in {place}, {origin!r} may be {' or '.join(several)}; give the whole name"
        return f"{place} has no table {origin!r}; {suggest(origin, self.names())}"

    def read(self, name: str, source: Source, wanted: Names | None, optional: Names = ()) -> Table:
        self._reads.append(name)
        if name in self.frames:
            return read_frame(f"data frame {name!r}", self.frames[name], source, wanted, optional)
        if self.workbook:
            return read_sheet(self.workbook, replace(source, sheet=name), wanted, optional)
        if self._in_database(name):
            assert self.database is not None
            return read_sqlite(self.database, name, source, wanted, optional)
        assert self.folder is not None
        if os.path.isfile(path := self.folder / name):
            return read_file(path, source, wanted, optional)
        root = Path(path.anchor) if Path(name).is_absolute() else self.folder
        return read_parts(path, self.files(name), root, source, wanted, optional)

    def files(self, name: str) -> list[Path]:
        """The files that a table is read from."""
        if name in self.frames:
            return []
        if self.workbook:
            return [self.workbook]
        if self._in_database(name):
            assert self.database is not None
            return [self.database, *filter(None, [write_ahead_log(self.database)])]
        assert self.folder is not None
        paths = [self.folder / name] if os.path.exists(self.folder / name) else self._matching(name)
        parts = (part for path in paths for part in (parts_of(path) if path.is_dir() else [path]))
        return list(dict.fromkeys(parts))

    def identity(self, name: str, source: Source) -> frozenset[object]:
        """The pieces of a table, in a form that is equal for every name of each."""
        if name in self.frames:
            return frozenset([id(self.frames[name])])
        if self.workbook or self._in_database(name):
            return frozenset([name])
        return frozenset((file.resolve(), fold(source.sheet or "")) for file in self.files(name))

    def refuse_idle_frames(self) -> None:
        """A frame under a wrong name would leave the stored table in use."""
        stored = [name for name in self._reads if name not in self.frames]
        for name in self.frames if stored else ():
            if name not in self._reads:
                raise UserError(
                    f"the data frame {name!r} stands in for no table; {suggest(str(name), stored)}"
                )

    @cached_property
    def _entries(self) -> list[str]:
        try:
            names = sorted(os.listdir(self.folder)) if self.folder else []
        except OSError as error:
            raise UserError(f"{self.folder}: cannot be read ({error}); check the folder") from None
        return [name for name in names if not name.startswith(HIDDEN)]

    @cached_property
    def _inner(self) -> list[str]:
        """The tables that are not files of their own."""
        if self.workbook:
            return sheet_names(self.workbook)
        return sqlite_names(self.database) if self.database else []

    def _in_database(self, name: str) -> bool:
        return not (self.folder and os.path.isfile(self.folder / name)) and name in self._inner

    def _is_table(self, name: str) -> bool:
        assert self.folder is not None
        if name.lower().endswith(SUFFIXES) or not (self.folder / name).is_dir():
            return name.lower().endswith(SUFFIXES)
        parts = parts_of(self.folder / name)
        return bool(parts) and all(part.name.lower().endswith(SUFFIXES) for part in parts)

    def _matching(self, pattern: str) -> list[Path]:
        if self.folder is None or "\0" in pattern or not set("*?[") & set(pattern):
            return []
        found = map(Path, glob(pattern, root_dir=self.folder, recursive=True))
        # What starts with `_`, such as Spark's `_temporary`, must be asked for.
        skipped = ("~$", "_") if "/_" not in f"/{pattern}" else ("~$",)
        shown = (path for path in found if not any(p.startswith(skipped) for p in path.parts))
        return in_order([self.folder / path for path in shown])


def named_files(blueprint: Blueprint, path: Path) -> list[Path]:
    """The files of the tables that a blueprint names, as far as they are at `path`."""
    data, task = blueprint.data or Data(), blueprint.task
    names = [*((task and task.split.files) or {}).values()]
    for name in blueprint.schema.stored.types if data.format == "tables" else ():
        names += data.types.get(name, data.defaults).origins or [name]
    store = Store(path if data.format == "tables" or path.is_dir() else path.parent)
    found = filter(None, map(store.find, dict.fromkeys(names)))
    return list(dict.fromkeys(file for name in found for file in store.files(name)))


def stem(name: str) -> str:
    ends = (end for end in (*SUFFIXES, *VAGUE) if name.lower().endswith(end))
    return name[: -len(end)] if (end := next(ends, None)) else name


def _matches(origin: str, names: list[str]) -> list[str]:
    found = find_name(origin.removesuffix(".gz"), [name.removesuffix(".gz") for name in names])
    return [names[at] for at in found or find_name(origin, [stem(name) for name in names])]
