import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from hgcompile.training.tasks.counted import average_precision, f1_scores


@pytest.mark.parametrize("seed", range(4))
def test_they_equal_scikit_learns_with_ties_and_absent_labels(seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice([-1, 0, 2, 5], 40), rng.choice([0, 2, 3], 40)
    sets = (rng.random((2, 40, 4)) < [0, 0.1, 0.5, 0.9]).astype(np.float32)
    for truth, predicted in (classes, sets):
        for name, score in f1_scores(truth, predicted).items():
            assert score == pytest.approx(
                f1_score(truth, predicted, average=name[:5], zero_division=0)
            )
    truth, scores = sets[0][:, 2:], rng.random((40, 2)).round(1)
    for pair in ((truth, scores), (truth[:, 0], scores[:, 0])):
        assert average_precision(*pair) == pytest.approx(average_precision_score(*pair))
