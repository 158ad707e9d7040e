"""Files of facts: each way of writing them gives the same graph, or a message."""

import gzip

import pytest

from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.data import TEST, TRAIN, VALID, load_dataset
from hgcompile.data.drafting import draft_from_path
from hgcompile.errors import UserError

PARTS = {
    "train": [("likes", "a", "b"), ("likes", "b", "c"), ("knows", "c", "a"), ("likes", "c", "d")],
    "valid": [("likes", "d", "a"), ("knows", "a", "d")],
    "test": [("likes", "a", "e"), ("knows", "b", "b")],
}
NAMED = """
nodes: [entity]
edges: {likes: [entity, entity], knows: [entity, entity]}
data: {format: facts}
task: {predict: link, target: likes}
"""
BY_ARITY = """
nodes: [entity, relation]
edges: {two: [relation, entity, entity], three: [entity, entity, entity, relation]}
data: {format: facts}
task: {predict: link, target: two}
"""


def written(order=(0, 1, 2), mark="\t", suffix=".txt", head="", end="\n"):
    return {
        part + suffix: head + "".join(mark.join(f[i] for i in order) + end for f in facts)
        for part, facts in PARTS.items()
    }


def rows(dataset, name, slots=("entity", "entity")):
    ends = zip(slots, dataset.edges[name], strict=True)
    return list(zip(*(dataset.ids[slot].take(end).to_pylist() for slot, end in ends), strict=True))


@pytest.mark.parametrize(
    "files",
    [
        written(),
        written((1, 0, 2)),
        written((1, 2, 0), " "),
        written(mark=", ", suffix=".csv", end=",,\r\n"),
        written((1, 0, 2), suffix=".tsv", head="\ufeffhead\trelation\ttail\n"),
        written(head="4\n", end="\n\n"),
        {f"{name}.gz": gzip.compress(text.encode()) for name, text in written().items()},
        written() | {"test.txt": "instance0\tlikes\ta\te\ninstance1\tknows\tb\tb\n"},
        written() | {"train.txt": written()["train.txt"] + "likes"},
    ],
)
def test_every_layout_gives_the_same_graph_and_split(load, files):
    dataset = load(NAMED, files)
    assert rows(dataset, "likes") == [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("a", "e")]
    assert dataset.target.part.tolist() == [TRAIN, TRAIN, TRAIN, VALID, TEST]
    assert rows(dataset, "knows") == [("c", "a")]  # Its held-out facts are no input.


def test_what_is_skipped_is_named(load):
    files = written() | {"train.txt": written()["train.txt"] + "hates\ta\tb\nlikes"}
    notes = "\n".join(load(NAMED, files).notes)
    assert "train.txt: skipped 1 line with no entity, such as line 6 ('likes')" in notes
    assert "skipped 1 fact that no edge type holds: hates of 2 entities" in notes


def test_relations_as_nodes_take_the_facts_of_their_arity(load):
    files = written() | {"train.txt": written()["train.txt"] + "gave\ta\ta\tz\n"}
    dataset = load(BY_ARITY, files)
    everything = [fact for facts in PARTS.values() for fact in facts]
    assert rows(dataset, "two", ("relation", "entity", "entity")) == everything
    assert rows(dataset, "three", ("entity",) * 3 + ("relation",)) == [("a", "a", "z", "gave")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.txt": "a\tlikes\tx\nb\tknows\ty\n"}, "set `data.relation_column`"),
        (written((1, 0, 2), end="\t2020\n"), "train.txt:1: 4 fields are no triple"),
        (written() | {"test.txt": "a\te\tlikes\n"}, "test.txt: column 1 holds none of the"),
        (written() | {"test.txt": "likes\ta\te\nlikes a b\n"}, "test.txt:2: the line has one"),
        (written() | {"test.txt": "likes\t\te\n"}, "test.txt:1: a field is empty"),
        ({"train.txt": "\n"}, "there are no facts"),
        ({"train.txt": "like\ta\tb\nlike\tb\ta\n"}, "has no relation 'knows'"),
        ({"train.txt": "knows\ta\tb\tc\nknows\tb\tc\ta\n"}, "its facts have 3"),
    ],
)
def test_unclear_files_are_refused(load, files, message):
    with pytest.raises(UserError, match=message):
        load(NAMED, files)


@pytest.mark.parametrize(("relations", "edge_types"), [(3, 3), (40, 2)])
def test_the_draft_holds_every_fact(write, relations, edge_types):
    facts = [
        [f"/r/{i % relations}", *(f"e{i * k % 17}" for k in range(1, 3 + i % relations % 2))]
        for i in range(120)
    ]
    folder = write({"train.txt": "".join("\t".join(fact) + "\n" for fact in facts)})
    text = draft_from_path(folder, ".")
    dataset = load_dataset(load_blueprint(write({"b.yaml": text}) / "b.yaml"))
    assert len(dataset.edges) == edge_types
    assert sum(index.shape[1] for index in dataset.edges.values()) == len(facts)


def test_too_many_relations_get_advice_that_keeps_the_graph():
    edges = "".join(f"  r{i}: [e, e, e]\n" for i in range(200))
    with pytest.raises(UserError) as refusal:
        parse_blueprint(f"nodes: [e]\nedges:\n{edges}")
    assert "max_shared: 0" not in str(refusal.value)
    assert "one edge type [relation, e, e, e] stands for 200" in str(refusal.value)
