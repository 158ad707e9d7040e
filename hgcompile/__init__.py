"""Compile a heterogeneous (hyper)graph schema into exact, readable, fast PyTorch."""

from hgcompile.errors import UserError
from hgcompile.version import __version__

__all__ = ["UserError", "__version__"]
