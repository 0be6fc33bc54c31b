"""The choice of instruction set. The kernels are compiled into this extension and no other."""

cimport numpy as cnp

from fastnn._native.kernels cimport (
    MAX_BFLOAT16_PATHS, MAX_INSTRUCTION_SETS, Bfloat16Path, InstructionSet, Kernels, bfloat16_paths,
    instruction_sets,
)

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


# No path is chosen unasked: the portable one is slow, and the other has never been run.
cdef extern from *:
    "static _Atomic int chosen_path = -1; /* a place in `paths` */"
    int chosen_path

cdef Bfloat16Path paths[MAX_BFLOAT16_PATHS]
cdef int n_paths = bfloat16_paths(paths)


def available_bfloat16():
    """The ways to multiply in bfloat16 that can serve beside the current instruction set."""
    return [paths[i].name.decode() for i in range(n_paths) if serves(i, available[chosen].float32)]


def current_bfloat16():
    """The one that new work will use where it may, or None for float32."""
    cdef int i = chosen_path
    return paths[i].name.decode() if serves(i, available[chosen].float32) else None


def use_bfloat16(name):
    """Choose that."""
    global chosen_path
    if name is not None and name not in available_bfloat16():
        raise ValueError(f"this CPU supports {', '.join(available_bfloat16())}, but not {name!r}")
    names = [paths[i].name.decode() for i in range(n_paths)]
    chosen_path = -1 if name is None else names.index(name)


cdef inline bint serves(int path, const Kernels *k) noexcept:
    return path >= 0 and k.itemsize == sizeof(float) and paths[path].products.lanes <= k.lanes


cdef const Kernels *rounding_products(const Kernels *k) noexcept:
    """The table for the products that may be in bfloat16, beside `k`: which may be `k` itself."""
    cdef int i = chosen_path
    return paths[i].products if serves(i, k) else k
