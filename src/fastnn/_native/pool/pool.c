#include "pool.h"

#include <stdatomic.h>
#include <string.h>

#include "system.h"
#include "tuner.h"

typedef enum { IDLE, PENDING, RUNNING, STOPPING } State;

/* Each worker spins on a cache line of its own. */
typedef struct {
    _Alignas(128) _Atomic State state;
    atomic_int asleep;
    int number, started;
    Task task;
    void *job;
    ThreadPool *pool;
    Thread thread;
} Worker;

struct ThreadPool {
    int size;
    Tuner tuner;
    Lock lock;
    Worker workers[];
};

/* Most waits last a microsecond or two, so a thread spins at first. It then yields its core at
 * each attempt, and a worker that has been idle for SPIN_SECONDS sleeps. */
enum { SPINS = 128 };
static const double SPIN_SECONDS = 1e-3;

double fastnn_clock(void) { return monotonic_seconds(); }

uint64_t fastnn_physical_bytes(void) { return physical_bytes(); }

static void pause_briefly(long attempt)
{
    if (attempt >= SPINS)
        yield_core();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* A task may have used non-temporal stores, which C's atomics do not order. */
static void store_fence(void)
{
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

static int has_message(Worker *worker)
{
    const State state = worker->state;
    return state == PENDING || state == STOPPING;
}

static void wait_for_message(Worker *worker)
{
    double spin_until = 0;
    for (long attempt = 0; !has_message(worker); attempt++) {
        pause_briefly(attempt);
        if (attempt == SPINS)
            spin_until = fastnn_clock() + SPIN_SECONDS;
        if (attempt > SPINS && fastnn_clock() > spin_until) {
            acquire(&worker->pool->lock);
            worker->asleep = 1;
            if (!has_message(worker))
                wait_on(&worker->pool->lock);
            worker->asleep = 0;
            release(&worker->pool->lock);
            attempt = 0;
        }
    }
}

static void notify(Worker *worker, State state)
{
    worker->state = state;
    if (worker->asleep) {
        acquire(&worker->pool->lock);
        worker->asleep = 0;
        wake_all(&worker->pool->lock);
        release(&worker->pool->lock);
    }
}

/* Run a worker's pending task, unless another thread has claimed it. */
static void try_to_run(Worker *worker)
{
    State expected = PENDING;
    if (worker->state == PENDING &&
        atomic_compare_exchange_strong(&worker->state, &expected, RUNNING)) {
        worker->task(worker->job, worker->number);
        store_fence();
        atomic_store_explicit(&worker->state, IDLE, memory_order_release);
    }
}

static void worker_loop(void *argument)
{
    Worker *worker = argument;
    fastnn_flush_denormals();
    for (wait_for_message(worker); worker->state != STOPPING; wait_for_message(worker))
        try_to_run(worker);
}

ThreadPool *fastnn_pool_start(int size)
{
    const size_t bytes = sizeof(ThreadPool) + (size_t)(size - 1) * sizeof(Worker);
    ThreadPool *pool = allocate_aligned(_Alignof(ThreadPool), bytes);
    if (!pool)
        return NULL;
    memset(pool, 0, bytes);
    pool->size = size;
    pool->tuner.period = FIRST_PERIOD;
    create_lock(&pool->lock);
    for (int number = 1; number < size; number++) {
        Worker *worker = &pool->workers[number - 1];
        worker->number = number;
        worker->pool = pool;
        worker->thread = (Thread){.run = worker_loop, .argument = worker};
        worker->started = start_thread(&worker->thread);
    }
    return pool;
}

int fastnn_pool_begin_step(ThreadPool *pool, double work)
{
    tune(&pool->tuner, pool->size);
    pool->tuner.timing.work += work;
    pool->tuner.timing.steps += 1;
    return pool->tuner.serial;
}

/* Return the time at which the caller had nothing left to do but wait. */
static double run_in_parallel(ThreadPool *pool, Task task, void *job)
{
    Worker *const end = pool->workers + pool->size - 1;
    for (Worker *worker = pool->workers; worker < end; worker++) {
        worker->task = task;
        worker->job = job;
        notify(worker, PENDING);
    }
    task(job, 0);
    store_fence();
    for (Worker *worker = pool->workers; worker < end; worker++)
        try_to_run(worker);

    const double idle_since = fastnn_clock();
    for (Worker *worker = pool->workers; worker < end; worker++)
        for (long attempt = 0; worker->state != IDLE; attempt++)
            pause_briefly(attempt);
    return idle_since;
}

void fastnn_pool_run(ThreadPool *pool, Task task, void *job)
{
    Timing *timing = &pool->tuner.timing;
    const double start = fastnn_clock();
    if (pool->tuner.serial) {
        for (int thread = 0; thread < pool->size; thread++)
            task(job, thread);
        store_fence();
        timing->seconds += fastnn_clock() - start;
    } else {
        const double idle_since = run_in_parallel(pool, task, job), now = fastnn_clock();
        timing->seconds += now - start;
        timing->waiting += now - idle_since;
    }
}

void fastnn_pool_stop(ThreadPool *pool)
{
    Worker *const end = pool->workers + pool->size - 1;
    for (Worker *worker = pool->workers; worker < end; worker++)
        notify(worker, STOPPING);
    for (Worker *worker = pool->workers; worker < end; worker++)
        if (worker->started)
            join_thread(&worker->thread);
    destroy_lock(&pool->lock);
    free_aligned(pool);
}

/* The moments of a dead unit decay into denormals, which are many times slower. */
uint64_t fastnn_flush_denormals(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = __builtin_ia32_stmxcsr();
    fastnn_restore_float_mode(mode | 0x8040); /* FTZ and DAZ */
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    fastnn_restore_float_mode(mode | 1u << 24); /* FZ */
#endif
    return mode;
}

void fastnn_restore_float_mode(uint64_t mode)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}
