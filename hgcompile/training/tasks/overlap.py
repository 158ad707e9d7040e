"""How many links each part is shown and asked about, and a check that the two never meet.

The check compares the links' nodes in the graphs that a model gets. It relies on no row numbers
or groups of the split, which are what it checks.
"""

from itertools import combinations

import numpy as np

from hgcompile.data import TRAIN
from hgcompile.data.request import count
from hgcompile.data.tuples import TupleSet
from hgcompile.training.tasks.base import PARTS
from hgcompile.training.tasks.showing import LinkSight


def link_notes(sight: LinkSight) -> list[str]:
    task, lines, leaked = sight.task, [], 0
    rng = np.random.default_rng(task.settings.seed)
    for name, part in PARTS.items():
        if not len(task.units(part)):
            continue
        stretches = sight.stretches(part) if part > TRAIN else sight.training(rng)
        shown, asked, missed = [], 0, 0
        for visible, units in stretches:
            edges = sight.fed(visible).edge_index
            shown.append(sum(edges[target].shape[1] for target in sight.spans))
            asked += len(units)
            missed += len(units) - len(sight.in_reach(visible, units))
            for target, links in sight.links(visible, units).items():
                leaked += _among(sight, target, links, edges[target])
        least = f"{min(shown):,} to " if min(shown) < max(shown) else ""
        when = ", in an epoch" if part == TRAIN else ""
        when += f"; {missed:,} lead to a node with no earlier edge, and are missed" * bool(missed)
        lines.append(f"links, {name}: {least}{max(shown):,} input, {asked:,} asked about{when}")

    shared = 0
    for early, late in combinations((sight.rows(task.units(p)) for p in PARTS.values()), 2):
        for target in sight.spans:
            links = task.dataset.edges[target]
            shared += _among(sight, target, links[:, late[target]], links[:, early[target]])
    if not leaked and not shared:
        return [
            *lines,
            "links: the parts do not overlap, and none is input while it is asked about",
        ]
    problem = f"the parts share {count(shared, 'row')} of links"
    return [*lines, f"warning: {problem}, and {leaked:,} are input while asked about"]


def _among(sight: LinkSight, target: str, links: np.ndarray, others: np.ndarray) -> int:
    """How many of `others` are one of the `links`."""
    edge = sight.task.schema.types[target]
    groups = ((0, 1),) if edge.symmetric else edge.unordered
    return int((TupleSet(links, groups).number(others) >= 0).sum())
