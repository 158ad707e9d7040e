"""What layers can see, with each blueprint below: the graphs that they tell apart, and triangles.

Telling apart needs no training and no threshold. Weights and states are whole numbers, which
float64 adds exactly, and the activation is a random table. Layers are added until they split no
more rows. Each graph is also set against a copy with its nodes, rows and ends in another order.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd
import torch
from torch import Tensor, nn

from hgcompile.blueprint import parse_blueprint
from hgcompile.compiler.importing import package_of

EDGES = """
operators: {diagonals: false}
edges:
  bond: {nodes: [atom, atom], unordered: true}
"""
ANGLES = """
  angle: {nodes: [atom, atom, atom], roles: [a, b, c], unordered: [[a, c]],
          match: "bond(a, b), bond(b, c)"}
"""
RINGS = """
  side: {nodes: [ring, atom, atom], unordered: [[1, 2]], cycles: {of: bond, longest: 8}}
"""
PAIRS = """
  pair: {nodes: [atom, atom], roles: [a, b], match: "atom(a), atom(b)"}
  view: {nodes: [atom, atom, atom], roles: [a, b, c], unordered: [[b, c]],
         match: "atom(a), bond(b, c)"}
"""
CLIQUES = """
  clique: {nodes: [atom, atom, atom], roles: [a, b, c], unordered: true,
           match: "bond(a, b), bond(a, c), bond(b, c), bond(a, d), bond(b, d), bond(c, d)"}
