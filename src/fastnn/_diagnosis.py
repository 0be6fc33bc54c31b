"""The name under which the result of `ErrorSurface.diagnose` is pickled."""

from fastnn._analysis.diagnosis import Diagnosis

__all__ = ["Diagnosis"]
