"""Which kernels this process runs."""

import os
from typing import Any

from fastnn._native import dispatch

for _variable, _use in ("FASTNN_ISA", dispatch.use_isa), ("FASTNN_BFLOAT16", dispatch.use_bfloat16):
    if _forced := os.environ.get(_variable):
        try:
            _use(_forced)
        except ValueError as error:
            raise ImportError(f"{_variable} cannot be applied: {error}.") from None


def build_info() -> dict[str, Any]:
    """Report the instruction set that the kernels use.

    It is chosen at import. The environment variables ``FASTNN_ISA`` and ``FASTNN_BFLOAT16``
    force a choice.

    Returns
    -------
    dict
        ``"isa"`` is the set in use, and ``"available_isas"`` lists those that this CPU and
        OS support, best first. The names are ``avx512``, ``avx2``, ``neon`` and ``portable``.
        ``"bfloat16"`` is what ``precision="bfloat16"`` multiplies with, or None for float32,
        and ``"available_bfloat16"`` lists what could be forced.
    """
    return {
        "isa": dispatch.current_isa(),
        "available_isas": dispatch.available_isas(),
        "bfloat16": dispatch.current_bfloat16(),
        "available_bfloat16": dispatch.available_bfloat16(),
    }
