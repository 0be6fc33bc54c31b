"""The choice of instruction set. The kernels are compiled into this extension and no other."""

cimport numpy as cnp

from fastnn._native.kernels cimport MAX_INSTRUCTION_SETS, InstructionSet, Kernels, instruction_sets

cnp.import_array()

cdef extern from *:
    "static _Atomic int chosen; /* a place in `available` */"
    int chosen

cdef InstructionSet available[MAX_INSTRUCTION_SETS]
cdef int n_available = instruction_sets(available)


def available_isas():
    """The instruction sets that this CPU and OS support, best first."""
    return [available[i].name.decode() for i in range(n_available)]


def current_isa():
    """The instruction set that new work will use."""
    return available[chosen].name.decode()


def use_isa(name):
    """Run new work on the named instruction set."""
    global chosen
    names = available_isas()
    if name not in names:
        raise ValueError(f"this CPU supports {', '.join(names)}, but not {name!r}")
    chosen = names.index(name)


cdef const Kernels *kernels_for(cnp.dtype dtype) except NULL:
    if dtype.type_num == cnp.NPY_FLOAT32:
        return available[chosen].float32
    if dtype.type_num == cnp.NPY_FLOAT64:
        return available[chosen].float64
    raise ValueError(f"The kernels compute in float32 or float64, not {dtype}.")
