"""A graph that finds the rows of its derived types when it is made."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ...modes import lasting
from ...patterns import SHORTEST_CYCLE, Cycles, Match, Pattern
from ..as_of import time_tensors
from ..base import BaseGraph
from ..keying import Keyer, is_timed
from .cycles import find_cycles
from .joins import Join


class DerivingGraph(BaseGraph):
    """Beside its rows, `tally:<type>` has each row's number of matches, or each ring's length."""

    derived: ClassVar[Mapping[str, Pattern]]  # Each type comes after those that it is found from.
    max_derived_rows: ClassVar[int] = 20_000_000  # Partial matches count too.

    def __init__(
        self,
        num_nodes: Mapping[str, int],
        edge_index: Mapping[str, Any] | None = None,
        *,
        batch: Mapping[str, Any] | None = None,
        num_graphs: int | None = None,
        degrees: Mapping[str, Sequence[Any]] | None = None,
        times: Mapping[str, Any] | None = None,
    ) -> None:
        given = {"num_nodes": num_nodes, "edge_index": edge_index, "batch": batch, "times": times}
        self._check(given, is_sample=degrees is not None)
        rings = [name for name in self.node_types if name in self.derived]
        super().__init__(
            {**num_nodes, **dict.fromkeys(rings, 0)},
            edge_index,
            batch=None if batch is None else {**batch, **{name: [] for name in rings}},
            num_graphs=num_graphs,
            times=times,
        )
        self._derive()

    def derived_features(self, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        """`[rows, channels]` for every derived type, to add to `x_dict`.

        A `match` has the logarithm of each row's number of matches, or with `times` no channel.
        A ring has its length as one-hot, from 3 to `longest`, and its sides have no channel.
        """
        return self.features_of(self._tensors, dtype or torch.get_default_dtype())

    @classmethod
    def features_of(cls, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
        """`derived_features()`, from a graph's flat tensors."""
        features = {}
        for name, pattern in cls.derived.items():
            tally = tensors.get(f"tally:{name}")
            if tally is None:
                rows = tensors[f"edges:{name}"]
                features[name] = rows.new_zeros(rows.shape[1], 0, dtype=dtype)
            elif isinstance(pattern, Match):
                features[name] = tally.float().log().to(dtype)[:, None]
            else:
                lengths = torch.arange(SHORTEST_CYCLE, pattern.longest + 1, device=tally.device)
                features[name] = (tally[:, None] == lengths).to(dtype)
        return features

    @classmethod
    def from_graphs(cls, graphs: Sequence[Self]) -> Self:
        """A batch, which lays out each type's rows graph after graph. It finds none anew."""
        joined = super().from_graphs(graphs)
        with lasting():
            for key in (f"tally:{name}" for name in cls.derived):
                if key in graphs[0]._tensors and not is_timed(joined._tensors):
                    joined._tensors[key] = torch.cat([graph._tensors[key] for graph in graphs])
        return joined

    def _check(self, given: Mapping[str, Mapping[str, Any] | None], is_sample: bool) -> None:
        for what, entries in given.items():
            for name in self.derived.keys() & (entries or {}).keys():
                raise ValueError(
                    f"{what} has {name!r}, a derived type, which the graph finds; leave it out"
                )
        if is_sample:
            raise ValueError(
                f"a sample lacks some matches of {next(iter(self.derived))!r}, and `degrees` "
                "cannot say which; give whole graphs, without `degrees`"
            )
        for name, pattern in self.derived.items():
            if given["times"] and isinstance(pattern, Cycles):
                raise ValueError(
                    f"a later row can be a chord that ends a cycle, so {name!r} cannot be causal; "
                    "give the graph as it stood at one time, without `times`"
                )

    def _derive(self) -> None:
        tensors, limit = self._tensors, self.max_derived_rows
        keyer = Keyer(self.slots(), tensors)
        with lasting():
            for name, pattern in self.derived.items():
                if isinstance(pattern, Match):
                    found = Join(name, pattern, self.unordered.get(name, ()), keyer).run(limit)
                    tensors[f"edges:{name}"] = found.rows
                    tensors.pop(f"times:{name}", None)
                    if not keyer.is_timed:  # A count would tell of later matches.
                        tensors[f"tally:{name}"] = found.counts
                    elif found.times is not None:
                        tensors[f"times:{name}"] = found.times
                elif name in self.edge_types:
                    ring, rings = self.edge_types[name][0], find_cycles(name, pattern, keyer, limit)
                    tensors[f"batch:{ring}"], tensors[f"tally:{ring}"] = rings.graph, rings.lengths
                    tensors[f"edges:{name}"] = rings.sides
            if keyer.is_timed:
                tensors |= time_tensors(keyer, self.times)
