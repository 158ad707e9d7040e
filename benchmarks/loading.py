"""Time `load_dataset` on a table of edges with text ids, beside DuckDB reading and joining it.

    python benchmarks/loading.py [--edges 1000000 10000000] [--repeats 3]

Each measurement runs in a fresh process, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from hgcompile.blueprint import parse_blueprint
from hgcompile.data import load_dataset

BLUEPRINT = """
nodes: [user, item]
edges: {buys: [user, item]}
data:
  types:
    user: {from: users.csv, key: id}
    item: {from: items.csv, key: id}
    buys: {from: buys.csv, ends: [user, item]}
"""
JOIN = """
WITH users AS (SELECT id, row_number() OVER () AS n FROM read_csv($users, all_varchar=true)),
     items AS (SELECT id, row_number() OVER () AS n FROM read_csv($items, all_varchar=true))
SELECT users.n AS source, items.n AS target
FROM read_csv($buys, all_varchar=true) AS buys
JOIN users ON buys.user = users.id JOIN items ON buys.item = items.id
"""


def generate(folder: Path, edges: int) -> None:
    """A user for every 10 edges and an item for every 100, in scattered order."""
    users, items = edges // 10, edges // 100
    queries = {
        "users": f"SELECT 'user-' || range AS id FROM range({users})",
        "items": f"SELECT 'item-' || range AS id FROM range({items})",
        "buys": f"SELECT 'user-' || hash(range) % {users} AS user, "
        f"'item-' || hash(range + {edges}) % {items} AS item FROM range({edges})",
    }
    duckdb.execute("SET enable_progress_bar = false")
    for name, query in queries.items():
        duckdb.sql(query).write_csv(str(folder / f"{name}.csv"), header=True)


def with_duckdb(folder: Path) -> int:
    files = {name: str(folder / f"{name}.csv") for name in ("users", "items", "buys")}
    duckdb.execute("SET enable_progress_bar = false")
    return len(duckdb.execute(JOIN, files).fetchnumpy()["source"])


def with_hgcompile(folder: Path) -> int:
    return load_dataset(parse_blueprint(BLUEPRINT), path=folder).edges["buys"].shape[1]


def measure(load, folder: Path, edges: int) -> tuple[float, float, float]:
    """Seconds, processor seconds and peak gigabytes."""
    start, processor = time.perf_counter(), time.process_time()
    assert load(folder) == edges
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return time.perf_counter() - start, time.process_time() - processor, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Edges | Reader | Seconds | Processor seconds | Peak GB |\n|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for edges in options.edges:
            with tempfile.TemporaryDirectory() as name:
                pool.apply(generate, (Path(name), edges))
                runs = {with_duckdb: [], with_hgcompile: []}
                for _ in range(options.repeats):
                    for load, results in runs.items():
                        results.append(pool.apply(measure, (load, Path(name), edges)))
            for load, results in runs.items():
                medians = " | ".join(
                    f"{statistics.median(v):.2f}" for v in zip(*results, strict=True)
                )
                print(
                    f"| {edges:,} | {load.__name__.removeprefix('with_')} | {medians} |", flush=True
                )


if __name__ == "__main__":
    main()
