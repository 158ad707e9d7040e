"""The graph whose vertices are a schema's types: its diagram, and what can reach a task."""

import re
from collections.abc import Iterable

import networkx as nx

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.families import family_of
from hgcompile.compiler.operators import enumerate_pair
from hgcompile.compiler.wording import counted, display

SHOWN = 8


def type_graph(schema: Schema) -> "nx.Graph[str]":
    """Each edge type is joined to the node types in its slots."""
    graph: nx.Graph[str] = nx.Graph()
    graph.add_nodes_from(schema.types)
    graph.add_edges_from((edge.name, slot) for edge in schema.edges for slot in edge.slots)
    return graph


def reach_warnings(blueprint: Blueprint) -> list[str]:
    """The types that the model's predictions cannot depend on through edges."""
    schema, task, train = blueprint.schema, blueprint.task, blueprint.train
    if task is None or task.target is None:  # A whole graph is read from every type.
        return []
    family = family_of(train)
    key, depth = family.depth_key, getattr(train, family.depth_key)

    graph, starts = type_graph(schema), {n for t in task.targets for n in schema.types[t].slots}
    distances = nx.multi_source_dijkstra_path_length(graph, starts)
    warnings, sources = [], {name for found in schema.derived.values() for name in found.sources}
    sources |= {node for name in sources for node in schema.types[name].slots}
    for name, relation in schema.types.items():
        if name in sources:  # They count through the rows that are derived from them.
            continue
        kind = "node" if relation.is_node else "edge"
        start = f"{blueprint.where(f'{kind}s', name)}: warning: {kind} type {name!r}"
        if name not in distances:
            problem = f"cannot reach the target {task.target!r} through edges"
            warnings.append(f"{start} {problem}; add an edge type that joins them, or remove it")
            continue
        hops = (int(distances[name]) + 1) // 2
        needed = family.depth_needed(hops, relation.is_node)
        if needed > depth:
            problem = f"needs {counted(needed, key[:-1])} to reach the target {task.target!r}"
            remedy = f"set `train: {{{key}: {needed}}}`, or remove it"
            warnings.append(f"{start} {problem}, and the model has {depth}; {remedy}")
    if train.model == "ehgn" and (cut := _cut_off(schema, starts, distances)):
        names = ", ".join(map(repr, cut[:SHOWN])) + (", ..." if cut[SHOWN:] else "")
        remedy = "use `max_shared: 1`" if schema.pruning.max_shared == 0 else "drop less"
        warnings.append(
            f"{blueprint.where('operators')}: warning: the pruning leaves the layers no way from "
            f"{names} to the target {task.target!r}, but by pooling everything; {remedy}"
        )
    return warnings


def _cut_off(schema: Schema, starts: set[str], joined: Iterable[str]) -> list[str]:
    """The types that edges join to `starts`, but no chain of operators with a shared letter."""
    if not schema.pruning.drop and schema.pruning.max_shared != 0:
        return []
    left, reached = sorted(set(joined) - starts), list(starts)
    while reached and left:
        target = schema.types[reached.pop()]
        pairs = (enumerate_pair(schema.types[name], target, schema.pruning) for name in left)
        found = {pair.source.name for pair in pairs if any(op.carrier for op in pair.operators)}
        left, reached = [name for name in left if name not in found], [*reached, *found]
    return left


def mermaid(schema: Schema) -> str:
    """A two-slot edge type is an arrow. Any other is a hexagon, with a line for each slot."""
    ids = {name: f"t{number}" for number, name in enumerate(schema.types)}
    lines = ["flowchart LR"]
    lines += [f"    {ids[node.name]}([{_label(node.name)}])" for node in schema.nodes]
    for edge in schema.edges:
        if len(edge.slots) == 2:
            arrow = "<-->" if edge.symmetric else "---" if edge.unordered else "-->"
            first, second = (ids[slot] for slot in edge.slots)
            lines.append(f"    {first} {arrow}|{_label(edge.name)}| {second}")
            continue
        lines.append(f"    {ids[edge.name]}{{{{{_label(edge.name)}}}}}")
        for position, slot in enumerate(edge.slots):
            role = edge.roles[position] if edge.roles else f"slot {position}"
            lines.append(f"    {ids[edge.name]} ---|{_label(role)}| {ids[slot]}")
    return "\n".join(lines)


def _label(name: str) -> str:
    """Mermaid reads HTML and Markdown even inside quotes, but never inside `#code;`."""
    text = re.sub(
        r"[^\w ]|\b_+|_+\b", lambda m: "".join(f"#{ord(c)};" for c in m[0]), display(name)
    )
    return f'"{text}"'
