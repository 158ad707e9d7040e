"""Two processes on this machine's loopback address."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from copy import deepcopy

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint
from hgcompile.training import row_adam
from hgcompile.training.loop import State, fit
from hgcompile.training.ranks import ALONE, Ranks
from hgcompile.training.runs import trainer
from hgcompile.training.steps import Steps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and the interface lo")


def gradients(task, network, ranks):
    """Those of each step of one epoch of the real loop, with the weights held still."""
    state, seen, tagged = State.start(deepcopy(network), task), [], []
    named = dict(state.network.named_parameters())
    state.optimizer.step = lambda: seen.append(
        {name: w.grad.to_dense().clone() for name, w in named.items() if w.grad is not None}
    )

    def steps(rng):
        state.network.eval()  # Each rank would draw its own dropout.
        for batch in Steps(task, state.network, ranks)(rng):
            tagged.append(batch.visible.count("tags") if task.name else 0)
            yield batch

    fit(state, task, steps=steps, ranks=ranks)
    return seen, tagged


def as_rank(rank, cases, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    ranks = Ranks.join(torch.device("cpu"))
    torch.save([gradients(*case, ranks) for case in cases], folder / f"rank{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks_give_the_gradients_of_one(world, untrained, molecules, monkeypatch):
    monkeypatch.setattr(row_adam, "SPARSE_FROM", 40)
    world.tables["tags"] = world.tables["tags"][:24]
    options = {"fan_out": "all", "epochs": 1, "layers": 1}
    cases = [
        untrained("node class", batch_size=5, **options),
        untrained("node class", batch_size=5, model="halo", steps=1, **options),
        untrained("node class", batch_size=1, feed=0.95, **options),  # One rank has no unit.
        untrained("link", batch_size=51, **options),
        untrained(molecules(), batch_size=15, epochs=1),
    ]
    row_adam.make_large_tables_sparse(cases[3][1])
    assert row_adam.sparse_tables(cases[3][1])
    expected = [gradients(*case, ALONE)[0] for case in cases]

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=as_rank, args=(r, cases, world.folder)) for r in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0, 0]

    first, second = (torch.load(world.folder / f"rank{rank}.pt") for rank in (0, 1))
    for results in (first, second):
        torch.testing.assert_close([seen for seen, _ in results], expected, rtol=1e-4, atol=1e-5)
    assert ((np.array(first[0][1]) == 0) != (np.array(second[0][1]) == 0)).any()


def test_ranks_need_a_batch_size(world):
    blueprint = load_blueprint(world.blueprint("node class"))
    with pytest.raises(UserError, match="add --batch-size"):
        trainer._open(blueprint, {}, None, False, False, Ranks(0, 2))


def test_torchrun_continues_from_the_checkpoint_after_a_rank_is_killed(world):
    path = world.blueprint("node class", train="{width: 8, layers: 1, epochs: 20}")
    run, log = world.folder / "run", world.folder / "log"
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = "-m torch.distributed.run --nproc-per-node 2 --max-restarts 1 --master-addr 127.0.0.1"
    command = [sys.executable, *launch.split(), f"--master-port={port}", "-m", "hgcompile", "train"]
    command += [path, "--out", run, "--batch-size", "16", "--cache", world.folder / "cache"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with log.open("w") as output:
        job = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 300
        while not (run / "checkpoint.safetensors").exists():
            assert job.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        next(rank for rank in job.children() if rank.environ().get("RANK") == "1").kill()
        assert job.wait(300) == 0, log.read_text()
    finally:
        if job.poll() is None:
            job.terminate()
    assert "Resuming after epoch 1." in log.read_text()
    assert log.read_text().count("The run is in") == 1
    assert len(json.loads((run / "history.json").read_text())) == 20
