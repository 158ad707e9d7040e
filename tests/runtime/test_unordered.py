"""Unordered edge types: their counts, and generated modules against the brute-force definition."""

import json
import random
from itertools import combinations_with_replacement, product

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.reference import halo_step, layer_output
from hgcompile.audit.samples import Sample, random_graph, random_graphs
from hgcompile.blueprint import parse_blueprint
from hgcompile.blueprint.schema import Pruning, Relation
from hgcompile.compiler.operators import enumerate_pair, enumerate_schema
from hgcompile.runtime.kernels.blockwise import Blocks
from hgcompile.runtime.kernels.rows import stored

MOLECULE = """
nodes: [atom]
edges:
  bond: {nodes: [atom, atom], unordered: true}
  angle: {nodes: [atom, atom, atom], roles: [end, centre, far], unordered: [[end, 2]]}
"""


def random_blueprint(seed):
    """An unordered type of 2 to 4 slots, beside a pair that may be ordered."""
    rng = random.Random(seed)
    slots = ["u", "u", *rng.choices("uv", k=seed % 3)]
    rng.shuffle(slots)
    alike = [i for i, slot in enumerate(slots) if slot == "u"]
    edges = {
        "e": {"nodes": slots, "unordered": True if seed % 2 else [rng.sample(alike, 2)]},
        "p": {"nodes": ["u", "u"], "unordered": rng.random() < 0.5},
    }
    pruning = [{}, {}, {"diagonals": False}, {"max_shared": 1}][seed % 4]
    return json.dumps({"nodes": ["u", "v"], "edges": edges, "operators": pruning})


BLUEPRINTS = {
    "molecule": MOLECULE,
    "triple": "nodes: [n]\nedges: {t: {nodes: [n, n, n], unordered: true}}",
    "two groups": "nodes: [u, v]\nedges: {t: {nodes: [u, v, v, u], unordered: true}}",
    **{f"random{seed}": random_blueprint(seed) for seed in range(5)},
}


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


@pytest.mark.parametrize(("slots", "count"), [(2, 9), (3, 31), (4, 109), (5, 339)])
def test_known_counts(slots, count):
    """They are the partitions of a multiset with so many of each of two things."""
    relation = Relation("e", ("n",) * slots, unordered=(tuple(range(slots)),))
    pair = enumerate_pair(relation, relation, Pruning())
    assert len(pair.operators) == pair.complete == count


def test_only_the_groups_change_the_fingerprint_and_any_signature_drops_its_orbit():
    def schema(unordered, drop=""):
        edges = f"{{b: {{nodes: [n, n], roles: [x, y], unordered: {unordered}}}}}"
        return parse_blueprint(f"nodes: [n]\nedges: {edges}\noperators: {{drop: [{drop}]}}").schema

    def kept(schema):
        return {op.signature for op in enumerate_schema(schema)[-1].operators}

    assert schema("true") == schema("[[y, 0]]")
    plain = parse_blueprint("nodes: [n]\nedges: {b: [n, n]}").schema
    assert schema("true").fingerprint != schema("false").fingerprint == plain.fingerprint
    assert kept(schema("true")) - kept(schema("true", "{signature: ab->cb}")) == {"ab->ac"}


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_a_layer_equals_the_definition_and_no_swap_changes_it(build, name):
    schema, package = build(BLUEPRINTS[name])
    untimed = Sample.join(random_graphs(schema))
    x = {t: value.requires_grad_() for t, value in untimed.features(2).items()}
    pools = random.Random(name).sample(["sum", "mean", "max"], 2)
    for pool, sample in zip(pools, [untimed, untimed.timed()], strict=True):
        layer = randomised(package.EquivariantLayer(2, 2, pool=pool))
        y = layer(x, graph := sample.graph(package))
        expected = layer_output(layer.operator_state(), x, sample, pool)
        assert_close(y, expected)
        totals = (sum(v.sin().sum() for v in some.values()) for some in (y, expected))
        assert_close(*(torch.autograd.grad(total, list(x.values())) for total in totals))

        swapped, order = sample.shuffled()
        moved = layer({t: x[t][order[t]] for t in x}, swapped.graph(package))
        assert_close(moved, {t: y[t][order[t]] for t in y})
        with torch.no_grad():
            by_blocks = layer(x, Blocks(graph.slots(), package.Graph.tensors_for(graph)))
            assert_close({t: stored(rows) for t, rows in by_blocks.items()}, y)


