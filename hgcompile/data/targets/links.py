"""The target of a link task. Its units are the rows of each target, one target after another."""

from collections.abc import Mapping

import numpy as np

from hgcompile.data.dataset import Target
from hgcompile.data.request import Request
from hgcompile.data.targets.labels import make_target
from hgcompile.data.targets.splits import split_units
from hgcompile.data.tuples import copy_groups


def link_target(
    request: Request,
    edges: Mapping[str, np.ndarray],
    given: Mapping[str, np.ndarray] | None = None,
    negatives: np.ndarray | None = None,
) -> Target:
    """Split the targets' rows. `given` parts and false `negatives` are the format's own."""
    task = request.task
    if given is None or task.split.test is not None or task.split.folds or task.more_targets:
        negatives = None
    copies = link_copies(request, edges)
    parts = None if given is None else request.of_targets(given)
    part = split_units(request, np.ones(len(copies), dtype=bool), given=parts, copies=copies)
    return make_target(request, None, part, copies, negatives)


def link_copies(request: Request, edges: Mapping[str, np.ndarray]) -> np.ndarray:
    """A number for each unit, which it shares with its repeats and reorderings in one target."""
    groups, first = {}, 0
    for name in request.task.targets:
        groups[name] = first + copy_groups(edges[name], request.blueprint.schema.types[name])
        first = groups[name].max(initial=first - 1) + 1
    return request.of_targets(groups)
