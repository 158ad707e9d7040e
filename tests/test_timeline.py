"""Spans, windows and running pools equal those of a mask over all rows and queries."""

import pytest
import torch
from torch.testing import assert_close

from hgcompile.runtime.graph.timeline import Timeline, maxima, sums


def draw(count):
    """Keys, and times with ties that only float64 tells apart. Some were always there."""
    times = 1.7e9 + torch.randint(6, (count,)).double() / 8
    return torch.randint(4, (count,)), times.where(torch.rand(count) < 0.8, -torch.inf)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("strictly", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 5, 40])
def test_pools_as_of_a_time_equal_masked_ones(rows, strictly, dtype):
    torch.manual_seed(rows)
    (keys, times), (asked, at) = draw(rows), draw(60)
    x = torch.randn(rows, 3, dtype=dtype)
    line = Timeline.of(keys, times)
    span = line.span(asked, at, strictly=strictly)
    mask = (asked[:, None] == keys) & (times < at[:, None] if strictly else times <= at[:, None])

    assert_close(sums(line.running_sums(x), span), mask.double() @ x.double())
    largest = torch.stack([x[m].amax(0) if m.any() else x.new_zeros(3) for m in mask])
    assert_close(maxima(line.running_maxima(x), span), largest)
    last = [max(times[m].tolist(), default=-torch.inf) for m in mask]
    assert line.last_time(span).tolist() == last
    later = mask.double() @ (times[:, None] > times).double()
    for count in (1, 3):
        window = mask & (later < count)
        assert_close(
            sums(line.running_sums(x), line.latest(span, count)), window.double() @ x.double()
        )


def test_a_small_sum_after_large_ones_keeps_its_precision():
    x = torch.cat([torch.full((10_000, 1), 1e3), torch.tensor([[0.1]])])
    keys, times = (torch.arange(10_001) == 10_000).long(), torch.zeros(10_001).double()
    line = Timeline.of(keys, times)
    assert_close(sums(line.running_sums(x), line.span(keys[-1:], times[-1:])).float(), x[-1:])
