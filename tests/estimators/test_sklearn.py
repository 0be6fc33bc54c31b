"""scikit-learn's own estimator checks and tests, on our estimators."""

import re

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import run_python

from fastnn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.no_new_native_code

# These reach for _loss_grad_lbfgs, _optimizer or _no_improvement_count.
TESTS_OF_PRIVATE_NAMES = [
    *("test_gradient", "test_learning_rate_warmstart", "test_adaptive_learning_rate"),
    "test_n_iter_no_change",
]


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_shipped_mlp_tests(tmp_path):
    result = run_python(
        *("-m", "pytest", "-q", "-p", "substitute", "-p", "no:cacheprovider"),
        *("--pyargs", "sklearn.neural_network.tests.test_mlp"),
        *("-k", f"not ({' or '.join(TESTS_OF_PRIVATE_NAMES)})"),
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 50
