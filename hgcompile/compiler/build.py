"""From a blueprint to the files of its package. Nothing is written here: see `writing`."""

from dataclasses import dataclass

from hgcompile.blueprint import Blueprint
from hgcompile.compiler.header import with_header
from hgcompile.compiler.listing import MAX_LISTED, as_markdown, count
from hgcompile.compiler.naming import package_name
from hgcompile.compiler.operators import Pair, enumerate_schema
from hgcompile.compiler.render import render_source


@dataclass(frozen=True)
class Package:
    name: str
    pairs: tuple[Pair, ...]
    files: dict[str, str]  # Path within the package, with `/` -> text.


def compile_blueprint(blueprint: Blueprint, progress: bool = False) -> Package:
    pairs = enumerate_schema(blueprint.schema, progress)
    listing = as_markdown(blueprint, pairs, summary=count(pairs) > MAX_LISTED)
    bodies = {**render_source(blueprint, pairs, progress), "OPERATORS.md": f"\n{listing}\n"}
    files = {name: with_header(name, body, blueprint) for name, body in sorted(bodies.items())}
    return Package(package_name(blueprint.name), pairs, files)
