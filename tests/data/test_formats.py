"""The readers of HGB, TU and RDF."""

import gzip

import numpy as np
import pytest

from hgcompile import UserError
from hgcompile.data import TEST, TRAIN, VALID

HGB = """
nodes: [author, paper]
edges: {by: [paper, author]}
data: {format: hgb, types: {author: {from: 0}, paper: {from: 1}, by: {from: 0}}}
task: {predict: class, target: author}
"""
HGB_FILES = {
    "node.dat": '0\t"a\t0\t0,0.0,0.5\n1\t\t0\t10,0,-0\n2\tc\t0\t0.05,1e1,0\n3\tp\t1\n4\tq\t1\n',
    "link.dat": "0\t3\t0\t1.0\r\n4\t2\t1\t1\r\n2\t4\t0\t1\r\n3\t0\t1\t1\r\n",
    "label.dat": "2\tc\t0\t10\n0\ta\t0\t2\n",
    "label.dat.test": "1\t\t0\t2\n",
}


def test_hgb(load):
    files = {f"{name}.gz": gzip.compress(text.encode()) for name, text in HGB_FILES.items()}
    data = load(HGB, files)
    assert data.ids["paper"].to_pylist() == ["3", "4"]
    assert data.edges["by"].tolist() == [[0, 1], [0, 2]]
    np.testing.assert_allclose(data.features["author"], [[0, 0, 0.5], [10, 0, 0], [0.05, 10, 0]])
    assert (data.target.classes, data.target.labels.tolist()) == (("2", "10"), [0, 0, 1])
    assert data.target.part[1] == TEST
    assert "dropped relation 1: it is the reverse of by" in data.notes


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("node.dat", "10,0,-0", "10,0", "node.dat:2: 2 values where line 1 has 3"),
        ("node.dat", "10,0,-0", "10,,0", "node.dat:2: '' is not a number"),
        ("node.dat", "1e1", "nan", "node.dat:3: 'nan' is not a number"),
        ("node.dat", "4\tq", "3\tq", "node.dat:5: node 3 is listed twice"),
        ("link.dat", "2\t4\t0", "2\t9\t0", "link.dat:3: node 9 is not in node.dat"),
        ("link.dat", "2\t4\t0", "2\t1\t0", "link.dat:3: this row joins node types 0 and 0"),
        ("link.dat", "2\t4\t0", "1\t4\t0", "link.dat:2: relation 1 is the reverse of 'by' except"),
        ("label.dat", "\t10", "\t1,2", "label.dat:1: '1,2' is several labels"),
        ("label.dat.test", "1\t\t", "0\t\t", "label.dat.test:1: node 0 is labelled twice"),
    ],
)
def test_broken_hgb(load, name, old, new, message):
    with pytest.raises(UserError, match=message):
        load(HGB, {**HGB_FILES, name: HGB_FILES[name].replace(old, new)})


def test_dblp(load_example):
    data = load_example("dblp", "hgb/DBLP")
    assert sum(index.shape[1] for index in data.edges.values()) == 239_566 / 2
    assert np.bincount(data.target.part).tolist() == [974, 243, 2840]
    assert data.features["paper"].nnz < 0.002 * 14_328 * 4231


def test_lastfm_has_its_fixed_negatives(load_example):
    target = load_example("lastfm", "hgb/LastFM").target
    assert np.count_nonzero(target.part == TEST) == 18_567
    assert target.test_negatives.shape == (2, 18_567)
    assert (target.test_negatives.max(axis=1) < [1892, 17_632]).all()


def test_amazon_trains_on_no_reverse_of_a_test_link(load_example):
    data = load_example("amazon", "hgb/amazon")
    train, test = (data.edges["related_0"][:, data.target.part == p].T for p in (TRAIN, TEST))
    assert len(test) > 7609
    assert not set(map(frozenset, train.tolist())) & set(map(frozenset, test.tolist()))


TU_FILES = {
    "S_A.txt": "4, 5\n1, 2\n2, 1\n",
    "S_edge_labels.txt": "1\n0\n0\n",
    "S_graph_indicator.txt": "1\n1\n2\n3\n3\n",
    "S_node_labels.txt": "0\n1\n0\n0\n1\n",
    "S_graph_labels.txt": "-1\n1\n1\n",
}
TU = "nodes: [n]\nedges: {e: {nodes: [n, n], symmetric: true}}\ndata: {format: tu}\n"


def test_tu(load):
    data = load(TU + "task: {predict: number}", TU_FILES)
    assert data.edges["e"].tolist() == [[0, 1, 3, 4], [1, 0, 4, 3]]
    assert data.features["e"].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert data.graph_of["n"].tolist() == [0, 0, 1, 2, 2]
    assert data.target.labels.tolist() == [-1, 1, 1]


def test_tu_labels_as_types(load):
    typed = (
        "nodes: [c, o]\nedges: {e: [c, o]}\ndata: {format: tu, types: {c: {from: 0}, o: {from: 1}}}"
    )
    data = load(typed, TU_FILES)
    assert data.ids["c"].to_pylist() == ["1", "3", "4"]
    assert data.edges["e"].tolist() == [[0, 2], [0, 1]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"S_A.txt": "1, 2\n0, 1\n"}, "S_A.txt:2: there is no node 0; use 1 to 5"),
        ({"S_A.txt": "1, 2\n\n2, 3\n"}, "S_A.txt:3: this edge joins two graphs"),
        ({"S_node_labels.txt": "0\n"}, "S_node_labels.txt: 1 line for 5 nodes"),
    ],
)
def test_broken_tu(load, files, message):
    with pytest.raises(UserError, match=message):
        load(TU, TU_FILES | files)


TURTLE = """@prefix : <http://example.org/> .
:a a :Person; :knows :b, [ :age 3 ]; :team "red" .
:b a :Person, :Boss; :age 3; :team "red" .
:c a :Person; :knows :a; :team "red" .
"""
RDF = """
nodes: [person, value]
edges: {knows: [person, person], age: [person, value]}
data: {format: rdf, types: {person: {from: Person}}}
task: {predict: class, target: person, column: team}
"""


def test_rdf_classes_predicates_and_labels(load):
    data = load(RDF, {"people.ttl": TURTLE})
    assert data.ids["person"].to_pylist() == [f"http://example.org/{name}" for name in "abc"]
    assert data.ids["value"].to_pylist() == ['"3"^^<http://www.w3.org/2001/XMLSchema#integer>']
    assert data.edges["knows"].tolist() == [[0, 2], [1, 0]]
    assert data.features["person"].tolist() == [[0, 1], [1, 1], [0, 1]]
    assert data.target.classes == ("red",)


def test_broken_rdf(load):
    with pytest.raises(UserError, match="also an edge type"):
        load(RDF.replace("column: team", "column: age"), {"people.ttl": TURTLE})
    with pytest.raises(UserError, match=r"people\.ttl:3: this is not Turtle"):
        load(RDF, {"people.ttl": TURTLE.replace(":Boss", "x:Boss")})
    with pytest.raises(UserError, match=r"more\.nt:2: .* is not a triple"):
        load(RDF, {"more.nt": "<a:a> <a:b> _:c .\n<a:a> <a:b>\n"})


def test_aifb(load_example):
    data = load_example("aifb", "rdf/aifb")
    assert [np.count_nonzero(data.target.part == p) for p in (TRAIN, VALID, TEST)] == [112, 28, 36]
    assert (len(data.target.classes), len(data.ids["literal"])) == (4, 5450)
