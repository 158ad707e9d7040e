"""A run's learning curves, as SVG that takes its colours from the page."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Matplotlib takes no CSS variables, so it draws in colours that are then replaced by them.
COLOURS = {"faint": "#010101", "line": "#020202", "accent": "#030303", "chosen": "#040404"}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hgcompile",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "legend.frameon": False,
    **dict.fromkeys(("axes.edgecolor", "grid.color"), COLOURS["line"]),
    **dict.fromkeys(("text.color", "axes.labelcolor"), COLOURS["faint"]),
    **dict.fromkeys(("xtick.color", "ytick.color"), COLOURS["faint"]),
}


def learning_curves(
    history: Sequence[Mapping[str, float]], metric: str, baseline: float | None, kept: int
) -> list[Markup]:
    """The losses by epoch and, if there was validation, the metric beside the baseline's."""
    if not history:
        return []

    def series(**keys: str) -> dict[str, list[float]]:
        return {
            label: [row[key] for row in history] for label, key in keys.items() if key in history[0]
        }

    with mpl.rc_context(STYLE):
        curves = [_chart("loss", series(training="train_loss", validation="loss"), None, kept)]
        if scores := series(validation=metric):
            curves.append(_chart(metric, scores, baseline, kept))
    return curves


def _chart(name: str, lines: Mapping[str, list[float]], level: float | None, kept: int) -> Markup:
    figure = Figure(figsize=(4.2, 2.7), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="epoch", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for label, values in lines.items():
        colour = COLOURS["accent" if label == "validation" else "faint"]
        marker = "." if len(values) < 10 else ""
        axes.plot(range(1, len(values) + 1), values, label=label, color=colour, marker=marker)
    if level is not None:
        axes.axhline(level, label="baseline", color=COLOURS["faint"], linestyle="--", linewidth=1)
    if kept:
        axes.axvline(kept, label="epoch kept", color=COLOURS["chosen"], linestyle=":")
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.5)
    figure.savefig(text := io.StringIO(), format="svg", transparent=True, metadata={"Date": None})

    drawing = re.sub(r"(?s)<(metadata|style).*?</\1>", "", text.getvalue().partition("<svg")[2])
    for variable, colour in COLOURS.items():
        drawing = drawing.replace(colour, f"var(--{variable})")
    label = Markup('<svg role="img" aria-label="{} by epoch"').format(name)
    return label + Markup(drawing)
