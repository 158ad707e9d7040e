"""Derived rows, against a search of all fillings and against networkx's chordless cycles."""

import math
import pickle
import random
from collections import Counter, defaultdict
from itertools import permutations, product
from pathlib import Path

import networkx as nx
import pytest
import torch

from hgcompile.blueprint import parse_blueprint
from hgcompile.errors import UserError
from hgcompile.runtime.graph.derived.graph import DerivingGraph
from hgcompile.runtime.graph.derived.runs import TooManyRows
from hgcompile.runtime.swaps import orders

MOLECULES = """
nodes: [atom, ring]
edges:
  bond: {nodes: [atom, atom], unordered: true}
  angle: {nodes: [atom, atom, atom], roles: [a, b, c], unordered: [[a, c]],
    match: "bond(a, b), bond(b, c)"}
  side: {nodes: [ring, atom, atom], unordered: [[1, 2]], cycles: {of: bond, longest: 6}}
  fused: {nodes: [ring, ring], roles: [r, s], unordered: true,
    match: "side(r, a, b), side(s, a, b)"}
operators: {diagonals: false}
"""
COAUTHORS = """
nodes: [author, paper]
edges:
  writes: [author, paper]
  with: {nodes: [author, author], roles: [a, b], match: "writes(a, p), writes(b, p)"}
"""
TWO_RINGS = [[0, 1, 2, 0, 3], [1, 2, 0, 3, 1]]  # Two triangles with the side 0-1.


def graph_class(text):
    """The generated `Graph`'s base with a schema, which spares a build."""
    schema = parse_blueprint(text).schema

    class Graph(DerivingGraph):
        node_types = tuple(node.name for node in schema.nodes)
        edge_types = {edge.name: edge.slots for edge in schema.edges}  # noqa: RUF012
        unordered = {edge.name: edge.unordered for edge in schema.edges}  # noqa: RUF012
        derived, fingerprint = schema.derived, schema.fingerprint

    return schema, Graph


def on_bonds(edge, nodes="[atom]"):
    edges = f"  bond: {{nodes: [atom, atom], unordered: true}}\n  found: {edge}"
    return graph_class(f"nodes: {nodes}\nedges:\n{edges}")[1]


def rings_of(longest):
    cycles = f"cycles: {{of: bond, longest: {longest}}}"
    return on_bonds(f"{{nodes: [ring, atom, atom], unordered: true, {cycles}}}", "[atom, ring]")


def random_blueprint(rng):
    """Three given types, and two derived ones, of which the second may name the first."""
    slots, lines = {"m": ["m"], "n": ["n"]}, ["nodes: [m, n]", "edges:"]
    for name in ("e", "f", "g"):
        slots[name] = rng.choices("mmn", k=rng.choice([1, 2, 2, 2, 3]))
        unordered = len(set(slots[name])) < len(slots[name]) and rng.random() < 0.5
        lines.append(f"  {name}: {{nodes: {slots[name]}, unordered: {unordered}}}")
    for name in ("first", "second"):
        types = rng.choices([*slots, "e", "f"], k=rng.randint(1, 3))
        terms = [(t, [f"{node}{rng.randrange(3)}" for node in slots[t]]) for t in types]
        if rng.random() < 0.5:  # With its mirror image, a pattern may be unordered.
            swap = {"m0": "m1", "m1": "m0"}
            terms += [(t, [swap.get(v, v) for v in variables]) for t, variables in terms]
        variables = sorted({v for _, some in terms for v in some})
        roles = rng.sample(variables, rng.randint(1, min(3, len(variables))))
        slots[name] = [role[0] for role in roles]
        match = ", ".join(f"{t}({', '.join(some)})" for t, some in terms)
        line = f"  {name}: {{nodes: {slots[name]}, roles: {roles}, match: '{match}'"
        try:
            parse_blueprint("\n".join([*lines, f"{line}, unordered: true}}"]))
            lines.append(f"{line}, unordered: true}}")
        except UserError:
            lines.append(f"{line}}}")
    return "\n".join(lines)


