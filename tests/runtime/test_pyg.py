"""`Graph.from_pyg` on real PyG objects."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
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
    data, triple = shop(), ("item", "sold_to", "user")
    data[triple].edge_index = torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match=r"sold_to.*neither an edge type.*names="):
        graph_class.from_pyg(data)
    graph = graph_class.from_pyg(data, names={triple: None})
    assert rows(graph) == rows(graph_class.from_pyg(shop()))
    assert rows(graph_class.from_pyg(data, names={triple: "buys"}))["buys"] == [
        [1, 0, 1],
        [2, 1, 0],
    ]


@pytest.mark.parametrize("numbered", [False, True])
def test_a_sampled_reverse_is_flipped_and_merged_with_its_features(graph_class, numbered):
    """The whole graph has a repeated row, and each direction drew a part of it."""
    index, attr = torch.tensor([[1, 0, 0, 0, 1], [2, 1, 1, 0, 0]]), torch.tensor([5, 6, 6, 7, 8.0])
    data = shop()
    for triple, drawn in {"buys": [1, 0], ("item", "rev_buys", "user"): [4, 2, 1, 0]}.items():
        store = data[triple]
        store.edge_index = index[:, drawn] if triple == "buys" else index[:, drawn].flip(0)
        store.edge_attr = attr[drawn]
        if numbered:
            store.e_id = torch.tensor(drawn)
    x_dict, graph = graph_class.inputs_from_pyg(data)
    assert rows(graph)["buys"] == [[0, 1, 1, 0], [1, 2, 0, 1]]
    assert x_dict["buys"].tolist() == [[6], [5], [8], [6]]
    shapes = {name: list(x.shape) for name, x in x_dict.items()}
    assert (shapes["user"], shapes["item"], shapes["user_likes_item"]) == ([2, 1], [3, 0], [1, 0])


def test_plain_data_and_its_batches_equal_collated_graphs(build):
    graph_class = build("nodes: [atom]\nedges: {bond: [atom, atom], angle: [atom, atom, atom]}")[
        1
    ].Graph
    path = Data(torch.eye(3), torch.tensor([[0, 1], [1, 2]]), torch.tensor([[1.0], [2.0]]))
    path.angle_index = torch.tensor([[0], [1], [2]])
    items = [(*graph_class.inputs_from_pyg(path), label) for label in (0, 1)]
    x_dict, graph, labels = graph_class.collate(items)
    assert rows(graph) == {"bond": [[0, 1, 3, 4], [1, 2, 4, 5]], "angle": [[0, 3], [1, 4], [2, 5]]}
    assert labels.tolist() == [0, 1] and x_dict["angle"].shape == (2, 0)
    their_x, theirs = graph_class.inputs_from_pyg(Batch.from_data_list([path, path]))
    torch.testing.assert_close((their_x, theirs.tensors()), (x_dict, graph.tensors()))
    assert rows(graph_class.from_pyg(path, names={"edge_index": None}))["bond"] == [[], []]


def test_plain_data_needs_a_schema_with_one_node_type(graph_class):
    with pytest.raises(ValueError, match="a Data has one node type"):
        graph_class.from_pyg(Data(num_nodes=1))


def test_an_edge_index_object_is_taken_as_its_tensor(build):
    package = build(SHOP)[1]
    index = EdgeIndex([[0, 1], [1, 2]], sparse_size=(2, 3), sort_order="row")
    data = shop()
    data["buys"].edge_index = index
    x_dict, graph = package.Graph.inputs_from_pyg(ToUndirected()(data))
    direct = package.Graph(graph.num_nodes, {**graph.edge_index, "buys": index})
    layer = package.Encoder({name: x.shape[1] for name, x in x_dict.items()}, 2)
    torch.testing.assert_close(layer(x_dict, direct), layer(x_dict, graph))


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


MOLECULE = """
nodes: [atom]
edges:
  bond: {nodes: [atom, atom], unordered: true}
  angle: {nodes: [atom, atom, atom], unordered: [[0, 2]]}
"""
BONDS = torch.tensor([[0, 1, 0, 2], [1, 0, 2, 0]])


def test_the_numbers_of_sampled_edges_belong_to_edge_index_alone(build):
    angles = torch.tensor([[1, 0], [0, 1], [2, 2]])
    data = Data(torch.eye(3), BONDS[:, :1].numpy(), e_id=torch.tensor([7]), angle_index=angles)
    assert rows(build(MOLECULE)[1].Graph.from_pyg(data)) == {
        "bond": [[0], [1]],
        "angle": angles.tolist(),
    }


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"adj_t": torch.eye(3).to_sparse()}, "a sparse adjacency matrix and no edge_index"),
        ({"angle_index": BONDS}, r"angle_index has shape \[2, 4\]; expected \[3, rows\]"),
        ({"edge_index": BONDS / 2}, "data.edge_index has dtype torch.float32"),
        ({"edge_index": BONDS, "edge_attr": torch.ones(3)}, "'bond' has 4 rows and 3 of edge_attr"),
    ],
)
def test_plain_data_that_does_not_fit_is_named(build, attributes, message):
    with pytest.raises(ValueError, match=message):
        build(MOLECULE)[1].Graph.from_pyg(Data(torch.eye(3), **attributes))


@pytest.mark.parametrize(
    "attributes", [{}, {"edge_index": BONDS[:, :0], "edge_attr": torch.ones(0)}]
)
def test_a_graph_that_lacks_a_type_with_features_runs_alone_and_in_a_batch(build, attributes):
    package = build(MOLECULE)[1]
    ion = package.Graph.inputs_from_pyg(Data(torch.ones(1, 3), **attributes))
    water = package.Graph.inputs_from_pyg(Data(torch.eye(3), BONDS, torch.ones(4, 2)))
    readout = package.Readout({"atom": 3, "bond": 2, "angle": 0}, 2)
    each = torch.cat([readout(*ion), readout(*water)])
    torch.testing.assert_close(readout(*package.Graph.collate([ion, water])), each)


def test_items_that_cannot_be_collated_are_named(build):
    graph_class = build(MOLECULE)[1].Graph
    one, other = (graph_class.inputs_from_pyg(Data(torch.eye(size))) for size in (2, 3))
    with pytest.raises(ValueError, match=r"x_dict\['atom'\] has shape \[2, 2\] in one item"):
        graph_class.collate([one, other])
    with pytest.raises(ValueError, match=r"takes items \(x_dict, graph"):
        graph_class.collate([one[::-1]])
