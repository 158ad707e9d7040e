"""What the name of a table or a column says."""

import re
from functools import cache

from hgcompile.data.tables.engine import connect

ID_WORDS = {"id", "key", "uuid", "sku"}
PAIR_WORDS = {"source", "target", "src", "dst", "from", "to", "head", "tail", "parent", "child"}
PAIR_WORDS |= {"sender", "receiver", "recipient", "follower", "followee"}
# Quantities that add up, the likeliest to be worth forecasting first.
AMOUNT_WORDS = ("amount", "salary", "revenue", "sales", "total", "spend", "points", "quantity")
MEASURE_WORDS = {*AMOUNT_WORDS, "age", "count", "price", "rank", "rating", "score", "stars"}
MEASURE_WORDS |= {"value", "weight", "qty", "cost", "level", "size", "duration", "position"}
FIELD_TYPE = ":(token|float)(_seq)?$"  # After the name of a column, as RecBole writes it.


def words(name: str) -> list[str]:
    """`teamIDwinner`, `team_id_winner` -> team, id, winner."""
    spaced = re.sub(rf"(?<=[a-z])(?=[A-Z])|(?<=[a-z]ID)(?=[A-Za-z])|{FIELD_TYPE}", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def singular(word: str) -> str:
    if word.endswith("ies") and word not in ("movies", "series", "species", "cookies"):
        return f"{word[:-3]}y"
    if word.endswith(("sses", "xes", "ches", "shes", "tuses")):
        return word[:-2]
    keeps = word.endswith(("ss", "us", "is", "series", "species", "news")) or len(word) < 3
    return "person" if word == "people" else word if keeps else word.removesuffix("s")


def subject(column: str) -> list[str]:
    """What a column identifies: its words, without `id` and the like."""
    return [singular(word) for word in words(column) if word not in ID_WORDS]


def names_an_id(column: str) -> bool:
    return bool(ID_WORDS & set(words(column)[-1:]))


def says(name: str, some_of: set[str]) -> bool:
    return not some_of.isdisjoint(words(name))


def sql_name(column: str) -> str:
    """Quoted only where DuckDB needs it."""
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", column) and column.lower() not in _keywords()
    return column if is_plain else '"' + column.replace('"', '""') + '"'


def sql_text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


@cache
def _keywords() -> set[str]:
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
    with connect() as connection:
        return {name for (name,) in connection.execute(query).fetchall()}
