"""The graphs that the speed benchmarks run on, each with its generated package."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import rdflib
import torch
from scipy.sparse import csr_array
from torch import Tensor

from hgcompile.blueprint import Blueprint, load_blueprint, parse_blueprint
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.build import compile_blueprint
from hgcompile.compiler.importing import import_package
from hgcompile.compiler.writing import write_package
from hgcompile.data import load_dataset

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
HGB = {
    "DBLP": "dblp",
    "IMDB": "imdb",
    "ACM": "acm",
    "FreebaseMovies": "freebase_movies",
    "LastFM": "lastfm",
}


@dataclass(frozen=True)
class Case:
    name: str
    schema: Schema
    package: ModuleType
    num_nodes: dict[str, int]
    edge_index: dict[str, Tensor]

    @property
    def rows(self) -> dict[str, int]:
        return self.num_nodes | {name: index.shape[1] for name, index in self.edge_index.items()}

    def to(self, device: str) -> "Case":
        return replace(self, edge_index={k: v.to(device) for k, v in self.edge_index.items()})

    def graph(self) -> object:
        return self.package.Graph(self.num_nodes, self.edge_index)


def hgb(name: str, data: Path = DATA) -> Case:
    blueprint = load_blueprint(ROOT / "schemas" / f"{HGB[name]}.yaml")
    dataset = load_dataset(blueprint, path=data / "hgb" / name)
    num_nodes = {node: len(ids) for node, ids in dataset.ids.items()}
    edges = {edge: torch.tensor(index) for edge, index in dataset.edges.items()}
    return Case(name, blueprint.schema, package_of(blueprint), num_nodes, edges)


def paper_features(data: Path = DATA) -> Tensor:
    """DBLP's bag of words for each paper, as a dense matrix."""
    blueprint = load_blueprint(ROOT / "schemas" / "dblp.yaml")
    features = load_dataset(blueprint, path=data / "hgb" / "DBLP").features["paper"]
    return torch.tensor(csr_array(features).toarray())


def aifb(data: Path = DATA) -> Case:
    """One node type, and an edge type for each of the 45 predicates."""
    with gzip.open(data / "rdf" / "aifb" / "aifb_stripped.nt.gz") as file:
        triples = rdflib.Graph().parse(file, format="nt")
    return _untyped("AIFB", sorted((p.n3(), s.n3(), o.n3()) for s, p, o in triples))


def fb_auto(data: Path = DATA) -> Case:
    """All facts of the three files, on one node type."""
    files = [data / "hyperedge" / "FB-AUTO" / f"{part}.txt" for part in ("train", "valid", "test")]
    facts = [line.split("\t") for file in files for line in file.read_text().splitlines()]
    return _untyped("FB-AUTO", [fact for fact in facts if len(fact) > 1])


def skewed(edges: int) -> Case:
    """Two relations with ten rows for each node, in no order, whose degrees follow a power law."""
    generator = torch.Generator().manual_seed(0)
    num_nodes = {"user": edges // 25, "item": edges // 25, "tag": edges // 50}
    slots = {"likes": ["user", "item"], "has": ["item", "tag"]}

    def draw(node: str) -> Tensor:
        rank = (torch.rand(edges // 2, generator=generator) ** 3 * num_nodes[node]).long()
        return torch.randperm(num_nodes[node], generator=generator)[rank]

    index = {name: torch.stack([draw(node) for node in nodes]) for name, nodes in slots.items()}
    blueprint = parse_blueprint(json.dumps({"nodes": list(num_nodes), "edges": slots}))
    return Case(f"{edges:,} edges", blueprint.schema, package_of(blueprint), num_nodes, index)


def _untyped(name: str, facts: Sequence[Sequence[str]]) -> Case:
    ids: dict[str, int] = {}
    rows: dict[str, list[list[int]]] = {}
    for relation, *entities in facts:
        rows.setdefault(relation, []).append([ids.setdefault(e, len(ids)) for e in entities])
    edges = {f"r{i}": torch.tensor(index).T for i, index in enumerate(rows.values())}
    slots = {edge: ["entity"] * len(index) for edge, index in edges.items()}
    blueprint = parse_blueprint(json.dumps({"nodes": ["entity"], "edges": slots}))
    return Case(name, blueprint.schema, package_of(blueprint), {"entity": len(ids)}, edges)


def package_of(blueprint: Blueprint) -> ModuleType:
    return import_package(
        write_package(compile_blueprint(blueprint), Path(_BUILT.name), force=True)
    )


_BUILT = TemporaryDirectory()
