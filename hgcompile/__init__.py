"""Compile a heterogeneous (hyper)graph schema into exact, readable, fast PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hgcompile.errors import UserError
from hgcompile.version import __version__

if TYPE_CHECKING:
    from hgcompile.training.api import GraphData, Run, load_data, load_run, train

__all__ = ["GraphData", "Run", "UserError", "__version__", "load_data", "load_run", "train"]


def __getattr__(name: str) -> Any:
    """The training functions load on first use, so that the compiler never imports torch."""
    if name not in __all__:
        raise AttributeError(f"module 'hgcompile' has no attribute {name!r}")
    return getattr(import_module("hgcompile.training.api"), name)


def __dir__() -> list[str]:
    return __all__
