"""The two sources of generated text: templates, and runtime modules that are copied as they are."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2

from hgcompile.compiler.naming import literal

PACKAGE = Path(__file__).parents[1]
LINE_LENGTH = 100


def render_template(name: str, /, **context: object) -> str:
    source = _environment().get_template(name).render(context)
    if name.endswith(".py.j2"):
        source = _with_exemptions(source)
        compile(source, name, "exec", dont_inherit=True)  # A fault of ours stops the build.
    return source


def runtime_files(*folders: str) -> dict[str, str]:
    paths = (path for name in folders for path in (PACKAGE / "runtime" / name).glob("*.py"))
    return {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in paths}


def tuple_of(items: Iterable[str], indent: int = 0, taken: int = 0) -> str:
    """A tuple display: on one line if it fits after `taken` columns, else an item to a line."""
    items = list(items)
    line = f"({', '.join(items)}{',' * (len(items) == 1)})"
    if indent + taken + len(line) < LINE_LENGTH:
        return line
    margin = " " * indent
    return "(\n" + "".join(f"{margin}    {item},\n" for item in items) + f"{margin})"


def _with_exemptions(source: str) -> str:
    """Exempt a file from the lint rules that users' own names break: length and look-alikes."""
    if source.isascii() and max(map(len, source.splitlines())) <= LINE_LENGTH:
        return source
    return f"# ruff: noqa: E501, RUF001, RUF002, RUF003, RUF100\n{source}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": literal, "tuple_of": tuple_of}
    return environment
