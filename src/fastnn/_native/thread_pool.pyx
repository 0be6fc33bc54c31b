"""What every long loop needs around it: a thread pool, the floating-point mode, and Ctrl-C.

The C code of the pool is compiled into this extension and no other.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals


cdef extern from "pool/pool.h" nogil:
    ThreadPool *fastnn_pool_start(int)
    bint fastnn_pool_begin_step(ThreadPool *, double)
    void fastnn_pool_run(ThreadPool *, Task, void *)
    void fastnn_pool_stop(ThreadPool *)
    double fastnn_clock()
    uint64_t fastnn_physical_bytes()
    uint64_t fastnn_flush_denormals()
    void fastnn_restore_float_mode(uint64_t)

cdef extern from *:
    """
    static _Atomic int thread_limit;
    /* These are exported for threadpoolctl, which recognises a library by its symbols. */
    Py_EXPORTED_SYMBOL int fastnn_get_thread_limit(void) { return thread_limit; }
    Py_EXPORTED_SYMBOL void fastnn_set_thread_limit(int limit) { thread_limit = limit; }
    """
    int fastnn_get_thread_limit()

cdef double SECONDS_BETWEEN_CHECKS = 0.1


def thread_limit():
    """Return the limit that threadpoolctl has set, or 0."""
    return fastnn_get_thread_limit()


def physical_bytes():
    """Return the size of the machine's memory."""
    return fastnn_physical_bytes()


@cython.auto_pickle(False)
cdef class Job:
    """An object that divides its work among `n_threads`. They run inside a `with` block.

    Outside one, the calling thread does all the work. A job serves one Python thread at a time.
    That thread's signal handlers run in the middle of a call, and `busy` stops them re-entering.
    """

    def __enter__(self):
        self.check_idle()
        self.start_threads()
        return self

    def __exit__(self, *exception):
        self.check_idle()
        self.stop_threads()

    def __dealloc__(self):
        if self.pool != NULL:
            fastnn_pool_stop(self.pool)

    cdef int start_threads(self) except -1:
        if self.n_threads > 1 and self.pool == NULL:
            self.pool = fastnn_pool_start(self.n_threads)
            if self.pool == NULL:
                raise MemoryError()
        return 0

    cdef void stop_threads(self) noexcept:
        if self.pool != NULL:
            fastnn_pool_stop(self.pool)
            self.pool = NULL

    cdef int check_idle(self) except -1:
        if self.busy:
            raise RuntimeError("The workspace is in use.")
        return 0

    cdef int begin(self) except -1:
        """Claim the job for a loop, and flush denormals. No Python may run before `end`."""
        self.check_idle()
        self.busy = True
        leave_python(&self.signals)
        return 0

    cdef void end(self) noexcept:
        return_to_python(&self.signals)
        self.busy = False


cdef double clock() noexcept nogil:
    return fastnn_clock()


cdef bint begin_pool_step(ThreadPool *pool, double work) noexcept nogil:
    return fastnn_pool_begin_step(pool, work)


cdef void run_on_pool(ThreadPool *pool, Task task, void *job) noexcept nogil:
    fastnn_pool_run(pool, task, job)


cdef void leave_python(Signals *signals) noexcept nogil:
    signals.float_mode = fastnn_flush_denormals()
    signals.work = signals.next_check = 0


cdef void return_to_python(Signals *signals) noexcept nogil:
    fastnn_restore_float_mode(signals.float_mode)


cdef int check_signals_if_due(Signals *signals) except -1 nogil:
    cdef double now = fastnn_clock()
    signals.work = 0
    if signals.next_check == 0:
        signals.next_check = now + SECONDS_BETWEEN_CHECKS
    elif now > signals.next_check:
        signals.next_check = now + SECONDS_BETWEEN_CHECKS
        fastnn_restore_float_mode(signals.float_mode)
        handle_signals()
        signals.float_mode = fastnn_flush_denormals()
    return 0


cdef int handle_signals() except -1 with gil:
    return PyErr_CheckSignals()
