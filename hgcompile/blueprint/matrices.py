"""The fixed matrices of `train.compatibility`."""

from collections.abc import Mapping

from hgcompile.blueprint.schema import Schema
from hgcompile.errors import suggest

Matrix = tuple[tuple[float, ...], ...]


def matrix_widths(
    matrices: Mapping[str, Matrix], schema: Schema
) -> tuple[dict[str, int], list[str]]:
    """The width that the matrices give each node type, and what is wrong with them.

    An edge type's matrix serves each pair of its slots, with a row for each channel of the
    earlier slot and a column for each channel of the later one.
    """
    linking = {edge.name: edge for edge in schema.edges if len(edge.slots) > 1}
    problems = [
        f"{name!r} is not an edge type with two or more slots; {suggest(name, linking)}"
        for name in matrices
        if name not in linking
    ]
    widths: dict[str, int] = {}
    for name, edge in linking.items():
        matrix = matrices.get(name)
        if not matrix or not matrix[0] or any(len(row) != len(matrix[0]) for row in matrix):
            problems.append(f"{name!r} needs a matrix; write it as rows of equal length")
            continue
        claims = [(node, len(matrix)) for node in edge.slots[:-1]]
        claims += [(node, len(matrix[0])) for node in edge.slots[1:]]
        for node, width in claims:
            if widths.setdefault(node, width) != width:
                problems.append(
                    f"the matrix of {name!r} gives {node!r} {width} channels, but it "
                    f"already has {widths[node]}; rows belong to the first slot and columns "
                    "to the second"
                )
    return {node.name: widths.get(node.name, 1) for node in schema.nodes}, problems
