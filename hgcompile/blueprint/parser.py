"""From a blueprint's text to its values, with every independent mistake reported together."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hgcompile.blueprint.budget import over_budget
from hgcompile.blueprint.document import MAX_BYTES, read_document
from hgcompile.blueprint.drops import signature_problem
from hgcompile.blueprint.grammar import BLUEPRINT
from hgcompile.blueprint.patterns import misuses, with_patterns
from hgcompile.blueprint.rules import (
    INVALID,
    MAX_PROBLEMS,
    Keys,
    Reading,
    TooManyProblems,
    is_valid,
)
from hgcompile.blueprint.schema import MAX_SLOTS, Drop, Pruning, Relation, Schema
from hgcompile.blueprint.sections import build_data, build_task
from hgcompile.blueprint.settings import Settings
from hgcompile.blueprint.small_graphs import with_graph_defaults
from hgcompile.blueprint.unordered import read_groups
from hgcompile.blueprint.values import Blueprint
from hgcompile.errors import UserError, suggest


def load_blueprint(path: str | Path) -> Blueprint:
    """Read a blueprint file, or raise `UserError` with its mistakes."""
    try:
        with Path(path).open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give the path of a blueprint file") from None
    return parse_blueprint(source, path)


def parse_blueprint(text: str | bytes, path: str | Path = Path("blueprint.yaml")) -> Blueprint:
    """Read a blueprint's text. `path` gives the default name and the base of `data.path`."""
    path = Path(path)
    root, text = read_document(text, path)
    if root is None:
        raise UserError(f"{path}:1:1: the blueprint is empty; start with `nodes: [author, paper]`")

    reading = Reading()
    with suppress(TooManyProblems):
        blueprint = _build(BLUEPRINT.read(root, (), reading), path, reading)
        if blueprint is not None and not reading.problems:
            return with_graph_defaults(replace(blueprint, text=text))
    found = sorted(set(reading.problems))
    problems = [f"{path}:{line}:{column}: {message}" for (line, column), message in found]
    if len(reading.problems) == MAX_PROBLEMS:
        problems.append(f"{path}: stopped after {MAX_PROBLEMS} mistakes; there may be more")
    raise UserError(*problems)


def _build(values: Any, path: Path, reading: Reading) -> Blueprint | None:
    """Check the sections against each other, skipping what an earlier mistake leaves unclear."""
    if values is INVALID or INVALID in (values["nodes"], values.get("edges")):
        return None
    nodes = _nodes(values["nodes"], reading)
    # An edge type with a mistake in it is None: its name is known, and nothing else.
    edges = {n: _edge(n, value, nodes, reading) for n, value in values.get("edges", {}).items()}
    types = with_patterns({**edges, **nodes}, values.get("edges", {}), reading)
    nodes = {name: types[name] or node for name, node in nodes.items()}
    edges = {name: edge and types[name] for name, edge in edges.items()}

    pruning = _pruning(values.get("operators", {}), types, reading)
    schema = Schema(tuple(nodes.values()), tuple(filter(None, edges.values())), pruning)
    if not reading.problems and (excess := over_budget(schema)):
        reading.report(*excess)
    if misused := list(misuses(values, types)):
        for keys, message in misused:
            reading.report(keys, message)
        return None
    types = {name: kind for name, kind in types.items() if not (kind and kind.derived)}
    data = build_data(values["data"], types, reading) if "data" in values else None
    task = build_task(values["task"], types, data, reading) if "task" in values else None
    if not is_valid(values.get("train")):
        return None
    train = Settings(**values.get("train", {}))
    if all(edges.values()) and (task or "task" not in values):
        for keys, message in train.problems(schema, task):
            reading.report(("train", *keys), message)
    name = values.get("name", path.stem)
    return Blueprint(name, schema, data, task, train, path, places=reading.places)


