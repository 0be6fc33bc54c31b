"""scikit-learn's estimator checks, with fastnn's options on. Each failure has its reason."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from fastnn import MLPClassifier, MLPRegressor, Perceptron

pytestmark = [pytest.mark.no_new_native_code, pytest.mark.filterwarnings("ignore")]

# Why a check may fail, and the text by which to know that failure: in its name, or in its error.
REASONS = {
    "partial_fit refuses the option": ("partial_fit",),
    "the check's tables are too small to hold a tenth out": (
        *("validation set is too small", "test_size = ", "check_classifiers_one_label"),
        "check_class_weight_classifiers",
    ),
    "random draws or steps go by rows, so a weight of 2 is not quite two rows": (
        "check_sample_weight_equivalence",
    ),
    "the check expects the rounding of float64": ("check_sample_weight_equivalence",),
    "the check fits twice and expects a fresh start": (
        *("check_supervised_y_2d", "check_classifiers_multilabel_representation_invariance"),
    ),
    "these checks pass negative targets whatever the tags say": ("targets that are not negative",),
    "predict_log_proba stays finite where the probability underflows": ("inf location mismatch",),
}
PARTIAL, SMALL, BY_ROWS, ROUNDING, WARM, NEGATIVE, FINITE = REASONS


def classifier(**options):
    return MLPClassifier((12,), **{"max_iter": 40, "learning_rate_init": 0.02} | options)


def regressor(loss="squared_error", **options):
    return MLPRegressor(loss, (12,), **{"max_iter": 40, "learning_rate_init": 0.02} | options)


CASES = [
    (classifier(solver="sgd", standardize=True, label_smoothing=0.1, max_time=50), []),
    (classifier(solver="lbfgs", loss="squared_error", class_weight={}), [FINITE]),
    (classifier(solver="newton-cg", activation="gelu", max_iter=10), [FINITE]),
    (classifier(class_weight="balanced"), [PARTIAL]),
    (
        classifier(early_stopping=True, scoring="loss", n_iter_no_change=40),
        [PARTIAL, SMALL, BY_ROWS],
    ),
    (classifier(dropout=0.1, n_init=2, warm_start=True), [BY_ROWS, WARM, FINITE]),
    (regressor(solver="cg", standardize=True, max_iter=8), []),
    (regressor("huber", solver="lm", max_iter=5), []),
    (regressor("quantile", learning_rate="one_cycle", weight_decay=0.1), [PARTIAL]),
    (regressor("poisson"), [NEGATIVE]),
    (regressor("absolute_error", dtype="float32"), [ROUNDING]),
    (Perceptron(max_iter=5, class_weight="balanced", warm_start=True), [PARTIAL, BY_ROWS, WARM]),
    (Perceptron(max_iter=5, penalty="elasticnet", early_stopping=True), [PARTIAL, SMALL, BY_ROWS]),
]


@pytest.mark.parametrize(("estimator", "reasons"), CASES, ids=range(len(CASES)))
def test_estimator_checks(estimator, reasons):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30
    failures = [
        f"{result['check_name']}: {result['exception']}"
        for result in results
        if result["status"] == "failed"
    ]
    signs = [sign for reason in reasons for sign in REASONS[reason]]
    assert not [failure for failure in failures if not any(sign in failure for sign in signs)]