def random_arguments(schema, rng, timed):
    sizes = {n.name: rng.choice([0, 2, 3, 4, 4, 4]) for n in schema.nodes if not n.derived}
    rows = {
        edge.name: [[rng.randrange(sizes[node]) for node in edge.slots] for _ in range(count)]
        for edge in schema.edges
        if not edge.derived
        for count in [rng.randint(2, 9) * all(sizes[node] for node in edge.slots)]
    }
    counts = sizes | {name: len(some) for name, some in rows.items()}
    times = {n: [rng.randrange(6) for _ in range(counts[n])] for n in timed}
    edge_index = {name: list(zip(*some, strict=True)) for name, some in rows.items()}
    return {"num_nodes": sizes, "edge_index": edge_index, "times": times}


def searched(schema, num_nodes, edge_index, times):
    """For each derived type, each row in each of its orders, with the times of its matches."""

    def time_of(name, row):
        return times[name][row] if name in times else -math.inf

    facts, found = {n: {(i,): time_of(n, i) for i in range(k)} for n, k in num_nodes.items()}, {}
    for name, index in edge_index.items():
        facts[name], edge = {}, schema.types[name]
        for number, row in enumerate(zip(*index, strict=True)):
            time = max(time_of(name, number), *map(time_of, edge.slots, row))
            for order in orders(len(row), edge.unordered):
                nodes = tuple(row[slot] for slot in order)
                facts[name][nodes] = min(time, facts[name].get(nodes, math.inf))
    for name, match in schema.derived.items():
        found[name] = defaultdict(list)
        by_type = {node: [v for v in match.variables if v[0] == node] for node in num_nodes}
        for parts in product(*(permutations(range(num_nodes[n]), len(by_type[n])) for n in "mn")):
            node = dict(zip(by_type["m"] + by_type["n"], sum(parts, ()), strict=True))
            rows = [facts[t.type].get(tuple(node[v] for v in t.variables)) for t in match.terms]
            if None not in rows:
                found[name][tuple(node[role] for role in match.roles)].append(max(rows))
        facts[name] = {row: min(some) for row, some in found[name].items()}
    return found


def rows_of(graph, name):
    return list(map(tuple, graph.edge_index[name].T.tolist()))


def assert_same(graph, other):
    assert dict(graph.num_nodes) == dict(other.num_nodes)
    for part in ("edge_index", "batch", "times"):
        torch.testing.assert_close(dict(getattr(graph, part)), dict(getattr(other, part)))
    torch.testing.assert_close(graph.derived_features(), other.derived_features())


def found_at_once(batch):
    def given(entries):
        return {name: x for name, x in entries.items() if name not in batch.derived}

    return type(batch)(
        given(batch.num_nodes),
        given(batch.edge_index),
        batch=given(batch.batch),
        num_graphs=batch.num_graphs,
        times=given(batch.times),
    )


@pytest.mark.parametrize("is_timed", [False, True])
def test_matches_are_those_of_a_search_of_all_fillings(is_timed):
    rng, seen = random.Random(is_timed), Counter()
    for _ in range(40):
        schema, Graph = graph_class(random_blueprint(rng))
        timed = rng.sample("mnefg", rng.randint(1, 4)) if is_timed else []
        graphs = []
        for arguments in (random_arguments(schema, rng, timed) for _ in range(3)):
            graphs.append(graph := Graph(**arguments))
            for name, matches in searched(schema, **arguments).items():
                edge, rows = schema.types[name], rows_of(graph, name)
                readings = orders(len(edge.slots), edge.unordered)
                read = [tuple(row[slot] for slot in order) for row in rows for order in readings]
                assert sorted(read) == sorted(matches)
                features = graph.derived_features()[name].tolist()
                if is_timed:
                    times = graph.times.get(name, torch.full((len(rows),), -math.inf))
                    assert times.tolist() == [min(matches[row]) for row in rows]
                    assert features == [[]] * len(rows)
                else:
                    assert [round(math.exp(x)) for (x,) in features] == [
                        len(matches[row]) for row in rows
                    ]
                seen["rows"] += bool(rows)
                seen["unordered"] += bool(rows and edge.unordered)
                seen["repeated"] += any(len(some) > 1 for some in matches.values())
        assert_same(batch := Graph.from_graphs(graphs), found_at_once(batch))
    assert min(seen.values()) >= 5


