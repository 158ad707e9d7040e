"""The functions that `hgcompile` offers to notebooks and scripts."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hgcompile.blueprint import load_blueprint
from hgcompile.blueprint.changes import with_settings
from hgcompile.compiler.importing import package_of
from hgcompile.data import load_dataset
from hgcompile.errors import UserError
from hgcompile.training.context.derived import whole_graph
from hgcompile.training.context.tensors import as_tensor
from hgcompile.training.context.visible import Visible
from hgcompile.training.examples import PARTS, Examples
from hgcompile.training.runs.run import Location, Run, open_run
from hgcompile.training.runs.trainer import train_run


@dataclass(frozen=True, repr=False)
class GraphData:
    """A blueprint's data as tensors.

    `split` maps "train", "valid" and "test" to row numbers of the task's target. For links it maps
    them to the `[slots, rows]` links themselves, and `graph` holds only those of training. With
    several targets, each part maps their names to their links.
    """

    package: ModuleType  # The generated package, with its layers.
    graph: Any  # Its `Graph`.
    x_dict: dict[str, Tensor]  # For the types that have features. Mostly empty ones are sparse.
    ids: Mapping[str, pa.Array]  # Each node's id.
    labels: Tensor | None
    classes: tuple[str, ...]
    split: dict[str, Any]

    def __repr__(self) -> str:
        features = {name: x.shape[1] for name, x in self.x_dict.items()}
        return f"GraphData({self.graph}, features={features})"


def load_data(
    blueprint: Location,
    *,
    data: Location | None = None,
    frames: Mapping[str, Any] | None = None,
    seed: int | None = None,
    fold: int = 0,
) -> GraphData:
    """Read a blueprint's data. `data` overrides `data.path`, and `frames` stand in for tables."""
    parsed = with_settings(load_blueprint(_path("blueprint", blueprint)), {"seed": seed})
    dataset = load_dataset(parsed, path=data, frames=frames, seed=parsed.train.seed, fold=fold)
    visible, target = Visible(dataset, parsed.schema.stored), dataset.target
    split: dict[str, Any] = {}
    if target is not None and parsed.task is not None:
        split = {name: np.flatnonzero(target.part == part) for name, part in PARTS.items()}
        if parsed.task.predict == "link":
            examples = Examples.read(parsed, dataset)
            visible = visible.with_edges(examples.rows(split["train"]))
            for name, some in split.items():
                ends = examples.ends_of(some)
                split[name] = ends if parsed.task.more_targets else ends[str(parsed.task.target)]
    package = package_of(parsed)
    graph, x_dict = whole_graph(parsed, visible, package.Graph)
    return GraphData(
        package,
        graph,
        x_dict,
        dataset.ids,
        None if target is None or target.labels is None else as_tensor(target.labels),
        () if target is None else target.classes,
        _tensors(split),
    )


def train(
    blueprint: Location,
    *,
    out: Location | None = None,
    data: Location | None = None,
    frames: Mapping[str, Any] | None = None,
    device: str | torch.device = "cpu",
    resume: bool = False,
    force: bool = False,
    cache: Location | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Do what `hgcompile train` does. Further keywords replace keys of the `train` section.

    With no `out`, the run is kept in memory only.
    """
    return train_run(
        load_blueprint(_path("blueprint", blueprint)),
        settings,
        out=None if out is None else Path(out),
        data=None if data is None else _path("data", data),
        frames=frames,
        device=device,
        resume=resume,
        force=force,
        cache=None if cache is None else Path(cache).expanduser(),
        report=partial(print, file=sys.stderr) if progress else None,
    )


def load_run(folder: Location, *, device: str | torch.device = "cpu") -> Run:
    """Open a run's folder. Its model is compiled anew from the blueprint and settings there."""
    return open_run(Path(folder), device)


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {k: _tensors(x) if isinstance(x, Mapping) else as_tensor(x) for k, x in arrays.items()}


def _path(name: str, given: Location) -> Path:
    if not isinstance(given, str | PathLike):
        remedy = "pass data frames as `frames={name: frame}`" if name == "data" else "name a file"
        raise UserError(f"`{name}` is a {type(given).__name__}, not a path; {remedy}")
    return Path(given)
