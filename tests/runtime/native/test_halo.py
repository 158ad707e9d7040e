"""HALO's kernel against the plain back end in float64, on seeded random cases."""

import copy
import random

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import Sample, random_graph

SCHEMAS = [
    "nodes: [u, v, alone]\nedges: {p: [u, v], q: [u, u], t: [u, v, v], mark: [v]}",
    "nodes: [u, v, w]\nedges: {p: [u, v], r: [w, v], b: {nodes: [u, u, u], unordered: true}}",
    "nodes: [u, v]\nedges: {a: [u, u], b: [u, u], c: [u, u], d: [u, u], p: [u, v]}",  # `u` is wide.
    "nodes: [u, v]\nedges: {p: [u, v], r: [v, u]}",
]
WIDTHS = [1, 3, 8, 15, 16, 17, 32, 47, 64, 70]


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def calls(build, monkeypatch):
    """The names of the C functions that take steps, as they are called."""
    names = []
    for module in (build(text)[1].runtime.kernels.native.halo for text in SCHEMAS):
        monkeypatch.setattr(module, "call", lambda *a, f=module.call: (names.append(a[0]), f(*a)))
    return names


class Plain(dict):
    """A graph's tensors that bring their own back end."""


def plain(package, graph):
    tensors = Plain(graph.tensors())
    tensors.kernels = package.runtime.kernels.plain
    return tensors


def results(halo, f, graph, seed, row_weights=None, **keywords):
    """The outputs, and the gradients when some inputs are fixed and some outputs go unused."""
    rng, dtype = random.Random(seed), halo.compatibility[0].dtype

    def leaf(x, chance):
        x = x.to(dtype).clone()
        return rng.choice([x, x.t().contiguous().t()]).requires_grad_(rng.random() < chance)

    f = {node: leaf(x, 0.8) for node, x in f.items()}
    weights = {edge: leaf(w, 0.3) for edge, w in (row_weights or {}).items()}
    y = list(halo(f, graph, row_weights=weights, **keywords).values())
    used = [x for x in y if x is y[0] or rng.random() < 0.7]
    grads = [torch.arange(x.numel()).cos().view(x.shape[::-1]).T.to(dtype) for x in used]
    leaves = [x for x in (*f.values(), *weights.values(), *halo.parameters()) if x.requires_grad]
    return [*y, *torch.autograd.grad(used, leaves, grads, materialize_grads=True)]


def assert_agree(package, halo, f, graph, seed=0, **keywords):
    found = results(halo, f, graph, seed, **keywords)
    expected = results(copy.deepcopy(halo).double(), f, plain(package, graph), seed, **keywords)
    for ours, theirs in zip(found, expected, strict=True):
        size = float(theirs.detach().abs().max()) if theirs.numel() else 0
        tolerance = 5e-5 if theirs.dim() else 1e-3  # One number's gradient is a sum that cancels.
        assert_close(ours.double(), theirs, rtol=0, atol=tolerance * (1 + size))


@pytest.mark.parametrize("seed", range(48))
def test_the_kernel_agrees_with_the_plain_steps(build, calls, seed):
    """Few nodes and many rows make hubs, and many nodes with few rows make equal degrees."""
    rng, _ = random.Random(seed), torch.manual_seed(seed)
    torch.set_num_threads(1 + seed % 3)
    schema, package = build(SCHEMAS[seed % 4])
    nodes = {node.name: rng.choice([2, 9, 70, 400]) for node in schema.nodes} | {"v": 50}
    edges = {}
    for edge in schema.edges:
        rows = rng.choice([0, 30, 300, 1500])
        edges[edge.name] = torch.stack([torch.randint(nodes[n], (rows,)) for n in edge.slots])
    degrees = None
    if rng.random() < 0.3:
        degrees = {
            e.name: [
                3 + 2 * edges[e.name][p].bincount(minlength=nodes[n]) for p, n in enumerate(e.slots)
            ]
            for e in schema.edges
        }
    weights = {"p": torch.rand(edges["p"].shape[1])} if rng.random() < 0.4 else None
    widths = {node: rng.choice(WIDTHS) for node in nodes}
    halo = package.Halo(
        widths,
        steps=rng.randint(1, 4),
        lam=rng.choice([0.7, torch.nn.Parameter(torch.tensor(0.7))]),
        alpha=rng.choice([None, None, 1, 0.5, "safe", torch.nn.Parameter(torch.tensor(0.9))]),
        prox=rng.choice(["relu", None]),
        recompute=rng.random() < 0.2,
    )
    for h in halo.compatibility:
        h.data.add_(torch.randn_like(h), alpha=0.03)
    f = {node: torch.randn(count, widths[node]) for node, count in nodes.items()}
    graph, targets = package.Graph(nodes, edges, degrees=degrees), rng.choice([None, ["v"]])
    assert_agree(package, halo, f, graph, seed, targets=targets, row_weights=weights)
    assert "halo_steps" in calls


