from libc.stdint cimport uint64_t

from fastnn._native.views cimport CACHE_LINE


cdef extern from "team/team.h" nogil:
    ctypedef struct Team
    ctypedef void (*Task)(void *job, int share) noexcept nogil


cdef struct Crew:
    int size
    Team *team  # NULL while there are no workers
    bint alone  # whether the workers are left out for now
    uint64_t float_mode  # the caller's
    double work, next_look


cdef class Job:
    # Threads wait for each cache line that another has written, so what changes stays apart.
    cdef char[CACHE_LINE] before_crew
    cdef Crew crew
    cdef bint busy
    cdef char[CACHE_LINE] after_crew

    cdef int assemble(self) except -1
    cdef void dismiss(self) noexcept
    cdef int check_idle(self) except -1
    cdef int begin(self) except -1
    cdef void end(self) noexcept


cdef double clock() noexcept nogil
cdef void leave_python(Crew *crew) noexcept nogil
cdef void return_to_python(Crew *crew) noexcept nogil
cdef void run_together(Crew *crew, Task task, void *job) noexcept nogil
cdef int look_up(Crew *crew) except -1 nogil


cdef inline void run(Crew *crew, Task task, void *job) noexcept nogil:
    """Do every share of a task."""
    cdef int share
    if crew.team != NULL and not crew.alone:
        run_together(crew, task, job)
    else:
        for share in range(crew.size):
            task(job, share)


cdef inline int stay_alert(Crew *crew, double multiplications) except -1 nogil:
    """Count work done, and let Python handle signals ten times a second.

    If a handler raises, the caller's float mode is already back.
    """
    crew.work += multiplications
    return look_up(crew) if crew.work > 2e6 else 0
