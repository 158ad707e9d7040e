"""What a draft says of tables that hold many small graphs, such as molecules."""

from dataclasses import replace

from hgcompile.blueprint import Blueprint
from hgcompile.data.dataset import Dataset
from hgcompile.data.drafting.draft import Draft, flow
from hgcompile.data.graphs import are_small_graphs


def note_small_graphs(draft: Draft, blueprint: Blueprint, dataset: Dataset) -> None:
    """`blueprint` is the draft with its proposed task, and `dataset` what that loads."""
    if not are_small_graphs(blueprint, dataset):
        return
    assert blueprint.task is not None
    remark = f"Each {blueprint.task.target} is a graph of its own, so `train` batches whole graphs."
    for edge in blueprint.schema.edges:
        if edge.symmetric:  # One row for each bond takes half the time of two.
            draft.types[edge.name] = replace(edge, symmetric=False, unordered=((0, 1),))
    pairs = (e for e in blueprint.schema.edges if e.slots == (e.slots[0],) * 2)
    if pair := next(pairs, None):
        side = {"nodes": ["ring", *pair.slots], "unordered": [[1, 2]]}
        line = flow({**side, "cycles": {"of": pair.name, "longest": 8}})
        remark += " To let the layers see rings, add the node type `ring` and this edge type:"
        draft.example_edge = f"side: {line}"
    draft.edge_remark = remark
