"""The files of an HGB folder, parsed and checked, in the folder's own type ids."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hgcompile.data.dataset import Matrix
from hgcompile.data.formats.lines import (
    VectorReader,
    find_file,
    need_file,
    open_text,
    parse_numbers,
    read_lines,
    whole_numbers,
)
from hgcompile.data.tuples import found_in
from hgcompile.errors import UserError

NEEDED = "an HGB folder holds node.dat and link.dat"


@dataclass(frozen=True)
class Nodes:
    """Every node, in order of id."""

    ids: np.ndarray
    types: np.ndarray
    rows: np.ndarray  # Each node's place within its type.
    features: Mapping[int, Matrix]

    def find(self, ids: np.ndarray, path: Path, lines: np.ndarray) -> np.ndarray:
        """The places of `ids`, whose last axis runs along `lines` of `path`."""
        at = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        if (wrong := np.argwhere((self.ids[at] != ids).T)).size:
            raise UserError(
                f"{path}:{lines[wrong[0, 0]]}: node {ids.T[tuple(wrong[0])]} is not in node.dat; "
                "add it there, or remove this line"
            )
        return at


@dataclass(frozen=True)
class Links:
    """The rows of one relation in one file."""

    path: Path
    ends: tuple[int, int]
    index: np.ndarray  # int64 [2, rows], of places within the ends' types.
    weights: np.ndarray
    lines: np.ndarray

    def mirrored_in(self, other: "Links") -> np.ndarray:
        """For each row, whether `other` holds its reverse."""
        if self.ends != other.ends[::-1]:
            return np.zeros(len(self.lines), dtype=bool)
        return found_in(self.index, other.index[::-1])

    def is_reverse_of(self, other: "Links") -> bool:
        return bool(self.mirrored_in(other).all() and other.mirrored_in(self).all())


@dataclass(frozen=True)
class Label:
    path: Path
    line: int
    node: int  # Its place in `Nodes`.
    text: str


@dataclass(frozen=True)
class Info:
    """What the metadata calls each type id. Its counts are often wrong, and are not read."""

    nodes: Mapping[int, str] = field(default_factory=dict)
    links: Mapping[int, str] = field(default_factory=dict)
    ends: Mapping[int, tuple[int, int]] = field(default_factory=dict)


def read_info(folder: Path, encoding: str) -> Info:
    path = find_file(folder, "info.dat") or find_file(folder, "meta.dat")
    if path is None:
        return Info()
    with open_text(path, encoding) as stream:
        text = stream.read()
    if path.name.startswith("meta"):
        return Info({int(i): name for name, i in re.findall(r"^(\w+) (\d+) *$", text, re.M)})
    try:
        if text.lstrip().startswith("{"):
            info = json.loads(text)
            nodes = info["node.dat"].get("node type", info["node.dat"]).items()
            entries = info["link.dat"].get("link type", info["link.dat"]).items()
            links = [(i, it["start"], it["end"], it["meaning"]) for i, it in entries]
        else:
            nodes = re.findall(r"^(\d+)\t+([^\t\n]+)\t*$", text.partition("link.dat")[0], re.M)
            links = re.findall(r"^(\d+)\t+(\d+)\t+(\d+)\t+([^\t\n]+)\t*$", text, re.M)
        return Info(
            {int(i): str(name) for i, name in nodes},
            {int(i): str(name) for i, _, _, name in links},
            {int(i): (int(start), int(end)) for i, start, end, _ in links},
        )
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}; correct the JSON") from None
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{path}: it does not name the types under 'node.dat' and 'link.dat'; "
            "correct it, or remove it and match types with `from`"
        ) from None


def read_nodes(folder: Path, encoding: str) -> Nodes:
    path = need_file(folder, "node.dat", NEEDED)
    found: list[tuple[int, int, int, bool]] = []
    vectors: dict[int, VectorReader] = defaultdict(lambda: VectorReader(path))
    for number, line in read_lines(path, encoding):
        node, _, kind, *rest = _fields(path, number, line, 3, "id, name, type and any features")
        node_type = _integer(path, number, kind)
        if has_features := bool(rest and rest[0].strip()):
            vectors[node_type].add(number, rest[0])
        found.append((_integer(path, number, node), node_type, number, has_features))
    if not found:
        raise UserError(f"{path}: the file is empty; list each node as id, name and type")
    ids, types, lines, featured = np.array(found, dtype=np.int64).T
    order = np.argsort(ids, kind="stable")
    if (twice := order[1:][np.diff(ids[order]) == 0]).size:
        at = twice.min()
        raise UserError(f"{path}:{lines[at]}: node {ids[at]} is listed twice; remove one line")
    features = {}
    for node_type, reader in vectors.items():
        if (bare := lines[(types == node_type) & (featured == 0)]).size:
            raise UserError(
                f"{path}:{bare[0]}: no features, though other nodes of type {node_type} have them; "
                "give them to all or to none"
            )
        features[node_type] = reader.matrix()[np.argsort(ids[types == node_type])]
    ids, types, rows = ids[order], types[order], np.zeros_like(ids)
    for node_type in np.unique(types):
        rows[types == node_type] = np.arange(np.count_nonzero(types == node_type))
    return Nodes(ids, types, rows, features)


def read_links(
    path: Path, encoding: str, nodes: Nodes, known: Mapping[int, Links] | None = None
) -> dict[int, Links]:
    """A link file by relation. A relation's rows, here and in `known`, join the same types."""
    text = list(read_lines(path, encoding))
    if not text:
        return {}
    numbers, lines = parse_numbers(path, text, None), np.array([number for number, _ in text])
    if numbers.shape[1] not in (3, 4):
        raise UserError(
            f"{path}:{lines[0]}: {numbers.shape[1]} fields; "
            "write source, target, relation and weight, with tabs between"
        )
    columns = whole_numbers(path, text, numbers[:, :3]).T
    at = nodes.find(columns[:2], path, lines)
    weights = numbers[:, 3] if numbers.shape[1] == 4 else np.ones(len(lines))
    relations = {}
    for relation in np.unique(columns[2]).tolist():
        rows = np.flatnonzero(columns[2] == relation)
        types = nodes.types[at[:, rows]]
        start, end = known[relation].ends if known and relation in known else types[:, 0].tolist()
        if (wrong := np.flatnonzero((types[0] != start) | (types[1] != end))).size:
            raise UserError(
                f"{path}:{lines[rows[wrong[0]]]}: this row joins node types "
                f"{types[0, wrong[0]]} and {types[1, wrong[0]]}, but relation {relation} joins "
                f"{start} and {end}; the columns are source, target, relation and weight"
            )
        index = nodes.rows[at[:, rows]]
        relations[relation] = Links(path, (start, end), index, weights[rows], lines[rows])
    return relations


