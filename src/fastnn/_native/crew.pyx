"""What every long loop needs around it: threads, the float mode, and Ctrl-C.

The C team is compiled into this extension and no other.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals


cdef extern from "team/team.h" nogil:
    Team *fastnn_team_start(int)
    void fastnn_team_run(Team *, Task, void *)
    void fastnn_team_stop(Team *)
    double fastnn_clock()
    uint64_t fastnn_physical_bytes()
    uint64_t fastnn_flush_denormals()
    void fastnn_restore_float_mode(uint64_t)

cdef extern from *:
    """
    static _Atomic int thread_limit;
    /* Exported for threadpoolctl, which recognises a library by its symbols. */
    Py_EXPORTED_SYMBOL int fastnn_get_thread_limit(void) { return thread_limit; }
    Py_EXPORTED_SYMBOL void fastnn_set_thread_limit(int limit) { thread_limit = limit; }
    """
    int fastnn_get_thread_limit()


def thread_limit():
    """The limit that threadpoolctl has set, or 0."""
    return fastnn_get_thread_limit()


def physical_bytes():
    """The size of the machine's memory."""
    return fastnn_physical_bytes()


@cython.auto_pickle(False)
cdef class Job:
    """Work for a crew. `with` keeps its threads running.

    Its owner lends it to one Python thread at a time. `busy` keeps out that thread's signal
    handlers, which run in the middle of a call.
    """

    def __enter__(self):
        self.check_idle()
        self.assemble()
        return self

    def __exit__(self, *exception):
        self.check_idle()
        self.dismiss()

    def __dealloc__(self):
        if self.crew.team != NULL:
            fastnn_team_stop(self.crew.team)

    @property
    def n_threads(self):
        """How many of the threads on offer the work can use."""
        return self.crew.size

    cdef int assemble(self) except -1:
        """Start the workers."""
        if self.crew.size > 1 and self.crew.team == NULL:
            self.crew.team = fastnn_team_start(self.crew.size)
            if self.crew.team == NULL:
                raise MemoryError()
        return 0

    cdef void dismiss(self) noexcept:
        if self.crew.team != NULL:
            fastnn_team_stop(self.crew.team)
            self.crew.team = NULL

    cdef int check_idle(self) except -1:
        if self.busy:
            raise RuntimeError("The workspace is in use.")
        return 0

    cdef int begin(self) except -1:
        """Claim the job for a loop, and flush denormals. No Python may run before `end`."""
        self.check_idle()
        self.busy = True
        leave_python(&self.crew)
        return 0

    cdef void end(self) noexcept:
        return_to_python(&self.crew)
        self.busy = False


cdef double clock() noexcept nogil:
    return fastnn_clock()


cdef void run_together(Crew *crew, Task task, void *job) noexcept nogil:
    fastnn_team_run(crew.team, task, job)


cdef void leave_python(Crew *crew) noexcept nogil:
    crew.float_mode = fastnn_flush_denormals()
    crew.work = crew.next_look = 0


cdef void return_to_python(Crew *crew) noexcept nogil:
    fastnn_restore_float_mode(crew.float_mode)


cdef int look_up(Crew *crew) except -1 nogil:
    cdef double now = fastnn_clock()
    crew.work = 0
    if crew.next_look == 0:
        crew.next_look = now + 0.1
    elif now > crew.next_look:
        crew.next_look = now + 0.1
        fastnn_restore_float_mode(crew.float_mode)
        handle_signals()
        crew.float_mode = fastnn_flush_denormals()
    return 0


cdef int handle_signals() except -1 with gil:
    return PyErr_CheckSignals()
