"""The transforms of `torch.func` against autograd."""

import pytest
import torch
from torch import func
from torch.autograd import functional
from torch.testing import assert_close

from hgcompile.audit.samples import random_graph

BLUEPRINT = "nodes: [n, m]\nedges: {p: [n, n], q: [n, m]}"
MODULES = {
    "sum": lambda package: package.EquivariantLayer(2, 2, pool="sum"),
    "max": lambda package: package.EquivariantLayer(2, 2, pool="max"),
    "low rank": lambda package: package.EquivariantLayer(2, 2, rank=1),
    "weighted": lambda package: package.Encoder(2, 2),
    "timed": lambda package: package.EquivariantLayer(2, 2, pool={"p": "max"}),
    "halo": lambda package: package.Halo(2, steps=2, alpha="safe", recompute=True),
    "weighted halo": lambda package: package.Halo(2, steps=2, prox=None),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", MODULES)
def test_all_six_transforms_agree_with_autograd(build, name):
    schema, package = build(BLUEPRINT)
    torch.manual_seed(0)
    sample = random_graph(schema, nodes=2, rows=4)
    graph = (sample.timed() if name == "timed" else sample).graph(package)  # It has no plans yet.
    module, x = MODULES[name](package).double(), sample.features(2)
    weights = {"row_weights": {"q": x["q"][:, 0].abs()}} if "weighted" in name else {}
    varied = "n" if "halo" in name else "p"

    def outputs(value):
        return torch.cat(list(module(x | {varied: value}, graph, **weights).values())).sin()

    def loss(value):
        return outputs(value).square().sum()

    one, many = x[varied], torch.randn(3, *x[varied].shape).double()
    assert_close(func.grad(loss)(one), expected := functional.jacobian(loss, one))
    assert expected.any()
    assert_close(func.jacrev(outputs)(one), functional.jacobian(outputs, one))
    each = torch.stack([functional.jacobian(loss, value) for value in many])
    assert_close(func.vmap(func.grad(loss))(many), each)
    module.recompute = False  # With it, autograd has only first, reverse derivatives.
    assert_close(func.jvp(outputs, (one,), (many[0],)), functional.jvp(outputs, one, many[0]))
    assert_close(func.vmap(outputs)(many), torch.stack(list(map(outputs, many))))
    assert_close(func.hessian(loss)(one), functional.hessian(loss, one))

    def of_parameters(parameters):
        y = func.functional_call(module, parameters, (x, graph), weights)
        return torch.cat(list(y.values())).sin().square().sum()

    parameters = dict(module.named_parameters())
    expected = torch.autograd.grad(loss(one), list(parameters.values()))
    assert_close(tuple(func.grad(of_parameters)(parameters).values()), expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["Encoder", "Halo"])
def test_the_row_weights_of_an_unordered_type_can_be_transformed(build, name):
    schema, package = build("nodes: [n]\nedges: {p: {nodes: [n, n], unordered: true}}")
    torch.manual_seed(0)
    sample = random_graph(schema, nodes=3, rows=4)
    module = (package.Halo(2, steps=2) if name == "Halo" else package.Encoder(2, 2)).double()
    x, graph = sample.features(2), sample.graph(package)

    def loss(weights):
        return module(x, graph, row_weights={"p": weights})["n"].sin().sum()

    many = torch.rand(2, len(x["p"])).double()
    each = torch.stack([functional.hessian(loss, weights) for weights in many])
    assert each.any()
    assert_close(func.vmap(func.hessian(loss))(many), each)
