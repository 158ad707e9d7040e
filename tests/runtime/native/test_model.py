"""The kernels around a model's layers."""

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import random_graph
from hgcompile.runtime.model.features import Projection, dropped, prepared
from hgcompile.runtime.model.parts import Drop
from hgcompile.runtime.model.states import States, relu, tanh


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("activation", [relu, tanh])
@pytest.mark.parametrize("shape", [(0, 4), (5, 3), (1031, 17)])
def test_activation_and_residual_equal_torchs(monkeypatch, activation, shape):
    x, h, grad = torch.randn(3, *shape[::-1]).mT
    x[:1, :3] = torch.tensor([torch.nan, torch.inf, 0])

    def results(kernels):
        monkeypatch.setenv("HGCOMPILE_KERNELS", kernels)
        leaves = [x.detach().requires_grad_(), h.detach().requires_grad_()]
        (y,) = (States({"n": leaves[1]}) + activation({"n": leaves[0]})).values()
        once = torch.autograd.grad(y, leaves, grad, retain_graph=True)
        first = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
        return y, once, torch.autograd.grad(first[0].sum(), leaves)

    assert_close(results("native"), results("torch"), equal_nan=True)


@pytest.mark.parametrize("width", [5, 37])
@pytest.mark.parametrize("pool", ["mean", "max"])
def test_a_model_whose_layers_apply_relu_themselves(build, monkeypatch, width, pool):
    schema, package = build(
        "nodes: [u, v]\nedges: {p: [u, v], q: [u, u]}\ntask: {predict: class, target: u}\n"
        f"train: {{width: {width}, pool: {pool}, layers: 3}}"
    )
    monkeypatch.setattr(package.runtime.graph.sparse, "LONGEST_BAG", 7)
    sample, model = random_graph(schema, 70, 200), package.Model({"u": 3, "v": 3, "q": 3}, 2).eval()
    x = {name: value.float() for name, value in sample.features(3).items()}
    weights, seen = [weight for weight in model.parameters() if weight.requires_grad], []

    def results(kernels):
        monkeypatch.setenv("HGCOMPILE_KERNELS", kernels)
        y = model(x, sample.graph(package))
        loss = y.sin().mean()
        once = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
        first = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        size = sum(grad.square().sum() for grad in first)
        return y, once, torch.autograd.grad(size, weights, materialize_grads=True)

    expected = results("torch")
    assert_close(results("native"), expected, atol=1e-4, rtol=1e-4)
    model.start.register_forward_hook(lambda module, inputs, y: seen.append(y["p"].min()))
    assert_close(results("native"), expected, atol=1e-4, rtol=1e-4)
    assert seen[0] < 0


@pytest.mark.parametrize("rate", [0.1, 0.8])
def test_dropout_keeps_the_mean_and_draws_afresh(monkeypatch, rate):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    x, drop = torch.ones(2**13, 33, requires_grad=True), Drop(rate, by="entry", node_types=["n"])
    y = States({"n": x.detach()}) + drop(relu({"n": x, "e": x}))
    assert y["e"].equal(x)
    kept = y["n"] - 1
    assert_close(kept.unique().detach(), torch.tensor([0, 1 / (1 - rate)]))
    assert_close(torch.autograd.grad(kept.sum(), x)[0], kept)
    assert abs(kept.mean().item() - 1) < 0.015
    # No value goes with its neighbour, the next thread's, or the next call's.
    flat = kept.detach().flatten()
    others = [flat.roll(shift) for shift in (1, 16, 2**14)] + [dropped(x, rate, True).flatten()]
    assert torch.stack([flat, *others]).corrcoef()[0, 1:].abs().max() < 0.01


def test_a_seed_decides_dropout_whatever_the_threads(monkeypatch):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    threads, draws = torch.get_num_threads(), []
    for count in (3, threads):
        torch.set_num_threads(count)
        torch.manual_seed(1)
        draws.append(dropped(torch.ones(50_000), 0.5, True))
    assert draws[0].equal(draws[1])


@pytest.mark.parametrize("kernels", ["native", "torch"])
@pytest.mark.parametrize("width", [1, 32, 83])
def test_features_times_a_weight(monkeypatch, kernels, width):
    monkeypatch.setenv("HGCOMPILE_KERNELS", kernels)
    share = torch.tensor(
        [0, 0, 1, 0.9, 0.01, 0.3, 0]
    )  # Empty columns, and some past a bag's limit.
    x, grad = torch.randn(1500, 7) * (torch.rand(1500, 7) < share), torch.randn(1500, width)
    projection = Projection("x", 7, width, 0.0)
    for form in (x, prepared(x.to_sparse())):
        y = projection(form, 1500)
        assert_close(y, x @ projection.weight)
        assert_close(
            torch.autograd.grad(y, projection.weight, grad)[0], x.T @ grad, atol=1e-3, rtol=0
        )


def test_a_sparse_column_past_the_weights_is_refused(monkeypatch):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    x = prepared(torch.eye(3).to_sparse())
    with pytest.raises(IndexError, match="not there"):
        Projection("x", 3, 2, 0.0)(x._replace(columns=x.columns + 1), 3)
