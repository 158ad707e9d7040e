"""The sampler for users' own training loops."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, isnan, nextafter
from typing import Any

import torch
from torch import Tensor

from hgcompile.blueprint.settings import FAN_OUT, Limit, fan_outs
from hgcompile.runtime.checks import check_names
from hgcompile.runtime.swaps import orders
from hgcompile.training.context.sampler import Drawn, Neighbours, Reach


@dataclass(frozen=True)
class Sample:
    """A neighbourhood. Its `graph` knows each node's degrees in the whole graph."""

    graph: Any
    rows: dict[str, Tensor]  # For every type: the number in the whole graph of each row here.
    seeds: Tensor  # The nodes or candidates that were asked for, as numbered in `graph`.

    def take(self, x_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The sample's rows of values that the whole graph has, such as its features."""
        return {name: x.index_select(0, self.rows[name].to(x.device)) for name, x in x_dict.items()}


class Sampler:
    """Draws neighbourhoods from a generated package's `Graph`, with torch's random generator.

    Args:
        graph: the whole graph.
        hops: how far a sample reaches. A model needs one hop for each layer or HALO step.
        fan_out: the most rows that a node draws for each slot that it fills, or `"all"`; or that
            for some edge types, by name.
        times: for some node or edge types, each row's time, to use with `before`. An edge is never
            earlier than its ends, and a row whose time is NaN has always been there. The default
            is the graph's own. A sample of a graph with times has them too, and no degrees.
    """

    def __init__(
        self,
        graph: Any,
        hops: int,
        fan_out: Limit | Mapping[str, Limit] = FAN_OUT,
        *,
        times: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(fan_out, Mapping):
            check_names("fan_out", fan_out, needed=(), known=graph.edge_types)
        for limit in fan_out.values() if isinstance(fan_out, Mapping) else [fan_out]:
            if limit != "all" and not _is_count(limit):
                raise ValueError(f"fan_out has {limit!r}; give a whole number from 0, or 'all'")
        if not _is_count(hops):
            raise ValueError(f"hops is {hops!r}; give a whole number from 0")
        self._reach = Reach(hops, fan_outs(fan_out, graph.edge_types))
        if times and graph.derived:
            raise ValueError("derived rows would come from later ones; give `times` to the graph")
        self._graph_class = getattr(graph, "part_class", type(graph))
        self._num_nodes, self._derived = dict(graph.num_nodes), graph.derived
        self._batch = {name: graph_of.cpu() for name, graph_of in graph.batch.items()}
        self._times = {name: time.cpu() for name, time in graph.times.items()}
        times = times or self._times
        self._num_graphs, self._is_timed = graph.num_graphs, bool(times)
        edge_index = {edge: index.cpu() for edge, index in graph.edge_index.items()}
        edge_times = times and self._graph_class(self._num_nodes, edge_index, times=times).times
        self._unordered = graph.unordered
        self._neighbours = Neighbours(
            graph.edge_types, self._num_nodes, edge_index, edge_times, self._unordered
        )

    def around_nodes(self, node_type: str, nodes: Any, *, before: float | None = None) -> Sample:
        """The neighbourhood of some nodes of one type, as it was before a time."""
        check_names("node_type", [node_type], needed=(), known=self._num_nodes)
        nodes = self._checked(node_type, _stacked(nodes))
        drawn = self._draw([(node_type, nodes)], {}, before)
        return self._sample(drawn, torch.searchsorted(drawn.rows[node_type], nodes))

    def around_links(self, edge: str, candidates: Any, *, before: float | None = None) -> Sample:
        """The neighbourhood of candidate links, `[slots, candidates]`, without those links.

        Every copy of a candidate is hidden, in every order if the type is unordered, and so is
        the reverse of a pair whose slots have one type.
        """
        check_names("edge", [edge], needed=(), known=self._neighbours.edge_types)
        for name in (name for name, pattern in self._derived.items() if edge in pattern.sources):
            raise ValueError(
                f"the rows of {name!r} would show the hidden links of {edge!r}; make a Graph "
                "without the candidates, and use around_nodes"
            )
        if isinstance(candidates, list | tuple) and any(isinstance(c, Tensor) for c in candidates):
            raise ValueError(
                "candidates is a list of tensors, which could be slots or rows; give one tensor, "
                "such as torch.stack(rows, dim=1)"
            )
        slots, candidates = self._neighbours.edge_types[edge], _stacked(candidates)
        if candidates.dim() != 2 or len(candidates) != len(slots):
            raise ValueError(
                f"candidates has shape {list(candidates.shape)}; expected "
                f"[{len(slots)}, rows], one line for each of the slots {list(slots)}"
            )
        seeds = [(n, self._checked(n, ends)) for n, ends in zip(slots, candidates, strict=True)]
        links = torch.stack([ends for _, ends in seeds])
        is_pair = len(slots) == 2 and slots[0] == slots[1]
        groups = ((0, 1),) if is_pair else self._unordered.get(edge, ())
        links = torch.cat([links[list(order)] for order in orders(len(slots), groups)], dim=1)
        link, rows = self._neighbours.sharing(edge, range(len(slots)), links)
        hidden = rows[
            (self._neighbours.edge_index[edge][:, rows] == links[:, link]).all(0)
        ].unique()
        drawn = self._draw(seeds, {edge: hidden}, before)
        local = [torch.searchsorted(drawn.rows[name], ends) for name, ends in seeds]
        return self._sample(drawn, torch.stack(local))

    def _draw(
        self, seeds: list[tuple[str, Tensor]], hidden: Mapping[str, Tensor], before: float | None
    ) -> Drawn:
        if before is not None and not self._is_timed:
            raise ValueError("`before` needs times; give the sampler `times`")
        if before is not None and isnan(before := float(before)):
            raise ValueError("before is NaN; give a time, or None")
        until = (
            None if before is None else torch.tensor([nextafter(before, -inf)], dtype=torch.float64)
        )
        generator = torch.default_generator
        return self._neighbours.draw(seeds, self._reach, until, generator=generator, hidden=hidden)

    def _sample(self, drawn: Drawn, seeds: Tensor) -> Sample:
        times = {name: time[drawn.rows[name]] for name, time in self._times.items()}
        graph = self._graph_class(
            {name: len(drawn.rows[name]) for name in self._num_nodes},
            drawn.edge_index,
            batch={name: graph_of[drawn.rows[name]] for name, graph_of in self._batch.items()},
            num_graphs=self._num_graphs,
            **({"times": times} if times else {"degrees": drawn.degrees}),
        )
        return Sample(graph, drawn.rows, seeds)

    def _checked(self, node_type: str, nodes: Tensor) -> Tensor:
        if nodes.dim() != 1 or (
            len(nodes) and (nodes.is_floating_point() or nodes.dtype == torch.bool)
        ):
            raise ValueError(
                f"the {node_type!r} nodes have shape {list(nodes.shape)} and dtype {nodes.dtype}; "
                "give a list of whole numbers"
            )
        count = self._num_nodes[node_type]
        if len(outside := nodes[(nodes < 0) | (nodes >= count)]):
            raise ValueError(f"there is no {node_type!r} node {int(outside[0])}; there are {count}")
        return nodes.long().contiguous()


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0


def _stacked(given: Any) -> Tensor:
    """A `DataLoader` hands over a list of tensors."""
    if isinstance(given, list | tuple) and given and isinstance(given[0], Tensor):
        return torch.stack(given).cpu()
    return torch.as_tensor(given).cpu()
