"""Graphs as users hand them over: odd but valid ones work, and mistakes are named."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import random_graph
from hgcompile.runtime.graph import keying

NODES = {"author": 3, "paper": 2, "venue": 2}


def inputs(graph, width=2):
    rows = {**graph.num_nodes, **{name: i.shape[1] for name, i in graph.edge_index.items()}}
    return {name: torch.randn(count, width) for name, count in rows.items()}


@pytest.fixture
def package(library):
    torch.manual_seed(0)
    return library[1]


@pytest.mark.parametrize("pool", ["sum", "mean", "max"])
@pytest.mark.parametrize("nodes", [NODES, {**NODES, "venue": 0}, dict.fromkeys(NODES, 0)])
def test_an_absent_edge_type_is_an_empty_one(package, nodes, pool):
    layer = package.EquivariantLayer(2, 5, pool=pool)
    absent = package.Graph(nodes, {})
    empty = package.Graph(nodes, {"reviews": torch.empty(3, 0, dtype=torch.int64)})
    x = inputs(absent)
    y = layer(x, absent)
    assert_close(y, layer(x, empty))
    assert {name: v.shape for name, v in y.items()} == {n: (len(v), 5) for n, v in x.items()}
    others = [*package.Halo(2)(x, absent).values(), package.Readout(2, 1, pool=pool)(x, absent)]
    sum(v.sum() for v in y.values()).backward()
    gradients = [p.grad for p in layer.parameters()]
    assert all(v.isfinite().all() for v in [*y.values(), *others, *gradients])


@pytest.mark.parametrize("pool", ["sum", "mean", "max"])
def test_a_type_with_no_features_gets_outputs(package, pool):
    graph = package.Graph(NODES, {"reviews": [[0], [1], [1]], "cites": [[0, 1], [1, 0]]})
    widths = dict.fromkeys(inputs(graph), 0) | {"author": 2}
    x = {name: value[:, : widths[name]] for name, value in inputs(graph).items()}
    y = package.EquivariantLayer(widths, 4, pool=pool)(x, graph)
    assert y["venue"].shape == (2, 4)
    assert y["reviews"].abs().sum() > 0


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_batch_equals_separate_runs_when_one_graph_lacks_a_relation(package, order):
    graphs = [
        package.Graph(NODES, {"writes": [[0, 2], [1, 1]]}),
        package.Graph({**NODES, "paper": 4}, {"writes": [[1], [3]], "cites": [[3, 0], [3, 2]]}),
    ]
    graphs = [graphs[i] for i in order]
    xs = [inputs(graph) for graph in graphs]
    batch, x = package.Graph.from_graphs(graphs), {t: torch.cat([x[t] for x in xs]) for t in xs[0]}
    for module in (package.EquivariantLayer(2, 2), package.Halo(2)):
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        ys = list(map(module, xs, graphs))
        assert_close(module(x, batch), {t: torch.cat([y[t] for y in ys]) for t in ys[0]})
    readout = package.Readout(2, 3)
    assert_close(readout(x, batch), torch.cat(list(map(readout, xs, graphs))))
    assert package.Graph.from_graphs([batch, graphs[0]]).num_graphs == 3


def test_the_order_of_keys_changes_nothing(package):
    edges = {"writes": [[0, 2], [1, 1]], "cites": [[0], [1]]}
    layer, graph = package.EquivariantLayer(2, 2), package.Graph(NODES, edges)
    x = inputs(graph)
    nodes, edges, backwards = (dict(reversed(d.items())) for d in (NODES, edges, x))
    assert_close(layer(backwards, package.Graph(nodes, edges)), layer(x, graph), rtol=0, atol=0)


def test_edge_features_of_one_relation_change_the_output(package):
    encoder, graph = package.Encoder(2, 2), package.Graph(NODES, {"cites": [[0], [1]]})
    x = inputs(graph)
    changed = encoder(x | {"cites": x["cites"] + 1}, graph)
    assert not torch.allclose(changed["paper"], encoder(x, graph)["paper"])


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, {"writes": [[0, 1], [1, 2]]}, r"'writes'.*holds 2 at position 1.*2 'paper' nodes"),
        (NODES, {"writes": [[-1], [0]]}, r"'writes'.*holds -1"),
        (NODES, {"writes": torch.tensor([[0.5], [1]])}, r"'writes'.*torch.float32.*0\.5"),
        (NODES, {"reviews": [[0], [0]]}, r"'reviews'.*shape \[2, 1\]; expected \[3, rows\]"),
        (NODES, {"writes": [[0, 1], [0]]}, r"'writes'.*no array of whole numbers"),
        (NODES, {"writes": [["a"], ["b"]]}, r"'writes'.*no array of whole numbers"),
        (NODES, {"writes": torch.eye(2).long().to_sparse()}, r"'writes'.*sparse"),
        (NODES, {"wrtes": [[0], [0]]}, r"'wrtes'; did you mean 'writes'"),
        ({"author": 1, "paper": 1}, {}, r"num_nodes has no entry for 'venue'"),
        ({**NODES, "venue": 2.5}, {}, r"num_nodes\['venue'\] is 2.5"),
    ],
)
def test_a_bad_graph_is_refused(package, nodes, edges, message):
    with pytest.raises(ValueError, match=message):
        package.Graph(nodes, edges)


def test_an_index_may_be_a_pair_of_tensors_or_a_reversed_array(package):
    index = torch.tensor([[0, 2], [1, 0]])
    for given in (tuple(index), index.flip(0).numpy()[::-1], index.int()):
        assert_close(package.Graph(NODES, {"writes": given}).edge_index["writes"], index)


def test_a_graph_first_used_under_a_transform_can_be_pickled(package):
    graph, readout = package.Graph(NODES), package.Readout(2, 1)
    x = inputs(graph)
    torch.func.grad(lambda x: readout(x, graph).sum())(x)
    assert_close(readout(x, pickle.loads(pickle.dumps(graph))), readout(x, graph))


def test_a_row_may_not_join_two_graphs(package):
    batch = {"author": [0, 0, 1], "paper": [0, 1], "venue": [0, 1]}
    with pytest.raises(ValueError, match=r"'writes'.*row 1 joins nodes of two graphs"):
        package.Graph(NODES, {"writes": [[0, 1], [0, 1]]}, batch=batch)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paper": torch.zeros(3, 2)}, r"'paper'.*shape \[3, 2\]; expected \[2, 2\]"),
        ({"paper": torch.zeros(2, 7)}, r"'paper'.*shape \[2, 7\]; expected \[2, 2\]"),
        ({"paper": torch.zeros(2, 2).to_sparse()}, r"'paper'.*sparse"),
        ({"paper": torch.zeros(2, 2).long()}, r"'paper'.*torch.int64"),
        ({"paper": torch.zeros(2, 2).double()}, r"'paper'.*torch.float64"),
        ({"papers": torch.zeros(2, 2)}, r"'papers'; did you mean 'paper'"),
        ({"paper": None}, r"no entry for 'paper'"),
    ],
)
def test_bad_features_are_refused(package, change, message):
    graph = package.Graph(NODES)
    x = {name: value for name, value in (inputs(graph) | change).items() if value is not None}
    for module in (package.EquivariantLayer(2, 2), package.Halo(2)):
        with pytest.raises(ValueError, match=message):
            module(x, graph)


def test_a_graph_of_another_schema_is_refused(package, build):
    _, other = build("nodes: [author, paper, venue]")
    with pytest.raises(ValueError, match="a Graph of this package"):
        package.Halo(2)(inputs(other.Graph(NODES)), other.Graph(NODES))


def test_plans_are_made_once_and_outlive_inference_mode(library):
    schema, package = library
    sample = random_graph(schema, nodes=3, rows=6)
    graph, x = sample.graph(package), sample.features(2)
    layer = package.EquivariantLayer(2, 2).double()
    with torch.inference_mode():
        expected = layer(x, graph)
    given = sample.edge_index["writes"].clone()
    sample.edge_index["writes"].zero_()
    graph.edge_index["writes"].zero_()
    assert_close(graph.edge_index["writes"], given)
    with torch.profiler.profile() as profile:
        y = layer(x, graph.to("cpu"))
        y["cites"].sum().backward()
    assert_close(y, expected)
    assert not [event.name for event in profile.events() if "sort" in event.name]
    assert_close(layer(x, copy.deepcopy(graph)), expected)
    assert_close(layer(x, pickle.loads(pickle.dumps(graph))), expected)


def test_tuples_too_large_for_one_integer_are_told_apart():
    columns = torch.tensor([[0, 2**32, 0], [2**32 - 1, 2**32 - 1, 2**32 - 1], [5, 5, 5]])
    numbers, count = keying._number_columns(columns)
    assert (numbers.tolist(), count) == ([0, 1, 0], 2)
