/* A thread pool that lives as long as one `fit` or `predict`.
 *
 * A task is run once for each thread number. The caller is thread 0, and also takes any number
 * that its worker has not yet claimed. So a busy machine, or a worker that could not be started,
 * costs only the speed that the worker would have added.
 */
#ifndef FASTNN_POOL_H
#define FASTNN_POOL_H

#include <stdint.h>

typedef struct ThreadPool ThreadPool;
typedef void (*Task)(void *job, int thread);

/* Start size - 1 workers, which flush denormals to zero. Return NULL if memory ran out. */
ThreadPool *fastnn_pool_start(int size);

/* Announce a step: one or more tasks, which cost `work` in any unit that the caller keeps to.
 * Return whether the caller will run them without the workers, because that has been faster. */
int fastnn_pool_begin_step(ThreadPool *pool, double work);

/* Run task(job, thread) for every thread number below the pool's size, and wait for them all. */
void fastnn_pool_run(ThreadPool *pool, Task task, void *job);

void fastnn_pool_stop(ThreadPool *pool);

/* Seconds on a monotonic clock. */
double fastnn_clock(void);

/* The size of the machine's memory. */
uint64_t fastnn_physical_bytes(void);

/* Make this thread flush denormals to zero, and return the mode to restore afterwards. */
uint64_t fastnn_flush_denormals(void);
void fastnn_restore_float_mode(uint64_t mode);

#endif
