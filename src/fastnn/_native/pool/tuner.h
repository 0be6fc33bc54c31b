/* The choice between running steps in parallel and serially. Both give the same bits.
 *
 * Serial is faster in two cases. A very short step can spend most of its time passing cache lines
 * between cores, and on a virtual machine that cost changes from second to second. On an
 * overloaded machine, the caller keeps waiting for workers that have lost their cores.
 *
 * So the tuner runs one mode for a period, and then gives the other a trial. The trial ends as
 * soon as it is slower, and each lost trial makes the next period longer.
 */

/* All are in seconds. Waking the workers and filling their caches is left out as warm-up. */
static const double WARM_UP = 3e-4, SHORTEST_TRIAL = 5e-4, LONGEST_TRIAL = 5e-3;
static const double FIRST_PERIOD = 2e-3, LONGEST_PERIOD = 0.128;
/* Longer steps always gain from threads, unless the machine is overloaded. */
static const double SHORT_STEP = 2e-4;

typedef struct {
    double seconds, work, steps;
    double waiting; /* the part of `seconds` that the caller spent waiting for workers */
} Timing;

typedef struct {
    int serial, on_trial, is_warm;
    double period;       /* the seconds from one trial to the next */
    double cost_to_beat; /* the other mode's seconds for each unit of work, during a trial */
    Timing timing;       /* since the last decision */
} Tuner;

static void switch_mode(Tuner *tuner)
{
    tuner->serial = !tuner->serial;
    tuner->on_trial = !tuner->on_trial;
    tuner->is_warm = 0;
}

/* Choose the mode of the next step, from the timing of those before it. */
static void tune(Tuner *tuner, int n_threads)
{
    const Timing t = tuner->timing;
    if (t.seconds < (!tuner->is_warm ? WARM_UP : tuner->on_trial ? SHORTEST_TRIAL : tuner->period))
        return;
    if (!tuner->is_warm) {
        tuner->is_warm = 1;
    } else if (!tuner->on_trial) {
        const int overloaded = t.waiting > (t.seconds - t.waiting) * (n_threads - 1);
        if (tuner->serial || overloaded || t.seconds < SHORT_STEP * t.steps) {
            tuner->cost_to_beat = t.seconds / t.work;
            switch_mode(tuner);
        }
    } else if (t.seconds / t.work > tuner->cost_to_beat) {
        tuner->period = 4 * tuner->period < LONGEST_PERIOD ? 4 * tuner->period : LONGEST_PERIOD;
        switch_mode(tuner);
    } else if (t.seconds > LONGEST_TRIAL) {
        tuner->on_trial = 0, tuner->period = 4 * FIRST_PERIOD;
    } else {
        return;
    }
    tuner->timing = (Timing){0};
}
