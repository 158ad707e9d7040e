"""Run the examples of the pages on blueprints, commands and mathematics, top to bottom."""

import doctest
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
from click.testing import CliRunner

from hgcompile.blueprint import document, grammar, rules
from hgcompile.blueprint.schema import MAX_SLOTS
from hgcompile.cli import main
from hgcompile.compiler.importing import import_package

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


@pytest.mark.parametrize("name", ["blueprint.md", "commands.md", "mathematics.md"])
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?ms)^```(yaml|console|pycon)\n(.*?)^```", page(name))
    assert blocks
    for kind, text in blocks:
        if kind == "yaml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text, "utf-8")
        for example in re.split(r"(?m)^\$ hgcompile ", text)[1:]:
            command, expected = example.split("\n", 1)
            output = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False).output
            assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output

    if source := "\n".join(text for kind, text in blocks if kind == "pycon"):
        monkeypatch.setitem(sys.modules, "generated", ModuleType("generated"))
        monkeypatch.setitem(sys.modules, "generated.papers", import_package("generated/papers"))
        test = doctest.DocTestParser().get_doctest(source, {}, name, name, 0)
        assert doctest.DocTestRunner().run(test).failed == 0


def test_every_key_of_the_schema_and_every_limit_is_documented():
    records = [grammar.BLUEPRINT, grammar.EDGE, grammar.OPERATORS, grammar.DROP]
    text = page("blueprint.md")
    assert [key for record in records for key in record.entries if f"`{key}`" not in text] == []
    limits = [document.MAX_BYTES, document.MAX_DEPTH, document.MAX_VALUES, MAX_SLOTS]
    assert [n for n in [*limits, rules.MAX_PROBLEMS] if f"| {n:,} " not in text] == []


def test_every_command_is_documented_with_its_options():
    text = page("commands.md")
    assert [name for name in main.commands if f"[`{name}`]" not in text] == []
    for name, section in re.findall(r"(?ms)^## ([a-z]+)\n(.*?)(?=^## )", text):
        flags = [flag for option in main.commands[name].params for flag in option.opts]
        assert [flag for flag in flags if flag[0] == "-" and f"`{flag}" not in section] == []
