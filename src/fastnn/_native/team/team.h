/* A team of threads that lives as long as one call, with the caller as its leader.
 *
 * Work comes as numbered shares, one for each member. A share that its worker has not yet
 * picked up is done by the leader, so a busy machine, or a thread that could not be started,
 * costs only the speed that the thread would have added. If the leader spends so long waiting
 * that it would be faster alone, it works alone for a while.
 */
#ifndef FASTNN_TEAM_H
#define FASTNN_TEAM_H

#include <stdint.h>

typedef struct Team Team;
typedef void (*Task)(void *job, int share);

/* Start size - 1 workers, which flush denormals to zero. NULL if memory ran out. */
Team *fastnn_team_start(int size);

/* Run task(job, share) for every share below the team's size, and wait for them all. */
void fastnn_team_run(Team *team, Task task, void *job);

void fastnn_team_stop(Team *team);

/* Seconds on a monotonic clock. */
double fastnn_clock(void);

/* The size of the machine's memory. */
uint64_t fastnn_physical_bytes(void);

/* Make this thread flush denormals to zero, and return the mode to restore afterwards. */
uint64_t fastnn_flush_denormals(void);
void fastnn_restore_float_mode(uint64_t mode);

#endif
