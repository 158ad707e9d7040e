"""The format of new runs, and how a run of an earlier format keeps the behaviour that it had."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hgcompile.blueprint import Blueprint
from hgcompile.compiler.naming import package_name
from hgcompile.training.preparing import with_settings

FORMAT = 2

# What a run or checkpoint of format 1 has for each key that was added, or whose default changed,
# after it. A key is a path of attributes in `Blueprint`, such as "train.width" or "task.split.by".
# Its value is the parsed one, or a function from the run's blueprint to that.
FORMAT_1: dict[str, Any] = {
    "task.sees": "part",
    "train.paths": 0,
    "train.balance": False,
    "train.loss": lambda blueprint: "squared" if blueprint.task.predict == "number" else None,
}


def as_trained(blueprint: Blueprint, record: Mapping[str, Any]) -> Blueprint:
    """A run's blueprint with the settings of its `run.json`, and named as its package is."""
    earlier = FORMAT_1 if record["format"] == 1 else {}
    settings = {
        key: value
        for key, value in record["settings"].items()
        if value is not None or f"train.{key}" not in earlier
    }
    # Constants come first, so that the settings are checked together with them.
    for key, value in earlier.items():
        if not callable(value):
            blueprint = _with(blueprint, key, value)
    blueprint = with_settings(blueprint, settings)
    for key, value in earlier.items():
        if callable(value) and key.removeprefix("train.") not in settings:
            blueprint = _with(blueprint, key, value(blueprint))
    return replace(blueprint, name=package_name(record["package"]))


def _with(values: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    if values is None:
        return None
    return replace(values, **{name: _with(getattr(values, name), rest, value) if rest else value})
