"""The connection on which users' expressions run, alike under every version of DuckDB."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import duckdb

from hgcompile.data.tables.engine import Connection, connect

MAX_MADE = 10_000  # Items or characters in one value. DuckDB's own limit on memory misses them.

SETTINGS = (
    "enable_external_access = false",
    "threads = 1",  # So that sums are added in one order.
    "ieee_floating_point_ops = false",  # So that 1 / 0 is null, and not above every number.
    "default_collation = 'nfc'",  # An accent is the same, composed or not.
)

# For each function and its arguments: where it has a value. Elsewhere it gives null.
DOMAINS = {
    **{name: {"a": "a > 0"} for name in ("ln", "log2", "log10")},
    **{name: {"a": "abs(a) <= 1"} for name in ("acos", "asin")},
    **{name: {"a": "a <> 0"} for name in ("gamma", "lgamma")},
    **{name: {"ab": "a <> 0 OR b >= 0"} for name in ("pow", "power", "**", "^")},
    "log": {"a": "a > 0", "ab": "a > 0 AND a <> 1 AND b > 0"},
    "sqrt": {"a": "a >= 0"},
}

# Likewise, the size of the value, for the functions that take it as a number.
SPAN = "(try_cast(b AS DOUBLE) - try_cast(a AS DOUBLE))"
STEPS = {"a": "a", "ab": SPAN, "abc": f"{SPAN} / try_cast(c AS DOUBLE)"}
SIZES = {
    **dict.fromkeys(("range", "generate_series"), STEPS),
    **{name: {"ab": "b", "abc": "b"} for name in ("list_resize", "array_resize")},
    **{name: {"abc": "b"} for name in ("lpad", "rpad")},
    "repeat": {"ab": "len(a)::DOUBLE * b"},
    "bitstring": {"ab": "b"},
}


@contextmanager
def sealed(functions: Collection[str] = ()) -> Iterator[Connection]:
    """It reaches no file, address or setting. `functions` are those that will be called."""
    with connect(*SETTINGS) as connection:
        with suppress(duckdb.CatalogException):  # Before version 2, it is never an error.
            connection.execute("SET error_on_division_by_zero = false")
        for name in DOMAINS.keys() & functions:
            _guard(connection, name, DOMAINS[name], "NULL")
        for name in SIZES.keys() & functions:
            fits = {key: f"coalesce({size}, 0) <= {MAX_MADE}" for key, size in SIZES[name].items()}
            problem = f"{name}() would make a value of over {MAX_MADE:,} items or characters"
            _guard(connection, name, fits, f"error('{problem}')")
        connection.execute("SET lock_configuration = true")
        yield connection


def _guard(connection: Connection, name: str, conditions: dict[str, str], otherwise: str) -> None:
    """Replace a function with a macro that calls it only where a condition holds.

    A macro copies an argument to each of its uses, so they go through a lambda, once.
    """
    forms = []
    for letters, condition in conditions.items():
        listed = ", ".join(letters)
        call = f'{condition} THEN system.main."{name}"({listed})'
        call = re.sub(r"\b[abc]\b", r"given['\g<0>']", call)
        body = f"CASE WHEN {call} ELSE {otherwise} END"
        record = ", ".join(f"'{letter}': {letter}" for letter in letters)
        forms.append(f"({listed}) AS list_transform([{{{record}}}], lambda given: {body})[1]")
    connection.execute(f'CREATE MACRO "{name}"{", ".join(forms)}')
