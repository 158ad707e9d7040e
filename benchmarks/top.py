"""The time and memory of `predict --top 10`, beside a bare matrix product and `topk`."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import hgcompile
from hgcompile.cli.train import keep_freed_memory

BLUEPRINT = """
nodes: [user, item]
edges: {buys: [user, item]}
data: {path: ., types: {buys: {from: buys.parquet, ends: [user, item]}}}
task: {predict: link, target: buys, split: {valid: 0, test: 0}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000, help="users, and as many items")
    parser.add_argument("--links", type=int, default=5, help="for each user")
    args = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        users = np.arange(args.nodes).repeat(args.links)
        links = pa.table({"user": users, "item": np.random.default_rng(0).permutation(users)})
        pq.write_table(links, Path(name) / "buys.parquet")
        (path := Path(name) / "shop.yaml").write_text(BLUEPRINT)
        run = hgcompile.train(path, epochs=1, progress=False)
        started = time.process_time()
        rows = len(run.predict(top=10))
        ours = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    width = len(run.model.head.product("buys").weight)
    queries, items = torch.randn(2, args.nodes, width)
    started = time.process_time()
    for block in queries.split(512):
        (block @ items.T).topk(10)
    bare = time.process_time() - started
    print(f"{rows:,} rows in {ours:.1f} s of CPU; the bare product and topk take {bare:.1f} s")
    print(f"{ours / bare:.2f} times as long, and {peak:.2f} GB at the peak, training included")


if __name__ == "__main__":
    main()
