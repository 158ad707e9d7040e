"""A blueprint with other settings than its file has, as from `--set` or from keywords."""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from hgcompile.blueprint.grammar import record_of
from hgcompile.blueprint.rules import Reading
from hgcompile.blueprint.settings import Settings
from hgcompile.blueprint.small_graphs import with_graph_defaults, without_graph_defaults
from hgcompile.blueprint.values import Blueprint
from hgcompile.errors import UserError


def with_settings(blueprint: Blueprint, changes: Mapping[str, Any]) -> Blueprint:
    """The blueprint with some keys of its `train` section replaced, and checked as in a file."""
    reading = Reading()
    root: Any = yaml.compose(f"{{{', '.join(_entry(*change) for change in changes.items())}}}")
    values = record_of(Settings).read(root, ("train",), reading)
    if reading.problems:
        raise UserError(*(message for _, message in reading.problems))
    settings = replace(without_graph_defaults(blueprint).train, **values)

    def place(keys: tuple[str, ...]) -> str:
        return f"train.{keys[0]}" if keys[0] in changes else blueprint.where("train", *keys)

    if problems := list(settings.problems(blueprint.schema, blueprint.task)):
        raise UserError(*(f"{place(keys)}: {text}" for keys, text in problems))
    places = dict.fromkeys((("train", key) for key in changes), (1, 1)) | dict(blueprint.places)
    return with_graph_defaults(replace(blueprint, train=settings, places=places))


def _entry(key: str, value: Any) -> str:
    """`key: value` as JSON, which is YAML too. Arrays and NumPy's numbers count as their values."""
    try:
        entry = json.dumps({key: value}, ensure_ascii=False, default=lambda x: x.tolist())
        yaml.compose(entry)
        return entry[1:-1]
    except (AttributeError, TypeError, ValueError, RecursionError, yaml.YAMLError):
        remedy = "give a number, text, or a list or dict of those"
        raise UserError(f"train.{key} cannot be {reprlib.repr(value)}; {remedy}") from None
