"""The public sampler, on a schema with a hyperedge, self-loops and repeated rows."""

from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader

from hgcompile import Sampler

NODES = {"author": 30, "paper": 40, "venue": 4}


@pytest.fixture
def graph(library):
    torch.manual_seed(0)
    edge_types = library[1].Graph.edge_types
    edges = {
        edge: torch.stack([torch.randint(NODES[node], (50,)) for node in slots])
        for edge, slots in edge_types.items()
    }
    return library[1].Graph(NODES, {e: torch.cat([i, i[:, :5]], 1) for e, i in edges.items()})


def star(package, degree):
    """One author of every paper."""
    writes = torch.stack([torch.zeros(degree, dtype=torch.int64), torch.arange(degree)])
    return package.Graph({"author": 1, "paper": degree, "venue": 0}, {"writes": writes})


def slow_sample(graph, seeds, hops, allowed):
    nodes, rows = set(seeds), set()
    for _ in range(hops):
        reached = set()
        for edge, slots in graph.edge_types.items():
            for row, ends in enumerate(graph.edge_index[edge].T.tolist()):
                ends = set(zip(slots, ends, strict=True))
                if allowed(edge, row) and ends & nodes:
                    rows.add((edge, row))
                    reached |= ends
        nodes |= reached
    return nodes | rows


def check(sample, graph, expected, allowed):
    assert {(n, row) for n, rows in sample.rows.items() for row in rows.tolist()} == expected
    tensors = type(graph).tensors_for(sample.graph)
    for edge, slots in graph.edge_types.items():
        whole = graph.edge_index[edge]
        seen = whole[:, [row for row in range(whole.shape[1]) if allowed(edge, row)]]
        for slot, node in enumerate(slots):
            ends = sample.rows[node][sample.graph.edge_index[edge][slot]]
            assert torch.equal(ends, whole[slot, sample.rows[edge]])
            degrees = torch.bincount(seen[slot], minlength=NODES[node])[sample.rows[node]]
            assert torch.equal(tensors[f"degrees:{edge}:{slot}"], degrees)


@pytest.mark.parametrize("hops", [0, 1, 2])
def test_unlimited_fan_out_gives_the_neighbourhood_with_whole_rows(graph, hops):
    sample = Sampler(graph, hops, "all").around_nodes("author", [7, 3, 7])
    expected = slow_sample(graph, {("author", 3), ("author", 7)}, hops, lambda *_: True)
    check(sample, graph, expected, lambda *_: True)
    assert sample.rows["author"][sample.seeds].tolist() == [7, 3, 7]


@pytest.mark.parametrize("edge", ["writes", "knows", "reviews"])
def test_links_with_their_copies_and_later_rows_are_neither_drawn_nor_counted(graph, edge):
    index, slots = graph.edge_index[edge], graph.edge_types[edge]
    candidates = torch.cat([index[:, :3], index[:, 9:10].flip(0) % 4], dim=1)
    links = candidates.T.tolist()
    if edge == "knows":
        candidates = candidates.flip(0)
        links += candidates.T.tolist()
    times = {"cites": torch.rand(55), edge: torch.rand(55), "paper": torch.rand(40)}
    times["cites"][:9] = torch.nan

    def allowed(name, row):
        ends = graph.edge_index[name][:, row].tolist()
        parts = [(name, row), *zip(graph.edge_types[name], ends, strict=True)]
        is_late = any(times[n][i] >= 0.8 for n, i in parts if n in times)
        return not is_late and not (name == edge and ends in links)

    sample = Sampler(graph, 2, "all", times=times).around_links(edge, candidates, before=0.8)
    seeds = {end for link in candidates.T.tolist() for end in zip(slots, link, strict=True)}
    check(sample, graph, slow_sample(graph, seeds, 2, allowed), allowed)
    for slot, node in enumerate(slots):
        assert torch.equal(sample.rows[node][sample.seeds[slot]], candidates[slot])


def test_a_node_draws_exactly_its_fan_out_and_every_visible_row_equally_often(library):
    torch.manual_seed(0)
    sampler = Sampler(star(library[1], 9), 1, {"writes": 3})
    drawn = [sampler.around_links("writes", [[0, 0], [0, 4]]).rows["writes"] for _ in range(350)]
    shares = torch.bincount(torch.stack(drawn).flatten()) / 350
    assert drawn[0].shape == (3,) and shares[[0, 4]].tolist() == [0, 0]
    assert (shares[shares > 0] - 3 / 7).abs().max() < 0.08


