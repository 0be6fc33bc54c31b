"""The contenders.

Each module has a function for every task it enters, named after the task. It takes the case, X,
y and a thread count, does whatever is not to be timed, and returns the call that is. That call
returns the list of weights and the list of biases or, for `predict`, each batch's probabilities,
or for `hessian`, the products of the Hessian at the starting weights with those weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from cases import Case

Run = Callable[[], Any]


@dataclass(frozen=True)
class Contender:
    """Where to find a contender, and how to run it."""

    module: str
    packages: tuple[str, ...]  # what it imports; the first gives its version
    compiled: bool = False  # whether it is quick enough for the full run rather than the short

    def installed(self) -> bool:
        """Tell whether it can run, without importing it."""
        return all(find_spec(package) for package in self.packages)

    def thread_counts(self, case: Case, cores: int) -> list[int]:
        """Return the settings to try. Peers get the better one; fastnn has to choose unaided."""
        if self.packages == ("fastnn",) or case.task == "perceptron":
            return [cores]
        if case.task == "train" and (case.flops or 0) > 1e9:  # far too big for one thread to win
            return [cores]
        return sorted({1, cores})


CONTENDERS = {
    "fastnn": Contender("with_fastnn", ("fastnn",), compiled=True),
    "scikit-learn": Contender("with_sklearn", ("sklearn",)),
    "NumPy": Contender("with_numpy", ("numpy",)),
    "PyTorch": Contender("with_torch", ("torch",)),
    "torch.compile": Contender("with_torch_compile", ("torch",)),
    "JAX": Contender("with_jax", ("jax",), compiled=True),
    "Numba": Contender("with_numba", ("numba",), compiled=True),
    "ONNX Runtime": Contender("with_onnx", ("onnxruntime", "onnx"), compiled=True),
    "OpenVINO": Contender("with_openvino", ("openvino",), compiled=True),
}
