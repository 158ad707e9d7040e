"""Damaged files load or are refused, and soon. HGCOMPILE_FUZZ=100 runs a hundred times as many."""

import os
import random
import re
import time
from contextlib import suppress
from pathlib import Path

import pytest

from hgcompile import UserError
from hgcompile.blueprint import parse_blueprint
from hgcompile.data import load_dataset

SCALE = int(os.environ.get("HGCOMPILE_FUZZ", "1"))
SCHEMAS = sorted((Path(__file__).parents[2] / "schemas").glob("*.yaml"))
PIECES = [
    *(bytes([code]) for code in b"\0\t\n\r \"'#,-.0:;[\\]{|}&*!%\xff"),
    *b"-1 0.5 1e400 nan inf null true [] {} <<: *a &a 999999999 99999999999999999999".split(),
    *(text.encode() for text in ("\ufeff", "\xa0", "\u2028", "\u0663", "\\ud800", "é")),
    *(piece * 5000 for piece in (b"[", b"9", b",", b"\t", b" ", b"\n", b'"')),
]

TABLE = """
nodes: [a, b]
edges: {e: [a, b]}
data:
  types:
    e: {ends: [s, t], time: d, features: {n: number, d: date, l: {split: "|"}, v: vector}, %s}
"""
ROWS = """1,x,0.5,2024-01-31,"['p', 'q']",1 2\n2,y,3,2024-02-01 10:00 CET,p|q,"[3, 4]"\n"""
RECORD = '{"s": 1, "t": "x", "n": 0.5, "d": 20240131, "l": ["p"], "v": [1, 2]}\n'
HGB = "nodes: [a, p]\nedges: {by: [p, a]}\ndata: {format: hgb}\ntask: {%s}"
HGB_FILES = {
    "node.dat": "0\ta\t0\t0,0.5\n1\t\t0\t1,0\n2\tc\t0\t2,1e1\n3\tp\t1\n4\tq\t1\n",
    "link.dat": "3\t0\t0\t1.0\n4\t2\t0\t1\n4\t1\t0\t1\n0\t3\t1\t1\n2\t4\t1\t1\n1\t4\t1\t1\n",
    "info.dat": '{"node.dat": {"0": "a", "1": "p"},\n'
    '"link.dat": {"0": {"start": 1, "end": 0, "meaning": "by"}}}',
}
LABELS = {"label.dat": "2\tc\t0\t1,0\n0\ta\t0\t2\n", "label.dat.test": "1\t\t0\t2\n"}
LINKS = {"link.dat.test": "3\t1\t0\t1\n", "x_ini_0_label.txt": "3 3\n1 2\n1 0\n"}
TU = "nodes: [n]\nedges: {e: {nodes: [n, n], symmetric: true}}\ndata: {format: tu}\ntask: {%s}"
TU_FILES = {
    "S_A.txt": "4, 5\n1, 2\n2, 1\n",
    "S_edge_labels.txt": "1\n0\n0\n",
    "S_edge_attributes.txt": "1.5\n0\n0\n",
    "S_graph_indicator.txt": "1\n1\n2\n3\n3\n",
    "S_node_labels.txt": "0\n1\n0\n0\n1\n",
    "S_node_attributes.txt": "0, 1\n1, 2\n0, 3\n0, 4\n1, 5\n",
    "S_graph_labels.txt": "-1\n1\n1\n",
}
FACTS = """
nodes: [entity, relation]
edges: {two: [relation, entity, entity]}
data: {format: facts}
task: {predict: link, target: two}
"""
FACT_FILES = {
    "train.txt": "likes\ta\tb\nlikes\tb\tc\nknows\tc\ta\nlikes\tc\td\n",
    "valid.csv": "relation,head,tail\nlikes,d,a\nknows,a,d\n",
    "test.txt": "i0 likes a e\ni1 knows b b\n",
}
RDF = "nodes: [n]\nedges: {p: [n, n]}\ndata: {format: rdf}"
FORMATS = {
    "header": (TABLE % "", {"e.csv": f"Title\n\ns,t,n,d,l,v\n{ROWS}"}),
    "no header": (TABLE % "header: [s, t, n, d, l, v]", {"e.csv": ROWS}),
    "JSON": (TABLE % "", {"e.jsonl": RECORD * 2}),
    "HGB labels": (HGB % "predict: multilabel, target: a", HGB_FILES | LABELS),
    "HGB links": (HGB % "predict: link, target: by", HGB_FILES | LINKS),
    "TU": (TU % "predict: class", TU_FILES),
    "facts": (FACTS, FACT_FILES),
    "N-Triples": (RDF, {"a.nt": '<x:s> <x:p> _:b .\n_:b <x:p> "a\\u00e9"@en .\n'}),
}


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        parts = re.findall(rng.choice([rb"\w+|\W", rb"\w+|\W", rb"[^\n]*\n|[^\n]+"]), content) or [
            b""
        ]
        at, other = rng.randrange(len(parts)), rng.choice(parts)
        piece, own = rng.choice(PIECES), parts[at]
        parts[at] = rng.choice([piece, piece, piece + own, other, other, own * 2, b""])
        content = b"".join(parts[: at if rng.random() < 0.05 else None])
    return content


def survives(seed, call, *arguments, **options):
    start = time.process_time()
    try:
        with suppress(UserError):
            call(*arguments, **options)
    except Exception as error:
        error.add_note(f"The seed was {seed}.")
        raise
    assert time.process_time() - start < 5, f"The seed was {seed}."


def test_blueprints():
    for seed in range(60 * SCALE):
        rng = random.Random(seed)
        survives(seed, parse_blueprint, damaged(rng.choice(SCHEMAS).read_bytes(), rng))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FORMATS)
def test_data(write, name):
    blueprint, files = parse_blueprint(FORMATS[name][0]), FORMATS[name][1]
    load_dataset(blueprint, path=write(files))
    for seed in range(15 * SCALE):
        rng = random.Random(seed)
        file = rng.choice(sorted(files))
        folder = write({**files, file: damaged(files[file].encode(), rng)})
        survives(seed, load_dataset, blueprint, path=folder)
