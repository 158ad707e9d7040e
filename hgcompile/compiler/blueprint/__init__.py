"""Read a blueprint: YAML -> nodes (`document`) -> plain values (`grammar`) -> a `Blueprint`."""

from hgcompile.compiler.blueprint.parser import load_blueprint, parse_blueprint
from hgcompile.compiler.blueprint.values import Blueprint

__all__ = ["Blueprint", "load_blueprint", "parse_blueprint"]
