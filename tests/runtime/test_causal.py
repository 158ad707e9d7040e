"""Layers on a graph with times: each row is that of the untimed layer on the graph as it stood."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import hgcompile
from hgcompile.audit.reference import layer_output
from hgcompile.audit.samples import Sample, random_graph, random_graphs
from hgcompile.runtime.graph.examples import with_examples
from hgcompile.runtime.kernels import rows, scans
from hgcompile.runtime.kernels.blockwise import Blocks

POOLS = ["sum", "mean", "max"]
PAIRS = "nodes: [u, v]\nedges: {p: [u, v], q: [u, u]}"
SCHEMAS = {
    "pairs": PAIRS,
    "hyperedge": "nodes: [u, v, alone]\nedges: {t: [u, v, v], p: [u, v], mark: [v]}",
    "wide": "nodes: [n]\nedges: {a: [n, n], b: [n, n], c: [n, n], d: [n, n], e: [n]}",
    "pruned": f"{PAIRS}\noperators: {{max_shared: 1, drop: [{{source: q, target: p}}]}}",
}
CARDS = """
nodes: [person, card, shop]
edges: {owns: [person, card], shares: [card, card], pays: [card, shop], visits: [person, shop]}
"""


def drawn(layer):
    torch.manual_seed(0)
    for weight in layer.double().parameters():
        weight.data.normal_(std=0.5)
    return layer


def with_gradients(y, x):
    total = sum(value.sin().sum() for value in y.values())
    return y, torch.autograd.grad(total, list(x.values()), materialize_grads=True)


def as_it_stood(sample, time):
    """The untimed graph of the rows up to `time`, and which rows those are."""
    kept = {name: sample.time_of(name) <= time for name in sample.schema.types}
    edges = {}
    for edge in sample.schema.edges:
        ends = zip(edge.slots, sample.rows(edge.name)[:, kept[edge.name]], strict=True)
        edges[edge.name] = torch.stack([kept[slot].cumsum(0)[nodes] - 1 for slot, nodes in ends])
    batch = {name: graph_of[kept[name]] for name, graph_of in sample.batch.items()}
    return replace(sample, edge_index=edges, batch=batch, times=None), kept


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("name", SCHEMAS)
def test_every_back_end_gives_the_reference(build, monkeypatch, name, pool):
    monkeypatch.setattr(rows, "BLOCK", 4)
    schema, package = build(SCHEMAS[name])
    sample = Sample.join(random_graphs(schema)).timed(POOLS.index(pool))
    layer = drawn(package.EquivariantLayer(2, 3, pool=pool, rank=1 if pool == "mean" else None))
    x, graph = {t: v.requires_grad_() for t, v in sample.features(2).items()}, sample.graph(package)
    expected = with_gradients(layer_output(layer.operator_state(), x, sample, pool), x)
    assert_close(with_gradients(layer(x, graph), x), expected)

    tensors = Blocks(graph.slots(), package.Graph.tensors_for(graph))
    with torch.no_grad():
        assert_close({t: rows.stored(y) for t, y in layer(x, tensors).items()}, expected[0])
    tensors.kernels = package.runtime.kernels.plain
    assert_close(with_gradients(layer(x, tensors), x), expected)


@pytest.mark.parametrize("pool", POOLS)
def test_each_row_is_that_of_the_untimed_layer_on_the_graph_as_it_stood(build, pool):
    schema, package = build(SCHEMAS["hyperedge"])
    sample = Sample.join(random_graphs(schema)).timed()
    layer, x = drawn(package.EquivariantLayer(2, 2, pool=pool)), sample.features(2)
    y = layer(x, sample.graph(package))
    for time in torch.cat([sample.time_of(name) for name in x]).unique():
        then, kept = as_it_stood(sample, time)
        for name, expected in layer({t: x[t][kept[t]] for t in x}, then.graph(package)).items():
            now = sample.time_of(name)[kept[name]] == time
            assert_close(y[name][kept[name]][now], expected[now])
    readout = drawn(package.Readout(2, 2, pool=pool))
    untimed = replace(sample, times=None).graph(package)
    assert_close(readout(x, sample.graph(package)), readout(x, untimed))


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("pool", POOLS)
def test_no_digit_of_a_row_depends_on_a_later_one(build, pool, poison):
    schema, package = build(PAIRS)
    sample = random_graph(schema, nodes=5, rows=200).timed()
    layer, graph = drawn(package.EquivariantLayer(2, 2, pool=pool)).float(), sample.graph(package)
    x = {name: value.float() for name, value in sample.features(2).items()}
    late = {name: sample.time_of(name) > 1.7e9 + 0.0035 for name in x}
    spoilt = {name: value.masked_fill(late[name][:, None], poison) for name, value in x.items()}
    before, after = layer(x, graph), layer(spoilt, graph)
    assert all(before[name][~late[name]].equal(after[name][~late[name]]) for name in x)
    assert not before["p"].equal(after["p"])


def test_a_huge_later_value_moves_no_earlier_row_of_an_exported_layer(build):
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v]}")
    sample = random_graph(schema, 6, 80).timed()
    layer, graph = drawn(package.Encoder(2, 2)).float(), sample.graph(package).tensors()
    x = {name: value.float() for name, value in sample.features(2).items()}
    program, is_late = torch.export.export(layer, (x, graph)).module(), sample.time_of("p")
    is_late = is_late == is_late.max()
    assert_close(
        program(x | {"p": x["p"].masked_fill(is_late[:, None], 1e15)}, graph),
        program(x, graph),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("blocks", [scans.BLOCKS, (2, 3)])
def test_running_sums_start_afresh_at_each_key(monkeypatch, blocks):
    monkeypatch.setattr(scans, "BLOCKS", blocks)
    first = torch.tensor([0] * 9 + [9] + [10] * 71 + [81] * 15)
    x = torch.arange(192.0).view(96, 2)
    x[9] = torch.tensor([1e30, torch.nan])
    expected = torch.stack([x[start : i + 1].sum(0) for i, start in enumerate(first)])
    assert_close(scans.running_sums(x, first), expected.double(), rtol=0, atol=0, equal_nan=True)


def test_a_sample_of_a_timed_graph_is_causal_too(build):
    schema, package = build(PAIRS)
    sample = random_graph(schema, nodes=4, rows=60).timed()
    graph = sample.graph(package)
    drawn = hgcompile.Sampler(graph, 1).around_nodes("u", [0, 1], before=1.7e9 + 0.0035)
    assert_close(dict(drawn.graph.times), drawn.take(graph.times))
    assert len(drawn.rows["p"]) > 0 and drawn.graph.times["p"].max() < 1.7e9 + 0.0035


def test_a_batch_keeps_each_graphs_times(build):
    schema, package = build(PAIRS)
    parts = [random_graph(schema, 3, 9).timed(), random_graph(schema, 2, 5, seed=1)]
    layer, xs = drawn(package.EquivariantLayer(2, 2)), [part.features(2) for part in parts]
    graphs = [part.graph(package) for part in parts]
    ys = list(map(layer, xs, graphs))
    x, y = ({t: torch.cat([one[t] for one in both]) for t in schema.types} for both in (xs, ys))
    assert_close(layer(x, package.Graph.from_graphs(graphs).to("cpu")), y)


@pytest.mark.parametrize("pool", ["mean", "max"])
def test_an_exported_layer_is_causal_on_another_graph(build, pool):
    schema, package = build("nodes: [u]\nedges: {mark: [u]}")
    layer = drawn(package.EquivariantLayer(2, 2, pool=pool)).float()

    def arguments(sample):
        x = {name: value.float() for name, value in sample.features(2).items()}
        return x, sample.timed(2).graph(package).tensors()

    first, second = arguments(random_graph(schema, 3, 6)), arguments(random_graph(schema, 5, 90))
    shapes = [{k: [torch.export.Dim.AUTO] * v.dim() for k, v in a.items()} for a in first]
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        program = torch.export.export(layer, first, dynamic_shapes=shapes)
    assert_close(program.module()(*second), layer(*second))
    torch.compiler.reset()
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(*second), layer(*second))


def test_mistakes_are_named(build):
    _, package = build(PAIRS)
    nodes, edges = {"u": 2, "v": 1}, {"p": [[0], [0]]}
    graph, f = (
        package.Graph(nodes, edges, times={"u": [3, 4]}),
        {"u": torch.ones(2, 1), "v": torch.ones(1, 1)},
    )
    assert {name: time.tolist() for name, time in graph.times.items()} == {
        "u": [3, 4],
        "p": [3],
        "q": [],
    }
    halo = package.Halo(1)
    for call in (
        halo,
        halo.solve,
        lambda f, g: halo.energy(f, f, g),
        lambda f, g: halo.step_bound(g),
    ):
        with pytest.raises(ValueError, match="no direction"):
            call(f, graph)
    for times, message in [
        ({"uu": [1]}, "did you mean 'u'"),
        ({"p": [1, 2]}, r"expected \[1\]"),
        ({"p": ["noon"]}, "no array of numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            package.Graph(nodes, edges, times=times)


@pytest.mark.parametrize("pool", POOLS)
def test_examples_read_as_if_each_were_alone_and_are_never_read(build, pool):
    schema, package = build(CARDS)
    sample = random_graph(schema, nodes=4, rows=12)
    sample = replace(
        sample, times={name: sample.timed(2).time_of(name) for name in ("pays", "visits")}
    )
    graph, x = sample.graph(package), sample.features(2)
    layer = drawn(package.EquivariantLayer(2, 2, pool=pool))
    people, times = (
        torch.tensor([0, 1, 0, 2, 0]),
        1.7e9 + torch.tensor([2, 4, 5, 0, 2]).double() / 1000,
    )

    def outputs(some):
        timed, origins, (places,) = with_examples(graph, [("person", people[some], times[some])], 2)
        first = layer({name: x[name][origins[name]] for name in x}, timed)
        assert_close({name: y[: len(x[name])] for name, y in first.items()}, layer(x, graph))
        degrees = package.Graph.tensors_for(timed)["counts:visits:0"]
        return first["person"][places], layer(first, timed)["person"][places], degrees[places]

    together = outputs(slice(None))
    for i, (person, time) in enumerate(zip(people, times, strict=True)):
        assert_close(outputs([i]), tuple(y[[i]] for y in together))
        then, kept = as_it_stood(sample, time)
        untimed = layer({name: x[name][kept[name]] for name in x}, then.graph(package))
        assert_close(together[0][i], untimed["person"][person])
        assert together[2][i] == (then.rows("visits")[0] == person).sum()


def test_an_examples_time_travels_along_an_untimed_edge(build):
    _, package = build(CARDS)
    edges = {"owns": [[0, 1], [0, 1]], "pays": [[0, 0, 1], [0, 0, 0]]}
    graph = package.Graph({"person": 2, "card": 2, "shop": 1}, edges, times={"pays": [1, 3, 1]})
    asked = [("person", torch.tensor([0]), torch.tensor([2.0]))]
    timed, origins, (place,) = with_examples(graph, asked, 2)
    layer = drawn(package.EquivariantLayer(1, 1))
    state = layer.operator_state()  # Without the operators that pool everything:
    local = {
        key: w * bool(set(key[2].split("->")[0]) & set(key[2].split("->")[1]))
        for key, w in state.items()
    }
    layer.load_operator_state(local)
    pays = torch.ones(3, 1, dtype=torch.float64, requires_grad=True)
    x = {name: torch.ones(len(some), 1).double() for name, some in origins.items()} | {"pays": pays}
    layer(layer(x, timed), timed)["person"][place].sum().backward()
    assert (pays.grad[:, 0] != 0).tolist() == [True, False, False]
