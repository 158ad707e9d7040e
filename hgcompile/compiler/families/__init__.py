"""The kinds of model. Each value of `train.model` has the module of that name here."""

from typing import cast

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.settings import Settings
from hgcompile.compiler.architecture import Architecture
from hgcompile.compiler.families.base import Family


def family_of(settings: Settings) -> Family:
    return cast(Family, settings.family)


def architecture(blueprint: Blueprint) -> Architecture:
    assert blueprint.task is not None
    return family_of(blueprint.train.for_task(blueprint.task)).plan(blueprint)
