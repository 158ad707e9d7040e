"""Derived rows, found from what examples may see and then treated as if the data had them.

No label task hides a row but by its time, and a match stays one as rows are added. So there the
rows are found once, each with the time from which all of one of its matches is seen. Links are
hidden anew in every step, and their derived rows are found from each graph that the model is fed.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.data import Dataset
from hgcompile.data.graphs import fitted_to, graphs_of_nodes
from hgcompile.data.tables.columns import joined_ids
from hgcompile.errors import UserError
from hgcompile.runtime.graph.derived.finding import add_derived, features_of
from hgcompile.runtime.patterns import Cycles, Match
from hgcompile.training.context.tensors import as_tensor
from hgcompile.training.context.visible import Visible


def with_derived(blueprint: Blueprint, dataset: Dataset) -> Dataset:
    """The data set with its derived types. In a task of links, they have no rows here."""
    schema, task = blueprint.schema, blueprint.task
    assert task is not None
    if not schema.derived:
        return dataset
    whole, patterns = Visible(dataset, schema.stored), schema.derived.items()
    is_timed = blueprint.is_timed or task.split.by == "time"
    if task.predict == "link":
        for name, pattern in patterns if blueprint.is_timed else ():
            for node in dataset.times.keys() & dataset.ids.keys() & set(pattern.sources):
                problem = (
                    f"a snapshot holds {node!r} nodes that come later, and {name!r} would show"
                )
                raise UserError(f"{_place(blueprint, name)}: {problem} them; match only edge types")
        nothing = dict.fromkeys(schema.stored.types, np.empty(0, np.int64))
        return _with_rows(blueprint, replace(whole, kept=nothing), counted=True)

    dataset = _with_rows(blueprint, whole, counted=not is_timed)
    count = Visible(dataset, schema).count
    notes = (f"{name}: {count(name):,} derived" for name in schema.derived)
    dataset = replace(dataset, notes=(*dataset.notes, *notes))
    for field in ("times", "seen", "period") if is_timed else ():
        if known := getattr(dataset, field):
            moments = _moments(blueprint, whole, known)
            if field == "period":
                moments = {
                    n: moments.get(n, np.zeros(count(n))).astype(np.int8) for n, _ in patterns
                }
            changed: dict[str, Any] = {field: {**known, **moments}}
            dataset = replace(dataset, **changed)
    return dataset


def derived_from(blueprint: Blueprint, visible: Visible) -> Visible:
    """The same rows, and those that follow from them alone."""
    dataset = _with_rows(blueprint, visible, counted=True)
    has_rings = any(node.derived for node in blueprint.schema.nodes)
    node_cache = {} if has_rings else visible.node_cache
    return replace(visible, dataset=dataset, node_cache=node_cache, cache={})


def whole_graph(blueprint: Blueprint, visible: Visible, graph_class: Any) -> tuple[Any, Any]:
    """A package's `Graph` of the stored rows, which finds the others itself, and all features."""
    x_dict = {name: as_tensor(visible.features(name)) for name in visible.dataset.features}
    if not blueprint.schema.derived:
        return visible.graph(graph_class), x_dict
    with _naming_hubs(blueprint, visible):
        graph = _in_graphs(fitted_to(blueprint, visible.dataset), visible).graph(graph_class)
    return graph, x_dict | {n: x for n, x in graph.derived_features().items() if x.shape[1]}


def _with_rows(blueprint: Blueprint, visible: Visible, counted: bool) -> Dataset:
    """A match with no hidden variable has one of each row, and so no feature."""
    schema, dataset, found = blueprint.schema, visible.dataset, _found(blueprint, visible, {})
    ids, edges, graph_of = dict(dataset.ids), dict(dataset.edges), dict(dataset.graph_of)
    features = dict(dataset.features)
    for name, x in features_of(found, schema.derived, torch.float32).items():
        pattern, slots = schema.derived[name], schema.types[name].slots
        if schema.types[name].is_node:
            ids[name], features[name] = pa.array(np.arange(len(x))).cast(pa.string()), x.numpy()
            graph_of |= {name: found[f"batch:{name}"].numpy()} if graph_of else {}
            continue
        ends = zip(slots, found[f"edges:{name}"].numpy(), strict=True)
        edges[name] = np.stack([visible.kept[n][i] if n in visible.kept else i for n, i in ends])
        if counted and isinstance(pattern, Match) and pattern.variables != pattern.roles:
            features[name] = x.numpy()
    return replace(dataset, ids=ids, edges=edges, features=features, graph_of=graph_of)


def _moments(
    blueprint: Blueprint, whole: Visible, known: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """From the times or periods of stored rows to those of the derived rows that have any."""
    known = {name: at for name, at in known.items() if at.dtype.kind == "f" or at.any()}
    found, patterns = _found(blueprint, whole, known), blueprint.schema.derived
    for name, pattern in patterns.items():
        if isinstance(pattern, Cycles) and f"times:{pattern.of}" in found:
            problem = f"{pattern.of!r} has times, and a later row can be a chord that ends a cycle"
            remedy = "find rings of one length with `match`, or split the data without times"
            raise UserError(f"{_place(blueprint, name)}: {problem}; {remedy}")
    return {name: found[f"times:{name}"].numpy() for name in patterns if f"times:{name}" in found}


def _found(
    blueprint: Blueprint, visible: Visible, times: Mapping[str, np.ndarray]
) -> dict[str, Tensor]:
    schema, visible = blueprint.schema, _in_graphs(blueprint, visible)
    graph_of = visible.batch or {n: np.zeros(k, np.int64) for n, k in visible.num_nodes.items()}
    arrays = {"graphs": np.zeros(visible.num_graphs)}
    arrays |= {f"batch:{node.name}": graph_of[node.name] for node in schema.stored.nodes}
    arrays |= {f"edges:{edge.name}": visible.edge_index[edge.name] for edge in schema.stored.edges}
    arrays |= {f"times:{name}": at.astype(np.float64) for name, at in times.items()}
    tensors = {key: torch.tensor(array, device="cpu") for key, array in arrays.items()}
    slots = {name: relation.slots for name, relation in schema.types.items()}
    with _naming_hubs(blueprint, visible), torch.device("cpu"):
        add_derived(tensors, slots, {e.name: e.unordered for e in schema.edges}, schema.derived)
    return tensors


def _in_graphs(blueprint: Blueprint, visible: Visible) -> Visible:
    """No match reaches from one small graph into another. The nodes of none are a last graph."""
    if not blueprint.train.small_graphs or visible.batch:
        return visible
    graph_of = graphs_of_nodes(blueprint, visible.dataset)
    last = 1 + max(int(graph.max(initial=-1)) for graph in graph_of.values())
    batch = {name: np.where(graph < 0, last, graph) for name, graph in graph_of.items()}
    count = last + any((graph < 0).any() for graph in graph_of.values())
    return replace(visible, given={"batch": batch, "num_graphs": count})


@contextmanager
def _naming_hubs(blueprint: Blueprint, visible: Visible) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # Each package has its own class of `TooManyRows`.
        if not (hasattr(error, "hub") and hasattr(error, "name")):
            raise
        problem, (kind, node) = str(error), error.hub or ("", 0)
        if kind in blueprint.schema.stored.types:
            (name,) = joined_ids(visible.dataset.ids[kind].take([visible.rows(kind)[node]]), "|")
            problem = problem.replace(f"{kind!r} node {node},", f"{kind} {name.as_py()!r},")
        raise UserError(f"{_place(blueprint, error.name)}: {problem}") from None


def _place(blueprint: Blueprint, name: str) -> str:
    return blueprint.where("edges", name)
