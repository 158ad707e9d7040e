"""The pieces of a grammar. A rule both reads a YAML node and describes itself as JSON Schema."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.constructor import SafeConstructor

from hgcompile.errors import suggest

Keys = tuple[str | int, ...]  # The way to an entry, such as ("edges", "writes", 0).
Place = tuple[int, int]  # Line and column, from 1.
Problem = tuple[Keys, str]

INVALID: Any = object()  # Stands for a value whose mistake is already reported.
MAX_PROBLEMS = 50


class TooManyProblems(Exception):
    pass


@dataclass
class Reading:
    """What a walk over the document has found: where each entry is, and the mistakes."""

    places: dict[Keys, Place] = field(default_factory=dict)
    problems: list[tuple[Place, str]] = field(default_factory=list)

    def report(self, at: Node | Keys, message: str) -> Any:
        if len(self.problems) == MAX_PROBLEMS:
            raise TooManyProblems
        self.problems.append((place(at) if isinstance(at, Node) else self.nearest(at), message))
        return INVALID

    def nearest(self, keys: Keys) -> Place:
        while keys and keys not in self.places:
            keys = keys[:-1]
        return self.places.get(keys, (1, 1))


def place(node: Node) -> Place:
    return node.start_mark.line + 1, node.start_mark.column + 1


def is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.tag.endswith(":null")


def label(keys: Keys) -> str:
    """`edges.writes[0]`, with any name that is not a plain word quoted."""
    parts = (
        f"[{key}]" if isinstance(key, int) else f".{key if key.isidentifier() else repr(key)}"
        for key in keys
    )
    return "".join(parts).removeprefix(".") or "the blueprint"


def shown(node: Node) -> str:
    if not isinstance(node, ScalarNode):
        kind = "list" if isinstance(node, SequenceNode) else "mapping"
        return f"a {kind}" if node.value else f"an empty {kind}"
    return repr(node.value[:60]) if node.value else "empty"


class Rule(ABC):
    @property
    @abstractmethod
    def wanted(self) -> str:
        """What to write, in words that finish "write ..."."""

    @abstractmethod
    def accepts(self, node: Node) -> bool:
        """Whether the node has this rule's form. Its parts may still hold mistakes."""

    @abstractmethod
    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any: ...

    @abstractmethod
    def json_schema(self) -> dict[str, Any]: ...

    def read(self, node: Node, keys: Keys, reading: Reading) -> Any:
        if not self.accepts(node):
            return reading.report(node, f"{label(keys)} is {shown(node)}; write {self.wanted}")
        return self.convert(node, keys, reading)


@dataclass(frozen=True)
class Text(Rule):
    """Any scalar, as it was typed."""

    noun: str = "some text"

    @property
    def wanted(self) -> str:
        return self.noun

    def accepts(self, node: Node) -> bool:
        return isinstance(node, ScalarNode) and node.value != ""

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        try:  # JSON spells a rare character as two escapes, which PyYAML leaves apart.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            return reading.report(node, f"{shown(node)} holds half a character; type it whole")

    def json_schema(self) -> dict[str, Any]:
        # An editor takes the unquoted names `no` and `010` for a boolean and a number.
        return {"type": ["string", "number", "boolean"], "minLength": 1}


@dataclass(frozen=True)
class Choice(Rule):
    options: tuple[Any, ...]

    @property
    def wanted(self) -> str:
        return " or ".join(map(repr, self.options))

    def accepts(self, node: Node) -> bool:
        return isinstance(node, ScalarNode) and node.value in map(str, self.options)

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        return next(option for option in self.options if str(option) == node.value)

    def json_schema(self) -> dict[str, Any]:
        return {"enum": list(self.options)}


class Flag(Rule):
    wanted = "true or false"

    def accepts(self, node: Node) -> bool:
        return isinstance(node, ScalarNode) and node.value.lower() in SafeConstructor.bool_values

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        return SafeConstructor.bool_values[node.value.lower()]

    def json_schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class Nothing(Rule):
    wanted = "null"

    def accepts(self, node: Node) -> bool:
        return is_null(node)

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        return None

    def json_schema(self) -> dict[str, Any]:
        return {"type": "null"}


@dataclass(frozen=True)
class Number(Rule):
    """A decimal number, whatever YAML 1.1 makes of it: `1e-3` is 0.001 and `010` is ten."""

    whole: bool = False
    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None

    @property
    def wanted(self) -> str:
        words = ("at least", "above", "at most", "below")
        bounds = zip(words, (self.min, self.above, self.max, self.below), strict=True)
        limits = " and ".join(f"{word} {bound}" for word, bound in bounds if bound is not None)
        noun = "a whole number" if self.whole else "a number"
        return f"{noun} that is {limits}" if limits else noun

    def accepts(self, node: Node) -> bool:
        try:
            value = float(node.value)
        except (TypeError, ValueError):
            return False
        return (
            math.isfinite(value)
            and (value.is_integer() or not self.whole)
            and (self.min is None or value >= self.min)
            and (self.max is None or value <= self.max)
            and (self.above is None or value > self.above)
            and (self.below is None or value < self.below)
        )

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        if not self.whole:
            return float(node.value)
        if node.value.endswith(".000"):  # Ten, or ten thousand?
            problem = f"{label(keys)} is {shown(node)}, which is ambiguous"
            return reading.report(node, f"{problem}; write it without a point")
        return int(Decimal(node.value))

    def json_schema(self) -> dict[str, Any]:
        words = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
        bounds = zip(words, (self.min, self.above, self.max, self.below), strict=True)
        limits = {word: bound for word, bound in bounds if bound is not None}
        return {"type": "integer" if self.whole else "number", **limits}


