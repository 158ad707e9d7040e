"""The memory that training will need, estimated before its first step."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch

from hgcompile.data import TRAIN
from hgcompile.errors import UserError
from hgcompile.training.sampling.steps import Steps

# The states that a head holds for each slot of a candidate, and the bytes of index plans for each
# end of an edge. `benchmarks/scale.py estimate` compares the outcome with a run.
HEAD_STATES = 6
PLAN_BYTES = 60
WEIGHT_COPIES = 4  # Beside each weight: its gradient, Adam's two moments, and its best value.
MARGIN = 2  # The estimate may be off by this factor, so only beyond it is a run refused.

CGROUP = Path("/sys/fs/cgroup")


def checked_footprint(steps: Steps, device: torch.device) -> str:
    """A line that gives the estimate. It warns if that does not fit, and raises if it cannot."""
    step, weights = footprint(steps)
    needed, free = step + weights, free_memory(device)
    line = f"needs about {_size(needed)} of memory beside the data, and {_size(free)} is free"
    if needed <= free:
        return f"Training {line}."
    settings = steps.task.settings
    if weights > step:
        remedy = f"lower `width` (now {settings.width})"
        if steps.network.sizes.num_embeddings:
            remedy += ", or embed fewer nodes with `embeddings` or `embedding_degree`"
    elif settings.batch_size is None:
        remedy = "train on samples of the graph with --batch-size, such as --batch-size 512"
    elif not steps.task.takes_samples:
        remedy = f"lower --batch-size (now {settings.batch_size})"
    else:
        remedy = f"lower --batch-size (now {settings.batch_size}), `fan_out` or `hops`"
    if needed > MARGIN * free:
        raise UserError(f"training {line}; {remedy}")
    return f"warning: training {line}; {remedy}"


def footprint(steps: Steps) -> tuple[int, int]:
    """The bytes that one step adds, and those that go with the weights."""
    task, network = steps.task, steps.network
    settings, visible, units = task.settings, task.existing(TRAIN), task.units(TRAIN)
    asked = len(units) * (1 - task.feed)
    share = 1.0
    if settings.batch_size is not None:
        asked = -(-min(asked, settings.batch_size) // steps.ranks.size)
        if not task.takes_samples:
            share = asked / visible.num_graphs
        else:
            some = np.random.default_rng(0).choice(units, int(asked))
            whole = task.asking(visible, some)
            generator = torch.Generator().manual_seed(0)
            visible = steps.sample(whole, np.arange(len(some)), generator).visible
            share = 1 + task.rivals / 2

    counts: Mapping[str, int] = {name: visible.count(name) for name in task.schema.types}
    nodes = sum(counts[node.name] for node in task.schema.nodes)
    edges = sum(counts[edge.name] for edge in task.schema.edges)
    ends = sum(counts[edge.name] * len(edge.slots) for edge in task.schema.edges)
    states = network.family.states_held(nodes, edges)
    step = share * (4 * settings.width * states + PLAN_BYTES * ends)
    if task.name in task.dataset.edges:
        candidates = asked * (1 + task.rivals)
        slots = len(task.schema.types[task.name].slots)
        step += 4 * settings.width * HEAD_STATES * slots * candidates
    for name in network.sizes.in_channels:  # A copy, and one more for dropout.
        matrix = task.dataset.features[name]
        entries = matrix.size / max(matrix.shape[0], 1) * counts[name]
        step += share * entries * (8 if isinstance(matrix, np.ndarray) else 48)
    copies = WEIGHT_COPIES + bool(settings.averaging)
    return int(step), copies * sum(weight.nbytes for weight in network.parameters())


def free_memory(device: torch.device) -> int:
    """What is left for this process: on its GPU, or as its share of the machine or container."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        limit = int((CGROUP / "memory.max").read_text())
        free = min(free, max(0, limit - psutil.Process().memory_info().rss))
    return free // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.0f} MB" if size >= 1e6 else f"{-(-size // 1000):,} kB"
