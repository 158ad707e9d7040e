"""HALO: node states that descend an energy, with a learned matrix for each two slots of an edge."""

from dataclasses import replace
from typing import Any

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Relation
from hgcompile.compiler.architecture import Architecture, Types, ending, ends_of
from hgcompile.compiler.families.base import NODE_STATES, Family
from hgcompile.compiler.lowering import LayerSpec

STEP_STATES = 1.5
# The share of `lr` at which the matrices learn. Every step applies them again, so at the full
# rate one update can carry them past where a step of a given size descends.
COMPATIBILITY_RATE = 0.1


class Halo(Family):
    title = "HALO"
    template = "model/halo.py.j2"
    depth_key = "steps"
    plots = ("compatibility", "steps")

    def search(self) -> dict[str, tuple[Any, ...]]:
        return {"steps": (2, 4, 8, 16), "lam": (0.1, 0.3, 1.0, 3.0), "skip": (True, False)}

    def plan(self, blueprint: Blueprint) -> Architecture:
        schema, plan = blueprint.schema, ending(blueprint, self.settings)
        if edges := self._edges_with_inputs(blueprint):
            summary = "Each node's mean of the inputs of its edges."
            gather = LayerSpec("Gather", summary, edges, ends_of(schema, edges), local=True)
            plan = replace(plan, start=gather)
        return plan.starting_from(schema, (*(node.name for node in schema.nodes), *edges))

    def imports(self, plan: Architecture) -> set[str]:
        return {"Halo"}

    def hops(self, plan: Architecture) -> int:
        return self.settings.steps + (plan.start is not None)

    def states_held(self, nodes: int, edges: int) -> float:
        return nodes * (STEP_STATES * self.settings.steps + NODE_STATES)

    def optimizer_options(self, parameter: str) -> dict[str, float]:
        if "halo.compatibility." not in parameter:
            return {}
        return {"lr": COMPATIBILITY_RATE * self.settings.lr, "weight_decay": 0.0}

    def remedies(self) -> list[str]:
        if (alpha := self.settings.alpha) in (None, "safe"):
            return super().remedies()
        return [f"remove `alpha` (now {alpha:g}), so that every step descends", *super().remedies()]

    def _edges_with_inputs(self, blueprint: Blueprint) -> Types:
        """The edge types to which the blueprint gives features or labels."""
        task, data, settings = blueprint.task, blueprint.data, self.settings
        assert task is not None

        def has_inputs(edge: Relation) -> bool:
            if edge.name == task.target and task.predict != "link" and settings.feed:
                return True
            source = data.types.get(edge.name) if data else None
            has_features = bool(edge.features or (source and source.features))
            return has_features and (settings.features is None or edge.name in settings.features)

        return tuple(edge.name for edge in blueprint.schema.edges if has_inputs(edge))
