"""Imported generated layers against the brute-force definition, on random schemas."""

import copy
import json
import random
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.reference import layer_output
from hgcompile.audit.samples import Sample, random_graph, random_graphs
from hgcompile.blueprint.counting import bell_product
from hgcompile.compiler.operators import enumerate_schema

POOLS = ["sum", "mean", "max"]


def random_blueprint(seed):
    """One edge type of each arity from 1 to 4 turns up every four seeds."""
    rng = random.Random(seed)
    nodes = ["u", "v", "w"][: rng.randint(1 + (seed % 4 == 3), 3)]
    arities = [seed % 4 + 1] + [rng.randint(1, 2) for _ in range(rng.randint(0, 2))]
    edges = {f"e{i}": [rng.choice(nodes) for _ in range(k)] for i, k in enumerate(arities)}
    return json.dumps({"nodes": nodes, "edges": edges})


BLUEPRINTS = {
    **{f"random{seed}": random_blueprint(seed) for seed in range(12)},
    "no edges": "nodes: [u, v]",
    "three of a kind": "nodes: [n]\nedges: {t: [n, n, n]}",
    "wide": "nodes: [n]\nedges: {a: [n, n], b: [n, n], c: [n, n], d: [n, n], e: [n]}",
    "no diagonals": "nodes: [n]\nedges: {t: [n, n, n]}\noperators: {diagonals: false}",
    "share one": "nodes: [n, m]\nedges: {t: [n, m, n], p: [n, m]}\noperators: {max_shared: 1}",
    "share none": "nodes: [n]\nedges: {p: [n, n]}\noperators: {max_shared: 0}",
    "dropped": """
        nodes: [n, m]
        edges: {p: [n, n], q: [n, m]}
        operators:
          drop:
            - {source: p, target: p}
            - {source: p, target: q}
            - {source: p, target: n}
            - {source: p, target: m}
            - {source: n, target: q, signature: a->ab}
    """,
}


def randomised(layer):
    torch.manual_seed(0)
    for parameter in layer.double().parameters():
        torch.nn.init.normal_(parameter)
    return layer


def outputs(layer, x, graph):
    y = layer(x, graph)
    return y if isinstance(y, dict) else {None: y}


def weighted_total(y_dict):
    waves = (torch.arange(y.numel()).cos().view_as(y) * y for y in y_dict.values())
    return sum(wave.sum() for wave in waves)


def gradients_by_operator(layer):
    gradients = copy.deepcopy(layer)
    for twin, parameter in zip(gradients.parameters(), layer.parameters(), strict=True):
        twin.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    return gradients.operator_state()


def assert_equals_reference(layer, x, sample, package):
    ours, theirs = ({t: v.clone().requires_grad_() for t, v in x.items()} for _ in range(2))
    state = {key: weight.requires_grad_() for key, weight in layer.operator_state().items()}
    y = outputs(layer, ours, sample.graph(package))
    expected = layer_output(state, theirs, sample, layer.pool)
    assert_close(y, expected)
    if not y:
        return
    weighted_total(y).backward()
    weighted_total(expected).backward()
    for name in layer.in_channels:
        grads = (
            torch.zeros_like(v) if v.grad is None else v.grad for v in (ours[name], theirs[name])
        )
        assert_close(*grads)
    if layer.rank is None:
        found = gradients_by_operator(layer)
        assert_close(
            *(
                torch.cat([g.flatten() for g in grads])
                for grads in (
                    [found[key] for key in state],
                    [weight.grad for weight in state.values()],
                )
            )
        )


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("name", BLUEPRINTS)
def test_a_layer_equals_the_definition_with_its_gradients(build, name, pool):
    schema, package = build(BLUEPRINTS[name])
    sample = Sample.join(random_graphs(schema))
    ins = {t: 1 + i % 3 for i, t in enumerate(schema.types)} if pool == "mean" else 2
    outs = {t: 3 - i % 2 for i, t in enumerate(schema.types)} if pool == "mean" else 3
    layer = randomised(package.EquivariantLayer(ins, outs, pool=pool))
    assert_equals_reference(layer, sample.features(ins), sample, package)


@pytest.mark.parametrize("kind", ["Encoder", "Decoder", "Readout"])
@pytest.mark.parametrize("name", ["random2", "random7", "no edges", "wide", "dropped"])
def test_the_other_layers_equal_the_definition(build, name, kind):
    schema, package = build(BLUEPRINTS[name])
    sample = Sample.join(random_graphs(schema, seed=1))
    assert_equals_reference(
        randomised(getattr(package, kind)(2, 3)), sample.features(2), sample, package
    )


