"""The README shows what the product gives, the API page runs, and every link leads somewhere."""

import re
import shlex
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from hgcompile.cli import main

ROOT = Path(__file__).parents[1]


def blocks(page, kind):
    found = re.findall(rf"(?ms)^```{kind}\n(.*?)^```", (ROOT / page).read_text("utf-8"))
    assert found
    return found


def test_the_readme_quotes_the_real_blueprint_listing_and_source(monkeypatch):
    monkeypatch.chdir(ROOT)
    (blueprint, derived), (console,), (source,) = (
        blocks("README.md", k) for k in ("yaml", "console", "python")
    )
    assert blueprint in Path("schemas/library.yaml").read_text()
    assert derived in blocks("docs/derived.md", "yaml")[0]  # Which is built and run.
    command, listing = console.split("\n", 1)
    assert listing in CliRunner().invoke(main, shlex.split(command)[2:]).output
    assert textwrap.indent(source, " " * 8) in Path("generated/library/layers.py").read_text()


def test_the_examples_of_the_api_page_run():
    exec("\n".join(blocks("docs/api.md", "python")), {})


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
