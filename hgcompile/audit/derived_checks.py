"""The rows that a generated `Graph` derives, against a search that shares no code with it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from math import exp, inf
from types import ModuleType
from typing import Any
from unittest.mock import patch

import networkx as nx
import torch

from hgcompile.audit.findings import Result, run_check
from hgcompile.audit.samples import Sample, random_graph
from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.compiler.wording import counted, display
from hgcompile.runtime.patterns import Cycles, Match
from hgcompile.runtime.swaps import orders

SIZES = [(0, 1), (2, 6), (3, 12), (4, 9), (5, 25), (7, 16), (9, 22), (12, 30)]  # Nodes and rows.
MOST_STEPS = 1_000_000  # A graph on which one term would take more is left out.

Row = tuple[int, ...]


class TooSlow(Exception):
    pass


def derived_results(package: ModuleType, schema: Schema) -> Iterator[Result]:
    if not schema.derived:
        return
    graphs = [random_graph(schema.stored, *size, seed=seed) for seed, size in enumerate(SIZES)]
    has_cycles = any(isinstance(pattern, Cycles) for pattern in schema.derived.values())
    samples = [*graphs, Sample.join(graphs[:4]), *(g.timed() for g in graphs if not has_cycles)]
    compared: list[int] = []

    def faults() -> Iterator[str]:
        for sample in samples:
            try:
                yield from _faults(package, schema, sample, compared)
            except TooSlow:
                continue

    result = run_check("Graph", "derived rows", "", islice(faults(), 1))
    timed = "" if has_cycles else ", with and without times"
    scope = f"{counted(sum(compared), 'row')} of random graphs, against a plain search{timed}"
    yield replace(result, scope=scope)


def _faults(
    package: ModuleType, schema: Schema, given: Sample, compared: list[int]
) -> Iterator[str]:
    """Each type is searched for among the graph's own rows of the types before it."""
    sizes = {name: len(graph_of) for name, graph_of in given.batch.items()}
    options = {"batch": given.batch, "num_graphs": given.num_graphs, "times": given.times}
    try:
        with patch.object(package.Graph, "max_derived_rows", MOST_STEPS):
            graph = package.Graph(sizes, given.edge_index, **options)
    except ValueError as error:
        raise TooSlow if hasattr(error, "hub") else error from None
    whole = Sample(schema, graph.edge_index, graph.batch, graph.num_graphs, graph.times)
    for name, pattern in schema.derived.items():
        if (edge := schema.types[name]).is_node:
            continue
        if isinstance(pattern, Match):
            found, expected = _rows(graph, whole, edge), _matches(whole, pattern)
        else:
            found, expected = _rings(graph, edge), _cycles(whole, pattern)
        compared.append(len(expected))
        if found != expected or not (whole.graph_of(name).diff() >= 0).all():
            wrong = [row for row in [*found, *expected] if (row in found) != (row in expected)]
            what = f"they differ in {wrong[0]}" if wrong else "they repeat, or are out of order"
            yield f"{display(name)}: its rows are not those of its pattern: {what}"


def _rows(graph: Any, whole: Sample, edge: Relation) -> list[tuple[Row, float]]:
    """Each row in each of its orders, with its time or else its number of matches."""
    features = graph.derived_features(torch.float64)[edge.name].tolist()
    values = (
        whole.time_of(edge.name).tolist() if whole.times else [round(exp(x)) for (x,) in features]
    )
    rows = zip(whole.rows(edge.name).T.tolist(), values, strict=True)
    readings = whole.orders(edge.name)
    return sorted((tuple(row[slot] for slot in order), x) for row, x in rows for order in readings)


def _matches(whole: Sample, match: Match) -> list[tuple[Row, float]]:
    fillings: list[tuple[Mapping[str, tuple[str, int]], int, float]]
    fillings = [({}, graph, -inf) for graph in range(whole.num_graphs)]
    for term in match.terms:
        slots, facts = whole.schema.types[term.type].slots, dict[tuple[Row, int], float]()
        columns = whole.rows(term.type).T, whole.graph_of(term.type), whole.time_of(term.type)
        for row, graph, time in zip(*(x.tolist() for x in columns), strict=True):
            for order in orders(len(slots), term.unordered):
                key = tuple(row[slot] for slot in order), graph
                facts[key] = min(time, facts.get(key, inf))
        if len(fillings) * len(facts) > MOST_STEPS:
            raise TooSlow
        before, fillings = fillings, []
        for filled, graph, since in before:
            for (row, its_graph), time in facts.items():
                nodes, pairs = dict(filled), zip(term.variables, slots, row, strict=True)
                fits = all(nodes.setdefault(v, (slot, n)) == (slot, n) for v, slot, n in pairs)
                if fits and its_graph == graph and len(set(nodes.values())) == len(nodes):
                    fillings.append((nodes, graph, max(since, time)))
    times = defaultdict(list)
    for filled, _, time in fillings:
        times[tuple(filled[role][1] for role in match.roles)].append(time)
    return sorted((row, min(some) if whole.times else len(some)) for row, some in times.items())


def _rings(graph: Any, edge: Relation) -> list[Any]:
    """Each ring's sides and length."""
    lengths = (graph.derived_features()[edge.slots[0]].argmax(1) + 3).tolist()
    sides: list[list[list[int]]] = [[] for _ in lengths]
    for ring, *ends in graph.edge_index[edge.name].T.tolist():
        sides[ring].append(sorted(ends))
    return sorted(zip(map(sorted, sides), lengths, strict=True))


def _cycles(whole: Sample, cycles: Cycles) -> list[Any]:
    links: Any = nx.Graph([(a, b) for a, b in whole.rows(cycles.of).T.tolist() if a != b])
    found = nx.chordless_cycles(links, cycles.longest)
    return sorted((sorted(map(sorted, nx.utils.pairwise(c, cyclic=True))), len(c)) for c in found)
