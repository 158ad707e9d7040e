"""How often a training step would wait for a GPU, counted on the meta device."""

import traceback
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hgcompile.audit.samples import random_graph
from hgcompile.blueprint import load_blueprint
from hgcompile.data import load_dataset
from hgcompile.training.network import Network
from hgcompile.training.steps import Steps
from hgcompile.training.tasks.choice import task_of

aten = torch.ops.aten


class Waits(TorchDispatchMode):
    """Notes each read from the device, and each copy to it that blocks.

    A call whose result's shape depends on values, such as `nonzero`, fails on this device.
    """

    def __init__(self):
        super().__init__()
        self.places = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.note()
            return 1.0
        if function is aten._to_copy.default:
            moves = kwargs.get("device", args[0].device) != args[0].device
            if moves and not kwargs.get("non_blocking"):
                self.note()
        elif function in (aten.index.Tensor, aten.index_put_.default):
            on_host = any(index is not None and not index.is_meta for index in args[1])
            if args[0].is_meta and on_host:
                self.note()
        return function(*args, **kwargs)

    def note(self):
        frame = [f for f in traceback.extract_stack()[:-2] if "/torch/" not in f.filename][-1]
        self.places.append(f"{frame.filename}:{frame.lineno}")


def waits_of_a_step(build, path):
    blueprint = load_blueprint(path)
    task = task_of(blueprint, load_dataset(blueprint))
    network = Network.start(blueprint, build(path.read_text())[1], task)
    steps, rng = Steps(task, network), np.random.default_rng(0)
    batches = [batch for _ in range(2) for batch in islice(steps(rng), 1)]
    network.to("meta").train()
    for batch in batches:  # The first also sends what stays on the device.
        with Waits() as waits:
            loss = task.loss(network(batch), batch.truth)
            loss.item()
            loss.backward()
    return waits.places


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("node class", "{batch_size: 16}"),
        ("node class", "{batch_size: 16, model: halo}"),
        ("link", "{}"),
        ("hyperlink", "{batch_size: 16}"),
        ("link", "{decoder: independent}"),
        ("timed number", "{}"),
    ],
)
def test_a_step_on_a_fresh_graph_waits_only_for_its_loss(build, world, task, train):
    places = waits_of_a_step(build, world.blueprint(task, train=train))
    assert len(places) == 1, places


def test_a_graph_that_leaves_the_cpu_gets_the_plans_made_there(library):
    schema, package = library
    sample = random_graph(schema, 5, 9)
    moved, expected = sample.graph(package).to("meta").tensors(), sample.graph(package).tensors()
    assert all(x.is_meta for x in moved.values())
    assert {n: x.shape for n, x in moved.items()} == {n: x.shape for n, x in expected.items()}


def test_a_batch_of_graphs_waits_only_for_its_loss(build, molecules):
    places = waits_of_a_step(build, molecules())
    assert len(places) == 1, places