@pytest.fixture
def case(build):
    schema, package = build(SCHEMAS[0])
    sample = Sample.join([random_graph(schema, 0, 0), random_graph(schema, 150, 200)])
    torch.manual_seed(0)
    f = {node.name: torch.randn(len(sample.batch[node.name]), 19) for node in schema.nodes}
    return package, f, sample.graph(package)


def test_all_steps_are_one_call_each_way(case, calls):
    package, f, graph = case
    results(package.Halo(19), f, graph, seed=0)
    assert calls == ["halo_steps", "halo_gradient"]


def test_a_graph_with_no_nodes(case):
    package, f, _ = case
    empty = {node: x[:0] for node, x in f.items()}
    assert_agree(package, package.Halo(19), empty, package.Graph(dict.fromkeys(f, 0)))


def test_a_retained_graph_gives_its_gradient_again(case):
    package, f, graph = case
    halo = package.Halo(19, steps=3)
    loss = halo(f, graph)["u"].sin().sum()
    first, second = (
        torch.autograd.grad(loss, list(halo.parameters()), retain_graph=True) for _ in range(2)
    )
    assert_close(second, first, rtol=0, atol=0)


def test_without_gradients_the_steps_are_the_same(case):
    package, f, graph = case
    halo = package.Halo(19, steps=5)
    with torch.inference_mode():
        y = halo(f, graph, targets=["v"])
    assert y["v"].equal(halo(f, graph)["v"])


def test_threads_give_the_same_bits_every_time(case):
    package, f, graph = case
    halo, f = package.Halo(76), {node: x.repeat(1, 4) for node, x in f.items()}
    torch.set_num_threads(3)
    first, *others = (results(halo, f, graph, seed=0) for _ in range(4))
    assert_close(others, [first] * 3, rtol=0, atol=0)


def test_a_hub_of_a_million_rows_has_the_right_sum(build):
    package = build(SCHEMAS[3])[1]
    graph = package.Graph({"u": 1, "v": 1}, {"p": torch.zeros(2, 10**6, dtype=torch.int64)})
    halo, f = package.Halo(1, steps=1), {"u": torch.full((1, 1), 0.1), "v": torch.full((1, 1), 0.3)}
    assert_agree(package, halo, f, graph)


@pytest.mark.parametrize("edit", ["force", "rate", "zero rate", "keep by channel"])
def test_a_subclass_gets_its_own_arithmetic(case, edit):
    package, f, graph = case

    class Edited(package.Halo):
        def force(self, y, matrices, lam):
            force = super().force(y, matrices, lam)
            _, D, H = matrices["q"]
            skewed = package.halo.product(D[0], y["u"], H[0, 1])
            return force | {"u": force["u"][4:] + skewed, "v": []} if edit == "force" else force

        def forward(self, f_dict, graph, row_weights):
            f, g = self.bind(f_dict, graph)
            force, steps = self.force(g.y, g.matrices, self.lam), {}
            for node, degree in g.degree.items():
                rate = self.compatibility[0][0, 0] / (2 + degree**2)
                rate = rate * (degree > 2) if edit == "zero rate" else rate
                keep = self.compatibility[0][1] if edit == "keep by channel" else degree.cos()
                steps[node] = package.halo.Step(keep, rate, force[node])
            return g.descend(f, steps)

    halo = Edited(19, steps=2)
    assert_agree(package, halo, f, graph)
    assert not halo(f, graph, None)["u"].allclose(package.Halo.forward(halo, f, graph)["u"])


@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_damaged_graph_is_refused(case, value):
    package, f, graph = case
    tensors = {name: x.clone() for name, x in graph.tensors().items()}
    tensors["edges:t"][2, 0] = value
    with pytest.raises(IndexError, match="names a row that is not there"):
        package.Halo(19)(f, tensors)
