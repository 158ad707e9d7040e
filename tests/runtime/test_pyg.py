"""`Graph.from_pyg` on real PyG objects."""

import pytest
import torch
from torch_geometric.data import Batch, HeteroData
from torch_geometric.transforms import ToUndirected

SHOP = """
nodes: [user, item, shop]
edges: {buys: [user, item], user_likes_item: [user, item], user_likes_shop: [user, shop]}
"""


@pytest.fixture
def graph_class(build):
    return build(SHOP)[1].Graph


def shop():
    data = HeteroData()
    data["user"].x, data["item"].num_nodes, data["shop"].num_nodes = torch.zeros(2, 1), 3, 1
    data["user", "buys", "item"].edge_index = torch.tensor([[1, 0], [2, 1]])
    data["user", "likes", "item"].edge_index = torch.tensor([[0], [0]])
    data["user", "likes", "shop"].edge_index = torch.tensor([[1], [0]])
    return data


def rows(graph):
    return {name: index.tolist() for name, index in graph.edge_index.items()}


def test_stored_reverses_are_left_out_and_a_shared_name_is_split(graph_class):
    graph = graph_class.from_pyg(ToUndirected()(shop()))
    assert graph.num_nodes == {"user": 2, "item": 3, "shop": 1}
    assert rows(graph) == {
        "buys": [[1, 0], [2, 1]],
        "user_likes_item": [[0], [0]],
        "user_likes_shop": [[1], [0]],
    }


def test_a_batch_equals_our_own(graph_class):
    ours = graph_class.from_graphs([graph_class.from_pyg(shop())] * 2)
    theirs = graph_class.from_pyg(Batch.from_data_list([shop(), shop()]))
    torch.testing.assert_close(theirs.tensors(), ours.tensors())


def test_a_relation_that_is_no_exact_reverse_is_named_until_it_is_mapped(graph_class):
    data = shop()
    data["item", "rev_buys", "user"].edge_index = torch.tensor([[2], [1]])
    with pytest.raises(ValueError, match=r"rev_buys.*neither an edge type.*names="):
        graph_class.from_pyg(data)
    graph = graph_class.from_pyg(data, names={("item", "rev_buys", "user"): None})
    assert rows(graph) == rows(graph_class.from_pyg(shop()))


def test_an_unnamed_relation_takes_the_one_edge_type_that_fits(graph_class):
    data = HeteroData()
    data["user"].num_nodes, data["shop"].num_nodes = 2, 1
    data["shop", "user"].edge_index = torch.tensor([[0], [1]])
    data["user", "shop"].edge_index = torch.tensor([[1], [0]])
    assert rows(graph_class.from_pyg(data))["user_likes_shop"] == [[1], [0]]


def test_mirrored_rows_with_attributes_of_their_own_are_no_reverse(graph_class):
    data = shop()
    data["buys"].edge_attr = torch.tensor([[1.0], [2.0]])
    data = ToUndirected()(data)
    assert rows(graph_class.from_pyg(data)) == rows(graph_class.from_pyg(shop()))
    data["rev_buys"].edge_attr = torch.tensor([[2.0], [1.0]])
    with pytest.raises(ValueError, match="rev_buys"):
        graph_class.from_pyg(data)


def test_a_node_type_is_left_out_with_its_relations(graph_class):
    data = shop()
    data["term"].num_nodes = 1
    data["item", "has", "term"].edge_index = torch.tensor([[0], [0]])
    with pytest.raises(ValueError, match=r"node type 'term'.*names="):
        graph_class.from_pyg(data)
    assert graph_class.from_pyg(data, names={"term": None}).num_nodes["item"] == 3
