"""Looking inside a model, and making one from weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from scipy import sparse

from fastnn import MLPClassifier, MLPRegressor, Network

TASKS = {
    "binary": (MLPClassifier, {}, lambda X: X[:, 0] > 0),
    "multiclass": (MLPClassifier, {}, lambda X: X[:, :3].argmax(axis=1)),
    "multilabel": (MLPClassifier, {}, lambda X: X[:, :3] > 0),
    "regression": (MLPRegressor, {}, lambda X: X[:, :2] * [100, 0.1]),
    "poisson": (MLPRegressor, {"loss": "poisson"}, lambda X: X[:, 0] ** 2),
}
SHAPES = [((), "relu"), ((7, 5), ["selu", "softplus"])]


def fitted(task, X, hidden, activation, **options):
    cls, extra, target = TASKS[task]
    model = cls(hidden_layer_sizes=hidden, activation=activation, max_iter=3, **extra, **options)
    return model.set_params(random_state=0).fit(X, target(X))


@pytest.fixture
def X(rng):
    return rng.normal(size=(530, 4)) * [1, 2, 3, 0.5]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("task", TASKS)
def test_input_jacobian(X, task, shape, standardize):
    model = fitted(task, X, *shape, standardize=standardize)
    predict = getattr(model, "predict_proba", model.predict)
    differences = [(predict(X + e) - predict(X - e)) / 2e-6 for e in 1e-6 * np.eye(4)]
    expected = np.stack(differences, axis=-1).reshape(530, -1, 4)[:, -model.n_outputs_ :]
    for rows in X, sparse.csr_array(X):
        assert_allclose(model.input_jacobian(rows), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("n_rows", [1, 530])
def test_logits_and_hidden_activations(isa, X, n_rows):
    model = fitted("multiclass", X, *SHAPES[1], standardize=True)
    units, pre_activations = Model(model.network_.folded()).forward(X[:n_rows])
    assert_allclose(model.logits(X[:n_rows]), pre_activations[-1], atol=1e-12)
    assert_allclose(model.hidden_activations(X[:n_rows]), units[2], atol=1e-12)
    assert_allclose(model.hidden_activations(X[:n_rows], 0), units[1], atol=1e-12)
    assert not hasattr(model, "decision_function")
    with pytest.raises(ValueError, match="no layer 2"):
        model.hidden_activations(X, 2)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("task", TASKS)
def test_models_from_weights_predict_and_continue_training(X, task, shape):
    (cls, extra, target), options = TASKS[task], {"shuffle": False, "warm_start": True}
    model = fitted(task, X, *shape, **options)
    options |= extra | {"max_iter": 3}
    options |= {"classes": model.classes_} if cls is MLPClassifier else {}
    kind = {"multilabel": True} if task == "multilabel" else {}
    rebuilt = [
        cls.from_network(model.network_, **options),
        cls.from_weights(model.coefs_, model.intercepts_, shape[1], **kind, **options),
    ]
    before, after = model.predict(X), model.fit(X, target(X)).network_.weights
    for other in rebuilt:
        assert_array_equal(other.predict(X), before)
        assert_array_equal(other.fit(X, target(X)).network_.weights, after)


def test_a_softmax_over_two_classes_continues_training(X):
    network = Network((4, 2), output="softmax", random_state=0)
    model = MLPClassifier.from_network(network, classes=["a", "b"], solver="lbfgs")
    y = np.where(X[:, 0] > 0, "a", "b")
    assert model.fit(X, y).score(X, y) > 0.99
    assert model.out_activation_ == "softmax"


@pytest.mark.parametrize(
    ("cls", "output", "arguments", "message"),
    [
        (MLPClassifier, "identity", {}, "not probabilities"),
        (MLPRegressor, "softmax", {}, "is incompatible with"),
        (MLPClassifier, "softmax", {"classes": ["b", "a", "c"]}, "sorted order"),
        (MLPClassifier, "softmax", {"classes": [1, 2]}, "3 distinct"),
        (MLPRegressor, "identity", {"activation": "tanh"}, "Cannot set activation"),
    ],
)
def test_mismatches_are_refused(cls, output, arguments, message):
    with pytest.raises(ValueError, match=message):
        cls.from_network(Network((2, 3), output=output), **arguments)
