"""Time in a task: spans, the times at which parts begin, and the declaration of a forecast."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from yaml import Node, ScalarNode

from hgcompile.blueprint.rules import Entry, Keys, Problem, Reading, Record, Rule, Text
from hgcompile.blueprint.schema import Relation
from hgcompile.errors import suggest

SECONDS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}
MONTHS = {"month": 1, "year": 12}
TOTALS = r"f?sum|kahan_sum|sumkahan|count\w*"  # The aggregates that add up.
LONGEST = 1e15


@dataclass(frozen=True)
class Span:
    """A length of time. With no `unit`, it is on the scale of times that are plain numbers."""

    amount: float
    unit: str | None = None

    def __str__(self) -> str:
        plural = "" if self.amount == 1 else "s"
        return f"{self.amount:.15g}" + (f" {self.unit}{plural}" if self.unit else "")


@dataclass(frozen=True)
class Forecast:
    """At each time `t`, a node's label is `value` over its rows of `of` in `(t, t + within]`."""

    of: str
    value: str
    within: Span
    every: Span | None = None  # None is `within`.
    active: Span | None = None

    @property
    def is_total(self) -> bool:
        """Whether the value is a sum or a count. Those add up, so their mean is what is wanted."""
        return bool(re.search(rf"\b({TOTALS})\s*\(", self.value, re.IGNORECASE))


def parse_span(text: str, may_be_zero: bool = False) -> Span | None:
    match = re.fullmatch(r"(.*?[0-9.])\s*(?:([a-z]+?)s?)?", text.strip().lower())
    try:
        span = match and Span(float(match[1]), match[2])
    except ValueError:
        return None
    if not span or not 0 <= span.amount < LONGEST or span.unit not in (None, *SECONDS, *MONTHS):
        return None
    is_whole = span.unit not in MONTHS or not span.amount % 1
    return span if is_whole and (span.amount or may_be_zero) else None


def parse_zone(name: str) -> tzinfo | None:
    """A name such as Europe/London, or an offset such as +01:00."""
    try:
        if re.fullmatch(r"[+-][0-9]{2}:[0-9]{2}", name):
            return datetime.strptime(name, "%z").tzinfo
        return UTC if name == "UTC" else ZoneInfo(name) if "/" in name else None
    except (ValueError, KeyError, OSError):
        return None


def parse_moment(text: str, zone: str | None = None) -> tuple[float, bool] | None:
    """A plain number, or an ISO 8601 date in seconds since 1970; and whether it was a date."""
    try:
        return (float(text), False) if math.isfinite(float(text)) else None
    except ValueError:
        pass
    try:
        date = datetime.fromisoformat(text.strip())
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or parse_zone(zone or "UTC")).timestamp(), True


class SpanRule(Rule):
    wanted = (
        "a span such as 30 days (or seconds, minutes, hours, weeks, whole months or whole years), "
        "or a number above 0 where times are numbers"
    )

    def accepts(self, node: Node) -> bool:
        return isinstance(node, ScalarNode) and parse_span(node.value) is not None

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        return parse_span(node.value)

    def json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number"], "minLength": 1, "exclusiveMinimum": 0}


class KnownRule(Text):
    """A span, which may be 0, or else the name of a column."""

    def accepts(self, node: Node) -> bool:
        return super().accepts(node) and not re.match(r"-\s*[0-9]", node.value)

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        return parse_span(node.value, may_be_zero=True) or super().convert(node, keys, reading)


class ZoneRule(Text):
    def accepts(self, node: Node) -> bool:
        return isinstance(node, ScalarNode) and parse_zone(node.value) is not None


class MomentRule(Text):
    def accepts(self, node: Node) -> bool:
        return isinstance(node, ScalarNode) and parse_moment(node.value) is not None

    def json_schema(self) -> dict[str, Any]:
        # Some editors read an unquoted date as a date, for which JSON has no type.
        return {"not": {"type": ["array", "object", "boolean", "null"]}}


@dataclass(frozen=True)
class SplitRule(Record):
    """A split that may hold times. With no `by` and no date, 20 is a share in percent, not one."""

    untimed: Record

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        for key, value in node.value:
            moment = isinstance(value, ScalarNode) and parse_moment(value.value)
            if key.value == "by" or (moment and moment[1]):
                return super().convert(node, keys, reading)
        return self.untimed.convert(node, keys, reading)

    def json_schema(self) -> dict[str, Any]:
        shares = {"patternProperties": {"^(valid|test)$": {"minimum": 0, "exclusiveMaximum": 1}}}
        return {**super().json_schema(), "if": {"required": ["by"]}, "else": shares}


FORECAST = Record(
    {
        "of": Entry(Text("a timed type"), "The type whose rows make the label.", required=True),
        "value": Entry(
            Text('a SQL aggregate such as "count(*) > 0"'),
            "A SQL aggregate over one node's rows in a window.",
            required=True,
        ),
        "within": Entry(SpanRule(), "The length of the window.", required=True),
        "every": Entry(SpanRule(), "The step between a node's examples. Default: the window."),
        "active": Entry(SpanRule(), "Ask only about nodes that had a row within this span."),
    }
)


def forecast_problems(
    task: Mapping[str, Any], types: Mapping[str, Relation | None]
) -> Iterator[Problem]:
    """`task` has the values of the section, with its `Forecast`."""
    forecast, target = task["forecast"], types.get(task.get("target", ""))
    if task["predict"] == "link":
        yield ("predict",), "a forecast is of a class, a multilabel or a number; predict one"
    if "column" in task:
        yield ("column",), "a forecast's label is its `value`; remove `column`"
    if task.get("sees") == "part":
        yield ("sees",), "a forecast would see the rows that make its label; remove `sees`"
    if target is None or not target.is_node:
        yield ("target",), "a forecast is made for each node of a type; name it as the `target`"
    elif forecast.of not in types:
        problem = f"the forecast is of {forecast.of!r}, which is no type"
        yield ("forecast", "of"), f"{problem}; {suggest(forecast.of, types)}"
    elif None not in types.values():
        known = {name: relation for name, relation in types.items() if relation}
        joined = [name for name in known if joints(known, name, target.name)]
        if forecast.of not in joined:
            problem = f"no edge joins {forecast.of!r} to {target.name!r}"
            remedy = suggest("", joined) if joined else "declare one"
            yield ("forecast", "of"), f"{problem}; {remedy}"


def joints(
    types: Mapping[str, Relation], of: str, target: str
) -> list[tuple[str, int | None, int]]:
    """Each edge that ties rows of `of` to nodes of `target`, with the slot of either.

    The slot of `of` is None if it is that edge itself.
    """
    if not types[of].is_node:
        return [(of, None, slot) for slot, name in enumerate(types[of].slots) if name == target]
    return [
        (edge.name, own, slot)
        for edge in types.values()
        for own, first in enumerate(edge.slots)
        for slot, second in enumerate(edge.slots)
        if (first, second) == (of, target) and own != slot
    ]
