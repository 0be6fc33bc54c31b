"""Every container and dtype of the data gives the same model as a plain array."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from support import flat, mlp, problem

from fastnn import Network

X, Y = problem("multiclass", n_features=6)
X = np.abs(2 * X).round()


def read_only(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


DENSE = {
    "list": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "integers": lambda X: X.astype(np.uint8),
    "halves": lambda X: X.astype(np.float16),
    "long doubles": lambda X: X.astype(np.longdouble),
    "swapped": lambda X: X.astype(np.dtype(float).newbyteorder()),
    "swapped integers": lambda X: X.astype(np.dtype(np.int16).newbyteorder()),
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "masked": np.ma.array,
    "frame": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "mixed": lambda X: pd.DataFrame(X).astype({0: "Float64", 1: int, 2: "category", 3: "f4"}),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}
FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]


@pytest.fixture(scope="module")
def plain():
    return mlp("multiclass").fit(X, Y)


def check_same(data, plain):
    model = mlp("multiclass").fit(data, Y)
    assert_allclose(flat(model), flat(plain), rtol=0, atol=1e-12)
    assert_allclose(model.predict_proba(data), plain.predict_proba(X), rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", DENSE)
def test_dense_inputs(kind, plain):
    check_same(DENSE[kind](X), plain)
    assert_allclose(plain.network_.predict(DENSE[kind](X)), plain.predict_proba(X), atol=1e-12)


def test_byte_swapped_float32_stays_float32():
    swapped = X.astype(np.dtype(np.float32).newbyteorder())
    assert mlp("multiclass").fit(swapped, Y).predict_proba(swapped).dtype == np.float32


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_numpy_matrices_are_refused_as_in_scikit_learn(plain):
    with pytest.raises(TypeError, match=r"np\.asarray"):
        plain.predict(np.matrix(X))
    assert_array_equal(plain.network_.predict(np.matrix(X)), plain.predict_proba(X))


@pytest.mark.parametrize("stored", [float, np.int8])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("name", FORMATS)
def test_sparse_inputs(name, container, stored, plain):
    data = container(X.astype(stored)).asformat(name)
    check_same(data, plain)
    assert_allclose(plain.network_.predict(data), plain.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("stored", [float, int])
def test_non_canonical_sparse_inputs_are_not_modified(stored, plain):
    values = np.hstack([X[:, ::-1] - 1, np.ones_like(X)]).ravel().astype(stored)
    indices = np.tile(np.r_[5:-1:-1, :6], len(X))
    data = sparse.csr_array((values, indices, np.arange(len(X) + 1) * 12), X.shape)
    before = pickle.dumps((data.data, data.indices, data.indptr))
    check_same(data, plain)
    assert pickle.dumps((data.data, data.indices, data.indptr)) == before


def set_item(name, index, value):
    return lambda matrix: getattr(matrix, name).__setitem__(index, value)


def replace_attribute(name, change):
    return lambda matrix: setattr(matrix, name, change(getattr(matrix, name)))


COMPRESSED_FAULTS = {
    "index too high": set_item("indices", 3, 10**8),
    "index negative": set_item("indices", 3, -(10**8)),
    "indptr falls": set_item("indptr", 1, 10**8),
    "indptr too long": set_item("indptr", -1, 10**8),
    "indptr negative": set_item("indptr", 0, -(10**8)),
    "indptr short": replace_attribute("indptr", lambda a: a[:-1]),
    "indptr empty": replace_attribute("indptr", lambda a: a[:0]),
    "indices short": replace_attribute("indices", lambda a: a[:3]),
    "indices fractional": replace_attribute("indices", lambda a: a + 0.5),
    "data short": replace_attribute("data", lambda a: a[:3]),
    "data with an empty axis": replace_attribute("data", lambda a: np.empty((*a.shape, 0))),
}
FAULTS = {
    **{
        (f, name): fault for f in ("csr", "csc", "bsr") for name, fault in COMPRESSED_FAULTS.items()
    },
    ("bsr", "blocks empty"): replace_attribute("data", lambda a: a[:, :0]),
    ("coo", "row too high"): set_item("row", 3, 10**8),
    ("coo", "column negative"): set_item("col", 3, -(10**8)),
    ("coo", "data short"): replace_attribute("data", lambda a: a[:3]),
    ("lil", "index too high"): set_item("rows", 0, [10**8] * np.count_nonzero(X[0])),
    ("lil", "data long"): set_item("data", 0, [1.0] * 10**6),
    ("lil", "data short"): set_item("data", 0, []),
    ("lil", "rows short"): replace_attribute("rows", lambda a: a[:3]),
    ("lil", "rows long"): replace_attribute("rows", lambda a: np.tile(a, 999)),
    ("dok", "key too high"): lambda matrix: matrix.setdefault((10**8, 0), 1.0),
    ("dia", "offsets short"): replace_attribute("offsets", lambda a: a[:3]),
    ("dia", "data short"): replace_attribute("data", lambda a: a[:3]),
}


@pytest.mark.parametrize(("name", "fault"), FAULTS)
def test_broken_sparse_structure_is_refused(name, fault, plain):
    broken = sparse.csr_matrix(X).asformat(name)
    try:
        FAULTS[name, fault](broken)
    except IndexError:
        pytest.skip("this SciPy refuses to break the matrix")
    for call in (
        lambda: mlp("multiclass").fit(broken, Y),
        lambda: mlp("multioutput").fit(X, broken),
        lambda: plain.predict(broken),
        lambda: Network((6, 1)).predict(broken),
    ):
        with pytest.raises(ValueError):
            call()


NAMES = np.array(["ant", "bee", "cat"])
LABELS = {
    "list": NAMES[Y].tolist(),
    "objects": NAMES[Y].astype(object),
    "floats": 10.0 * Y - 10,
    "swapped": Y.astype(np.dtype(np.int32).newbyteorder()),
    "read-only": read_only(Y),
    "strided": Y.repeat(2)[::2],
    "series": pd.Series(Y, index=np.arange(len(Y))[::-1]),
    "nullable": pd.Series(Y, dtype="Int64"),
    "strings": pd.Series(NAMES[Y], dtype="string"),
    "categories": pd.Series(pd.Categorical(NAMES[Y], ["cat", "unused", "bee", "ant"])),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels(kind, plain):
    y = LABELS[kind]
    model = mlp("multiclass").fit(X, y)
    assert_array_equal(flat(model), flat(plain))
    assert model.predict(X).tolist() == np.unique(list(y))[plain.predict(X)].tolist()
    incremental = mlp("multiclass").partial_fit(X, y, classes=y).partial_fit(X, y, classes=y)
    assert incremental.classes_.tolist() == model.classes_.tolist()


@pytest.mark.skipif(np.__version__.startswith("1."), reason="StringDType is new in NumPy 2")
def test_labels_of_variable_width(rng):
    X, words = rng.normal(size=(30, 2)), np.array(["ash", "érable", "松"] * 10)
    found, expected = (
        (mlp("multiclass").fit(X, y), mlp("multiclass").partial_fit(X, y, classes=np.unique(y)))
        for y in (words.astype("T"), words)
    )
    for model, reference in zip(found, expected, strict=True):
        assert model.classes_.tolist() == reference.classes_.tolist()
        assert_array_equal(model.predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize("task", ["multilabel", "multioutput"])
@pytest.mark.parametrize("kind", sorted({*DENSE} - {"sparse frame"}))
def test_targets_of_several_columns(task, kind):
    y = (X > 1).astype(float)
    assert_array_equal(flat(mlp(task).fit(X, DENSE[kind](y))), flat(mlp(task).fit(X, y)))


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array])
def test_sparse_labels_come_back_sparse(container):
    y = (X > 1).astype(int)
    predicted = mlp("multilabel").fit(X, container(y)).predict(X)
    assert type(predicted) is container
    assert_array_equal(predicted.toarray(), mlp("multilabel").fit(X, y).predict(X))


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_a_column_of_targets_is_flattened(task):
    with pytest.warns(DataConversionWarning):
        assert mlp(task).fit(X, Y[:, np.newaxis]).predict(X).shape == Y.shape


def test_one_class():
    model = mlp("binary", learning_rate_init=1e-9).fit(X, ["only"] * len(X))
    model.intercepts_[-1][:] = 99
    assert set(model.predict(X)) == {"only"}
    assert model.predict_proba(X).shape == (len(X), 2)


def test_feature_names():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = mlp("multiclass").fit(frame, Y)
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("fedcba")])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_parameters_may_be_narrow_numpy_integers(solver):
    counts = {"max_iter": 3, "batch_size": 7, "n_threads": 2, "max_fun": 99, "alpha": 1}
    counts |= {"hidden_layer_sizes": 100, "n_iter_no_change": 127, "random_state": 1}
    narrow = {name: np.int8(value) for name, value in counts.items()}
    first, second = (mlp("multiclass", solver=solver, **p).fit(X, Y) for p in (counts, narrow))
    assert_array_equal(flat(first), flat(second))