@dataclass(frozen=True)
class ListOf(Rule):
    item: Rule
    noun: str = "a list in square brackets"
    at_least: int = 0

    @property
    def wanted(self) -> str:
        return self.noun

    def accepts(self, node: Node) -> bool:
        return isinstance(node, SequenceNode) and len(node.value) >= self.at_least

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        reading.places.update({(*keys, i): place(item) for i, item in enumerate(node.value)})
        return tuple(self.item.read(item, (*keys, i), reading) for i, item in enumerate(node.value))

    def json_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self.item.json_schema(), "minItems": self.at_least}


@dataclass(frozen=True)
class MapOf(Rule):
    """A mapping whose keys the user chooses."""

    value: Rule
    noun: str = "a mapping of `name: value` entries"
    at_least: int = 0

    @property
    def wanted(self) -> str:
        return self.noun

    def accepts(self, node: Node) -> bool:
        return isinstance(node, MappingNode) and len(node.value) >= self.at_least

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        entries = _entries(node, keys, reading)
        return {name: self.value.read(value, (*keys, name), reading) for name, value in entries}

    def json_schema(self) -> dict[str, Any]:
        values = self.value.json_schema()
        return {"type": "object", "additionalProperties": values, "minProperties": self.at_least}


@dataclass(frozen=True)
class Entry:
    rule: Rule
    help: str = ""
    required: bool = False


@dataclass(frozen=True)
class Record(Rule):
    """A mapping with fixed keys. A key with a null value counts as left out."""

    entries: Mapping[str, Entry]

    @property
    def wanted(self) -> str:
        names = [f"`{name}: ...`" for name in self.entries]
        return f"a mapping with {', '.join(names[:3])}{' and so on' if names[3:] else ''}"

    def accepts(self, node: Node) -> bool:
        return isinstance(node, MappingNode)

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        values, misspelt = {}, False
        for name, value in _entries(node, keys, reading):
            if (entry := self.entries.get(name)) is None:
                remedy = suggest(name, self.entries)
                if ":" in name and name.partition(":")[0] in self.entries:
                    remedy = "put a space after the colon"
                reading.report((*keys, name), f"unknown key {name!r} in {label(keys)}; {remedy}")
                misspelt = True
            elif not is_null(value) or entry.required or entry.rule.accepts(value):
                values[name] = entry.rule.read(value, (*keys, name), reading)
        for name, entry in self.entries.items():
            if entry.required and name not in values:
                values[name] = INVALID
                if not misspelt:
                    remedy = f"add `{name}:` with {entry.rule.wanted}"
                    reading.report(node, f"{label(keys)} has no {name!r}; {remedy}")
        return values

    def json_schema(self) -> dict[str, Any]:
        properties = {}
        for name, entry in self.entries.items():
            rule = entry.rule if entry.required else Either((entry.rule, Nothing()))
            properties[name] = {"description": entry.help, **rule.json_schema()}
        return {
            "type": "object",
            "properties": properties,
            "required": [name for name, entry in self.entries.items() if entry.required],
            "additionalProperties": False,
        }


@dataclass(frozen=True)
class Either(Rule):
    """The first of several rules whose form the node has."""

    options: tuple[Rule, ...]

    @property
    def wanted(self) -> str:
        return ", or ".join(option.wanted for option in self.options)

    def accepts(self, node: Node) -> bool:
        return any(option.accepts(node) for option in self.options)

    def convert(self, node: Node, keys: Keys, reading: Reading) -> Any:
        option = next(option for option in self.options if option.accepts(node))
        return option.convert(node, keys, reading)

    def json_schema(self) -> dict[str, Any]:
        schemas = (option.json_schema() for option in self.options)
        return {"anyOf": [one for schema in schemas for one in schema.get("anyOf", [schema])]}


def _entries(node: Node, keys: Keys, reading: Reading) -> Iterator[tuple[str, Node]]:
    lines: dict[str, int] = {}
    for key, value in node.value:
        if not Text().accepts(key):
            reading.report(key, f"a key in {label(keys)} is {shown(key)}; write a name, in quotes")
        elif (name := Text().convert(key, keys, reading)) in lines:
            problem = f"{name!r} appears twice in {label(keys)}, first on line {lines[name]}"
            reading.report(key, f"{problem}; remove or rename one")
        elif name is not INVALID:
            lines[name] = place(key)[0]
            reading.places[*keys, name] = place(key)
            yield name, value


def is_valid(value: Any) -> bool:
    """Whether a value was read with no mistake anywhere inside it."""
    if isinstance(value, dict | tuple):
        return all(map(is_valid, value.values() if isinstance(value, dict) else value))
    return value is not INVALID
