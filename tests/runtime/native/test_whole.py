"""When a layer runs as one native call, and that it then computes what its `forward` says."""

import copy
import pickle
import shutil

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

from hgcompile.audit.samples import Sample, random_graph
from hgcompile.compiler.importing import import_package
from hgcompile.runtime.graph.examples import with_examples

PAIRS = "nodes: [u, v]\nedges: {p: [u, v], r: [v, u]}"
SCHEMAS = {
    "pairs": PAIRS,
    "unordered": """
nodes: [u]
edges:
  bond: {nodes: [u, u], unordered: true}
  angle: {nodes: [u, u, u], unordered: [[0, 2]]}
""",
    "pruned": "nodes: [u, v]\nedges: {p: [u, v], q: [v, v]}\n"
    "operators: {max_shared: 1, drop: [{source: q, target: p}]}",
}
KINDS = ["EquivariantLayer", "Encoder", "Decoder", "Readout"]


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def drawn(layer):
    for weight in layer.parameters():
        weight.data.normal_(std=0.3)
    return layer


def inputs(graph, width):
    rows = graph.num_nodes | {name: index.shape[1] for name, index in graph.edge_index.items()}
    return {name: torch.randn(count, width, requires_grad=True) for name, count in rows.items()}


def outputs(y):
    return [y] if isinstance(y, torch.Tensor) else list(y.values())


def is_whole(y):
    return [value.grad_fn.name() for value in outputs(y)] == ["_LayerBackward"] * len(outputs(y))


def with_gradients(y, x, layer):
    loss = sum(value.sin().sum() for value in outputs(y))
    leaves = [leaf for leaf in (*x.values(), *layer.parameters()) if leaf.requires_grad]
    found = torch.autograd.grad(loss, leaves, materialize_grads=True, retain_graph=True)
    return [*outputs(y), *found]


def assert_agree(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        size = float(theirs.detach().abs().max()) if theirs.numel() else 0
        assert_close(ours, theirs, rtol=0, atol=1e-4 * (1 + size))


def assert_is_forward(layer, graph, width):
    """A graph's flat tensors take the primitives."""
    x = inputs(graph, width)
    y, expected = layer(x, graph), layer(x, graph.tensors())
    assert is_whole(y) and not is_whole(expected)
    assert_agree(with_gradients(y, x, layer), with_gradients(expected, x, layer))
    with torch.no_grad():
        assert_close(layer(x, graph), y, rtol=0, atol=0)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", SCHEMAS)
def test_each_kind_of_layer_on_a_batch_whose_graphs_go_to_threads(build, name, timed):
    schema, package = build(SCHEMAS[name])
    torch.set_num_threads(3)
    sample = Sample.join([random_graph(schema, seed % 7, 12, seed) for seed in range(30)])
    graph = (sample.timed() if timed else sample).graph(package)
    for kind, bias in zip(KINDS, [True, False, True, True], strict=True):
        layer = getattr(package, kind)(17, 33, pool={"u": "sum" if timed else "max"}, bias=bias)
        assert_is_forward(drawn(layer), graph, 17)


def test_a_batch_with_times_whose_first_node_type_is_empty(build):
    _, package = build(SCHEMAS["pruned"])
    parts = [
        package.Graph({"u": 0, "v": 3}, {"q": torch.randint(3, [2, 5])}, times={"q": torch.rand(5)})
        for _ in range(12)
    ]
    torch.set_num_threads(2)
    assert_is_forward(drawn(package.EquivariantLayer(2, 2)), package.Graph.from_graphs(parts), 2)


def test_a_batch_whose_graphs_are_interleaved(build):
    schema, package = build(SCHEMAS["unordered"])
    torch.set_num_threads(2)
    sample = Sample.join([random_graph(schema, 5, 9, seed) for seed in range(20)])
    order = torch.randperm(len(sample.batch["u"]))
    edges = {
        n: order.argsort()[i[:, torch.randperm(i.shape[1])]] for n, i in sample.edge_index.items()
    }
    graph = package.Graph({"u": len(order)}, edges, batch={"u": sample.batch["u"][order]})
    assert_is_forward(drawn(package.EquivariantLayer(8, 8, pool="sum")), graph, 8)


@pytest.mark.parametrize("pool", ["sum", "mean"])
@pytest.mark.parametrize("seed", range(2))
def test_examples_read_their_originals(build, pool, seed):
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v], q: [u, u], r: [v, u]}")
    graph = random_graph(schema, 6, 30, seed).timed(seed + 1).graph(package)
    asked = [(n, torch.randint(6, [20]), 1.7e9 + torch.rand(20).double() / 150) for n in "uv"]
    joined = with_examples(graph, asked, hops=2).graph
    assert_is_forward(drawn(package.EquivariantLayer(3, 3, pool=pool)), joined, 3)


