from pathlib import Path

import pytest
import torch

from hgcompile.blueprint import load_blueprint
from hgcompile.blueprint.changes import with_settings
from hgcompile.compiler.importing import package_of
from hgcompile.data import load_dataset
from hgcompile.training.network import Network
from hgcompile.training.tasks.choice import task_of


@pytest.fixture
def untrained(world):
    """(a task or a blueprint, settings) -> a problem, and a network with no weight left at 0."""

    def untrained(task, **settings):
        path = task if isinstance(task, Path) else world.blueprint(task)
        blueprint = with_settings(load_blueprint(path), {"width": 6} | settings)
        problem = task_of(blueprint, load_dataset(blueprint))
        network = Network.start(blueprint, package_of(blueprint), problem)
        with torch.no_grad():
            for name, tensor in network.state_dict().items():
                if tensor.is_floating_point() and "units" not in name:
                    tensor.add_(0.05 * torch.randn_like(tensor))
        return problem, network

    return untrained
