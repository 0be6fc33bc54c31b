#include "team.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef enum { IDLE, OFFERED, TAKEN, DISMISSED } State;

/* Each worker watches a cache line of its own. */
typedef struct {
    _Alignas(128) _Atomic State state;
    atomic_int asleep;
    int share, started;
    Task task;
    void *job;
    Team *team;
    pthread_t thread;
} Worker;

struct Team {
    int size;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
    Worker workers[];
};

/* Most waits last a microsecond or two. A longer one gives the core to whoever wants it,
 * and a worker that has had nothing to do for a while sleeps. */
enum { SPINS = 128 };
static const double SECONDS_AWAKE = 2e-3;

double fastnn_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void pause_briefly(long attempt)
{
    if (attempt >= SPINS)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int is_called(Worker *worker)
{
    const State state = worker->state;
    return state == OFFERED || state == DISMISSED;
}

static void wait_for_call(Worker *worker)
{
    double bedtime = 0;
    for (long attempt = 0; !is_called(worker); attempt++) {
        pause_briefly(attempt);
        if (attempt == SPINS)
            bedtime = fastnn_clock() + SECONDS_AWAKE;
        if (attempt > SPINS && fastnn_clock() > bedtime) {
            pthread_mutex_lock(&worker->team->lock);
            worker->asleep = 1;
            if (!is_called(worker))
                pthread_cond_wait(&worker->team->alarm, &worker->team->lock);
            worker->asleep = 0;
            pthread_mutex_unlock(&worker->team->lock);
            attempt = 0;
        }
    }
}

static void call(Worker *worker, State state)
{
    worker->state = state;
    if (worker->asleep) {
        pthread_mutex_lock(&worker->team->lock);
        worker->asleep = 0;
        pthread_cond_broadcast(&worker->team->alarm);
        pthread_mutex_unlock(&worker->team->lock);
    }
}

/* Do a worker's share unless someone else has taken it. */
static void try_share(Worker *worker)
{
    State expected = OFFERED;
    if (worker->state == OFFERED &&
        atomic_compare_exchange_strong(&worker->state, &expected, TAKEN)) {
        worker->task(worker->job, worker->share);
        atomic_store_explicit(&worker->state, IDLE, memory_order_release);
    }
}

static void *serve(void *argument)
{
    Worker *worker = argument;
    for (wait_for_call(worker); worker->state != DISMISSED; wait_for_call(worker))
        try_share(worker);
    return NULL;
}

Team *fastnn_team_start(int size)
{
    const size_t bytes = sizeof(Team) + (size_t)(size - 1) * sizeof(Worker);
    Team *team = aligned_alloc(_Alignof(Team), bytes);
    if (!team)
        return NULL;
    memset(team, 0, bytes);
    team->size = size;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->alarm, NULL);
    for (int share = 1; share < size; share++) {
        Worker *worker = &team->workers[share - 1];
        worker->share = share;
        worker->team = team;
        worker->started = pthread_create(&worker->thread, NULL, serve, worker) == 0;
    }
    return team;
}

void fastnn_team_run(Team *team, Task task, void *job)
{
    Worker *const end = team->workers + team->size - 1;
    for (Worker *worker = team->workers; worker < end; worker++) {
        worker->task = task;
        worker->job = job;
        call(worker, OFFERED);
    }
    task(job, 0);
    for (Worker *worker = team->workers; worker < end; worker++)
        try_share(worker);
    for (Worker *worker = team->workers; worker < end; worker++)
        for (long attempt = 0; worker->state != IDLE; attempt++)
            pause_briefly(attempt);
}

void fastnn_team_stop(Team *team)
{
    Worker *const end = team->workers + team->size - 1;
    for (Worker *worker = team->workers; worker < end; worker++)
        call(worker, DISMISSED);
    for (Worker *worker = team->workers; worker < end; worker++)
        if (worker->started)
            pthread_join(worker->thread, NULL);
    pthread_cond_destroy(&team->alarm);
    pthread_mutex_destroy(&team->lock);
    free(team);
}