@pytest.mark.parametrize("name", ["molecule", "triple", "random1"])
def test_the_rank_of_each_pairs_operators_is_its_count(build, name):
    """One output channel for each operator of a pair, on a graph that has every row once."""
    schema, package = build(BLUEPRINTS[name])
    empty, rows = Sample(schema, {}, {}), {}
    sizes = {
        n.name: 2 * max(e.slots.count(n.name) for e in schema.edges) or 2 for n in schema.nodes
    }
    for edge in schema.edges:
        every = product(*(range(sizes[node]) for node in edge.slots))
        once = {min(tuple(row[i] for i in o) for o in empty.orders(edge.name)) for row in every}
        rows[edge.name] = list(zip(*sorted(once), strict=True))
    sample = Sample.of(schema, sizes, rows)
    graph = sample.graph(package)
    for pair in enumerate_schema(schema):
        source, target = pair.source.name, pair.target.name
        outs = dict.fromkeys(schema.types, 1) | {target: pair.complete}
        layer = package.EquivariantLayer(1, outs, pool="sum", bias=False).double()
        state = {key: 0 * weight for key, weight in layer.operator_state().items()}
        for channel, key in enumerate(key for key in state if key[:2] == (source, target)):
            state[key][0, channel] = 1
        layer.load_operator_state(state)
        images = torch.cat([layer(sample.features(1, s), graph)[target] for s in range(8)])
        assert torch.linalg.matrix_rank(images) == pair.complete


def test_an_unordered_pair_is_pooled_as_if_both_orders_were_stored(build):
    """So a self-loop counts twice at its node."""
    _, unordered = build("nodes: [n]\nedges: {p: {nodes: [n, n], unordered: true}}")
    rows = torch.tensor(list(combinations_with_replacement(range(2), 2))).T
    x = {"n": torch.zeros(2, 1), "p": torch.tensor([[1.0], [10.0], [100.0]])}
    for pool, expected in {"sum": [12, 210], "mean": [4, 70], "max": [10, 100]}.items():
        layer = unordered.Encoder(1, 1, pool=pool)
        state = {key: 0 * weight for key, weight in layer.operator_state().items()}
        layer.load_operator_state(state | {("p", "n", "ab->a"): [[1.0]]})
        assert layer(x, unordered.Graph({"n": 2}, {"p": rows}))["n"][:, 0].tolist() == expected


WIDE = MOLECULE + "  ring: {nodes: [atom, atom, atom, atom], unordered: [[0, 3], [1, 2]]}\n"


@pytest.mark.parametrize("blueprint", [MOLECULE, WIDE + "operators: {max_shared: 1}"])
def test_halo_descends_its_energy_and_no_swap_changes_it_or_a_sample(build, blueprint):
    schema, package = build(blueprint)
    sample = random_graph(schema, nodes=4, rows=6)
    halo, x = randomised(package.Halo(2, steps=2, lam=0.7)), sample.features(2)
    state, f = halo.compatibility_state(), {"atom": x["atom"]}
    assert [key[1:] for key in state if key[0] == "angle"] == [(0, 1), (0, 2), (1, 0)]
    y = f
    for _ in range(2):
        y = halo_step(state, y, f, sample, 0.7, 1.0, "relu")
    as_in_the_paper = package.Halo(2, steps=2, lam=0.7, alpha=1).double()
    as_in_the_paper.load_compatibility_state(state)
    assert_close(as_in_the_paper(f, sample.graph(package)), y)

    swapped, order = sample.shuffled()
    nodes = torch.arange(len(f["atom"]))

    def as_sample(rows, old):
        degrees = {
            edge.name: [(old + p) * 3 for p in range(len(edge.slots))] for edge in schema.edges
        }
        return package.Graph({"atom": len(old)}, rows.edge_index, degrees=degrees)

    for module in (halo, as_in_the_paper, randomised(package.Encoder(2, 2, pool="sum"))):
        before = module(x, as_sample(sample, nodes))["atom"]
        after = module({t: x[t][order[t]] for t in x}, as_sample(swapped, order["atom"]))["atom"]
        assert_close(after, before[order["atom"]])


def test_pyg_stores_a_bond_both_ways_and_a_graph_takes_it_once(build):
    from torch_geometric.data import Data

    index = torch.tensor([[0, 1, 1, 2, 1, 2, 0, 2], [1, 0, 2, 1, 2, 2, 2, 0]])
    data = Data(num_nodes=3, edge_index=index, edge_attr=torch.tensor([1, 1, 2, 2, 2, 3, 4, 5.0]))
    x_dict, graph = build(MOLECULE)[1].Graph.inputs_from_pyg(data)
    assert graph.edge_index["bond"].tolist() == [[0, 1, 1, 2, 0, 2], [1, 2, 2, 2, 2, 0]]
    assert x_dict["bond"][:, 0].tolist() == [1, 2, 2, 3, 4, 5]
