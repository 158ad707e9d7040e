import numpy as np
import pytest

import hgcompile


@pytest.mark.parametrize("settings", [{}, {"batch_size": 32}])
def test_moving_every_label_by_1_700_000_000_moves_every_prediction_by_it(
    world, settings, tmp_path
):
    task = "{predict: number, target: user, column: visits}"
    world.tables["users"]["visits"] = (
        np.arange(90) % 3 * 4 - 4
    )  # Below 0, so that no answer is clipped.
    near = world.train(task, epochs=2, **settings)
    world.tables["users"]["visits"] += 1_700_000_000
    far = world.train(task, epochs=2, out=tmp_path / "run", **settings)
    assert far.metrics["test"] == pytest.approx(near.metrics["test"], abs=1e-3)
    opened = hgcompile.load_run(tmp_path / "run").predict()["prediction"].to_numpy()
    np.testing.assert_allclose(opened - 1_700_000_000, near.predict()["prediction"], atol=1e-3)
