"""From a blueprint to what training needs: settings, a device, a package and a task."""

import hashlib
import json
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import torch
import yaml

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.grammar import record_of
from hgcompile.blueprint.rules import Reading
from hgcompile.blueprint.settings import Settings
from hgcompile.compiler.build import Package, compile_blueprint
from hgcompile.compiler.importing import import_package
from hgcompile.compiler.writing import write_package
from hgcompile.data import Dataset
from hgcompile.errors import UserError
from hgcompile.training.tasks import task_class
from hgcompile.training.tasks.base import Task


def with_settings(blueprint: Blueprint, changes: Mapping[str, Any]) -> Blueprint:
    """The blueprint with some keys of its `train` section replaced, and checked as in a file."""
    reading = Reading()
    root: Any = yaml.compose(f"{{{', '.join(_entry(*change) for change in changes.items())}}}")
    values = record_of(Settings).read(root, ("train",), reading)
    if reading.problems:
        raise UserError(*(message for _, message in reading.problems))
    settings = replace(blueprint.train, **values)

    def place(keys: tuple[str, ...]) -> str:
        return f"train.{keys[0]}" if keys[0] in changes else blueprint.where("train", *keys)

    if problems := list(settings.problems(blueprint.schema, blueprint.task)):
        raise UserError(*(f"{place(keys)}: {text}" for keys, text in problems))
    return replace(blueprint, train=settings)


def _entry(key: str, value: Any) -> str:
    """`key: value` as JSON, which is YAML too. Arrays and NumPy's numbers count as their values."""
    try:
        entry = json.dumps({key: value}, ensure_ascii=False, default=lambda x: x.tolist())
        yaml.compose(entry)
        return entry[1:-1]
    except (AttributeError, TypeError, ValueError, RecursionError, yaml.YAMLError):
        remedy = "give a number, text, or a list or dict of those"
        raise UserError(f"train.{key} cannot be {reprlib.repr(value)}; {remedy}") from None


def device_named(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).item()  # Times need it; mps lacks it.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise UserError(f"the device {str(name)!r} cannot be used ({reason}); use cpu") from None
    return device


def package_of(blueprint: Blueprint) -> ModuleType:
    return imported(compile_blueprint(blueprint))


def imported(package: Package) -> ModuleType:
    """A package as a module, from a private folder that lasts as long as the process.

    Its name depends on its text alone, so a pickled model loads wherever its run has been opened.
    """
    # Without the headers, which name the blueprint.
    bodies = [(name, text.split("\n", 2)[-1]) for name, text in package.files.items()]
    name = f"{package.name}_{hashlib.sha256(ascii(bodies).encode()).hexdigest()[:12]}"
    return import_package(write_package(package, Path(_scratch().name) / name), name)


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="hgcompile-")


def task_of(blueprint: Blueprint, dataset: Dataset) -> Task:
    return task_class(blueprint)(blueprint, dataset)
