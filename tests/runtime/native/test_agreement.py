"""The native kernels against the plain back end in float64, on seeded random cases."""

import copy
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from hgcompile.audit.samples import Sample, random_graph

SCHEMAS = [
    "nodes: [u, v, alone]\nedges: {p: [u, v], q: [u, u], t: [u, v, v], mark: [v]}",
    "nodes: [u]\nedges: {a: [u, u], b: [u, u], c: [u, u], d: [u, u], e: [u, u]}",
    "nodes: [u, v]\nedges: {p: [u, v], r: [v, u]}",
]
POOLS = ["sum", "mean", "max"]
WIDTHS = [1, 3, 8, 15, 16, 17, 32, 47, 64, 70]


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


class Plain(dict):
    """A graph's tensors that bring their own back end."""


def plain(package, graph):
    tensors = Plain(graph.tensors())
    tensors.kernels = package.runtime.kernels.plain
    return tensors


def strided(x, rng):
    """The same values, laid out in one of four ways."""
    return rng.choice(
        [x, x.T.contiguous().T, x.repeat(1, 2)[:, : x.shape[1]], x.repeat_interleave(2, 0)[::2]]
    )


def random_case(build, monkeypatch, seed):
    """Few nodes and many rows make hubs, whose bags have tails."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(1 + seed % 4)
    schema, package = build(SCHEMAS[seed % 3])
    monkeypatch.setattr(package.runtime.graph.sparse, "LONGEST_BAG", rng.choice([2, 512]))
    sizes = rng.choices([(0, 1), (1, 40), (9, 0), (70, 250), (200, 100)], k=rng.randint(1, 2))
    sample = Sample.join([random_graph(schema, *size, seed=seed) for size in sizes])
    degrees = None
    if len(sizes) == 1 and rng.random() < 0.4:
        degrees = {
            edge.name: [
                index.bincount(minlength=len(sample.batch[node])) * 2 + 1
                for node, index in zip(edge.slots, sample.edge_index[edge.name], strict=True)
            ]
            for edge in schema.edges
        }
    nodes = {name: len(graph_of) for name, graph_of in sample.batch.items()}
    graph = package.Graph(
        nodes, sample.edge_index, batch=sample.batch, num_graphs=len(sizes), degrees=degrees
    )
    few = rng.sample(WIDTHS, 2)
    return rng, package, sample, graph, {name: rng.choice(few) for name in schema.types}


def results(module, x, graph, seed, **keywords):
    """The outputs, and the gradients when some inputs are fixed and some outputs go unused."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    dtype = next(module.parameters()).dtype
    x = {n: strided(v.to(dtype), rng).requires_grad_(rng.random() < 0.8) for n, v in x.items()}
    for weight in module.parameters():
        weight.requires_grad_(rng.random() < 0.8)
    y = module(x, graph, **keywords)
    used = [value for value in y.values() if rng.random() < 0.7 and value.requires_grad]
    grads = [strided(torch.randn(v.shape, generator=generator).to(dtype), rng) for v in used]
    leaves = [v for v in (*x.values(), *module.parameters()) if v.requires_grad]
    found = torch.autograd.grad(used, leaves, grads, materialize_grads=True) if used else ()
    return [*y.values(), *found]


