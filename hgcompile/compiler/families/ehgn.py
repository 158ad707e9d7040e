"""E-HGN: a stack of equivariant layers, which keeps a state for edges as well as for nodes."""

from dataclasses import replace
from typing import Any

from hgcompile.blueprint import Blueprint
from hgcompile.compiler.architecture import (
    Architecture,
    ending,
    nodes_among,
    ordered,
    spread,
    stack,
)
from hgcompile.compiler.families.base import NODE_STATES, Family
from hgcompile.compiler.lowering import LayerSpec, sources_reaching

EDGE_STATES = 2.5


class Ehgn(Family):
    title = "E-HGN"
    template = "model/ehgn.py.j2"
    depth_key = "layers"

    def search(self) -> dict[str, tuple[Any, ...]]:
        return {"layers": (1, 2, 3), "norm": ("none", "layer")}

    def plan(self, blueprint: Blueprint) -> Architecture:
        schema, settings = blueprint.schema, self.settings
        plan, local = ending(blueprint, settings), not settings.global_operators
        read = tuple(schema.types)
        if plan.unit != "graph":
            read = sources_reaching(schema, plan.outputs, local)
            summary = "The encoder: the states that the prediction is made from."
            plan = replace(plan, encoder=LayerSpec("Encode", summary, read, plan.outputs, local))
        hidden = stack(schema, "Layer", settings.layers - 1, read, local)
        inputs = hidden[0].sources if hidden else read
        plan = replace(plan, hidden=hidden, width=settings.encoder_width or 0, edge_states=True)
        if settings.edge_start == "constant" or inputs == nodes_among(schema, inputs):
            return plan.starting_from(schema, inputs)
        start = spread(schema, "Start", inputs)
        inputs = ordered(schema, *start.sources, *nodes_among(schema, inputs))
        return replace(plan, start=start).starting_from(schema, inputs, start.targets)

    def imports(self, plan: Architecture) -> set[str]:
        activated = [plan.start, *plan.hidden, plan.encoder if plan.width else None]
        return {self.settings.activation} if any(activated) else set()

    def depth_needed(self, hops: int, is_node: bool) -> int:
        settings = self.settings
        spare = settings.decoder_layers if settings.decoder == "pooled" else 0
        # Edges that start from a constant spend the first layer on reading their ends.
        delay = settings.edge_start == "constant" and is_node and hops > 0
        return hops + delay - spare

    @property
    def pools_everything(self) -> bool:
        return bool(self.settings.global_operators)

    @property
    def is_causal(self) -> bool:
        return not self.settings.common_neighbours

    def states_held(self, nodes: int, edges: int) -> float:
        return (NODE_STATES * nodes + EDGE_STATES * edges) * self.settings.layers

    def remedies(self) -> list[str]:
        return ["use `pool: mean` or `norm: layer`"] * self.settings.sums + super().remedies()
