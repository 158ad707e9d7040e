"""Connections to DuckDB, which download nothing, write nothing and ignore the locale."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import duckdb

from hgcompile.errors import UserError
from hgcompile.interrupts import interruptible

Connection = duckdb.DuckDBPyConnection

SETTINGS = (
    "autoload_known_extensions = false",
    "python_enable_replacements = false",
    "temp_directory = ''",
    "arrow_large_buffer_size = true",
    "enable_progress_bar = false",
    "TimeZone = 'UTC'",
    "Calendar = 'gregorian'",
)
# What DuckDB raises for a fault of the query or its input, and not of the machine.
MISTAKES = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)

_open: ContextVar[Connection | None] = ContextVar("connection", default=None)


@contextmanager
def connect(*settings: str) -> Iterator[Connection]:
    """An empty database. One with no `settings` is shared with the calls made while it is open."""
    if not settings and (outer := _open.get()) is not None:
        yield outer
        return
    with interruptible(), duckdb.connect(config={"autoinstall_known_extensions": False}) as opened:
        shared = _open.set(None if settings else opened)
        try:
            opened.execute("".join(f"SET {setting};" for setting in (*SETTINGS, *settings)))
            yield opened
        except duckdb.OutOfMemoryException as error:
            remedy = "use fewer rows or columns, or a machine with more"
            raise UserError(
                f"the tables do not fit in memory ({reason(error)}); {remedy}"
            ) from None
        finally:
            _open.reset(shared)


def reason(error: Exception) -> str:
    """DuckDB's message, without its kind and its copy of the query."""
    line = str(error).partition("\n")[0]
    return (line.partition(" Error: ")[2] or line)[:300].rstrip(". ")
