"""What two processes that take turns both need. It imports only torch, of any release."""

import time

import torch


def wake_threads(seconds: float = 0.1) -> None:
    """Keep torch's threads busy. After a pause they may share one core for a while."""
    x, end = torch.ones(2**18), time.perf_counter() + seconds
    while time.perf_counter() < end:
        x.neg_()
