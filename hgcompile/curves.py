"""Line charts, for the pictures in a run's folder and for its report."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# The colours of the report's light theme, by the names of its CSS variables.
COLOURS = {"faint": "#5f687b", "line": "#dde1e9", "accent": "#2f5bd3", "chosen": "#d9640a"}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hgcompile",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.5,
    **dict.fromkeys(("axes.edgecolor", "grid.color"), COLOURS["line"]),
    **dict.fromkeys(("text.color", "axes.labelcolor"), COLOURS["faint"]),
    **dict.fromkeys(("xtick.color", "ytick.color"), COLOURS["faint"]),
}


class Chart(NamedTuple):
    x_name: str
    y_name: str
    lines: Mapping[str, Mapping[int, float]]  # "training" or "validation" -> x -> y
    baseline: float | None = None
    kept: int = 0  # The epoch whose weights the run holds.


def learning_charts(
    history: Sequence[Mapping[str, float]], metric: str, kept: int, baseline: float | None = None
) -> list[Chart]:
    """The losses by epoch and, if there was validation, the metric beside the baseline's."""

    def chart(name: str, level: float | None, **keys: str) -> Chart:
        lines = {
            label: values
            for label, key in keys.items()
            if (values := {epoch: row[key] for epoch, row in enumerate(history, 1) if key in row})
        }
        return Chart("epoch", name, lines, level, kept)

    losses = chart("loss", None, training="train_loss", validation="loss")
    return [found for found in (losses, chart(metric, baseline, validation=metric)) if found.lines]


def drawn(charts: Sequence[Chart]) -> Figure:
    """The charts side by side. Make and save the figure within `mpl.rc_context(STYLE)`."""
    figure = Figure(figsize=(4.2 * len(charts), 2.7), layout="constrained")
    for number, chart in enumerate(charts, 1):
        axes = figure.add_subplot(1, len(charts), number, xlabel=chart.x_name, ylabel=chart.y_name)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        for label, values in chart.lines.items():
            colour = COLOURS["accent" if label == "validation" else "faint"]
            marker = "." if len(values) < 20 else ""
            axes.plot(list(values), list(values.values()), label=label, color=colour, marker=marker)
        if chart.baseline is not None:
            axes.axhline(chart.baseline, label="baseline", color=COLOURS["faint"], ls="--", lw=1)
        if chart.kept:
            axes.axvline(chart.kept, label="epoch kept", color=COLOURS["chosen"], ls=":")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return figure


def as_svg(chart: Chart) -> Markup:
    """An element for a page, whose variables give it its colours."""
    with mpl.rc_context(STYLE):
        text = io.StringIO()
        drawn([chart]).savefig(text, format="svg", transparent=True, metadata={"Date": None})
    drawing = re.sub(r"(?s)<(metadata|style).*?</\1>", "", text.getvalue().partition("<svg")[2])
    for variable, colour in COLOURS.items():
        drawing = drawing.replace(colour, f"var(--{variable})")
    label = Markup('<svg role="img" aria-label="{} by {}"').format(chart.y_name, chart.x_name)
    return label + Markup(drawing)
