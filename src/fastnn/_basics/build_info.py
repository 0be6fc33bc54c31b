"""Which kernels this process runs."""

import os
from typing import Any

from fastnn._native import dispatch

if _forced := os.environ.get("FASTNN_ISA"):
    try:
        dispatch.use_isa(_forced)
    except ValueError as error:
        raise ImportError(f"FASTNN_ISA cannot be honoured: {error}.") from None


def build_info() -> dict[str, Any]:
    """Report the instruction set that the kernels use.

    It is chosen at import. Set the environment variable ``FASTNN_ISA`` to force one.

    Returns
    -------
    dict
        ``"isa"`` is the set in use, and ``"available_isas"`` lists those that this CPU and
        OS support, best first. The names are ``avx512``, ``avx2``, ``neon`` and ``portable``.
    """
    return {"isa": dispatch.current_isa(), "available_isas": dispatch.available_isas()}
