from libc.stdint cimport uint64_t

from fastnn._native.views cimport CACHE_LINE


cdef extern from "pool/pool.h" nogil:
    ctypedef struct ThreadPool
    ctypedef void (*Task)(void *job, int thread) noexcept nogil


cdef struct Signals:
    # What a loop needs in order to let Python handle Ctrl-C now and then.
    uint64_t float_mode  # the caller's floating-point mode, which Python must run in
    double work  # the multiplications since the clock was last read
    double next_check  # the time at which Python next handles signals


cdef class Job:
    # The padding keeps fields that change away from cache lines that other threads read.
    cdef char[CACHE_LINE] padding_before
    cdef readonly int n_threads
    cdef ThreadPool *pool  # NULL while there are no workers
    cdef Signals signals
    cdef bint busy
    cdef char[CACHE_LINE] padding_after

    cdef int start_threads(self) except -1
    cdef void stop_threads(self) noexcept
    cdef int check_idle(self) except -1
    cdef int begin(self) except -1
    cdef void end(self) noexcept


cdef double clock() noexcept nogil
cdef void leave_python(Signals *signals) noexcept nogil
cdef void return_to_python(Signals *signals) noexcept nogil
cdef int check_signals_if_due(Signals *signals) except -1 nogil
cdef bint begin_pool_step(ThreadPool *pool, double work) noexcept nogil
cdef void run_on_pool(ThreadPool *pool, Task task, void *job) noexcept nogil


cdef inline bint begin_step(Job job, double work) noexcept nogil:
    """Announce the tasks of a step, for the pool to time. Return whether they will run serially."""
    return job.pool == NULL or begin_pool_step(job.pool, work)


cdef inline void parallel_for(Job job, Task task) noexcept nogil:
    """Call task(job, thread) for each of the job's thread numbers, and wait for them all."""
    cdef int thread
    if job.pool != NULL:
        run_on_pool(job.pool, task, <void *>job)
    else:
        for thread in range(job.n_threads):
            task(<void *>job, thread)


cdef inline int check_signals(Signals *signals, double multiplications) except -1 nogil:
    """Count the work done, and let Python handle signals ten times a second.

    If a handler raises, the caller's floating-point mode has already been restored.
    """
    signals.work += multiplications
    return check_signals_if_due(signals) if signals.work > 2e6 else 0
