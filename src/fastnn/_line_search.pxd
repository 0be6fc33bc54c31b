# A line search for the strong Wolfe conditions, by the method of Moré and Thuente (1994).
#
# It has the tolerances of L-BFGS-B, which scikit-learn uses, so `lbfgs` takes the same steps unless
# a search needs more than that code's 20 trials. It knows no vectors: the caller evaluates the loss
# and its slope at each `step` that it proposes.

from libc.math cimport NAN, copysign, fabs, isfinite, sqrt


cdef struct Trial:
    double step, value, slope


cdef struct LineSearch:
    double step  # the next to try
    double wolfe_c2  # the fraction of the first slope that may be left at the end
    Trial start
    Trial best, other  # the ends of the interval that is searched
    bint is_bracketed  # whether the interval is known to contain an acceptable step
    bint passed_minimum  # with a step that also lowered the loss enough
    double lower, upper  # the limits of the next step
    double width, earlier_width  # of the interval, after the last two trials
    int trials_left


cdef enum Outcome:
    KEEP_SEARCHING
    ACCEPT  # The step that was just tried meets both conditions.
    TAKE_BEST  # The search can do no better than `step`, which is zero if nothing was lower.


cdef inline LineSearch new_line_search(
    double value, double slope, double step, double wolfe_c2
) noexcept nogil:
    cdef LineSearch search
    search.step, search.wolfe_c2, search.trials_left = step, wolfe_c2, 40
    search.start = search.best = search.other = Trial(0, value, slope)
    search.is_bracketed = search.passed_minimum = False
    search.lower, search.upper = 0, 5 * step
    search.width = search.earlier_width = 1e300
    return search


cdef inline Outcome report(LineSearch *search, double value, double slope) noexcept nogil:
    """Take the loss and its slope at `search.step`, and choose the next step."""
    cdef Trial trial = Trial(search.step, value, slope)
    cdef double required_slope = 1e-3 * search.start.slope
    cdef bint is_low_enough = value <= search.start.value + trial.step * required_slope
    if is_low_enough and fabs(slope) <= -search.wolfe_c2 * search.start.slope:
        return ACCEPT

    # Until a minimum is passed, a loss that is not low enough is interpolated as its distance from
    # the line of sufficient decrease. That is Moré and Thuente's function psi.
    search.passed_minimum |= is_low_enough and slope >= 0
    cdef bint tilts = value <= search.best.value and not (search.passed_minimum or is_low_enough)
    narrow_interval(search, trial, required_slope if tilts else 0)

    cdef double best = search.best.step, other = search.other.step
    if search.is_bracketed:
        if fabs(other - best) >= 0.66 * search.earlier_width or not isfinite(search.step):
            search.step = (best + other) / 2  # Interpolation is too slow, so bisect.
        search.earlier_width, search.width = search.width, fabs(other - best)
        search.lower, search.upper = min(best, other), max(best, other)
    else:
        search.lower = search.step + 1.1 * (search.step - best)
        search.upper = search.step + 4 * (search.step - best)

    search.trials_left -= 1
    if search.trials_left == 0 or search.is_bracketed and (
        not search.lower < search.step < search.upper or search.width <= 0.1 * search.upper
    ):
        search.step = best
        return TAKE_BEST
    return KEEP_SEARCHING


cdef inline void narrow_interval(LineSearch *search, Trial trial, double tilt) noexcept nogil:
    """Interpolate the next step on the loss minus tilt * step, and replace one end by `trial`."""
    cdef Trial new = tilted(trial, tilt), best = tilted(search.best, tilt)
    cdef double cubic, quadratic, limit = search.upper if new.step > best.step else search.lower
    if new.value > best.value:  # A minimum lies between them, and probably nearer to the best.
        cubic, quadratic = cubic_minimum(best, new), quadratic_minimum(best, new)
        search.step = (cubic + quadratic) / 2
        if fabs(cubic - best.step) < fabs(quadratic - best.step):
            search.step = cubic
        search.other, search.is_bracketed = trial, True
        return

    cubic, quadratic = cubic_minimum(new, best), secant_root(new, best)
    if new.slope * copysign(1, best.slope) < 0:  # The slope changed sign, so a minimum is between.
        search.step = farther(new.step, cubic, quadratic)
        search.other, search.is_bracketed = search.best, True
    elif fabs(new.slope) < fabs(best.slope):  # The loss is levelling off, so extrapolate.
        if not (cubic - new.step) * (new.step - best.step) > 0:
            cubic = limit
        if search.is_bracketed:
            limit = new.step + 0.66 * (search.other.step - new.step)
            search.step = nearer(new.step, nearer(new.step, cubic, quadratic), limit)
        else:
            search.step = max(search.lower, min(search.upper, farther(new.step, cubic, quadratic)))
    elif search.is_bracketed:  # The loss is falling ever faster.
        search.step = cubic_minimum(new, tilted(search.other, tilt))
    else:
        search.step = limit
    search.best = trial


cdef inline Trial tilted(Trial trial, double tilt) noexcept nogil:
    return Trial(trial.step, trial.value - tilt * trial.step, trial.slope - tilt)


cdef inline double nearer(double origin, double a, double b) noexcept nogil:
    return a if fabs(a - origin) < fabs(b - origin) else b


cdef inline double farther(double origin, double a, double b) noexcept nogil:
    return a if fabs(a - origin) > fabs(b - origin) else b


cdef inline double cubic_minimum(Trial a, Trial b) noexcept nogil:
    """Return the minimum of the cubic with both values and slopes, or NaN if it has none.

    This is equation 3.59 of Nocedal and Wright (2006), scaled so that no square overflows.
    """
    cdef double d1 = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step)
    cdef double scale = max(fabs(d1), fabs(a.slope), fabs(b.slope))
    cdef double discriminant = (d1 / scale) * (d1 / scale) - (a.slope / scale) * (b.slope / scale)
    if not discriminant > 0:
        return NAN
    cdef double d2 = copysign(scale * sqrt(discriminant), b.step - a.step)
    return a.step + (b.step - a.step) * ((d2 - a.slope + d1) / (2 * d2 - a.slope + b.slope))


cdef inline double quadratic_minimum(Trial a, Trial b) noexcept nogil:
    """Return the minimum of the parabola with both values and the slope of `a`."""
    cdef double width = b.step - a.step
    return a.step + width * a.slope / (2 * ((a.value - b.value) / width + a.slope))


cdef inline double secant_root(Trial a, Trial b) noexcept nogil:
    """Return the step at which the slope, interpolated linearly, is zero."""
    return a.step + (b.step - a.step) * a.slope / (a.slope - b.slope)
