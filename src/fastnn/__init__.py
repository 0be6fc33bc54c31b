"""Perceptrons and multilayer perceptrons that train fast on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastnn._basics.build_info import build_info
from fastnn._basics.version import VERSION as __version__  # noqa: F401
from fastnn._io.loading import load
from fastnn._model.network import Network

if TYPE_CHECKING:
    from fastnn._analysis.surface import ErrorSurface
    from fastnn._auto.classifier import AutoMLPClassifier
    from fastnn._auto.regressor import AutoMLPRegressor
    from fastnn._estimators.bayesian import BayesianMLPRegressor
    from fastnn._estimators.classifier import MLPClassifier
    from fastnn._estimators.perceptron import Perceptron
    from fastnn._estimators.regressor import MLPRegressor
    from fastnn._explain.explanation import Explanation, explain
    from fastnn._io.c.export import to_c
    from fastnn._io.from_sklearn import from_sklearn
    from fastnn._mistake_bound import mistake_bound

__all__ = [
    "AutoMLPClassifier",
    "AutoMLPRegressor",
    "BayesianMLPRegressor",
    "ErrorSurface",
    "Explanation",
    "MLPClassifier",
    "MLPRegressor",
    "Network",
    "Perceptron",
    "build_info",
    "explain",
    "from_sklearn",
    "load",
    "mistake_bound",
    "to_c",
]

# These load on first use. Most need SciPy or scikit-learn, which are slow to import.
_LAZY_MODULES = {
    "AutoMLPClassifier": "_auto.classifier",
    "AutoMLPRegressor": "_auto.regressor",
    "BayesianMLPRegressor": "_estimators.bayesian",
    "ErrorSurface": "_analysis.surface",
    "Explanation": "_explain.explanation",
    "MLPClassifier": "_estimators.classifier",
    "MLPRegressor": "_estimators.regressor",
    "Perceptron": "_estimators.perceptron",
    "explain": "_explain.explanation",
    "from_sklearn": "_io.from_sklearn",
    "mistake_bound": "_mistake_bound",
    "to_c": "_io.c.export",
}
_MODULES = ("onnx", "plot", "threshold")  # Two need optional packages, so __all__ omits them.


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"fastnn.{name}")
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'fastnn' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"fastnn.{_LAZY_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    # A module is listed only once it is imported, or `help` would need every optional package.
    shown = (name for name in globals() if name.startswith("__") or name in (*_MODULES, "dask"))
    return sorted({*shown, *__all__})
