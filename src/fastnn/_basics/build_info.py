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
    """Report which CPU instruction sets fastnn is using.

    They are chosen on import. To override the choice, set the environment variables ``FASTNN_ISA``
    and ``FASTNN_BFLOAT16``.

    Returns
    -------
    dict
        A dict with these keys:

        - ``"isa"``: the instruction set in use, which is ``"avx512"``, ``"avx2"``, ``"neon"`` or
          ``"portable"``.
        - ``"available_isas"``: the instruction sets that this machine supports, best first.
        - ``"bfloat16"``: the implementation that ``precision="bfloat16"`` uses, or None if it falls
          back to float32.
        - ``"available_bfloat16"``: the implementations that ``FASTNN_BFLOAT16`` can select.

    Examples
    --------
    >>> import fastnn
    >>> info = fastnn.build_info()
    >>> info["isa"] in info["available_isas"]
    True
    """
    return {
        "isa": dispatch.current_isa(),
        "available_isas": dispatch.available_isas(),
        "bfloat16": dispatch.current_bfloat16(),
        "available_bfloat16": dispatch.available_bfloat16(),
    }