def test_a_hubs_sum_stays_accurate(build):
    _, package = build(PAIRS)
    graph = package.Graph({"u": 1, "v": 1}, {"p": torch.zeros(2, 2**20, dtype=torch.int64)})
    x = {name: torch.full_like(value, 0.1) for name, value in inputs(graph, 1).items()}
    layer = drawn(package.Encoder(1, 1))
    few = package.Graph({"u": 1, "v": 1}, {"p": [[0], [0]]})
    assert_close(layer(x, graph), layer(x | {"p": x["p"][:1]}, few), rtol=1e-4, atol=1e-5)


@pytest.fixture
def case(build):
    schema, package = build(PAIRS)
    graph = random_graph(schema, 9, 30).graph(package)
    return package, drawn(package.EquivariantLayer(4, 4)), inputs(graph, 4), graph


def test_a_retained_graph_and_frozen_operators(case):
    _, layer, x, graph = case
    layer.freeze(list(layer.operator_state())[::3])
    y = layer(x, graph)
    assert is_whole(y)
    expected = with_gradients(layer(x, graph.tensors()), x, layer)
    for _ in range(2):
        assert_agree(with_gradients(y, x, layer), expected)


def test_a_copied_or_pickled_graph_plans_anew(case):
    _, layer, x, graph = case
    y = layer(x, graph)
    for twin in (copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)), graph.to("cpu")):
        assert_close(copy.deepcopy(layer)(x, twin), y, rtol=0, atol=0)


def test_a_subclass_gets_its_own_arithmetic(case):
    package, layer, x, graph = case

    class Pooled(package.EquivariantLayer):
        def forward(self, x_dict, graph, *, row_weights=None):
            x, g = self.bind(x_dict, graph, row_weights)
            return {"u": g["p"].pool(x["p"]).u}

    class Doubled(package.EquivariantLayer):
        def bind(self, x_dict, *others):
            return super().bind({name: 2 * x for name, x in x_dict.items()}, *others)

    class Named(package.EquivariantLayer):
        def forward(self, x_dict, graph):
            return super().forward(x_dict, graph)

    assert list(Pooled(4, 4)(x, graph)) == ["u"]
    (doubled := Doubled(4, 4)).load_state_dict(layer.state_dict())
    assert_close(doubled(x, graph), layer({name: 2 * value for name, value in x.items()}, graph))
    assert is_whole(Named(4, 4)(x, graph))


def test_an_edit_of_the_generated_file_is_obeyed(case, tmp_path):
    package, layer, x, graph = case
    folder = shutil.copytree(package.__path__[0], tmp_path / "edited")
    source = (folder / "layers.py").read_text()
    (folder / "layers.py").write_text(source.replace("return y", 'return y | {"u": -y["u"]}', 1))
    edited = import_package(folder).EquivariantLayer(4, 4)
    edited.load_state_dict(layer.state_dict())
    assert_close(edited(x, graph)["u"], -layer(x, graph)["u"])


def test_hooks_and_parametrizations_of_the_weights_are_obeyed(case):
    _, layer, x, graph = case
    y = layer(x, graph)["u"]
    with layer.via_u.register_forward_hook(lambda mix, pools, found: [m + 1 for m in found]):
        assert_close(layer(x, graph)["u"], y + 1)
    own = layer.via_u.forward
    layer.via_u.forward = lambda *pools, **how: [found + 1 for found in own(*pools, **how)]
    assert_close(layer(x, graph)["u"], y + 1)
    del layer.via_u.forward
    parametrize.register_parametrization(layer.via_u, "weight", nn.Tanh())
    parametrize.register_parametrization(layer, "p_identity", nn.Tanh())
    assert_close(layer(x, graph), layer(x, graph.tensors()))


@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_damaged_graph_is_refused(case, value):
    _, layer, x, graph = case
    graph.tensors_for(graph)["edges:p"][1, 3] = value
    with pytest.raises(IndexError, match="names a row that is not there"):
        layer(x, graph)


def test_weights_of_another_shape_never_reach_the_c_code(case):
    _, layer, x, graph = case
    layer.via_u.weight = nn.Parameter(torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(x, graph)
