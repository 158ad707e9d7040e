"""The training loop's progress bars are those of every command."""

from hgcompile.progress import progress_bar

__all__ = ["progress_bar"]
