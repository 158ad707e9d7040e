"""Every back end against the plain one, through generated modules."""

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import Sample, random_graphs
from hgcompile.runtime.kernels import rows
from hgcompile.runtime.kernels.blockwise import Blocks

SCHEMAS = {
    "hyperedge": "nodes: [u, v, alone]\nedges: {p: [u, v], q: [u, u], t: [u, v, v], mark: [v]}",
    "wide": "nodes: [u]\nedges: {a: [u, u], b: [u, u], c: [u, u], d: [u, u], e: [u, u]}",
}
MODULES = {
    "sum": lambda p, w: p.EquivariantLayer(w, 3, pool="sum"),
    "mean": lambda p, w: p.EquivariantLayer(w, w, rank=2),
    "max": lambda p, w: p.EquivariantLayer(w, 2, pool="max", bias=False),
    "halo": lambda p, w: p.Halo(w, steps=2),
    "damped halo": lambda p, w: p.Halo(w, steps=2, alpha="safe", lam=0.3, prox=None),
}


@pytest.fixture(params=[(s, m) for s in SCHEMAS for m in MODULES], ids=" ".join)
def case(request, build, monkeypatch):
    schema, package = build(SCHEMAS[request.param[0]])
    monkeypatch.setattr(package.runtime.graph.sparse, "LONGEST_BAG", 2)
    torch.manual_seed(0)
    widths = {name: 1 + number % 3 for number, name in enumerate(schema.types)}
    module = MODULES[request.param[1]](package, widths).double()
    for weight in module.parameters():
        weight.data.normal_(std=0.5)
    sample = Sample.join(random_graphs(schema))
    return package, module, sample.features(widths), sample.graph(package)


def on(back_end, package, module, x, graph):
    """The outputs and all gradients."""
    tensors = Blocks(graph.slots(), graph.tensors())
    tensors.kernels = getattr(package.runtime.kernels, back_end)
    x = {name: value.clone().requires_grad_() for name, value in x.items()}
    y = module(x, tensors)
    total = sum(value.sin().sum() for value in y.values())
    return y, torch.autograd.grad(
        total, [*x.values(), *module.parameters()], materialize_grads=True
    )


@pytest.mark.parametrize("back_end", ["tuned"])
def test_outputs_and_gradients(case, back_end):
    assert_close(on(back_end, *case), on("plain", *case))


def test_blockwise(case, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK", 4)
    monkeypatch.setattr(rows, "LARGEST_IN_MEMORY", 100)
    package, module, x, graph = case
    with torch.no_grad():
        y = module(x, Blocks(graph.slots(), package.Graph.tensors_for(graph)))
        assert all(isinstance(value, rows.Rows) for value in y.values())
        found = {name: rows.stored(value) for name, value in y.items()}
        backwards = {name: v.take(torch.arange(len(v)).flip(0)).flip(0) for name, v in y.items()}
    assert_close(found, on("plain", *case)[0])
    assert_close(backwards, found)


def test_a_force_that_is_not_symmetric_has_the_right_gradient(build):
    schema, package = build("nodes: [u]\nedges: {q: [u, u]}")

    class Skewed(package.Halo):
        def force(self, y, matrices, lam):
            _, D, H = matrices["q"]
            return {"u": package.halo.product(D[0], y["u"], H[0, 1])}

    sample = Sample.join(random_graphs(schema))
    case = package, Skewed(3, steps=2).double(), sample.features({"u": 3}), sample.graph(package)
    assert_close(on("tuned", *case), on("plain", *case))


@pytest.mark.parametrize("is_mutual", [False, True])
def test_only_the_force_of_an_energy_has_a_minimiser_and_a_bound(build, is_mutual):
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v], r: [v, u]}")

    class Changed(package.Halo):
        def force(self, y, matrices, lam):
            force = super().force(y, matrices, lam)
            kept = {n: [t for t in terms if t.counts[0] == "p"] for n, terms in force.items()}
            return kept if is_mutual else force | {"u": []}

    sample = Sample.join(random_graphs(schema))
    halo = Changed(2, steps=200, lam=0.2, prox=None).double()
    f, graph = sample.features({"u": 2, "v": 2}), sample.graph(package)
    if is_mutual:
        assert_close(halo.solve(f, graph), halo(f, graph))
        return
    for call in (lambda: halo.solve(f, graph), lambda: halo.step_bound(graph)):
        with pytest.raises(ValueError, match="the gradient of no energy"):
            call()


def test_the_primitives_leave_their_arguments_alone_and_name_what_is_missing(build):
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v]}")
    sample = Sample.join(random_graphs(schema))
    layer = package.EquivariantLayer(2, 2).double()
    x, g = layer.bind(sample.features(2), sample.graph(package))
    messages = {"u": x["u"], "v": x["v"], "graph": torch.zeros(3, 2).double()}
    own = g["p"].pool(x["p"]).own @ layer.p_identity
    product = x["p"] @ layer.p_identity
    results = [g["p"].spread(**messages, onto=onto) for onto in (own, own, product, product)]
    assert_close(results, [product + g["p"].spread(**messages)] * 4)
    with pytest.raises(TypeError, match=r"takes \['u', 'v', 'graph'\], but got \['u'\]"):
        g["p"].spread(u=x["u"])
    with pytest.raises(ValueError, match=r"u= of g\['p'\].spread takes \d+ rows"):
        g["p"].spread(**messages | {"u": x["u"].repeat(2, 1)})
    with pytest.raises(ValueError, match=r"g\['p'\].pool takes \d+ rows"):
        g["p"].pool(x["p"].repeat(2, 1))
