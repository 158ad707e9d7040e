"""The source of `Model`, the whole network for a blueprint's task."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from textwrap import wrap
from typing import Any, NamedTuple

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.settings import fixed_widths
from hgcompile.compiler.architecture import architecture
from hgcompile.compiler.lowering import LayerSpec
from hgcompile.compiler.naming import Names, literal
from hgcompile.compiler.templating import render_template, runtime_files

COLUMNS, BODY = 100, 8  # The width of a line, and the indent of a method's body.

ACTIVATIONS = {"relu": "ReLU", "leaky_relu": "LeakyReLU", "gelu": "GELU", "tanh": "Tanh"}
NORMS = {"layer": ["nn.LayerNorm"], "batch": ["RowNorm"], "none": []}
ANSWERS = {
    "class": ("a class", "a logit for each class"),
    "multilabel": ("a set of labels", "a logit for each label"),
    "number": ("a number", "the number, in its own units"),
    "link": ("a score", "the logit that the link is true"),
}


class Keyword(NamedTuple):
    name: str
    type: str
    meaning: str

    @property
    def passed(self) -> str:
        return f", {self.name}={self.name}"


LABELS = Keyword(
    "labels",
    "Tensor",
    "has each target row's label (a class one-hot) and a last column: 1 if known",
)
VOTED_LABELS = LABELS._replace(
    meaning="has each node's label, its neighbours' vote less the mean label, and 1 if known"
)
IDS = Keyword("ids", "Mapping[str, Tensor]", "has each node's embedding, or -1. Default: 0, 1, 2")
FEATURES = Keyword("features", "Features", "has the candidates' own features")


def model_layers(blueprint: Blueprint) -> tuple[LayerSpec, ...]:
    """The layer classes that the model needs besides those of every package."""
    return tuple(s for s in architecture(blueprint).layers if not _is_complete(s, blueprint))


def model_files(blueprint: Blueprint, names: Names) -> dict[str, str]:
    writer = Writer(blueprint, names)
    source = writer.trained() if blueprint.train.compatibility is None else writer.fixed()
    return {"model.py": source, **runtime_files("model")}


class Writer:
    """Collects the statements of `__init__` and of the passes, stage by stage."""

    def __init__(self, blueprint: Blueprint, names: Names) -> None:
        assert blueprint.task is not None
        self.blueprint, self.names, self.task = blueprint, names, blueprint.task
        self.settings = blueprint.train.for_task(self.task)
        self.plan = architecture(blueprint)
        self.activation = f"nn.{ACTIVATIONS[self.settings.activation]}"
        self.is_number = self.task.predict == "number"
        self.feeds = bool(self.settings.feed) and self.task.predict != "link"
        self.votes = self.settings.votes(blueprint.schema, self.task)
        self.constants: list[tuple[str, str]] = []
        self.parts: list[str] = []

    def trained(self) -> str:
        settings, plan = self.settings, self.plan
        first = self._inputs()
        encode = [first, *(self._halo() if settings.model == "halo" else self._layers())]
        heads = {"node": self._node_head, "tuple": self._tuple_head, "graph": self._graph_head}
        head = self._pooled_decoder() if plan.decoder else heads[plan.unit]()
        head.append("return self.units.original(y)" if self.is_number else "return y")
        if plan.overlaps:
            encode[-1].append("return {name: x[name] for name in self.head.pooled} | z")
        else:
            encode[-1].append("return z")

        encode_keywords = [VOTED_LABELS if self.votes else LABELS] * self.feeds + [IDS]
        score_keywords = [FEATURES] * (plan.unit == "tuple" and self.task.predict != "link")
        context = {
            "constants": self.constants,
            "encode": encode,
            "head": head,
            "keywords": encode_keywords + score_keywords,
            "encode_keywords": encode_keywords,
            "score_keywords": score_keywords,
            "rows": {"node": "nodes", "tuple": "candidates", "graph": "graphs"}[plan.unit],
            "meaning": ANSWERS[self.task.predict][1],
            "candidates": "GraphLike" if plan.decoder else "Tensor" * (plan.unit == "tuple"),
            "candidates_meaning": (
                "is the same graph with the candidates as the target's rows"
                if plan.decoder
                else "is int64 `[slots, candidates]`; each is scored by itself"
            ),
        }
        return self._render("model.py.j2", "Features Graph prepared", context)

    def fixed(self) -> str:
        settings, matrices = self.settings, self.settings.compatibility or {}
        widths, _ = fixed_widths(self.blueprint.schema, matrices)
        self._part("halo", "Halo", "CHANNELS", *self._halo_options())
        neutral = "0.5" if self.task.predict == "multilabel" else "1 / CHANNELS[TARGET]"
        belief = f"(labels[:, :-1] - {neutral})"
        if self.is_number:
            self._part("units", "Units")
            belief = "(labels[:, :-1] - self.units.center) / self.units.scale"
        priors = [name for name in widths if name in (settings.features or ())]
        priors = [literal(name) for name in priors if name != self.task.target]
        context = {
            "channels": [(literal(name), width) for name, width in widths.items()],
            "matrices": [
                (literal(name), [_joined("[", map(repr, row), "]", BODY, 1) for row in matrix])
                for name, matrix in sorted(matrices.items())
            ],
            "priors": _joined("PRIORS: list[str] = [", priors, "]", 0),
            "labels_meaning": LABELS.meaning,
            "belief": belief,
            "result": "self.units.original(y)" if self.is_number else "y",
        }
        return self._render("model_fixed.py.j2", "tensors_of", context)

    def _inputs(self) -> list[str]:
        settings, plan = self.settings, self.plan
        self._constant("The types that get a first state.", "TYPES", map(literal, plan.inputs))
        options = ["types=TYPES"]
        if plan.optional:
            comment = "These get one too, if they have features or labels."
            self._constant(comment, "OPTIONAL", map(literal, plan.optional))
            options.append("optional=OPTIONAL")
        options.append("num_embeddings=num_embeddings")
        options += ["labelled=(TARGET, out_channels)"] * self.feeds
        options += ["vote=True"] * self.votes
        options += ["degrees=True"] * settings.degrees
        options += [f"dropout={settings.input_dropout}"] * (settings.input_dropout is not None)
        options += [f"hidden={self.activation}"] * (settings.base == "mlp")
        if self.is_number:
            self._part("units", "Units")
        self._part("inputs", "Inputs", "Graph", "in_channels", "WIDTH", *options)
        by = f"by={literal(settings.dropout_by)}"
        self._part("drop", "Drop", repr(settings.dropout), by, "node_types=Graph.node_types")
        labels = "self.units.standard(labels)" if self.is_number else "labels"
        return [
            f"x = self.inputs(x_dict, graph, {labels if self.feeds else None}, ids)",
            "h: dict[str, Tensor] = self.drop(x)",
        ]

    def _layers(self) -> list[list[str]]:
        plan, paragraphs = self.plan, []
        if plan.start is not None:
            self._layer("start", plan.start)
            step = "h |= self.after_start(plus(self.start(h, graph), h))"
            paragraphs.append([*self._comment("From their ends", plan.start.targets), step])
        for number, spec in enumerate(plan.hidden, 1):
            step = self._stepped(f"layer_{number}", spec, "graph")
            paragraphs.append([*self._comment(f"Layer {number} into", spec.targets), f"h = {step}"])
        if plan.encoder is None:
            return [*paragraphs, ["z = h"]]
        if self.settings.encoder_width == 0:
            self._layer("encoder", plan.encoder, out="out_channels", activate=False)
            step = "self.encoder(h, graph)"
        else:
            step = self._stepped("encoder", plan.encoder, "graph", out=self._encoded_width)
        comment = self._comment("The encoder into", plan.outputs)
        return [*paragraphs, [*comment, f"z: dict[str, Tensor] = {step}"]]

    def _halo(self) -> list[list[str]]:
        plan, paragraphs = self.plan, []
        if plan.start is not None:
            self._layer("gather", plan.start, activate=False)
            comment = self._comment("To their ends", plan.start.sources)
            paragraphs.append([*comment, "h |= plus(self.gather(h, graph), h)"])
        self._part("halo", "Halo", "WIDTH", *self._halo_options())
        self._constant("The node types that the head reads.", "OUTPUTS", map(literal, plan.outputs))
        result = "plus(y, f)" if self.settings.skip else "y"
        return [
            *paragraphs,
            [
                "# Descend the energy from the base predictions f.",
                "f = {name: h[name] for name in Graph.node_types}",
                "y = self.halo(f, graph, targets=OUTPUTS)",
                f"z: dict[str, Tensor] = self.drop({result})",
            ],
        ]

    def _halo_options(self) -> list[str]:
        settings = self.settings
        alpha = '"safe"' if settings.alpha == "safe" else repr(settings.alpha)
        prox = '"relu"' if settings.prox == "relu" else "None"
        return [f"steps={settings.steps}", f"lam={settings.lam}", f"alpha={alpha}", f"prox={prox}"]

    def _node_head(self) -> list[str]:
        if self.plan.encoder is not None and self.settings.encoder_width == 0:
            return ["y = z[TARGET]"]
        self._part("head", "nn.Linear", self._encoded_width, "out_channels")
        return ["y: Tensor = self.head(z[TARGET])"]

    def _graph_head(self) -> list[str]:
        settings = self.settings
        width, source = self._encoded_width, "z"
        pool = f"pool={literal(settings.readout)}"
        if settings.model == "halo":
            self.parts.append("edges = dict.fromkeys(Graph.edge_types, 0)  # They have no state.")
            channels = "dict.fromkeys(Graph.node_types, WIDTH) | edges"
            source = "with_empty_edges(z, tensors_of(graph), Graph.edge_types)"
        else:
            channels = "WIDTH"
        self._part("readout", "Readout", channels, width, pool)
        norm = [f"{norm}({width})" for norm in NORMS[settings.norm]]
        dense = [f"nn.Dropout({settings.dropout})", f"nn.Linear({width}, out_channels)"]
        self._part("head", "nn.Sequential", *norm, f"{self.activation}()", *dense)
        return [f"pooled = self.readout({source}, graph)", "y: Tensor = self.head(pooled)"]

    def _tuple_head(self) -> list[str]:
        relation = self.blueprint.schema.types[self.task.target or ""]
        options = [f"activation={self.activation}"]
        if self.plan.overlaps:
            comment = "The rows that share two nodes with a candidate: their slots, then its slots."
            overlaps = [f"Overlap({literal(e)}, {s}, {c})" for e, s, c in self.plan.overlaps]
            self._constant(comment, "OVERLAPS", overlaps)
            options += ["overlaps=OVERLAPS", "with_inputs=self.inputs.types"]
        if self.settings.common_neighbours:
            options.append("neighbours=CommonNeighbours(Graph.edge_types, TARGET)")
        has_own = self.task.predict != "link"
        options += ["own_channels=in_channels.get(TARGET, 0)"] * has_own
        options += ["symmetric=True"] * relation.symmetric
        widths = (self._encoded_width, "WIDTH", "out_channels")
        self._part("head", "TupleHead", "Graph.edge_types[TARGET]", *widths, *options)
        return [f"y: Tensor = self.head(z, tensors_of(graph), candidates{', features' * has_own})"]

    def _pooled_decoder(self) -> list[str]:
        spread, *layers = self.plan.decoder
        self._part("project", "nn.Linear", self._encoded_width, "WIDTH")
        self._layer("spread", spread)
        lines = [
            "h = {name: self.project(state) for name, state in z.items()}",
            "h |= self.after_spread(self.spread(h, candidates))",
        ]
        for number, spec in enumerate(layers, 1):
            lines.append(f"h = {self._stepped(f'decoder_{number}', spec, 'candidates')}")
        self._part("head", "nn.Linear", "WIDTH", "out_channels")
        return [*lines, "y: Tensor = self.head(h[TARGET])"]

    @property
    def _encoded_width(self) -> str:
        width = self.settings.encoder_width
        return (
            "WIDTH" if self.settings.model == "halo" or width == self.settings.width else str(width)
        )

    def _stepped(self, name: str, spec: LayerSpec, graph: str, out: str = "WIDTH") -> str:
        self._layer(name, spec, out=out)
        step = f"self.drop(self.after_{name}(self.{name}(h, {graph})))"
        return f"plus({step}, h)" if self.settings.residual and out == "WIDTH" else step

    def _layer(self, name: str, spec: LayerSpec, out: str = "WIDTH", activate: bool = True) -> None:
        kind = "EquivariantLayer" if _is_complete(spec, self.blueprint) else spec.name
        pool = "mean" if name == "gather" else self.settings.pool
        self._part(name, kind, "WIDTH", out, f"pool={literal(pool)}")
        if activate:
            options = (self.activation, *NORMS[self.settings.norm])
            self._part(f"after_{name}", "Activate", f"self.{name}.out_channels", *options)

    def _part(self, name: str, kind: str, *arguments: str) -> None:
        self.parts.append(_joined(f"self.{name} = {kind}(", arguments, ")", BODY))

    def _constant(self, comment: str, name: str, items: Iterable[str]) -> None:
        self.constants.append((comment, _joined(f"{name} = [", items, "]", 0)))

    def _comment(self, start: str, types: Sequence[str]) -> list[str]:
        text = f"{start}: {', '.join(map(self.names.of, types))}"
        return [f"# {line}" for line in wrap(text, COLUMNS - BODY - 2)]

    def _render(self, template: str, always: str, context: dict[str, Any]) -> str:
        """Import what the statements use. A user's name can only be in a string or a comment."""
        task, settings = self.task, self.settings
        passes = [*context.get("head", ()), *chain(*context.get("encode", ()))]
        statements = "\n".join([*self.parts, *(line for _, line in self.constants), *passes])
        code = re.sub(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*""", "", statements)
        used = {"GraphLike", *always.split(), *re.findall(r"(?<![\w.])\w+", code)}
        homes = {
            "graph": ["Graph", "tensors_of"],
            "halo": ["Halo"],
            "layers": ["EquivariantLayer", "Readout"],
            "model_layers": sorted(spec.name for spec in self.plan.layers),
            "runtime.graph.base": ["GraphLike"],
            "runtime.model.inputs": ["Features", "Inputs", "prepared"],
            "runtime.model.neighbours": ["CommonNeighbours"],
            "runtime.model.parts": [
                *("Activate", "Drop", "Overlap", "RowNorm", "TupleHead", "Units"),
                *("plus", "with_empty_edges"),
            ],
        }
        imports = [
            _imported(module, wanted)
            for module, offered in homes.items()
            if (wanted := [name for name in offered if name in used])
        ]
        unit = "graph" if task.target is None else f"`{self.names.of(task.target)}`"
        kind = "HALO" if settings.model == "halo" else "E-HGN"
        return render_template(
            template,
            summary=f"{kind}, which gives each {unit} {ANSWERS[task.predict][0]}",
            imports=imports,
            width=settings.width,
            target=task.target and literal(task.target),
            parts=self.parts,
            **context,
        )


def _is_complete(spec: LayerSpec, blueprint: Blueprint) -> bool:
    """Whether this is the package's own `EquivariantLayer`."""
    return not spec.local and spec.sources == spec.targets == tuple(blueprint.schema.types)


def _joined(start: str, items: Iterable[str], end: str, indent: int, spare: int = 0) -> str:
    """One line if it fits, or else a line for each item."""
    items = list(items)
    line = f"{start}{', '.join(items)}{end}"
    if indent + len(line) + spare <= COLUMNS:
        return line
    return f"\n{' ' * indent}".join([start, *(f"    {item}," for item in items), end])


def _imported(module: str, names: Sequence[str]) -> str:
    line = f"from .{module} import {', '.join(names)}"
    return line if len(line) <= COLUMNS else _joined(f"from .{module} import (", names, ")", 0)
