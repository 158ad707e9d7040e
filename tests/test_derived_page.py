"""The examples of docs/derived.md run, on the packages of the page's own blueprints."""

import re
import sys
from pathlib import Path
from types import ModuleType

PAGE = Path(__file__).parents[1] / "docs" / "derived.md"


def test_the_examples_run(build, monkeypatch):
    page, generated = PAGE.read_text("utf-8"), ModuleType("generated")
    monkeypatch.setitem(sys.modules, "generated", generated)
    for name, text in re.findall(r"(?ms)^```yaml\n# (\w+)\.yaml\n(.*?)^```", page):
        setattr(generated, name, build(text)[1])
        monkeypatch.setitem(sys.modules, f"generated.{name}", build(text)[1])
    examples = re.findall(r"(?ms)^```python\n(.*?)^```", page)
    assert len(examples) == 2
    exec("\n".join(examples), {})
