#include "team.h"

#include <stdatomic.h>
#include <string.h>

#include "system.h"

typedef enum { IDLE, OFFERED, TAKEN, DISMISSED } State;

/* Each worker watches a cache line of its own. */
typedef struct {
    _Alignas(128) _Atomic State state;
    atomic_int asleep;
    int share, started;
    Task task;
    void *job;
    Team *team;
    Thread thread;
} Worker;

struct Team {
    int size;
    /* The leader's time in its shares and in waiting for the others', since it last judged. */
    double working, waiting;
    double alone_until, seconds_alone;
    Lock lock;
    Worker workers[];
};

/* Most waits last a microsecond or two. A longer one gives the core to whoever wants it,
 * and a worker that has had nothing to do for a while sleeps. */
enum { SPINS = 128 };
static const double SECONDS_AWAKE = 1e-3;

/* How long a team works before it is judged, and the range of the spells spent alone. */
static const double TRIAL = 0.01, SHORTEST_SPELL = 0.01, LONGEST_SPELL = 0.32;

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

/* A task may have streamed its results, and C's atomics do not order such stores. */
static void finish_stores(void)
{
#if defined(__x86_64__)
    __builtin_ia32_sfence();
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
            acquire(&worker->team->lock);
            worker->asleep = 1;
            if (!is_called(worker))
                sleep_on(&worker->team->lock);
            worker->asleep = 0;
            release(&worker->team->lock);
            attempt = 0;
        }
    }
}

static void call(Worker *worker, State state)
{
    worker->state = state;
    if (worker->asleep) {
        acquire(&worker->team->lock);
        worker->asleep = 0;
        wake_all(&worker->team->lock);
        release(&worker->team->lock);
    }
}

/* Do a worker's share unless someone else has taken it. */
static void try_share(Worker *worker)
{
    State expected = OFFERED;
    if (worker->state == OFFERED &&
        atomic_compare_exchange_strong(&worker->state, &expected, TAKEN)) {
        worker->task(worker->job, worker->share);
        finish_stores();
        atomic_store_explicit(&worker->state, IDLE, memory_order_release);
    }
}

static void serve(void *argument)
{
    Worker *worker = argument;
    fastnn_flush_denormals();
    for (wait_for_call(worker); worker->state != DISMISSED; wait_for_call(worker))
        try_share(worker);
}

Team *fastnn_team_start(int size)
{
    const size_t bytes = sizeof(Team) + (size_t)(size - 1) * sizeof(Worker);
    Team *team = allocate_aligned(_Alignof(Team), bytes);
    if (!team)
        return NULL;
    memset(team, 0, bytes);
    team->size = size;
    create_lock(&team->lock);
    for (int share = 1; share < size; share++) {
        Worker *worker = &team->workers[share - 1];
        worker->share = share;
        worker->team = team;
        worker->thread = (Thread){.run = serve, .argument = worker};
        worker->started = start_thread(&worker->thread);
    }
    return team;
}

/* On an overcommitted machine, a worker loses its core in the middle of a share again and
 * again. The leader then waits for longer than it would take to do the other shares itself. */
static void judge(Team *team, double now)
{
    if (team->working + team->waiting < TRIAL)
        return;
    if (team->waiting > team->working * (team->size - 1)) {
        const double longer = 2 * team->seconds_alone;
        team->seconds_alone = longer < SHORTEST_SPELL  ? SHORTEST_SPELL
                              : longer > LONGEST_SPELL ? LONGEST_SPELL
                                                       : longer;
        team->alone_until = now + team->seconds_alone;
    } else {
        team->seconds_alone /= 2;
    }
    team->working = team->waiting = 0;
}

void fastnn_team_run(Team *team, Task task, void *job)
{
    Worker *const end = team->workers + team->size - 1;
    const double start = fastnn_clock();
    if (start < team->alone_until) {
        for (int share = 0; share < team->size; share++)
            task(job, share);
        finish_stores();
        return;
    }
    for (Worker *worker = team->workers; worker < end; worker++) {
        worker->task = task;
        worker->job = job;
        call(worker, OFFERED);
    }
    task(job, 0);
    finish_stores();
    for (Worker *worker = team->workers; worker < end; worker++)
        try_share(worker);

    const double worked = fastnn_clock();
    for (Worker *worker = team->workers; worker < end; worker++)
        for (long attempt = 0; worker->state != IDLE; attempt++)
            pause_briefly(attempt);
    const double now = fastnn_clock();
    team->working += worked - start;
    team->waiting += now - worked;
    judge(team, now);
}

void fastnn_team_stop(Team *team)
{
    Worker *const end = team->workers + team->size - 1;
    for (Worker *worker = team->workers; worker < end; worker++)
        call(worker, DISMISSED);
    for (Worker *worker = team->workers; worker < end; worker++)
        if (worker->started)
            join_thread(&worker->thread);
    destroy_lock(&team->lock);
    free_aligned(team);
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
