"""ZINC from its tables with `hgcompile train`, beside GINE, with and without counts of rings.

A peer gets as many epochs as fit in `--seconds` of CPU time, and the same learning rate schedule.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch_geometric.nn import MLP, GINEConv, global_add_pool

from hgcompile.blueprint import load_blueprint
from hgcompile.cli.train import keep_freed_memory
from hgcompile.data import TEST, VALID, load_dataset
from hgcompile.training.context.batch import Batch
from hgcompile.training.tasks.base import answers, truth_of
from hgcompile.training.tasks.choice import task_of

ROOT = Path(__file__).parents[1]
BLUEPRINT = ROOT / "schemas" / "zinc.yaml"
LAYERS, WIDTH, RATE, RISE = 4, 64, 4e-3, 0.1


class Gine(nn.Module):
    """With batch norm and residuals. `rings` has each atom's number of rings of each length."""

    def __init__(self, features: dict[str, np.ndarray], rings: np.ndarray | None) -> None:
        super().__init__()
        self.atoms = features["atom"] if rings is None else np.hstack([features["atom"], rings])
        self.embed = nn.Linear(self.atoms.shape[1], WIDTH)
        self.convs = nn.ModuleList(
            GINEConv(MLP([WIDTH] * 3, plain_last=False), edge_dim=features["bond"].shape[1])
            for _ in range(LAYERS)
        )
        self.head = MLP([WIDTH, WIDTH, 1], norm=None)

    def forward(self, batch: Batch) -> Tensor:
        visible = batch.visible
        index, bonds = map(torch.from_numpy, (visible.edge_index["bond"], visible.features("bond")))
        index, bonds = torch.cat([index, index.flip(0)], dim=1), torch.cat([bonds, bonds])
        h = self.embed(torch.from_numpy(self.atoms[visible.rows("atom")]))
        for conv in self.convs:
            h = h + conv(h, index, bonds)
        graph = torch.from_numpy(visible.batch["atom"])
        return self.head(global_add_pool(h, graph, visible.num_graphs))[:, 0]


def ours(data: Path, seed: int, options: list[str]) -> dict[str, float]:
    """The seconds are those of the whole command."""
    with TemporaryDirectory() as folder:
        out, before = Path(folder) / "run", _children_seconds()
        command = ["train", BLUEPRINT, "--data", data, "--out", out, "--seed", str(seed), *options]
        one_thread = environ | {"OMP_NUM_THREADS": "1"}
        run = [sys.executable, "-m", "hgcompile", *command]
        subprocess.run(run, check=True, env=one_thread, stdout=sys.stderr)
        metrics = json.loads((out / "metrics.json").read_text())
        return {
            **{part: metrics[part]["mae"] for part in ("valid", "test")},
            "epochs": len(json.loads((out / "history.json").read_text())),
            "weights": sum(x.numel() for x in load_file(out / "weights.safetensors").values()),
            "seconds": _children_seconds() - before,
        }


def peer(data: Path, seed: int, seconds: float, with_rings: bool) -> dict[str, float]:
    """It gets our batches and our rings, and its seconds are those of training alone."""
    blueprint = load_blueprint(BLUEPRINT)
    task = task_of(blueprint, load_dataset(blueprint, path=data))
    features, (ring, *ends) = task.dataset.features, task.dataset.edges["side"]
    rings = np.zeros((len(features["atom"]), features["ring"].shape[1]), np.float32)
    for atoms in ends:  # An atom is in two sides of each of its rings.
        np.add.at(rings, atoms, features["ring"][ring] / 2)
    torch.manual_seed(seed)
    network, rng = Gine(features, rings if with_rings else None), np.random.default_rng(seed)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)

    def error(part: int) -> float:
        batches = task.held_out(part)
        return float(abs(answers(network, batches).numpy() - truth_of(batches)).mean())

    start, done, epochs, best = time.process_time(), 0.0, 0, (np.inf, {})
    while done < 1:
        network.train()
        for batch in task.steps(rng):
            if (done := (time.process_time() - start) / seconds) >= 1:
                break
            optimizer.param_groups[0]["lr"] = RATE * min(done / RISE, (1 - done) / (1 - RISE))
            optimizer.zero_grad()
            F.l1_loss(network(batch), torch.from_numpy(batch.truth)).backward()
            optimizer.step()
        epochs += 1
        if (valid := error(VALID)) < best[0]:
            best = valid, {name: x.clone() for name, x in network.state_dict().items()}
    network.load_state_dict(best[1])
    weights = sum(x.numel() for x in network.parameters())
    scores = {"valid": best[0], "test": error(TEST)}
    return {**scores, "epochs": epochs, "weights": weights, "seconds": seconds}


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    models = ["hgcompile", "GINE+rings", "GINE"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--seconds", type=float, help="for a peer; default: what hgcompile took")
    args, options = parser.parse_known_args()  # The others are for `hgcompile train`.
    if args.seconds is None and args.models[0] != "hgcompile":
        parser.error("give --seconds, or put hgcompile first in --models")
    torch.set_num_threads(1)
    keep_freed_memory()
    data, seconds = args.data / "molecules" / "zinc", args.seconds
    print("| model | seed | valid MAE | test MAE | epochs | weights | CPU s |\n" + "|---" * 7 + "|")
    for seed in args.seeds:
        for model in args.models:
            if model == "hgcompile":
                result = ours(data, seed, options)
                seconds = args.seconds or result["seconds"]
            else:
                result = peer(data, seed, seconds, with_rings=model == "GINE+rings")
            row = "{valid:.4f} | {test:.4f} | {epochs} | {weights:,} | {seconds:.0f}"
            print(f"| {model} | {seed} | {row.format(**result)} |", flush=True)


if __name__ == "__main__":
    main()
