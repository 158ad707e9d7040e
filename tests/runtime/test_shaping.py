"""Row weights, a pool for each type, and frozen operators."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.reference import layer_output
from hgcompile.audit.samples import Sample, random_graph, random_graphs

BLUEPRINT = "nodes: [n, m]\nedges: {p: [n, n], q: [n, m], t: [n, m, n]}"
WIDE = "nodes: [n]\nedges: {p: [n, n], q: [n, n], r: [n, n], t: [n, n, n]}"


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


def copied(sample, names):
    """Whole weights, 0 among them, and the graph that has each row so many times."""
    weights = {n: (torch.arange(sample.rows(n).shape[1]) + 2) % 3 for n in names}
    rows = {name: torch.repeat_interleave(counts) for name, counts in weights.items()}
    edges = {name: sample.rows(name)[:, some] for name, some in rows.items()}
    return weights, rows, replace(sample, edge_index={**sample.edge_index, **edges})


@pytest.mark.parametrize("pool", ["sum", "mean"])
def test_a_whole_weight_is_that_many_copies(build, pool):
    schema, package = build(BLUEPRINT)
    sample = Sample.join(random_graphs(schema))
    weights, rows, repeated = copied(sample, ["p", "t"])
    layer, x = randomised(package.EquivariantLayer(2, 2, pool=pool)), sample.features(2)
    y = layer(x, sample.graph(package), row_weights=weights)
    expected = layer(x | {n: x[n][some] for n, some in rows.items()}, repeated.graph(package))
    assert_close(y | {n: y[n][some] for n, some in rows.items()}, expected)


@pytest.mark.parametrize("is_timed", [False, True])
def test_weights_and_pools_by_type_follow_the_definition_with_gradients(build, is_timed):
    schema, package = build(BLUEPRINT)
    sample = Sample.join(random_graphs(schema))
    sample = sample.timed() if is_timed else sample
    pool = {"p": "sum", "q": "max", "n": "sum"}
    layer, x = randomised(package.EquivariantLayer(2, 2, pool=pool)), sample.features(2)
    weights = {name: x[name][:, 0].relu().requires_grad_() for name in ("p", "t")}
    y = layer(x, sample.graph(package), row_weights=weights)
    expected = layer_output(layer.operator_weights(), x, sample, pool, weights)
    assert_close(y, expected)
    learned = [*weights.values(), *layer.parameters()]
    totals = (sum(v.sin().sum() for v in some.values()) for some in (y, expected))
    assert_close(*(torch.autograd.grad(total, learned) for total in totals))


@pytest.mark.parametrize("blueprint", [BLUEPRINT, WIDE])
def test_halo_takes_a_whole_weight_as_that_many_copies(build, blueprint):
    schema, package = build(blueprint)
    sample = random_graph(schema, nodes=3, rows=6)
    weights, _, repeated = copied(sample, ["p", "t"])
    halo = randomised(package.Halo(2, steps=3, lam=0.7, alpha=0.5))
    f = sample.features(dict.fromkeys(sample.batch, 2))
    y = {name: x.cos() for name, x in f.items()}
    calls = [(halo, f), (halo.solve, f), (halo.energy, y, f), (halo.step_bound,)]
    for call, *inputs in calls:
        weighted = call(*inputs, sample.graph(package), row_weights=weights)
        assert_close(weighted, call(*inputs, repeated.graph(package)))


@pytest.mark.parametrize("how", ["steps", "recompute", "solve"])
def test_halo_has_gradients_for_its_weights(build, how):
    schema, package = build(BLUEPRINT)
    sample = random_graph(schema, nodes=2, rows=4)
    halo = randomised(package.Halo(1, steps=3, prox=None, recompute=how == "recompute"))
    graph, f = sample.graph(package), sample.features({"n": 1, "m": 1})
    call = halo.solve if how == "solve" else halo
    start = torch.rand(sample.rows("t").shape[1]).double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda w: tuple(call(f, graph, row_weights={"t": w}).values()), start, fast_mode=True
    )


def test_weights_of_one_change_nothing_in_a_sample(build):
    schema, package = build(BLUEPRINT)
    sample = random_graph(schema, nodes=3, rows=6)
    sizes, x = {name: len(nodes) for name, nodes in sample.batch.items()}, sample.features(2)
    degrees = {e.name: [torch.arange(sizes[n]) + 6 for n in e.slots] for e in schema.edges}
    graph, ones = package.Graph(sizes, sample.edge_index, degrees=degrees), {"p": x["p"][:, 0] ** 0}
    for module in (package.Halo(2, steps=2), package.Encoder(2, 2, pool="sum")):
        weighted = randomised(module)(x, graph, row_weights=ones)
        assert_close(weighted, module(x, graph), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"q": torch.ones(1)}, "a maximum takes no weights"),
        ({"p": torch.ones(2, 1)}, r"row_weights\['p'\] has shape \[2, 1\]; expected \[2\]"),
        ({"n": torch.ones(2)}, "row_weights has the unknown type 'n'"),
    ],
)
def test_weights_that_do_not_fit_are_named(build, weights, message):
    schema, package = build(BLUEPRINT)
    sample = Sample.of(schema, {"n": 2, "m": 1}, {"p": [[0, 1], [1, 0]], "q": [[0], [0]]})
    layer = package.Encoder(1, 1, pool={"q": "max"}).double()
    with pytest.raises(ValueError, match=message):
        layer(sample.features(1), sample.graph(package), row_weights=weights)


@pytest.mark.parametrize("pool", [{"z": "sum"}, {"p": "median"}])
def test_a_pool_by_type_is_checked(build, pool):
    with pytest.raises(ValueError, match="pool"):
        build(BLUEPRINT)[1].Encoder(1, 1, pool=pool)


def test_frozen_operators_outlast_momentum_decay_and_checkpoints(build):
    schema, package = build(BLUEPRINT)
    sample = random_graph(schema, nodes=3, rows=6)
    layer, x = randomised(package.EquivariantLayer(2, 2)), sample.features(2)
    graph, optimiser = sample.graph(package), torch.optim.AdamW(layer.parameters(), 0.1)

    def changed_by_a_step():
        before = layer.operator_state()
        optimiser.zero_grad()
        sum(y.square().sum() for y in layer(x, graph).values()).backward()
        optimiser.step()
        return {key for key, w in layer.operator_state().items() if not w.equal(before[key])}

    keys = changed_by_a_step()
    # An identity, a block of a matrix, a matched operator, and a bias.
    frozen = {("p", "p", "ab->ab"), ("q", "n", "ab->a"), ("p", "p", "ab->ba"), (None, "q", "->ab")}
    layer.freeze(frozen)
    layer.load_operator_state({("q", "n", "ab->a"): torch.full((2, 2), 3.0)})
    assert changed_by_a_step() == changed_by_a_step() == keys - frozen
    assert layer.operator_state()["q", "n", "ab->a"].eq(3).all()
    assert_close(layer(x, graph), layer_output(layer.operator_state(), x, sample, "mean"))

    fresh, twin = package.EquivariantLayer(2, 2).double(), copy.deepcopy(layer)
    twin.load_state_dict(fresh.state_dict())
    assert_close(twin(x, graph), fresh(x, graph))
    fresh.load_state_dict(layer.state_dict())
    assert_close(fresh(x, graph), layer(x, graph))

    changed_by_a_step()
    before = layer.operator_state()
    layer.unfreeze(frozen)
    assert_close(layer.operator_state(), before)
    assert changed_by_a_step() == keys
    with pytest.raises(KeyError, match="no weight"):
        layer.freeze([("p", "p", "ab->zz")])


def test_a_penalty_on_one_operator_moves_no_other(build):
    layer = randomised(build(BLUEPRINT)[1].Encoder(2, 2))
    before, key = layer.operator_state(), ("t", "m", "aba->b")
    layer.operator_weights()[key].square().sum().backward()
    torch.optim.SGD(layer.parameters(), 0.5).step()
    assert_close(layer.operator_state(), before | {key: 0 * before[key]})


def test_halo_refuses_a_negative_weight(build):
    schema, package = build(BLUEPRINT)
    sample = Sample.of(schema, {"n": 2, "m": 1}, {"p": [[0, 1], [1, 0]]})
    weights = {"p": torch.tensor([1.0, -0.5])}
    with pytest.raises(ValueError, match=r"row_weights\['p'\] holds -0.5"):
        package.Halo(1).double()(sample.features(1), sample.graph(package), row_weights=weights)
