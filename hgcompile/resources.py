"""The folders that ship with hgcompile. A wheel has them inside the package, a clone beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

TEMPLATES, SCHEMAS = _HOME / "templates", _HOME / "schemas"
