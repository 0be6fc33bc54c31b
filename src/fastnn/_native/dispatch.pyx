"""The choice of instruction set. The kernels are compiled into this extension and no other."""

cimport numpy as cnp

from fastnn._native.kernels cimport (
    MAX_BFLOAT16_PATHS, MAX_INSTRUCTION_SETS, Bfloat16, Bfloat16Path, InstructionSet, Kernels,
    bfloat16_paths, instruction_sets,
)

cnp.import_array()

cdef extern from *:
    "static _Atomic int chosen; /* an index into `available` */"
    int chosen

cdef InstructionSet available[MAX_INSTRUCTION_SETS]
cdef int n_available = instruction_sets(available)


def available_isas():
    """Return the instruction sets that this CPU and OS support, best first."""
    return [available[i].name.decode() for i in range(n_available)]


def current_isa():
    """Return the instruction set that new work will use."""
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


# The bfloat16 paths are listed only when one is wanted, because listing them asks Linux for AMX.
cdef extern from *:
    "static const Bfloat16 *_Atomic forced; /* the products of a path, or NULL */"
    const Bfloat16 *forced


cdef int compatible_paths(const Kernels *kernels, Bfloat16Path *paths) noexcept:
    cdef int i, count = 0
    for i in range(bfloat16_paths(paths) if kernels.itemsize == sizeof(float) else 0):
        if paths[i].products.lanes <= kernels.lanes:
            paths[count] = paths[i]
            count += 1
    return count


cdef Bfloat16Path chosen_path(const Kernels *kernels) noexcept:
    cdef Bfloat16Path[MAX_BFLOAT16_PATHS] paths
    cdef Bfloat16Path path
    for path in paths[:compatible_paths(kernels, paths)]:
        if path.products == forced if forced else path.is_faster:
            return path
    return Bfloat16Path(NULL, NULL, False)


cdef const Bfloat16 *bfloat16_kernels_for(const Kernels *kernels) noexcept:
    """Return the bfloat16 kernels to use with `kernels`, or NULL to stay in float32."""
    return chosen_path(kernels).products


def available_bfloat16():
    """Return the bfloat16 paths that can be used with the current instruction set."""
    cdef Bfloat16Path[MAX_BFLOAT16_PATHS] paths
    cdef int count = compatible_paths(available[chosen].float32, paths)
    return [paths[i].name.decode() for i in range(count)]


def current_bfloat16():
    """Return the path that new work in bfloat16 will use, or None if it stays in float32."""
    cdef const char *name = chosen_path(available[chosen].float32).name
    return name.decode() if name else None


def use_bfloat16(name):
    """Force a path. With None, the first path that is faster than float32 is chosen."""
    global forced
    cdef Bfloat16Path[MAX_BFLOAT16_PATHS] paths
    names = available_bfloat16()
    if name is not None and name not in names:
        raise ValueError(f"this CPU supports {', '.join(names)}, but not {name!r}")
    compatible_paths(available[chosen].float32, paths)
    if name is None:
        forced = NULL
    else:
        forced = paths[<int>names.index(name)].products