@pytest.mark.parametrize("longest", [3, 4, 6, 12])
def test_cycles_are_networkxs_chordless_ones(longest):
    Graph, rng, graphs, lengths = rings_of(longest), random.Random(longest), [], set()
    for _ in range(30):
        size = rng.randint(1, 16)
        bonds = [(i, rng.randrange(size)) for i in range(size) for _ in range(rng.randint(1, 2))]
        graphs.append(graph := Graph({"atom": size}, {"bond": list(zip(*bonds, strict=True))}))
        sides = [[] for _ in range(graph.num_nodes["ring"])]
        for ring, *ends in rows_of(graph, "found"):
            sides[ring].append(ends)
        cycles = nx.chordless_cycles(nx.Graph([(a, b) for a, b in bonds if a != b]), longest)
        expected = [sorted(map(sorted, nx.utils.pairwise(cycle, cyclic=True))) for cycle in cycles]
        assert sorted(map(sorted, sides)) == sorted(expected)
        one_hot = [[len(ring) == n for n in range(3, longest + 1)] for ring in sides]
        assert graph.derived_features()["ring"].tolist() == one_hot
        lengths |= set(map(len, sides))
    assert lengths >= set(range(3, min(longest, 7) + 1))
    assert_same(batch := Graph.from_graphs(graphs), found_at_once(batch))


def test_rows_come_graph_after_graph_where_the_nodes_do_not(build):
    Graph = build(MOLECULES)[1].Graph
    bonds = [[0, 2, 4, 1, 3, 5], [2, 4, 0, 3, 5, 1]]
    graph = Graph({"atom": 6}, {"bond": bonds}, batch={"atom": [1, 0, 1, 0, 1, 0]})
    assert graph.batch["ring"].tolist() == [0, 1]
    assert (graph.edge_index["angle"][0] % 2).tolist() == [1, 1, 1, 0, 0, 0]
    assert (graph.edge_index["side"][1] % 2).tolist() == [1, 1, 1, 0, 0, 0]


def test_a_symmetric_type_matches_both_ways():
    pair = "{nodes: [n, n], roles: [a, b], symmetric: true, match: 'e(a, c), e(c, b)'}"
    text = f"nodes: [n]\nedges:\n  e: {{nodes: [n, n], symmetric: true}}\n  far: {pair}"
    graph = graph_class(text)[1]({"n": 3}, {"e": [[0, 2], [1, 1]]})
    assert rows_of(graph, "far") == [(0, 2), (2, 0)]


def molecule(Graph, bonds, x):
    graph = Graph({"atom": len(x)}, {"bond": bonds})
    features = graph.derived_features(x.dtype)
    del features["side"]  # It has no channels.
    return {"atom": x, "bond": x.new_ones(len(bonds[0]), 1), **features}, graph


def test_layers_are_equivariant_and_a_batch_equals_its_graphs(build):
    package = build(MOLECULES)[1]
    torch.manual_seed(0)
    widths = {"atom": 2, "bond": 1, "angle": 1, "fused": 1, "ring": 4, "side": 0}
    layer, encoder = package.EquivariantLayer(widths, 3).double(), package.Encoder(3, 3).double()
    halo = package.Halo(3, steps=2).double()
    for weight in [*layer.parameters(), *encoder.parameters()]:
        torch.nn.init.normal_(weight, std=0.3)

    def atoms(x_dict, graph):
        h = {name: x.tanh() for name, x in layer(x_dict, graph).items()}
        return halo(encoder(h, graph), graph)["atom"]

    bonds = torch.tensor(list(nx.gnm_random_graph(9, 14, seed=1).edges)).T
    x, new = torch.randn(9, 2, dtype=torch.float64), torch.randperm(9)
    items = [
        molecule(package.Graph, bonds, x),
        molecule(package.Graph, [[0], [1]], x[:2]),
        molecule(package.Graph, new[bonds].flip(0, 1), x[new.argsort()]),
    ]
    assert len(rows_of(items[0][1], "fused")) > 2
    alone = [atoms(*item) for item in items]
    torch.testing.assert_close(alone[2][new], alone[0])
    torch.testing.assert_close(atoms(*package.Graph.collate(items)), torch.cat(alone))


def test_a_later_row_changes_no_earlier_node(build):
    package = build(COAUTHORS)[1]
    torch.manual_seed(0)
    encoder, x = package.Encoder({"author": 2, "paper": 2, "writes": 0, "with": 0}, 2), torch.eye(2)
    times = {"author": [0.0, 1.0], "paper": [0.0, 0.0]}

    def authors(writes, at):
        graph = package.Graph(
            {"author": 2, "paper": 2}, {"writes": writes}, times=times | {"writes": at}
        )
        return encoder({"author": x, "paper": x, "writes": torch.zeros(len(at), 0)}, graph)[
            "author"
        ]

    before = authors([[0, 1, 0], [0, 0, 1]], [0, 1, 1])
    torch.testing.assert_close(authors([[0, 1, 0, 1], [0, 0, 1, 1]], [0, 1, 1, 2]), before)


