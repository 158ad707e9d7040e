"""Progress bars that also suit a log file, where every update stays."""

import sys
from typing import Any

from tqdm.auto import tqdm

TERMINAL_SECONDS, LOG_SECONDS = 0.1, 3.0  # The least time between two updates.


def progress_bar(items: Any = None, **options: Any) -> "tqdm[Any]":
    seconds = TERMINAL_SECONDS if sys.stderr.isatty() else LOG_SECONDS
    return tqdm(items, mininterval=seconds, miniters=1, **options)
