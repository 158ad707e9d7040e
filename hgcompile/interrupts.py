"""Ctrl-C as `KeyboardInterrupt`, whatever a library makes of it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interruptible() -> Iterator[None]:
    """After a Ctrl-C, the block raises `KeyboardInterrupt`, however else it would have ended.

    DuckDB turns one into an error of its own, which a reader could blame on a good row, or take
    for the end of a file.
    """
    before = signal.getsignal(signal.SIGINT)
    if not callable(before) or threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts = []

    def noted(*arguments: Any) -> None:
        try:
            before(*arguments)
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)
            raise

    signal.signal(signal.SIGINT, noted)
    try:
        yield
    except Exception:
        if not interrupts:
            raise
    finally:
        signal.signal(signal.SIGINT, before)
    if interrupts:
        raise KeyboardInterrupt