"""
BLUEPRINTS = {
    "edges": f"{EDGES}nodes: [atom]",
    "angles": f"{EDGES}{ANGLES}nodes: [atom]",
    "rings": f"{EDGES}{RINGS}nodes: [atom, ring]",
    "pairs and cliques": f"{EDGES}{PAIRS}{CLIQUES}nodes: [atom]",
}
CATEGORIES = (
    "Basic",
    "Regular",
    "Extension",
    "StronglyRegular",
    "4Vertex",
    "DistanceRegular",
    "CFI",
)
CSL_SKIPS = (2, 3, 4, 5, 6, 9, 11, 12, 13, 16)  # Of the circulant graphs on 41 nodes.
MOST_ROWS = 200_000  # A pair with a graph that needs more counts as not told apart.
PRIME, CHANNELS = 4093, 3


class Refinement:
    """A stack of equivariant layers that computes exactly."""

    def __init__(self, package: Any) -> None:
        torch.manual_seed(0)
        self.package, self.table = package, torch.randperm(PRIME).double()
        self.layer = package.EquivariantLayer(CHANNELS, CHANNELS, pool="sum").double()
        self.readout = package.Readout(CHANNELS, CHANNELS, pool="sum").double()
        for weight in (*self.layer.parameters(), *self.readout.parameters()):
            weight.requires_grad_(False).random_(1, 1024)

    def same(self, graphs: Sequence[nx.Graph]) -> Iterator[Tensor]:
        """After each layer, `[graphs, graphs]`: whether two have had the same output so far."""
        graph = self.package.Graph.from_graphs([self._graph(one) for one in graphs])
        rows = {**graph.num_nodes, **{n: index.shape[1] for n, index in graph.edge_index.items()}}
        h = {name: torch.ones(count, CHANNELS).double() for name, count in rows.items()}
        for name, x in graph.derived_features(torch.float64).items() if graph.derived else ():
            h[name] = self._hashed((1000 * x).round() @ self.table[: x.shape[1], None] + h[name])
        same, kinds = torch.ones(len(graphs), len(graphs), dtype=torch.bool), -1
        while (
            now := sum(len((x @ PRIME ** torch.arange(3.0).double()).unique()) for x in h.values())
        ) > kinds:
            h, kinds = {name: self._hashed(x) for name, x in self.layer(h, graph).items()}, now
            y = self.readout(h, graph)
            assert y.max() < 2**53
            yield (same := same & (y[:, None] == y).all(2))

    def _hashed(self, x: Tensor) -> Tensor:
        assert not x.numel() or x.max() < 2**53
        return self.table[x.long() % PRIME]

    def _graph(self, graph: nx.Graph) -> Any:
        return self.package.Graph({"atom": len(graph)}, {"bond": torch.tensor([*graph.edges]).T})


def renumbered(graph: nx.Graph) -> nx.Graph:
    new, edges = torch.randperm(len(graph)), torch.tensor([*graph.edges])
    copy = nx.Graph(new[edges[torch.randperm(len(edges))]].tolist())
    copy.add_nodes_from(range(len(graph)))
    return copy


def brec(refinement: Refinement, pairs: pd.DataFrame) -> Counter[str]:
    """A copy is compared up to the layer that tells its pair apart, or else to the last one."""
    counts = Counter({"told apart": 0, "copies told apart": 0})
    for texts in zip(pairs.graph6_a, pairs.graph6_b, strict=True):
        a, b = (nx.from_graph6_bytes(text.encode()) for text in texts)
        try:
            for same in refinement.same([a, b, renumbered(a)]):
                if not same.all():
                    counts["told apart" if same[0, 2] else "copies told apart"] += 1
                    break
        except ValueError as error:
            if not hasattr(error, "hub"):
                raise
            counts["refused"] += 1
    return counts


def csl(refinement: Refinement) -> tuple[int, int]:
    """The different outputs among the ten graphs, and the copies that are told apart."""
    graphs = [nx.circulant_graph(41, [1, skip]) for skip in CSL_SKIPS]
    *_, same = refinement.same([*graphs, *map(renumbered, graphs)])
    return len(same[:10, :10].unique(dim=0)), int((~same.diagonal(10)).sum())


class Counting(nn.Module):
    def __init__(self, package: Any, in_channels: dict[str, int], width: int = 16) -> None:
        super().__init__()
        self.first = package.EquivariantLayer(in_channels, width, pool="sum")
        self.second = package.EquivariantLayer(width, width, pool="sum")
        self.last = package.Encoder(width, width, pool="sum")
        self.head = nn.Linear(width, 1)
        for layer in (self.first, self.second, self.last):  # Sums over a whole graph are large.
            layer.via_graph.requires_grad_(False)

    def forward(self, x_dict: dict[str, Tensor], graph: Any) -> Tensor:
        h = {name: x.relu() for name, x in self.first(x_dict, graph).items()}
        h = {name: h[name] + x.relu() / 4 for name, x in self.second(h, graph).items()}
        return self.head((self.last(h, graph)["atom"] / 16).relu())[:, 0]


def counting_batches(package: Any, data: Path) -> dict[str, list[Any]]:
    """For each part, batches of graphs with the triangles at each node over their deviation."""
    nodes, edges, graphs = (pd.read_csv(data / f"{n}.csv.gz") for n in ("nodes", "edges", "graphs"))
    graph_of, ends = torch.tensor(nodes.graph.values), torch.tensor(edges.values).T
    y, parts = torch.tensor(nodes.cycle3.values / nodes.cycle3.std()).float(), {}
    for part, some in graphs.groupby("split").graph:
        parts[part] = []
        for chosen in torch.tensor(some.values).split(16 if part == "train" else 250):
            kept = torch.isin(graph_of, chosen)
            graph = package.Graph(
                {"atom": int(kept.sum())},
                {"bond": (kept.cumsum(0) - 1)[ends[:, kept[ends[0]]]]},
                batch={"atom": torch.searchsorted(chosen, graph_of[kept])},
            )
            x_dict = graph.derived_features() if graph.derived else {}
            x_dict["atom"] = torch.ones(graph.num_nodes["atom"], 1)
            x_dict["bond"] = torch.ones(graph.edge_index["bond"].shape[1], 1)
            parts[part].append((x_dict, graph, y[kept]))
    return parts


def triangles(package: Any, parts: dict[str, list[Any]], seed: int, epochs: int) -> list[float]:
    """The validation and test error after the last epoch."""
    torch.manual_seed(seed)
    train = parts["train"]
    model = Counting(package, {name: x.shape[1] for name, x in train[0][0].items()})
    optimizer = torch.optim.Adam(model.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, epochs * len(train))
    for number in torch.cat([torch.randperm(len(train)) for _ in range(epochs)]):
        x_dict, graph, y = train[number]
        optimizer.zero_grad()
        (model(x_dict, graph) - y).abs().mean().backward()
        optimizer.step()
        rates.step()
    with torch.no_grad():
        held_out = (parts[part] for part in ("valid", "test"))
        return [float(torch.cat([model(x, g) - y for x, g, y in p]).abs().mean()) for p in held_out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/expressivity"))
    parser.add_argument("--rows", nargs="+", choices=BLUEPRINTS, default=list(BLUEPRINTS))
    parser.add_argument("--tests", nargs="+", default=["csl", "brec", "triangles"])
    parser.add_argument("--categories", nargs="+", choices=CATEGORIES, default=CATEGORIES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--tune", action="store_true", help="show the validation error alone")
    options = parser.parse_args()
    for name in options.rows:
        package, start = package_of(parse_blueprint(BLUEPRINTS[name])), time.process_time()
        if "triangles" in options.tests and "cliques" not in name:
            parts = counting_batches(package, options.data / "counting")
            runs = [triangles(package, parts, s, options.epochs) for s in range(options.seeds)]
            errors = [run[not options.tune] for run in runs]
            mean, spread = statistics.mean(errors), statistics.pstdev(errors)
            print(f"{name}: triangles at each node, error {mean:.4f} ± {spread:.4f}", flush=True)
        refinement = Refinement(package)
        if "csl" in options.tests:
            print(f"{name}: CSL {{}} of 10, and {{}} copies told apart".format(*csl(refinement)))
        if "brec" in options.tests:
            package.Graph.max_derived_rows = MOST_ROWS
            pairs = pd.read_csv(options.data / "brec" / "pairs.csv")
            for category in options.categories:
                counts = brec(refinement, some := pairs[pairs.category == category])
                print(f"{name}: BREC {category}, of {len(some)}: {dict(counts)}", flush=True)
        print(f"{name}: {time.process_time() - start:.0f} s of one core", flush=True)


if __name__ == "__main__":
    main()
