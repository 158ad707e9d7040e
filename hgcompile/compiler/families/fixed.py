"""HALO with the matrices that the blueprint gives, which spreads labels and learns nothing."""

from collections.abc import Mapping
from typing import Any

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.matrices import matrix_widths
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.architecture import Architecture, ending
from hgcompile.compiler.families.base import Family
from hgcompile.errors import UserError


class Fixed(Family):
    title = "HALO"
    template = "model/fixed.py.j2"
    depth_key = "steps"
    plots = ("compatibility", "steps")

    def plan(self, blueprint: Blueprint) -> Architecture:
        plan, chosen = ending(blueprint, self.settings), self.settings.features or ()
        nodes = (node.name for node in blueprint.schema.nodes)
        priors = tuple(name for name in nodes if name in chosen and name not in plan.outputs)
        return plan.starting_from(blueprint.schema, priors)

    def imports(self, plan: Architecture) -> set[str]:
        return {"Halo", "tensors_of"}

    def context(self, schema: Schema) -> dict[str, Any]:
        return {"channels": matrix_widths(self.settings.compatibility or {}, schema)[0]}

    def states_held(self, nodes: int, edges: int) -> float:
        return 0

    def check_widths(self, blueprint: Blueprint, widths: Mapping[str, int]) -> None:
        assert blueprint.task is not None
        channels, _ = matrix_widths(self.settings.compatibility or {}, blueprint.schema)
        for name, width in widths.items():
            if width != channels[name]:
                what = "labels" if name == blueprint.task.target else "features"
                raise UserError(
                    f"{blueprint.where('train', 'compatibility')}: the matrices give {name!r} "
                    f"{channels[name]} channels, but its {what} have {width}; resize the matrices"
                )
