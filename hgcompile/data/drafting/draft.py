"""A blueprint in the making, and its text."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from hgcompile.blueprint.budget import LEAN, Census, fitting_pruning, pruning_text
from hgcompile.blueprint.schema import Pruning, Relation, Schema

WIDTH = 100
NOT_TEXT = {"null", "true", "false", "yes", "no", "on", "off"}  # To other readers of YAML.


@dataclass
class Draft:
    types: dict[str, Relation] = field(default_factory=dict)
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)
    data: dict[str, Any] | None = field(default_factory=dict)
    task: dict[str, Any] | None = None
    pruning: Pruning = field(default_factory=Pruning)
    edge_remark: str = ""
    example_edge: str = ""  # Written as a comment.
    task_remark: str = ""
    example_task: dict[str, Any] | None = None  # Written as a comment.
    left_out: list[str] = field(default_factory=list)
    inside: str = ""  # The way from the path that was given to `data.path`.

    def add(self, name: str, slots: tuple[str, ...] = (), **facts: Any) -> str:
        """Add a node type, or an edge type with `slots`. A taken name gets a number."""
        names = (name if number == 1 else f"{name}_{number}" for number in count(1))
        name = next(free for free in names if free and free not in self.types)
        self.types[name] = Relation(name, slots or (name,), **facts)
        self.sources[name], self.remarks[name] = {}, []
        return name

    def remove(self, name: str) -> None:
        del self.types[name], self.sources[name], self.remarks[name]

    def text(self, origin: str) -> str:
        guessed = any("guess" in remark for remarks in self.remarks.values() for remark in remarks)
        check = " Check each guess." if guessed or "guess" in self.task_remark else ""
        lines = _comment(f"Drafted from {origin}.{check}")
        for name, source in self.sources.items():
            lines += [] if source else _comment(" ".join(self.remarks[name]))
        lines += [*self._schema(), *self._data()]
        lines += _comment(self.task_remark)
        lines += _entry("task", self.task) if self.task else []
        lines += [f"# task: {flow(self.example_task)}"] if self.example_task else []
        if self.left_out:
            lines += ["", "# Left out:"]
            lines += [line for reason in self.left_out for line in _comment(f"- {reason}", hang=2)]
        return "\n".join(lines) + "\n"

    def _schema(self) -> Iterator[str]:
        nodes = tuple(relation for relation in self.types.values() if relation.is_node)
        edges = tuple(relation for relation in self.types.values() if not relation.is_node)
        if any(node.features for node in nodes):
            yield "nodes:"
            for node in nodes:
                width = f" {{features: {node.features}}}" if node.features else ""
                yield f"  {flow(node.name)}:{width}"
        else:
            yield from _entry("nodes", [node.name for node in nodes])
        yield from ["edges:"] if edges else []
        for edge in edges:
            facts: dict[str, Any] = {"symmetric": edge.symmetric, "unordered": bool(edge.unordered)}
            facts |= {"features": edge.features}
            facts = {key: value for key, value in facts.items() if value}
            yield from _entry(edge.name, {"nodes": edge.slots, **facts} if facts else edge.slots, 2)
        yield from _comment(self.edge_remark, 2)
        yield from [f"  # {self.example_edge}"] if self.example_edge else []
        schema = Schema(nodes, edges, self.pruning)
        fit = fitting_pruning(schema)
        if fit is None:
            total = Census(schema).total(LEAN)
            yield f"# Even pruned, this is {total:,} operators: remove the types you do not need."
            yield f"operators: {{diagonals: false, max_shared: 1, max_operators: {total}}}"
        elif fit != Pruning():
            yield f"# Unpruned, this would be {Census(schema).total(Pruning()):,} operators."
            yield f"operators: {pruning_text(fit)}"

    def _data(self) -> Iterator[str]:
        if self.data is None:
            return
        yield "data:"
        for key, value in self.data.items():
            yield from _entry(key, value, 2)
        yield from ["  types:"] if any(self.sources.values()) else []
        for name, source in self.sources.items():
            if source:
                yield from _comment(" ".join(self.remarks[name]), 4)
                yield from _entry(name, source, 4)


def flow(value: Any) -> str:
    """A value on one line of YAML. Text is quoted unless it is a plain word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"([^\W\d]|\.*/)[\w./-]*", value) and value.lower() not in NOT_TEXT:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _entry(key: str, value: Any, indent: int = 0) -> Iterator[str]:
    start = f"{' ' * indent}{flow(key)}:"
    if len(line := f"{start} {flow(value)}") <= WIDTH or not isinstance(value, dict):
        yield line
        return
    yield start
    for inner, item in value.items():
        yield from _entry(inner, item, indent + 2)


def _comment(text: str, indent: int = 0, hang: int = 0) -> list[str]:
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    start = f"{' ' * indent}# "
    indents: dict[str, Any] = {"initial_indent": start, "subsequent_indent": start + " " * hang}
    return textwrap.wrap(text, WIDTH, break_long_words=False, break_on_hyphens=False, **indents)
