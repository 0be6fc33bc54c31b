# Whether short steps go faster together or alone.
#
# Handing a cache line to another core takes from tens to hundreds of nanoseconds, and on a
# virtual machine that changes by the second. So now and then the other way gets a short trial.
# Both do the same sums, and give the same bits.

cdef enum:
    TRIAL_LAPS = 2
    FIRST_SPELL = 4
    LONGEST_SPELL = 128

cdef double LAP_SECONDS = 5e-4
cdef double SHORT_STEP = 4e6  # forward multiplications; longer steps always gain from threads


cdef struct Pace:
    bint alone, on_trial
    int laps, spell  # since the last change, and between trials
    double seconds, rows  # in this lap
    double last_lap, to_beat  # seconds for a row


cdef void keep_pace(Pace *pace, double seconds, double rows) noexcept nogil:
    """Count a step, and choose how to take the next."""
    pace.seconds += seconds
    pace.rows += rows
    if pace.seconds < LAP_SECONDS:
        return
    # The better of two laps, since one may have been spent waking a thread or filling a cache.
    cdef double best = min(pace.last_lap, pace.seconds / pace.rows)
    pace.last_lap, pace.seconds, pace.rows = pace.seconds / pace.rows, 0, 0
    pace.laps += 1
    if pace.laps < (TRIAL_LAPS if pace.on_trial else max(pace.spell, FIRST_SPELL)):
        return
    if not pace.on_trial:
        pace.alone, pace.to_beat = not pace.alone, best
    elif best < pace.to_beat:
        pace.spell = 2 * FIRST_SPELL
    else:
        pace.alone = not pace.alone
        pace.spell = min(4 * max(pace.spell, FIRST_SPELL), LONGEST_SPELL)
    pace.on_trial, pace.laps = not pace.on_trial, 0