def test_each_relation_has_its_own_fan_out(graph):
    sample = Sampler(graph, 1, {"reviews": 0}).around_nodes("venue", [0, 1])
    assert len(sample.rows["reviews"]) == 0
    assert (
        len(
            Sampler(graph, 1, {"writes": 0, "reviews": 2})
            .around_nodes("venue", [0])
            .rows["reviews"]
        )
        == 2
    )


def test_a_sum_is_scaled_up_to_the_true_degree(library):
    """All papers are alike, so any sample of them should tell the author the same."""
    package = library[1]
    graph, layer = star(package, 50), package.Encoder(2, 2, pool="sum")
    x = {name: torch.ones(0, 2) for name in graph.slots()}
    x |= {"author": torch.ones(1, 2), "paper": torch.ones(50, 2), "writes": torch.ones(50, 2)}
    sample = Sampler(graph, 1, 4).around_nodes("author", [0])
    assert len(sample.rows["writes"]) == 4
    y = layer(sample.take(x), sample.graph)["author"]
    torch.testing.assert_close(y, layer(x, graph)["author"])


@pytest.mark.parametrize("relations", [1, 12])
def test_halo_keeps_the_true_degrees(build, relations):
    """With many relations, the generated code takes another path."""
    edges = ", ".join(f"r{i}: [hub, leaf]" for i in range(relations))
    package = build(f"nodes: [hub, leaf]\nedges: {{{edges}}}")[1]
    assert bool(package.Halo.wiring.wide) == (relations > 1)
    index = torch.stack([torch.zeros(50, dtype=torch.int64), torch.arange(50)])
    graph = package.Graph({"hub": 1, "leaf": 50}, {"r0": index})
    halo, f = package.Halo(3, steps=4), {"hub": torch.rand(1, 3), "leaf": torch.ones(50, 3)}
    sample = Sampler(graph, 1, 4).around_nodes("hub", [0])
    torch.testing.assert_close(halo(sample.take(f), sample.graph)["hub"], halo(f, graph)["hub"])
    unscaled = package.Graph(sample.graph.num_nodes, sample.graph.edge_index)
    assert not torch.allclose(halo(sample.take(f), unscaled)["hub"], halo(f, graph)["hub"])


def test_in_a_data_loader_with_a_worker(graph, library):
    halo = library[1].Halo(3, steps=2)
    f = {name: torch.rand(count, 3) for name, count in NODES.items()}
    collate = partial(Sampler(graph, 2, "all").around_nodes, "author")
    loader = DataLoader(torch.arange(30), 8, collate_fn=collate, num_workers=1)
    y = torch.cat([halo(s.take(f), s.graph)["author"][s.seeds] for s in loader])
    torch.testing.assert_close(y, halo(f, graph)["author"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: Sampler(g, 1, {"write": 2}), "did you mean 'writes'"),
        (lambda g: Sampler(g, 1, -1), "or 'all'"),
        (lambda g: Sampler(g, 1.5), "hops is 1.5"),
        (lambda g: Sampler(g, 1, times={"paper": [1.0]}), r"expected \[40\]"),
        (lambda g: Sampler(g, 1).around_nodes("venue", [-1]), "no 'venue' node -1"),
        (lambda g: Sampler(g, 1).around_nodes("venue", torch.ones(4) > 0), "whole numbers"),
        (lambda g: Sampler(g, 1).around_nodes("venue", [0], before=3), "needs times"),
        (lambda g: Sampler(g, 1).around_links("reviews", [[0], [0]]), r"expected \[3, rows\]"),
        (lambda g: Sampler(g, 1).around_links("cites", list(torch.eye(2).long())), "slots or rows"),
        (lambda g: g.from_graphs([Sampler(g, 1).around_nodes("venue", []).graph]), "no batch"),
        (lambda g: type(g)(NODES, degrees=dict.fromkeys(g.edge_types, ())), "for each slot"),
    ],
)
def test_mistakes(graph, call, message):
    with pytest.raises(ValueError, match=message):
        call(graph)
