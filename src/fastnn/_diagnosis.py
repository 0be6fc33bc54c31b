"""Pickles look for `Diagnosis` in this module, so it must stay importable from here."""

from fastnn._analysis.diagnosis import Diagnosis

__all__ = ["Diagnosis"]