def read_labels(path: Path, encoding: str, nodes: Nodes) -> list[Label]:
    found = []
    for number, line in read_lines(path, encoding):
        node, _, _, label = _fields(path, number, line, 4, "id, name, type and label")
        found.append((number, _integer(path, number, node), label.strip()))
    lines, ids = (np.array([row[i] for row in found], dtype=np.int64) for i in (0, 1))
    places = nodes.find(ids, path, lines).tolist()
    return [Label(path, row[0], at, row[2]) for row, at in zip(found, places, strict=True)]


def read_negatives(folder: Path, relation: int, nodes: Nodes, links: Links) -> np.ndarray | None:
    """The false pairs of `*_ini_<relation>_label.txt`: three rows of heads, tails and 0 or 1."""
    path = min(folder.glob(f"*_ini_{relation}_label.txt*"), default=None)
    if path is None:
        return None
    text = list(read_lines(path))
    numbers = whole_numbers(path, text, parse_numbers(path, text, None))
    if len(numbers) != 3:
        raise UserError(f"{path}: {len(numbers)} lines; write three: heads, tails, and 0 or 1")
    false = numbers[:2, numbers[2] == 0]
    at = nodes.find(false.T, path, np.array([number for number, _ in text])).T
    for slot, node_type in enumerate(links.ends):
        if (wrong := false[slot, nodes.types[at[slot]] != node_type]).size:
            raise UserError(
                f"{path}:{text[slot][0]}: node {wrong[0]} is not of type {node_type}; correct it"
            )
    return nodes.rows[at]


def _fields(path: Path, number: int, line: str, least: int, layout: str) -> list[str]:
    fields = line.split("\t")
    if len(fields) < least or any(extra.strip() for extra in fields[4:]):
        raise UserError(f"{path}:{number}: {len(fields)} fields; write {layout}, with tabs between")
    return fields[:4]


def _integer(path: Path, number: int, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text.strip()):
        raise UserError(f"{path}:{number}: {text[:40]!r} is not an id; write a whole number from 0")
    return int(text)
