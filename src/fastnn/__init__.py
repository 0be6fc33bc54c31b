"""Perceptrons and multilayer perceptrons that train fast on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastnn._build_info import build_info
from fastnn._files.models import load
from fastnn._network import Network

if TYPE_CHECKING:
    from fastnn._estimators.auto import AutoMLPClassifier, AutoMLPRegressor
    from fastnn._estimators.bayesian import BayesianMLPRegressor
    from fastnn._estimators.classifier import MLPClassifier
    from fastnn._estimators.exchange import from_sklearn
    from fastnn._estimators.perceptron import Perceptron
    from fastnn._estimators.regressor import MLPRegressor
    from fastnn._mistake_bound import mistake_bound
    from fastnn._surface import ErrorSurface

__version__ = "0.1.0"
__all__ = [
    "AutoMLPClassifier",
    "AutoMLPRegressor",
    "BayesianMLPRegressor",
    "ErrorSurface",
    "MLPClassifier",
    "MLPRegressor",
    "Network",
    "Perceptron",
    "build_info",
    "from_sklearn",
    "load",
    "mistake_bound",
]

# These need SciPy or scikit-learn, which are slow to import, so they load on first use.
_LAZY_MODULES = {
    "AutoMLPClassifier": "_estimators.auto",
    "AutoMLPRegressor": "_estimators.auto",
    "BayesianMLPRegressor": "_estimators.bayesian",
    "ErrorSurface": "_surface",
    "MLPClassifier": "_estimators.classifier",
    "MLPRegressor": "_estimators.regressor",
    "Perceptron": "_estimators.perceptron",
    "from_sklearn": "_estimators.exchange",
    "mistake_bound": "_mistake_bound",
}


def __getattr__(name: str) -> Any:
    if name in ("onnx", "plot", "threshold"):  # not in __all__, as two need an extra
        return import_module(f"fastnn.{name}")
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'fastnn' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"fastnn.{_LAZY_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
