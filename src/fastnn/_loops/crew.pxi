# What every long loop needs around it: threads, the float mode, and Ctrl-C.

from cpython.exc cimport PyErr_CheckSignals

from fastnn._native cimport (
    Task, Team, clock, flush_denormals, restore_float_mode, team_run, team_start, team_stop,
)

cdef extern from *:
    """
    static int thread_limit;
    /* Exported for threadpoolctl, which recognises a library by its symbols. */
    Py_EXPORTED_SYMBOL int fastnn_get_thread_limit(void) { return thread_limit; }
    Py_EXPORTED_SYMBOL void fastnn_set_thread_limit(int limit) { thread_limit = limit; }
    """
    int fastnn_get_thread_limit()


def thread_limit():
    """The limit that threadpoolctl has set, or 0."""
    return fastnn_get_thread_limit()


cdef struct Crew:
    int size
    Team *team  # NULL while there are no workers
    bint alone  # whether the workers are left out for now
    unsigned long float_mode  # the caller's
    double work, next_look


cdef inline Crew crew_of(int size) noexcept nogil:
    return Crew(size=size, team=NULL, alone=False, float_mode=0, work=0, next_look=0)


cdef int assemble(Crew *crew) except -1:
    """Start the workers. They inherit the mode that flushes denormals."""
    cdef unsigned long mode
    if crew.size > 1 and crew.team == NULL:
        mode = flush_denormals()
        crew.team = team_start(crew.size)
        restore_float_mode(mode)
        if crew.team == NULL:
            raise MemoryError()
    return 0


cdef void dismiss(Crew *crew) noexcept nogil:
    if crew.team != NULL:
        team_stop(crew.team)
        crew.team = NULL


cdef inline void run(Crew *crew, Task task, void *job) noexcept nogil:
    """Do every share of a task."""
    cdef int share
    if crew.team != NULL and not crew.alone:
        team_run(crew.team, task, job)
    else:
        for share in range(crew.size):
            task(job, share)


cdef inline void leave_python(Crew *crew) noexcept nogil:
    crew.float_mode = flush_denormals()
    crew.work = crew.next_look = 0


cdef inline void return_to_python(Crew *crew) noexcept nogil:
    restore_float_mode(crew.float_mode)


cdef inline int stay_alert(Crew *crew, double multiplications) except -1 nogil:
    """Count work done, and let Python handle signals ten times a second.

    If a handler raises, the caller's float mode is already back.
    """
    crew.work += multiplications
    return look_up(crew) if crew.work > 2e6 else 0


cdef int look_up(Crew *crew) except -1 nogil:
    cdef double now = clock()
    crew.work = 0
    if crew.next_look == 0:
        crew.next_look = now + 0.1
    elif now > crew.next_look:
        crew.next_look = now + 0.1
        restore_float_mode(crew.float_mode)
        handle_signals()
        crew.float_mode = flush_denormals()
    return 0


cdef int handle_signals() except -1 with gil:
    return PyErr_CheckSignals()
