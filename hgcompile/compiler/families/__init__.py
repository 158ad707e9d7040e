"""The kinds of model. Each has a module here."""

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.settings import Settings
from hgcompile.compiler.architecture import Architecture
from hgcompile.compiler.families.base import Family
from hgcompile.compiler.families.ehgn import Ehgn
from hgcompile.compiler.families.fixed import Fixed
from hgcompile.compiler.families.halo import Halo


def family_of(settings: Settings) -> Family:
    if settings.model == "ehgn":
        return Ehgn(settings)
    return Halo(settings) if settings.learns else Fixed(settings)


def architecture(blueprint: Blueprint) -> Architecture:
    assert blueprint.task is not None
    return family_of(blueprint.train.for_task(blueprint.task)).plan(blueprint)
