"""A training step on a fresh batch of MUTAG's molecules, batching and Adam included."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from graphs import DATA, ROOT, package_of
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GINEConv, global_add_pool

from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.data import load_dataset

BATCH, LAYERS, WIDTH = 32, 3, 64


def molecules() -> list[Data]:
    blueprint = load_blueprint(ROOT / "schemas" / "mutag_tu.yaml")
    dataset = load_dataset(blueprint, path=DATA / "tu" / "MUTAG")
    x, bonds = (torch.tensor(csr_array(dataset.features[t]).toarray()) for t in ("atom", "bond"))
    whole = Data(x=x, edge_index=torch.tensor(dataset.edges["bond"]), edge_attr=bonds)
    graph_of, labels = torch.tensor(dataset.graph_of["atom"]), torch.tensor(dataset.target.labels)
    return [whole.subgraph(graph_of == i).update({"y": y[None]}) for i, y in enumerate(labels)]


def ours(data: Sequence[Data], *, unordered: bool) -> Callable[[], None]:
    """With one row for each bond, or else one for each of its two orders."""
    bond = f"{{nodes: [atom, atom], unordered: {str(unordered).lower()}}}"
    package = package_of(parse_blueprint(f"nodes: [atom]\nedges: {{bond: {bond}}}"))
    items = [(*package.Graph.inputs_from_pyg(one), one.y[0]) for one in data]
    widths = [{name: x.shape[1] for name, x in items[0][0].items()}] + [WIDTH] * (LAYERS - 1)
    layers = [package.EquivariantLayer(width, WIDTH) for width in widths]
    readout = package.Readout(WIDTH, 2, pool="sum")

    def loss(chosen: list[int]) -> Tensor:
        h, graph, y = package.Graph.collate([items[i] for i in chosen])
        for layer in layers:
            h = {name: x.relu() for name, x in layer(h, graph).items()}
        return F.cross_entropy(readout(h, graph), y)

    return _step([*layers, readout], loss, len(data))


def gine(data: Sequence[Data]) -> Callable[[], None]:
    """Each layer has a linear map of the bonds' features, and GIN's network of two layers."""
    widths = [data[0].num_node_features] + [WIDTH] * (LAYERS - 1)
    layers = [
        GINEConv(
            nn.Sequential(nn.Linear(width, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)),
            edge_dim=data[0].num_edge_features,
        )
        for width in widths
    ]
    head = nn.Linear(WIDTH, 2)

    def loss(chosen: list[int]) -> Tensor:
        batch = Batch.from_data_list([data[i] for i in chosen])
        h = batch.x
        for layer in layers:
            h = layer(h, batch.edge_index, batch.edge_attr).relu()
        return F.cross_entropy(head(global_add_pool(h, batch.batch)), batch.y)

    return _step([*layers, head], loss, len(data))


def _step(
    modules: list[nn.Module], loss: Callable[[list[int]], Tensor], count: int
) -> Callable[[], None]:
    optimizer = torch.optim.Adam(nn.ModuleList(modules).parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss(torch.randperm(count)[:BATCH].tolist()).backward()
        optimizer.step()

    return step
