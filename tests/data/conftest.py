from pathlib import Path

import pytest

from hgcompile.blueprint import load_blueprint
from hgcompile.data import load_dataset
from hgcompile.data.drafting import draft_from_path

SCHEMAS = Path(__file__).parents[2] / "schemas"


@pytest.fixture
def write(tmp_path):
    """Write {name: text or bytes} into a temporary folder."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write


@pytest.fixture
def load(write):
    """Load a blueprint's text on such files."""

    def load(blueprint, files=None, **options):
        folder = write({**(files or {}), "blueprint.yaml": blueprint})
        return load_dataset(
            load_blueprint(folder / "blueprint.yaml"), **{"path": folder, **options}
        )

    return load


@pytest.fixture
def draft(write):
    """Draft a blueprint for such files, and load it with the task that it proposes."""

    def draft(files):
        folder = write(files)
        text = draft_from_path(folder, ".")
        for name, content in files.items():
            assert name in text
            is_headed = name.endswith(".csv") and "header:" not in text
            assert not is_headed or all(c in text for c in content.split("\n")[0].split(","))
        write({"b.yaml": text.replace("\n# task:", "\ntask:")})
        blueprint = load_blueprint(folder / "b.yaml")
        dataset = load_dataset(blueprint)
        assert dataset.target is not None
        assert not [note for note in dataset.notes if note.startswith("warning")]
        return blueprint, dataset

    return draft


@pytest.fixture
def load_example(real_data):
    return lambda name, path, **options: load_dataset(
        load_blueprint(SCHEMAS / f"{name}.yaml"), path=real_data / path, **options
    )
