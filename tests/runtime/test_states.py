"""A model's lines mean what they read, however the kernels join their calls."""

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import random_graph

BLUEPRINT = "nodes: [u, v]\nedges: {p: [u, v], q: [u, u]}\ntask: {predict: class, target: u}"


@pytest.fixture
def parts(build, monkeypatch):
    """A generated `model` module, states, a layer and a graph."""
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    torch.manual_seed(0)
    schema, package = build(BLUEPRINT)
    sample = random_graph(schema, 20, 50)
    x = {name: value.float().requires_grad_() for name, value in sample.features(5).items()}
    return package.model, x, package.EquivariantLayer(5, 5), sample.graph(package)


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("y", "y"),
        ("h + y", "h + y"),
        ("h + relu(y)", "h + y.relu()"),
        ("relu(h + y)", "(h + y).relu()"),
        ("h + (h + y)", "h + h + y"),
        ("h + relu(h + y)", "h + (h + y).relu()"),
        ("relu(h + relu(y))", "(h + y.relu()).relu()"),
        ("relu(y) + y", "y.relu() + y"),
        ("y + relu(y)", "y + y.relu()"),
    ],
)
def test_a_line_gives_each_type_what_it_would_give_a_tensor(parts, line, meaning):
    model, x, layer, graph = parts
    h = model.States(x)
    found = dict(eval(line, {"h": h, "y": h.through(layer, graph), "relu": model.relu}))
    expected = {name: eval(meaning, {"h": x[name], "y": y}) for name, y in layer(x, graph).items()}

    def gradients(states):
        loss = sum(state.sin().sum() for state in states.values())
        return torch.autograd.grad(loss, [*x.values(), *layer.parameters()], materialize_grads=True)

    assert_close((found, gradients(found)), (expected, gradients(expected)), atol=1e-4, rtol=1e-4)


def test_a_value_is_as_it_was_when_its_line_ran(parts):
    model, x, layer, graph = parts
    h, drop = model.States(x), model.Drop(0.5, by="entry", node_types=["u"])
    with torch.no_grad():
        update = drop(model.relu(h.through(layer, graph)))
    drop.eval()
    total = h + update
    assert_close(total["u"], x["u"] + update["u"])
    assert not update["u"].requires_grad and (update["u"] == 0).float().mean() > 0.6
