"""A task that fits the drafted tables, and whose answers the rest of them do not give away."""

import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from hgcompile.blueprint.parser import parse_blueprint
from hgcompile.data.drafting.draft import Draft
from hgcompile.data.drafting.features import label_kind
from hgcompile.data.drafting.members import Member
from hgcompile.data.drafting.names import AMOUNT_WORDS, sql_name, words
from hgcompile.data.drafting.small_graphs import note_small_graphs
from hgcompile.data.loading import load_dataset
from hgcompile.data.request import Questions
from hgcompile.data.tables.columns import positions
from hgcompile.data.tables.dates import DAY, YEAR
from hgcompile.errors import UserError

Proposal = tuple[dict[str, Any], str]  # A task, and what it does.

READY = "is ready to use, and "
FEWEST_EXAMPLES = 10
FEWEST_WINDOWS = 12
SPANS = (365, 90, 30, 7, 1)  # Days.
ECHO = 0.5  # Another edge type that holds this share of a type's links gives them away.


def propose_task(draft: Draft, members: list[Member]) -> None:
    """A label if a column is named as one; else the main table's links, or a forecast."""
    links = [member for member in members if len(member.slots) > 1]
    links.sort(key=lambda member: (not member.is_row, -len(member.rows)))
    askable = [link for link in links if _is_askable(link, members)]
    proposal = _label(members)
    if proposal is None and (not askable or askable[0] is not links[0] or not links[0].is_row):
        proposal = _forecast(members)
    if proposal is None and askable:
        task = {"predict": "link", "target": askable[0].name, **_split(askable[0])}
        proposal = task, f"predicts missing links of {askable[0].name}"
    draft.task_remark = "To train, add a `task`. If it has a `column`, take that out of the "
    draft.task_remark += "features, with any that give it away."
    if proposal is not None:
        draft.example_task, does = proposal
        draft.task_remark += f" This one {READY}{does}:"


def try_task(draft: Draft, path: Path) -> None:
    """Load the proposed task, and say what `train` would ask. Only the user can answer that."""
    if READY not in draft.task_remark or draft.example_task is None:
        return
    remarks = []
    try:
        blueprint = parse_blueprint(replace(draft, task=draft.example_task).text(""), "draft")
        if blueprint.task is not None and blueprint.task.hides_labels:
            remarks.append(
                "To feed in earlier labels, say when each became known, as in "
                "`known_after: 30 days`."
            )
        note_small_graphs(draft, blueprint, load_dataset(blueprint, path=path))
    except Questions as stop:
        draft.task_remark = draft.task_remark.replace(READY, "")
        asked = [re.sub(r"^draft:\d+:\d+: ", "", question) for question in stop.problems]
        remarks += [f"`train` will ask: {question}." for question in asked]
    except UserError:  # `train` reports it, with the draft's own lines.
        draft.task_remark = draft.task_remark.replace(READY, "")
    start, this, rest = draft.task_remark.partition("This one ")
    draft.task_remark = start + "".join(f"{remark} " for remark in remarks) + this + rest


def _split(member: Member) -> dict[str, Any]:
    if files := member.sheet.parts:
        return {"split": {"files": files}}
    if column := member.sheet.part_column:
        return {"split": {"column": column}}
    return {"split": {"by": "time"}} if _is_dated(member) else {}


def _is_dated(member: Member) -> bool:
    if member.when is None:
        return False
    times = member.when[member.rows]
    return len(np.unique(times[np.isfinite(times)])) > 3


def _label(members: list[Member]) -> Proposal | None:
    labelled = [
        (member, column)
        for member in members
        for column in member.labels
        if member.table.size - member.table.columns[column].null_count >= FEWEST_EXAMPLES
    ]
    if not labelled:
        return None
    member, column = max(labelled, key=lambda pair: len(pair[0].rows))
    task = {"predict": label_kind(member.sheet, column), "target": member.name, "column": column}
    return task | _split(member), f"predicts {column}, which is no feature"


def _is_askable(link: Member, members: list[Member]) -> bool:
    """Not if the links come with new nodes, as an invoice's lines do, or are stored elsewhere."""
    nodes = {member.name: member for member in members if member.key}
    for slot, end in zip(link.slots, link.ends, strict=True):
        if (node := nodes.get(slot)) and node.when is not None and link.when is not None:
            born = np.append(node.when, np.nan)[link.sheet.rows_in(end, node.sheet)]
            if (born == link.when)[link.rows].mean() > 0.5:
                return False
    own = link.table.ids(link.ends[0].columns + link.ends[-1].columns)
    for other in members:
        for i, j in permutations(range(len(other.slots)), 2) if other is not link else ():
            if (other.slots[i], other.slots[j]) == (link.slots[0], link.slots[-1]):
                theirs = other.table.ids(other.ends[i].columns + other.ends[j].columns)
                if (positions(own, theirs) >= 0).mean() >= ECHO:
                    return False
    return link.is_exact and len(link.rows) >= FEWEST_EXAMPLES


def _forecast(members: list[Member]) -> Proposal | None:
    """What a lasting node's events will add up to."""
    nodes = {member.name: member for member in members if member.key}
    options = []
    for events in filter(lambda member: member.ends and _is_dated(member), members):
        numbers = [column for column, kind in events.features.items() if kind == "number"]
        amounts = [c for word in AMOUNT_WORDS for c in numbers if word in words(c)]
        times = np.asarray(events.when)[events.rows]
        window = _window(times[np.isfinite(times)], str(events.scale))
        for slot, end in zip(events.slots, events.ends, strict=True):
            many = len(events.sheet.distinct(*end.columns))
            returns = slot not in nodes or nodes[slot].when is None or len(events.slots) == 1
            if window and returns and events.slots.count(slot) == 1 and many < len(events.rows):
                merit = (bool(amounts), len(events.slots), len(events.rows), many)
                options.append((merit, slot, events.name, amounts[:1], window))
    if not options:
        return None
    _, target, name, amounts, window = max(options, key=lambda option: option[0])
    value = f"sum({sql_name(amounts[0])})" if amounts else "count(*)"
    forecast = {"of": name, "value": value, "within": window}
    task = {"predict": "number", "target": target, "forecast": forecast, "split": {"by": "time"}}
    what = f"total {amounts[0]}" if amounts else "number of rows"
    return task, f"forecasts each {target}'s {what} in {name}"


def _window(times: np.ndarray, scale: str) -> str | int | None:
    """The longest round span of which the data holds enough."""
    span = float(np.ptp(times))
    if scale == "date":
        days = next((days for days in SPANS if span / DAY >= FEWEST_WINDOWS * days), None)
        return days and f"{days} day{'s' * (days > 1)}"
    steps = round(span / YEAR) if scale == "year" else int(span)
    if steps < FEWEST_WINDOWS:
        return None
    return 1 if scale == "year" else int(10 ** int(np.log10(steps / FEWEST_WINDOWS)))
