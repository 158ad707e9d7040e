"""HALO with the matrices that the blueprint gives, which spreads labels and learns nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.data import TaskSpec
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.architecture import Architecture, ending
from hgcompile.compiler.families.base import Family
from hgcompile.errors import UserError, suggest


class Fixed(Family):
    title = "HALO"
    template = "model/fixed.py.j2"
    depth_key = "steps"
    learns = False
    plots = ("compatibility", "steps")

    def defaults(self, task: TaskSpec) -> dict[str, Any]:
        return {"alpha": "safe", "prox": "none"}

    def misfits(self, schema: Schema, task: TaskSpec) -> Iterator[tuple[str, str]]:
        if self.settings.feed == 0:
            yield "feed", "fixed matrices spread the labels that are fed in; remove `feed`"
        elif task.predict == "link" or all(node.name != task.target for node in schema.nodes):
            yield "compatibility", "fixed matrices spread the labels of a node type; remove them"
        else:
            yield from (("compatibility", problem) for problem in self._widths(schema)[1])

    def plan(self, blueprint: Blueprint) -> Architecture:
        plan, chosen = ending(blueprint, self.settings), self.settings.features or ()
        nodes = (node.name for node in blueprint.schema.nodes)
        priors = tuple(name for name in nodes if name in chosen and name not in plan.outputs)
        return plan.starting_from(blueprint.schema, priors)

    def imports(self, plan: Architecture) -> set[str]:
        return {"Halo", "tensors_of"}

    def context(self, schema: Schema) -> dict[str, Any]:
        return {"channels": self._widths(schema)[0]}

    def states_held(self, nodes: int, edges: int) -> float:
        return 0

    def check_widths(self, blueprint: Blueprint, widths: Mapping[str, int]) -> None:
        assert blueprint.task is not None
        channels, _ = self._widths(blueprint.schema)
        for name, width in widths.items():
            if width != channels[name]:
                what = "labels" if name == blueprint.task.target else "features"
                raise UserError(
                    f"{blueprint.where('train', 'compatibility')}: the matrices give {name!r} "
                    f"{channels[name]} channels, but its {what} have {width}; resize the matrices"
                )

    def _widths(self, schema: Schema) -> tuple[dict[str, int], list[str]]:
        """The width that the matrices give each node type, and what is wrong with them.

        An edge type's matrix serves each pair of its slots, with a row for each channel of the
        earlier slot and a column for each channel of the later one.
        """
        matrices = self.settings.compatibility or {}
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