def test_a_graph_keeps_its_derived_rows_when_it_is_moved_or_pickled(build):
    graph = build(MOLECULES)[1].Graph({"atom": 4}, {"bond": TWO_RINGS})
    assert rows_of(graph, "fused") == [(0, 1)]
    assert graph.derived_features()["fused"].item() == pytest.approx(math.log(2))
    assert_same(graph, pickle.loads(pickle.dumps(graph)))
    assert graph.to("meta").derived_features()["ring"].shape == (2, 4)


def test_pyg_data_needs_no_derived_type(build):
    data = pytest.importorskip("torch_geometric.data")
    Graph, bonds = build(MOLECULES)[1].Graph, torch.tensor(TWO_RINGS)
    one = data.Data(x=torch.ones(4, 1), edge_index=torch.cat([bonds, bonds.flip(0)], dim=1))
    x_dict, graph = Graph.inputs_from_pyg(data.Batch.from_data_list([one, one]))
    assert_same(graph, Graph.from_graphs([Graph.from_pyg(one)] * 2))
    assert x_dict["ring"].shape == (4, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_nodes": {"atom": 4, "ring": 2}}, "num_nodes has 'ring', a derived type"),
        ({"edge_index": {"angle": []}}, "edge_index has 'angle', a derived type"),
        ({"times": {"bond": [1, 2, 3, 4, 5]}}, "a later row can be a chord"),
        ({"degrees": {}}, "a sample lacks some matches"),
    ],
)
def test_what_cannot_be_exact_is_refused(build, arguments, message):
    given = {"num_nodes": {"atom": 4}, "edge_index": {"bond": TWO_RINGS}}
    with pytest.raises(ValueError, match=message):
        build(MOLECULES)[1].Graph(**given | arguments)


def star(leaves, hub=7):
    nodes = torch.arange(leaves + 1)
    index = torch.stack([torch.full((leaves,), hub), nodes[nodes != hub]])
    return {"atom": leaves + 1}, {"bond": index}


def test_a_pattern_that_explodes_names_its_term_and_hub():
    Graph = on_bonds("{nodes: [atom, atom], roles: [a, c], match: 'bond(a, b), bond(b, c)'}")
    message = (
        r"finding 'found' would take 400,020,000 rows at the term bond\(b, c\), and the limit is "
        r"20,000,000: the hub is 'atom' node 7, which as b leaves 20,000 choices for c"
    )
    with pytest.raises(TooManyRows, match=message):
        Graph(*star(20_000))
    with pytest.raises(TooManyRows, match=r"atom\(b\).*no node narrows its 20,001 choices for b"):
        on_bonds("{nodes: [atom, atom], roles: [a, b], match: 'atom(a), atom(b)'}")(*star(20_000))


def test_cycles_that_explode_name_their_hub():
    (_, one), (sizes, other) = star(10_000, hub=7), star(10_000, hub=8)
    with pytest.raises(TooManyRows, match=r"with 4 nodes.*'atom' node 8, .*set `longest: 3`"):
        bonds = torch.cat([one["bond"], other["bond"]], dim=1)
        rings_of(4)(sizes, {"bond": bonds[:, ~torch.isin(bonds[1], torch.tensor([7, 8]))]})


def test_a_hub_costs_only_the_rows_that_it_is_in():
    sizes, edges = star(5_000)
    edges["bond"] = torch.cat([edges["bond"], torch.tensor([[0], [1]])], dim=1)
    triangle = "roles: [a, b, c], unordered: true, match: 'bond(a, b), bond(b, c), bond(c, a)'"
    for Graph, rows in [
        (on_bonds(f"{{nodes: [atom, atom, atom], {triangle}}}"), 1),
        (rings_of(8), 3),
    ]:
        Graph.max_derived_rows = 20_000
        assert len(rows_of(Graph(sizes, edges), "found")) == rows


def test_a_package_with_no_derived_type_has_none_of_their_code(library):
    runtime = Path(library[1].__file__).parent / "runtime"
    assert (runtime / "graph" / "base.py").exists()
    assert not (runtime / "graph" / "derived").exists() and not (runtime / "patterns.py").exists()
