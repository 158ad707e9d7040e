"""What `infer` makes of tables as well-known collections and tools lay them out."""

from datetime import date, timedelta

import numpy as np
import pytest

from hgcompile import UserError


def lines(row, size=60, mark=",", header=None):
    rows = [*([header.split()] if header else []), *(map(str, row(i)) for i in range(size))]
    return "".join(mark.join(cells) + "\n" for cells in rows)


def slots(blueprint):
    return {edge.name: edge.slots for edge in blueprint.schema.edges}


@pytest.mark.parametrize("mark", ["::", "   "])
def test_other_delimiters_and_a_time_with_no_name(draft, mark):
    ratings = lines(lambda i: (i % 13, i % 17, i % 5, 960_000_000 + 9999 * i), mark=mark)
    blueprint, data = draft({"ratings.dat": ratings})
    assert slots(blueprint) == {"ratings": ("left", "right")}
    assert data.times["ratings"][:2].tolist() == [960_000_000, 960_009_999]


def test_tabbed_files_with_suffixes_and_typed_names_of_their_own(draft):
    def tabbed(header, row, size):
        return lines(row, size, "\t", header)

    blueprint, data = draft(
        {
            "ml.user": tabbed("user_id:token age:token", lambda i: (i, 20 + i % 7), 13),
            "ml.item": tabbed("item_id:token class:token_seq", lambda i: (i, f"a{i % 3} b"), 17),
            "ml.inter": tabbed(
                "user_id:token item_id:token timestamp:float",
                lambda i: (i % 13, i % 17, 960_000_000 + 9999 * i),
                60,
            ),
        }
    )
    assert slots(blueprint) == {"inter": ("user", "item")}
    assert (blueprint.task.predict, blueprint.task.split.by) == ("link", "time")
    assert data.fitted["encoders"]["item"]["class:token_seq"]["values"] == ["a0", "a1", "a2", "b"]


def test_a_header_whose_last_name_covers_many_cells(draft):
    text = lines(lambda i: (i % 13, i % 17, i / 2, i / 4, 1.5), header="user_id item_id vector")
    _, data = draft({"edits.csv": text})
    assert data.features["edits"][:2].tolist() == [[0, 0, 1.5], [0.5, 0.25, 1.5]]
    assert data.edges["edits"].shape == (2, 60)


def test_a_header_with_no_name_for_rs_row_names(draft):
    text = lines(lambda i: (f'"{i + 1}"', i % 13, i % 17), header='"user_id" "item_id"')
    _, data = draft({"likes.csv": text})
    assert {name: len(ids) for name, ids in data.ids.items()} == {"user": 13, "item": 17}


@pytest.mark.parametrize(("prefix", "fewest"), [("", 1), ("", 4), ("n", 1)])
def test_a_node_and_its_neighbours_on_each_line_are_pairs(draft, load, prefix, fewest):
    def row(i):
        return [f"{prefix}{n}" for n in (i, *((i * 7 + j) % 60 for j in range(fewest + i % 4)))]

    _, data = draft({"train.txt": lines(row, mark=" ")})
    [index] = data.edges.values()
    assert np.bincount(index[0]).max() == fewest + 3
    assert index.shape == (2, 60 * fewest + 90)
    if fewest == 1:
        with pytest.raises(UserError, match="a node and its neighbours"):
            load("nodes: [e]\nedges: {r: [e, e]}\ndata: {format: facts}")


@pytest.mark.parametrize("layout", ["%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"])
@pytest.mark.parametrize("year", [1995, 2015])
def test_dates_of_six_digits_are_times(draft, layout, year):
    days = [date(year, 1, 1) + timedelta(11 * i) for i in range(60)]
    text = lines(
        lambda i: (i % 13, i % 17, days[i].strftime(layout)), header="user_id item_id date"
    )
    blueprint, data = draft({"buys.csv": text})
    assert (blueprint.data.types["buys"].date_format, blueprint.task.split.by) == (layout, "time")
    assert data.times["buys"][0] == (days[0] - date(1970, 1, 1)).days * 86_400


@pytest.mark.parametrize(
    ("graph", "node", "ends"),
    [
        ("graph_id", "node_id", "src_id dst_id"),
        ("molecule_id", "atom_index", "atom_index_0 atom_index_1"),
        ("molecule", "atom", "atom1 atom2"),
    ],
)
def test_nodes_that_are_numbered_within_each_graph_have_composite_keys(draft, graph, node, ends):
    blueprint, data = draft(
        {
            "molecules.csv": lines(lambda i: (i, i % 2), 30, header=f"{graph} label"),
            "nodes.csv": lines(
                lambda i: (i // 3, i % 3, "CNOH"[i % 4]), 90, header=f"{graph} {node} element"
            ),
            "links.csv": lines(lambda i: (i // 2, i % 2, i % 2 + 1), header=f"{graph} {ends}"),
        }
    )
    assert sorted(slots(blueprint).values()) == [("node", "molecule"), ("node", "node")]
    assert data.edges["links"][:, 2:4].tolist() == [[3, 4], [4, 5]]


def test_ids_in_two_cases_are_merged_by_a_line_that_the_draft_shows(draft):
    text = lines(lambda i: (i % 13, f"{'Tt'[i % 2]}ag {i % 15}"), header="user_id tag_id")
    assert len(draft({"uses.csv": text})[1].ids["tag"]) == 15


@pytest.mark.parametrize("kind", ["Undirected", "Directed"])
@pytest.mark.parametrize("name", ["Person {}", "{}"])
def test_gephis_direction_is_heeded_and_its_label_is_no_label(draft, kind, name):
    blueprint, _ = draft(
        {
            "nodes.csv": lines(lambda i: (i, name.format(i)), 30, header="Id Label"),
            "edges.csv": lines(
                lambda i: (i % 30, (i + 1 + i // 30) % 30, kind, i, "", 1 + i % 3),
                header="Source Target Type Id Label Weight",
            ),
        }
    )
    [edge] = blueprint.schema.edges
    assert (edge.slots, edge.symmetric) == (("node", "node"), kind == "Undirected")
    assert blueprint.task.predict == "link"
    assert not blueprint.data.types["node"].features
