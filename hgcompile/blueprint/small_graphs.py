"""The defaults of tasks whose examples are many small graphs, such as molecules."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hgcompile.blueprint.settings import Settings
from hgcompile.blueprint.values import Blueprint

# Batch norm's running statistics lag where an epoch has few steps, so the norm is by layer.
DEFAULTS: dict[str, Any] = {
    "layers": 4,
    "pool": "sum",
    "readout": "sum",
    "norm": "layer",
    "dense": True,
    "dropout": 0.0,
    "lr": 0.004,
    "schedule": "rise_and_decay",
    "epochs": 100,
    "weight_decay": 0.0,
}


def with_graph_defaults(blueprint: Blueprint) -> Blueprint:
    """Under `small_graphs`, the keys of `train` that were not given have the values above."""
    if not blueprint.train.small_graphs or blueprint.train.model != "ehgn":
        return blueprint
    return _filled(blueprint, DEFAULTS)


def without_graph_defaults(blueprint: Blueprint) -> Blueprint:
    """The other way round, for settings that may no longer have `small_graphs`."""
    return _filled(blueprint, vars(Settings())) if blueprint.train.small_graphs else blueprint


def _filled(blueprint: Blueprint, values: Mapping[str, Any]) -> Blueprint:
    unset = {key: values[key] for key in DEFAULTS if ("train", key) not in blueprint.places}
    return replace(blueprint, train=replace(blueprint.train, **unset))