def assert_agree(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        size = float(theirs.detach().nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
        assert_close(ours.double(), theirs, rtol=0, atol=2e-5 * (1 + size), equal_nan=True)


def compare(package, module, x, graph, seed, **keywords):
    for weight in module.parameters():
        weight.data.add_(torch.randn_like(weight), alpha=0.02)
    x = {name: value.float() for name, value in x.items()}
    assert_agree(
        results(module, x, graph, seed, **keywords),
        results(copy.deepcopy(module).double(), x, plain(package, graph), seed, **keywords),
    )


@pytest.mark.parametrize("seed", range(36))
def test_layers(build, monkeypatch, seed):
    rng, package, sample, graph, ins = random_case(build, monkeypatch, seed)
    pool = POOLS[seed // 3 % 3]
    outs = {name: rng.choice([*ins.values(), 5]) for name in ins}
    if rng.random() < 0.2:
        ins[list(ins)[-1]] = 0
    layer = package.EquivariantLayer(ins, outs, pool=pool, rank=rng.choice([None, None, 4]))
    x = sample.features(ins, seed)
    compare(
        package, layer, {n: v.round() if pool == "max" else v for n, v in x.items()}, graph, seed
    )


@pytest.mark.parametrize("seed", range(9))
def test_causal_layers(build, monkeypatch, seed):
    rng, package, sample, _, widths = random_case(build, monkeypatch, 3 * seed + 2 * (seed % 2))
    layer = package.EquivariantLayer(widths, rng.choice(WIDTHS), pool=POOLS[seed % 3])
    compare(package, layer, sample.features(widths, seed), sample.timed(seed).graph(package), seed)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("how", ["sum", "mean", "max", "halo"])
def test_nan_and_infinity_stay_within_their_graph(build, monkeypatch, how, value):
    schema, package = build(SCHEMAS[2])
    monkeypatch.setattr(package.runtime.graph.sparse, "LONGEST_BAG", 2)
    sample = Sample.join([random_graph(schema, 40, 90, seed) for seed in range(2)])
    graph = sample.graph(package)
    torch.manual_seed(0)
    module = (
        package.Halo(19, steps=2) if how == "halo" else package.EquivariantLayer(19, 19, pool=how)
    )
    x = {name: v.float() for name, v in sample.features(19).items()}
    x["u"][sample.edge_index["p"][0, 0], 18] = x["p"][3, 0] = value
    found, expected = module(x, graph), module(x, plain(package, graph))
    assert not found["v"].isfinite().all()
    for name, y in found.items():
        assert y[sample.graph_of(name) == 1].isfinite().all()
        assert_close(y, expected[name], equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("how", ["mean", "max", "halo"])
@pytest.mark.parametrize("timed", [False, True])
def test_second_derivatives(build, monkeypatch, how, timed):
    schema, package = build(SCHEMAS[2])
    sample = random_graph(schema, 70, 90)
    sample = sample.timed() if timed and how != "halo" else sample
    torch.manual_seed(0)
    module = package.Halo(3, steps=2) if how == "halo" else package.EquivariantLayer(3, 3, pool=how)

    def derivatives():
        x = {name: v.float().requires_grad_() for name, v in sample.features(3).items()}
        leaves = [x["u"], x["v"], *module.parameters()]
        y = torch.cat(list(module(x, sample.graph(package)).values()))
        first = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    found = derivatives()
    monkeypatch.setenv("HGCOMPILE_KERNELS", "torch")
    assert_agree(found, [x.double() for x in derivatives()])


def test_threads_give_the_same_bits_every_time(build):
    schema, package = build(SCHEMAS[2])
    sample = random_graph(schema, 500, 3000)
    layer, x, graph = package.EquivariantLayer(32, 32), sample.features(32), sample.graph(package)
    torch.set_num_threads(3)
    first, *others = (results(layer, x, graph, seed=0) for _ in range(4))
    assert_close(others, [first] * 3, rtol=0, atol=0)


@pytest.mark.parametrize("longest", [2, 512])
def test_the_counting_sort_gives_torchs_plans(build, monkeypatch, longest):
    schema, package = build(SCHEMAS[0])
    monkeypatch.setattr(package.runtime.graph.sparse, "LONGEST_BAG", longest)
    sample = Sample.join([random_graph(schema, *size) for size in [(0, 1), (1, 1500), (30, 90)]])
    found = sample.graph(package).tensors()
    monkeypatch.setenv("HGCOMPILE_KERNELS", "torch")
    assert_close(found, sample.graph(package).tensors())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["make_fx", "jit", "export"])
@pytest.mark.parametrize("how", ["layer", "halo"])
def test_a_tracer_records_all_of_a_pass(build, how, tracer):
    schema, package = build(SCHEMAS[2])
    sample = random_graph(schema, 70, 90)
    module = package.Halo(3, steps=2) if how == "halo" else package.EquivariantLayer(3, 3)
    x, graph = {n: v.float() for n, v in sample.features(3).items()}, sample.graph(package)
    module.requires_grad_(False)

    class Outputs(torch.nn.Module):
        def forward(self, value):
            return module(x | {"u": value}, graph)["u"]

    outputs = Outputs()
    traced = {
        "make_fx": lambda: make_fx(outputs)(x["u"]),
        "jit": lambda: torch.jit.trace(outputs, x["u"]),
        "export": lambda: torch.export.export(outputs, (x["u"],)).module(),
    }[tracer]()
    assert_agree([traced(x["u"].cos())], [outputs(x["u"].cos()).double()])
