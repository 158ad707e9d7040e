"""The rank of each pair's operators, measured on the generated layer.

An operator's entry for a source row and a target row depends only on which of their slots hold one
node. So one tiny graph for each such pattern, its witness, shows as much as a complete graph would.
A layer that sends each operator to a channel of its own then gives the pair's whole matrix, with a
row for each witness and a column for each operator. The signatures fix every entry of it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, product
from types import ModuleType

import torch
from torch import Tensor

from hgcompile.audit.findings import operator_name
from hgcompile.audit.reference import OperatorKey, on_diagonal, readings
from hgcompile.audit.samples import Sample
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.operators import Operator, Pair

WITNESSES_PER_PASS = 256


class Matrices:
    def __init__(self, package: ModuleType, schema: Schema, pairs: Sequence[Pair]) -> None:
        self.package = package
        self.schema = schema
        self.pairs = [pair for pair in pairs if pair.operators]

    def rank_faults(self) -> Iterator[str]:
        for pair, matrix in zip(self.pairs, self._measured, strict=True):
            rank, count = int(torch.linalg.matrix_rank(matrix)), len(pair.operators)
            if rank == count:
                continue
            # The last singular vector mixes the columns to 0: its entries name those involved.
            weights = torch.linalg.svd(matrix).Vh[-1].abs()
            involved = [op for op, w in zip(pair.operators, weights, strict=True) if w > 1e-6]
            absent = [op for op, c in zip(pair.operators, matrix.T, strict=True) if not c.any()]
            others = ", ".join(operator.signature for operator in involved[1:5])
            problem = "computes nothing" if absent else f"is not independent of {others}"
            name = operator_name(_key((absent or involved)[0]))
            yield f"{name}: {problem}, so the pair has rank {rank}, not {count}"

    def entry_faults(self) -> Iterator[str]:
        for pair, matrix in zip(self.pairs, self._measured, strict=True):
            letters = [operator.signature.replace("->", "") for operator in pair.operators]
            witnesses = torch.tensor([list(map(ord, word)) for word in letters]).T
            for operator, column in zip(pair.operators, matrix.T, strict=True):
                fits = [on_diagonal(word, witnesses) for word in self._ways(operator)]
                expected = torch.stack(fits).sum(0).double()
                if wrong := (~torch.isclose(column, expected)).nonzero().flatten().tolist():
                    yield (
                        f"{operator_name(_key(operator))}: gives {column[wrong[0]]:g}, not "
                        f"{expected[wrong[0]]:g}, for a 1 on rows whose nodes form the pattern "
                        f"{pair.operators[wrong[0]].signature}"
                    )

    def _ways(self, operator: Operator) -> list[str]:
        """The letters of both sides, in each way to read a source row and a target row."""
        left, right = operator.signature.split("->")
        if operator.is_identity:
            return [left + right]
        orders = Sample(self.schema, {}, {}).orders
        lefts = readings(left, right, orders(operator.source))
        return list(map("".join, product(lefts, readings(right, left, orders(operator.target)))))

    @cached_property
    def _measured(self) -> list[Tensor]:
        channels = dict.fromkeys(self.schema.types, 1)
        for pair in self.pairs:
            channels[pair.target.name] = max(channels[pair.target.name], len(pair.operators))
        layer = self.package.EquivariantLayer(1, channels, pool="sum", bias=False).double()
        state = {key: weight.zero_() for key, weight in layer.operator_state().items()}
        for pair in self.pairs:
            for channel, operator in enumerate(pair.operators):
                if _key(operator) in state:
                    state[_key(operator)][0, channel] = 1
        layer.load_operator_state(state)

        operators = [operator for pair in self.pairs for operator in pair.operators]
        rows: list[Tensor] = []
        for start in range(0, len(operators), WITNESSES_PER_PASS):
            chunk = operators[start : start + WITNESSES_PER_PASS]
            sample, x, target_rows = _witnesses(self.schema, chunk)
            with torch.no_grad():
                y = layer(x, sample.graph(self.package))
            rows += [y[op.target][row].clone() for op, row in zip(chunk, target_rows, strict=True)]
        groups = groupby(zip(operators, rows, strict=True), key=lambda both: _key(both[0])[:2])
        stacks = (torch.stack([row for _, row in group]) for _, group in groups)
        return [stack[:, : len(stack)] for stack in stacks]


def _key(operator: Operator) -> OperatorKey:
    return operator.source, operator.target, operator.signature


def _witnesses(
    schema: Schema, operators: Sequence[Operator]
) -> tuple[Sample, dict[str, Tensor], list[int]]:
    """A batch with a graph for each signature: a node for each letter, a 1 on the source row, and
    a target row. Returns the batch, its inputs, and where the target rows are."""
    batch: dict[str, list[int]] = {node.name: [] for node in schema.nodes}
    edges: dict[str, list[list[int]]] = {edge.name: [] for edge in schema.edges}
    ones = []
    target_rows = []
    for graph, operator in enumerate(operators):
        left, right = operator.signature.split("->")
        nodes: dict[str, int] = {}
        row_of = {}
        for name, letters in dict.fromkeys([(operator.source, left), (operator.target, right)]):
            for letter, node_type in zip(letters, schema.types[name].slots, strict=True):
                if letter not in nodes:
                    nodes[letter] = len(batch[node_type])
                    batch[node_type].append(graph)
            if name in edges:
                edges[name].append([nodes[letter] for letter in letters])
            row_of[name, letters] = len(edges[name]) - 1 if name in edges else nodes[letters]
        ones.append((operator.source, row_of[operator.source, left]))
        target_rows.append(row_of[operator.target, right])

    edge_index = {
        name: torch.tensor(rows, dtype=torch.int64).view(-1, len(schema.types[name].slots)).T
        for name, rows in edges.items()
    }
    graph_of = {name: torch.tensor(graphs, dtype=torch.int64) for name, graphs in batch.items()}
    sample = Sample(schema, edge_index, graph_of, len(operators))
    x = {name: value.zero_() for name, value in sample.features(1).items()}
    for name, row in ones:
        x[name][row] = 1
    return sample, x, target_rows
