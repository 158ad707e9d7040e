"""Each node's latest labels as of any time: an input to forecasts, and the baseline to beat."""

import numpy as np
import torch

from hgcompile.runtime.graph.timeline import Timeline, sums


class History:
    """Labels, as `[rows, channels]`, each with its node and the time from which it is known."""

    def __init__(self, nodes: np.ndarray, known: np.ndarray, labels: np.ndarray) -> None:
        self.line = Timeline.of(torch.tensor(nodes), torch.tensor(known))
        self.running = self.line.running_sums(torch.tensor(labels))

    def mean(
        self, nodes: np.ndarray, times: np.ndarray, count: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each node's latest `count` labels, and `[rows, 1]`: whether it has any."""
        span = self.line.span(torch.tensor(nodes), torch.tensor(times))
        span = span if count is None else self.line.latest(span, count)
        size = span.size[:, None]
        return (sums(self.running, span) / size.clamp(min=1)).numpy(), (size > 0).numpy()
