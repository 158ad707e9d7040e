"""Tables and views of a SQLite database, which is only ever read."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePath

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import Table, make_table, pick_columns
from hgcompile.data.tables.frames import to_arrow
from hgcompile.errors import UserError


def is_sqlite(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


def write_ahead_log(path: Path) -> Path | None:
    """The file of a database's latest changes, if it has any. Readers leave an empty one."""
    log = path.resolve().with_name(f"{path.resolve().name}-wal")
    return log if log.is_file() and log.stat().st_size else None


def address(path: PurePath) -> str:
    """SQLite refuses a host in a URI, and takes a UNC path as a path that starts with `//`."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else f"file://{uri.removeprefix('file:')}"


@contextmanager
def open_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    # In WAL mode even a reader makes files beside the database, unless it is said not to change.
    is_fixed = not os.access(path.resolve().parent, os.W_OK) and not write_ahead_log(path)
    uri = f"{address(path.resolve())}?mode=ro{'&immutable=1' * is_fixed}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UserError(f"{path}: cannot be read ({error}); check the database") from None


def sqlite_names(path: Path) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
    with open_sqlite(path) as connection:
        return [name for (name,) in connection.execute(query) if not name.startswith("sqlite_")]


def read_sqlite(
    path: Path, table: str, source: Source, wanted: Sequence[str] | None, optional: Sequence[str]
) -> Table:
    def quoted(identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    name = f"{path}: table {table}"
    with open_sqlite(path) as connection:
        cursor = connection.execute(f"SELECT * FROM {quoted(table)} LIMIT 0")
        header = [column[0] for column in cursor.description]
        picked = pick_columns(name, header, wanted, optional)
        # An index that covers the columns chosen would decide the order of the rows. NOT INDEXED
        # prevents that, but has no effect on views and WITHOUT ROWID tables: they are read whole.
        query = """SELECT 1 FROM sqlite_master
            WHERE name = ? AND (type = 'view' OR sql LIKE '%WITHOUT%ROWID%')"""
        whole = connection.execute(query, [table]).fetchall()
        chosen = "*" if whole else ", ".join(quoted(header[at]) for at in picked.values())
        cursor = connection.execute(f"SELECT {chosen or 1} FROM {quoted(table)} NOT INDEXED")
        rows = [[row[at] for at in picked.values()] for row in cursor] if whole else [*cursor]
    columns = {column: to_arrow([row[i] for row in rows]) for i, column in enumerate(picked)}
    return make_table(name, columns, len(rows), lambda row: f"{name}, row {row + 1}", source)
