"""A generated `Model` behind the training loop's interface: a `Batch` in, answers out."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.settings import fan_outs
from hgcompile.compiler.families import architecture, family_of
from hgcompile.compiler.paths import plan_paths
from hgcompile.data.dataset import Matrix
from hgcompile.errors import UserError
from hgcompile.runtime.modes import sent
from hgcompile.training.along.reading import Reader, TimedReader, UntimedReader
from hgcompile.training.sampling.causal import Causal, CausalPasses, heads_part, static_slots
from hgcompile.training.sampling.passes import Passes
from hgcompile.training.sampling.past import Reach
from hgcompile.training.sampling.streaming import Streamed, pinned
from hgcompile.training.sampling.subgraphs import Drawing, Sampled
from hgcompile.training.tasks.base import Batch, Task
from hgcompile.training.tasks.contests import outcomes
from hgcompile.training.tensors import as_tensor
from hgcompile.training.visible import Visible

CANDIDATES_AT_ONCE = 2**15
LARGEST_PASS = 2**26  # In a run on samples: the most bytes of one layer's states in a plain pass.


@dataclass(frozen=True)
class Sizes:
    """The arguments of `Model`, which come from the data."""

    in_channels: dict[str, int]
    out_channels: int
    num_embeddings: dict[str, int]


class Network(nn.Module):
    """`embedding_of` gives each of the data set's nodes its learned embedding, or -1."""

    def __init__(
        self,
        blueprint: Blueprint,
        package: ModuleType,
        sizes: Sizes,
        embedding_of: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__()
        assert blueprint.task is not None
        self.sizes = sizes
        self.embedding_of = embedding_of
        self.target = blueprint.task.target or ""
        self.pools_candidates = blueprint.train.decoder == "pooled"
        self.settings, plan = blueprint.train.for_task(blueprint.task), architecture(blueprint)
        self.family = family_of(self.settings)
        self.overlaps, self.depth = plan.overlaps, self.family.hops(plan)
        limits = fan_outs(self.settings.fan_out, [edge.name for edge in blueprint.schema.edges])
        reach = Reach(
            self.depth, limits, self.settings.hops, self.overlaps, static_slots(blueprint)
        )
        self.passes = Passes(self.target, reach)
        if self.family.is_causal:
            self.passes = CausalPasses(self.target, reach, package.Graph)
        paths = plan_paths(blueprint)
        self._reader = TimedReader if paths.trails else UntimedReader if paths.walks else None
        self.graph_class = package.Graph
        self.model: Any = package.Model(
            sizes.in_channels, sizes.out_channels, num_embeddings=sizes.num_embeddings
        )

    @staticmethod
    def start(blueprint: Blueprint, package: ModuleType, task: Task) -> "Network":
        """An untrained network that fits the task's data."""
        embedding_of = _choose_embeddings(blueprint, task)
        counts = {name: int(rows.max()) + 1 for name, rows in embedding_of.items()}
        sizes = Sizes(in_channels_of(blueprint, task), task.out_channels, counts)
        torch.default_generator.manual_seed(task.settings.seed)
        network = Network(blueprint, package, sizes, embedding_of)
        task.prepare(network.model)
        for part in network.model.inputs.parts if network.family.learns else ():
            if part.features is not None:
                part.features.damp(_mass(task, part.name))
        return network

    @property
    def along(self) -> Reader | None:
        """The reader of the model's inputs along paths, if it has any."""
        return None if self._reader is None else self._reader(self.model, self.embedding_of)

    def forward(self, batch: Batch) -> Tensor:
        """As `Model.forward`, but paths read the whole graph where the layers read pieces of it."""
        if (along := self.along) is None or not (share := along.paths.share):
            return self._from_layers(batch)
        if share == 1:
            return along.answers(batch)
        with along.aside():
            return self._from_layers(batch).lerp(along.answers(batch), share)

    def _from_layers(self, batch: Batch) -> Tensor:
        if batch.times is not None:
            none = torch.zeros(0, self.sizes.out_channels, device=self._device)
            return torch.cat([none, *map(self._from_layers, self.passes.of(batch))])
        if batch.nodes is not None and self.streams(batch.visible):
            priors = {} if self.family.learns else self._x_dict(batch.visible)
            rows = self._streamed(batch).forward({name: x.cpu() for name, x in priors.items()})
            return rows.take(as_tensor(batch.nodes)).to(self._device)
        if batch.contests:
            return outcomes(self.model.head, self.encode(batch), batch.contests)
        if batch.candidates is None and batch.links is None:
            args, keywords = self._arguments(batch)
            y: Tensor = self.model(*args, **keywords)
            return y if batch.nodes is None else y[self._tensor(batch.nodes)]
        return self.score(self.encode(batch), batch)

    def encode(self, batch: Batch) -> Mapping[str, Any]:
        if self.streams(batch.visible):
            return self._streamed(batch).encode()
        z: dict[str, Tensor] = self.model.encode(
            self._x_dict(batch.visible), self._graph(batch.visible), **self._known(batch)
        )
        return z

    def score(self, z: Mapping[str, Any], batch: Batch) -> Tensor:
        """The answers for a batch's candidates: a few at a time, where that changes nothing."""
        if batch.links is None:
            return self._score(z, batch, self.target)
        each = {name: replace(batch, candidates=index) for name, index in batch.links.items()}
        return torch.cat([self._score(z, some, name) for name, some in each.items()])

    def _score(self, z: Mapping[str, Any], batch: Batch, target: str) -> Tensor:
        assert batch.candidates is not None
        count = max(batch.candidates.shape[1], 1)
        step = count if self.training or self.pools_candidates else CANDIDATES_AT_ONCE
        scores = []
        for first in range(0, count, step):
            near, states, rows = batch, z, slice(first, first + step)
            if isinstance(batch.visible, Causal) and self.streams(batch.visible):
                near, states = heads_part(batch, rows, z, self.target, self.passes.reach)
                rows, states = slice(None), {n: x.to(self._device) for n, x in states.items()}
            elif self.streams(batch.visible):  # The head reads only the ends and their overlaps.
                near, rows = Drawing(self.overlaps).batch(batch, rows, target), slice(None)
                assert isinstance(near.visible, Sampled)
                drawn = near.visible.drawn.rows
                states = {name: z[name].take(drawn[name]).to(self._device) for name in z}
            candidates, keywords = self._candidates(near, rows)
            candidates = candidates if batch.links is None else {target: candidates}
            graph = self._graph(near.visible)
            scores.append(self.model.score(states, graph, candidates, **keywords))
        return torch.cat(scores)

    def streams(self, visible: Visible) -> bool:
        """Whether an evaluation goes block by block: the same answers, in less memory."""
        reads_all = not self.target or self.pools_candidates or self.settings.common_neighbours
        if self.training or torch.is_grad_enabled() or reads_all or isinstance(visible, Sampled):
            return False
        size = 4 * self.settings.width * sum(map(visible.count, visible.schema.types))
        is_sampled = self.settings.batch_size is not None
        return bool(size > (LARGEST_PASS if is_sampled else psutil.virtual_memory().total / 8))

    def pooling_over(self, whole: Batch) -> AbstractContextManager[None]:
        """Within this, pool-everything operators read what they pool on `whole` now."""
        if not self.family.pools_everything or whole.times is not None:
            return nullcontext()
        was_training = self.training
        with torch.no_grad():
            pooled = self.eval()._streamed(whole).pooled()
        self.train(was_training)
        return pinned(self.model, pooled)

    def arguments(self, batch: Batch) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What to call the model itself with."""
        placed = batch if batch.times is None else self.passes.single(batch)
        args, keywords = self._arguments(placed)
        return args, keywords | (self.along.keywords(batch, placed) if self.along else {})

    def _arguments(self, batch: Batch) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args = (self._x_dict(batch.visible), self._graph(batch.visible))
        if batch.links is not None:
            links = {name: self._tensor(index) for name, index in batch.links.items()}
            return (*args, links), self._known(batch)
        if batch.candidates is None:
            return args, self._known(batch)
        candidates, keywords = self._candidates(batch, slice(None))
        return (*args, candidates), self._known(batch) | keywords

    def _graph(self, visible: Visible) -> Any:
        key = (self.graph_class, self._device)
        if key not in visible.cache:
            visible.cache[key] = graph_of(visible, self.graph_class, self._device)
        return visible.cache[key]

    def _x_dict(self, visible: Visible) -> dict[str, Any]:
        x_dict = {}
        for name in self.sizes.in_channels:
            cache = visible.node_cache if name in visible.num_nodes else visible.cache
            key = (name, self.graph_class, self._device)
            if key not in cache:
                cache[key] = self._features(visible.features(name))
            x_dict[name] = cache[key]
        return x_dict

    def _streamed(self, batch: Batch) -> Streamed:
        known = self._known(batch, on_host=True)
        return Streamed(self.model, self.graph_class, batch.visible, as_tensor, known)

    def _known(self, batch: Batch, on_host: bool = False) -> dict[str, Any]:
        known: dict[str, Any] = {}
        tensor = as_tensor if on_host else self._tensor
        if batch.labels is not None:
            known["labels"] = tensor(batch.labels)
        if self.embedding_of:
            known["ids"] = {
                name: tensor(rows[batch.visible.rows(name)])
                for name, rows in self.embedding_of.items()
            }
        return known

    def _candidates(self, batch: Batch, rows: slice) -> tuple[Any, dict[str, Any]]:
        assert batch.candidates is not None
        index = batch.candidates[:, rows]
        if self.pools_candidates:
            return graph_of(batch.visible, self.graph_class, self._device, {self.target: index}), {}
        if batch.features is None or self.target not in self.sizes.in_channels:
            return self._tensor(index), {}
        return self._tensor(index), {"features": self._features(batch.features[rows])}

    def _features(self, matrix: Matrix) -> Any:
        return _all_sent(self.model.prepare(as_tensor(matrix)), self._device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return sent(as_tensor(array), self._device)

    @property
    def _device(self) -> torch.device:
        device: torch.device = next(self.model.parameters(), torch.empty(0)).device
        return device


def _all_sent(x: Any, device: torch.device) -> Any:
    """A tensor, or the tensors of `SparseRows`."""
    if not isinstance(x, tuple):
        return None if x is None else sent(x, device)
    parts = [_all_sent(part, device) for part in x]
    return x._make(parts) if hasattr(x, "_make") else tuple(parts)


def graph_of(
    visible: Visible,
    graph_class: Any,
    device: torch.device | str = "cpu",
    replaced: Mapping[str, np.ndarray] | None = None,
) -> Any:
    if isinstance(visible, Causal):
        return visible.graph.to(device)
    edges = {name: as_tensor(i) for name, i in {**visible.edge_index, **(replaced or {})}.items()}
    batch = {name: as_tensor(graph) for name, graph in (visible.batch or {}).items()} or None
    options: dict[str, Any] = {"batch": batch, "num_graphs": visible.num_graphs}
    if isinstance(visible, Sampled):
        options["degrees"] = visible.drawn.degrees
    graph = graph_class(visible.num_nodes, edges, **options)
    return graph.to(device)


def in_channels_of(blueprint: Blueprint, task: Task) -> dict[str, int]:
    """The feature widths that the model reads. Raises if the settings do not fit the data."""
    chosen, features = task.settings.features, task.dataset.features
    for name in chosen or ():
        if name not in features:
            where = blueprint.where("train", "features")
            raise UserError(
                f"{where}: the data gives {name!r} no features; remove it from the list"
            )
    plan = architecture(blueprint)
    read = {*plan.inputs, *plan.optional, *plan_paths(blueprint).types}
    if task.reads_own_features:
        read.add(task.name)
    wanted = [name for name in task.schema.types if chosen is None or name in chosen]
    widths = {name: features[name].shape[1] for name in wanted if name in read and name in features}
    family_of(task.settings).check_widths(blueprint, {**widths, task.name: task.out_channels})
    return widths


def _mass(task: Task, name: str) -> float:
    """The mean absolute sum of a type's feature rows, from an even sample of those of training."""
    rows = task.training_rows(name)
    rows = rows[:: len(rows) // 10_000 + 1]
    return float(abs(task.dataset.features[name][rows]).sum()) / max(len(rows), 1)


def _choose_embeddings(blueprint: Blueprint, task: Task) -> dict[str, np.ndarray]:
    """Only a node that is in enough training rows can learn more than noise about itself."""
    settings, plan, visible = task.settings, architecture(blueprint), task.training_graph()
    if plan.unit == "graph" or not family_of(settings).learns:
        return {}
    names = settings.embeddings
    if names is None:
        featured = in_channels_of(blueprint, task)
        names = tuple(name for name in visible.num_nodes if name not in featured)
        if plan.unit == "tuple":
            names += tuple(n for edge in task.spec.targets for n in task.schema.types[edge].slots)
        names = tuple(name for name in names if name != task.name)

    degrees = {name: np.zeros(count, np.int64) for name, count in visible.num_nodes.items()}
    for edge, index in visible.edge_index.items():
        for name, nodes in zip(task.schema.types[edge].slots, index, strict=True):
            degrees[name] += np.bincount(nodes, minlength=len(degrees[name]))
    embedding_of = {}
    for name, degree in degrees.items():
        chosen = visible.rows(name)[degree >= (settings.embedding_degree or 0)]
        if name in names and name in plan.inputs and len(chosen):
            embedding_of[name] = np.full(len(task.dataset.ids[name]), -1)
            embedding_of[name][chosen] = np.arange(len(chosen))
    return embedding_of