def _nodes(values: Any, reading: Reading) -> dict[str, Relation]:
    if isinstance(values, dict):
        return {name: Relation(name, (name,), _width(value)) for name, value in values.items()}
    nodes = {}
    for position, name in enumerate(values):
        if name in nodes:
            line, _ = reading.places["nodes", name]
            problem = f"{name!r} appears twice in nodes, first on line {line}"
            reading.report(("nodes", position), f"{problem}; remove or rename one")
        elif name is not INVALID:
            nodes[name] = Relation(name, (name,))
            reading.places["nodes", name] = reading.places["nodes", position]
    return nodes


def _width(value: Any) -> int | None:
    return (value.get("features") or None) if value and is_valid(value) else None


def _edge(name: str, value: Any, nodes: dict[str, Relation], reading: Reading) -> Relation | None:
    keys: Keys = ("edges", name)
    if value is INVALID:
        return None
    slot_keys = (*keys, "nodes") if isinstance(value, dict) else keys
    value = value if isinstance(value, dict) else {"nodes": value}
    slots, roles = value["nodes"], value.get("roles")
    if not is_valid(slots):
        return None

    before = len(reading.problems)
    edge = f"edge type {name!r}"
    if name in nodes:
        reading.report(keys, f"{name!r} is both a node type and an edge type; rename one")
    if len(slots) > MAX_SLOTS:
        problem = f"{edge} has {len(slots)} slots, and the limit is {MAX_SLOTS}"
        reading.report(slot_keys, f"{problem}; make it a node type with an edge to each")
    for position, slot in enumerate(slots):
        if slot not in nodes:
            is_ring = "cycles" in value and position == 0
            remedy = "add it to `nodes`" if is_ring else suggest(slot, nodes)
            problem = f"{edge} names unknown node type {slot!r}; {remedy}"
            reading.report((*slot_keys, position), problem)
    slots_are_known = len(reading.problems) == before
    if value.get("symmetric") is True and slots_are_known and slots != (slots[0],) * 2:
        problem = f"{edge} is symmetric, which needs two slots of one node type"
        reading.report((*keys, "symmetric"), f"{problem}; remove it, as models use both directions")
    if roles is not None and is_valid(roles):
        if len(roles) != len(slots):
            problem = f"{edge} needs a role for each of its {len(slots)} slots, not {len(roles)}"
            reading.report((*keys, "roles"), f"{problem}; list them in the order of `nodes`")
        for role, count in Counter(roles).items():
            if count > 1:
                reading.report((*keys, "roles"), f"{edge} repeats the role {role!r}; rename one")
    if len(reading.problems) > before or not is_valid(value):
        return None
    symmetric, unordered = value.get("symmetric", False), value.get("unordered", False)
    groups = read_groups(unordered, slots, roles, (*keys, "unordered"), reading)
    if symmetric and groups:
        problem = f"{edge} is both symmetric, which stores both orders, and unordered"
        reading.report((*keys, "symmetric"), f"{problem}, which stores one; remove one of the two")
    if len(reading.problems) > before:
        return None
    return Relation(name, slots, _width(value), roles, symmetric, groups)


def _pruning(values: Any, types: dict[str, Relation | None], reading: Reading) -> Pruning:
    if values is INVALID:
        return Pruning()
    drops = values.get("drop", ())
    kept = set()
    for position, value in enumerate(() if drops is INVALID else drops):
        if not is_valid(value):
            continue
        keys = ("operators", "drop", position)
        for end in ("source", "target"):
            if end in value and value[end] not in types:
                remedy = suggest(value[end], types)
                reading.report((*keys, end), f"drop names unknown type {value[end]!r}; {remedy}")
        drop = Drop(**value)
        ends = [[types.get(end)] if end else types.values() for end in (drop.source, drop.target)]
        if drop.signature and all(map(all, ends)):
            drop = replace(drop, signature="".join(drop.signature.split()))
            if problem := signature_problem(drop.signature, *(filter(None, end) for end in ends)):
                reading.report((*keys, "signature"), problem)
        kept.add(drop)
    limits = {key: value for key, value in values.items() if key != "drop" and is_valid(value)}
    return Pruning(drop=frozenset(kept), **limits)
