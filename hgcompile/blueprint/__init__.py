"""Read a blueprint: YAML -> nodes (`document`) -> plain values (`grammar`) -> a `Blueprint`."""

from hgcompile.blueprint.parser import load_blueprint, parse_blueprint
from hgcompile.blueprint.values import Blueprint

__all__ = ["Blueprint", "load_blueprint", "parse_blueprint"]