@pytest.mark.parametrize("name", ["random5", "wide", "dropped"])
def test_a_low_rank_layer_equals_the_definition_with_its_products(build, name):
    schema, package = build(BLUEPRINTS[name])
    sample = Sample.join(random_graphs(schema))
    ins = {t: 3 + i % 2 for i, t in enumerate(schema.types)}
    layer = randomised(package.EquivariantLayer(ins, 4, rank=2))
    assert_equals_reference(layer, sample.features(ins), sample, package)
    pooling = [w for (s, t, _), w in layer.operator_state().items() if s is not None and s != t]
    assert {int(torch.linalg.matrix_rank(weight)) for weight in pooling} == {2}


def test_low_rank_parameters_grow_linearly_with_edge_types(build):
    def parameters(count):
        edges = {f"e{i}": ["n", "n"] for i in range(count)}
        _, package = build(json.dumps({"nodes": ["n"], "edges": edges}))
        return sum(p.numel() for p in package.EquivariantLayer(4, 4, rank=2).parameters())

    assert parameters(7) - parameters(5) == parameters(5) - parameters(3)


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_a_layer_holds_exactly_the_listed_operators(build, name):
    schema, package = build(BLUEPRINTS[name])
    listed = {
        (o.source, o.target, o.signature) for p in enumerate_schema(schema) for o in p.operators
    }
    assert set(package.EquivariantLayer(1, 1, bias=False).operator_state()) == listed


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_a_layer_is_equivariant_and_a_readout_invariant(build, name):
    schema, package = build(BLUEPRINTS[name])
    sample = Sample.join(random_graphs(schema))
    shuffled, order = sample.shuffled()
    x = sample.features(2)
    moved = {t: x[t][order[t]] for t in x}
    layer, readout = randomised(package.EquivariantLayer(2, 2)), package.Readout(2, 2).double()
    y = layer(x, sample.graph(package))
    assert_close(layer(moved, shuffled.graph(package)), {t: y[t][order[t]] for t in y})
    assert_close(readout(moved, shuffled.graph(package)), readout(x, sample.graph(package)))


@pytest.mark.parametrize(
    "blueprint",
    [
        "nodes: [u, v]\nedges: {p: [u, u], q: [u, v], r: [v]}",
        "nodes: [u, v, w]\nedges: {t: [u, v, u], q: [w, v]}",
        "nodes: [n]\nedges: {t: [n, n, n]}",
    ],
)
def test_the_rank_of_each_pairs_operators_is_its_bell_product(build, blueprint):
    """One output channel for each operator of a pair, on complete graphs."""
    schema, package = build(blueprint)
    sizes = {
        n.name: 2 * max(t.slots.count(n.name) for t in schema.types.values()) for n in schema.nodes
    }
    rows = {
        e.name: list(zip(*product(*(range(sizes[n]) for n in e.slots)), strict=True))
        for e in schema.edges
    }
    sample = Sample.of(schema, sizes, rows)
    graph = sample.graph(package)
    for source, target in product(schema.types.values(), repeat=2):
        expected = bell_product(source, target)
        outs = {t: expected if t == target.name else 1 for t in schema.types}
        layer = package.EquivariantLayer(1, outs, pool="sum", bias=False).double()
        state = {key: torch.zeros_like(weight) for key, weight in layer.operator_state().items()}
        own = [key for key in state if key[:2] == (source.name, target.name)]
        for channel, key in enumerate(own):
            state[key][0, channel] = 1
        layer.load_operator_state(state)
        images = torch.cat([layer(sample.features(1, s), graph)[target.name] for s in range(25)])
        assert torch.linalg.matrix_rank(images) == expected


@pytest.mark.parametrize("pool", POOLS)
def test_second_derivatives(build, pool):
    schema, package = build("nodes: [n]\nedges: {p: [n, n]}")
    sample = random_graph(schema, nodes=2, rows=4)
    layer, graph = randomised(package.EquivariantLayer(1, 1, pool=pool)), sample.graph(package)
    x = tuple(value.requires_grad_() for value in sample.features(1).values())

    def call(n, p):
        return tuple(y.square() for y in layer({"n": n, "p": p}, graph).values())

    assert torch.autograd.gradgradcheck(call, x, fast_mode=True)


def test_a_maximum_of_zero_keeps_its_whole_gradient(build):
    _, package = build("nodes: [n]")
    readout = package.Readout(1, 1, pool="max")
    readout.load_operator_state({("n", None, "a->"): [[1.0]]})
    x = torch.tensor([[0.0], [-1.0]], requires_grad=True)
    readout({"n": x}, package.Graph({"n": 2})).sum().backward()
    assert x.grad.tolist() == [[1.0], [0.0]]
