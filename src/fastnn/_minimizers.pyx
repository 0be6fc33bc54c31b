"""The batch solvers that search along a line (PRML 5.2.4): gd, cg, L-BFGS and BFGS.

They know nothing of networks. Each chooses a direction from the gradients that it has seen, and
`Minimizer` does the rest. Equation numbers without "PRML" are those of Nocedal and Wright,
*Numerical Optimization* (2006). As there, s is the last change of the weights, y is that of the
gradient g, and H approximates the inverse of the Hessian.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from fastnn._line_search cimport (
    ACCEPT, KEEP_SEARCHING, LineSearch, Outcome, new_line_search, report,
)
from fastnn._native.arena cimport Arena, allocate
from fastnn._native.batch_scheduler cimport BatchScheduler, loss_and_gradient
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport TRIANGLE_BLOCK, Kernels
from fastnn._native.thread_pool cimport clock
from fastnn._native.views cimport round_up

cnp.import_array()

cdef enum Status:
    RUNNING, CONVERGED, MAX_ITER, MAX_FUN, NO_DESCENT, DIVERGED

cdef tuple STATUS_NAMES = (None, "converged", "max_iter", "max_fun", "failed", "diverged")


cdef cnp.ndarray new_vectors(Py_ssize_t count, Py_ssize_t size):
    """Return rows of zeros, which are aligned and padded as the kernels need."""
    cdef Py_ssize_t step = round_up(size, TRIANGLE_BLOCK) * sizeof(double)
    cdef Arena arena = Arena(NULL, count * step)
    cdef cnp.ndarray memory = allocate(&arena)
    return np.ndarray(
        (count, size), np.float64, memory, arena.memory - memory.data, (step, sizeof(double))
    )


@cython.auto_pickle(False)
cdef class Minimizer:
    """The loop that the solvers share. A subclass supplies the directions.

    `objective` is a compiled `Differentiator`, which is evaluated without the GIL, or any Python
    function from the weights to the loss and its gradient.

    With `bounds`, which `start` must satisfy, a search follows the projection of its line onto
    them (16.7), and `g` is zero for the weights that a bound holds back. BFGS cannot use them,
    since it assumes that each step is a multiple of -H g.
    """

    cdef BatchScheduler job  # the compiled objective, or None
    cdef object function
    cdef const Kernels *kernels
    cdef Py_ssize_t size, max_iter, max_fun, n_evaluations
    cdef readonly Py_ssize_t n_iter
    cdef double tol, overflow_value
    cdef Status status

    cdef double[::1] w, g, trial_w, trial_g, direction, s, y
    cdef const double[::1] lower, upper  # None without bounds
    cdef readonly double value
    cdef double previous_value, trial_value
    cdef double step  # as a multiple of `direction`: the one to try first, and then the one taken
    cdef double wolfe_c2  # the fraction of its first slope that a line search may leave (3.7b)
    cdef bint is_steepest_descent

    def __cinit__(
        self, objective, const double[::1] start not None, double tol, Py_ssize_t max_iter,
        Py_ssize_t max_fun, bounds=None,
    ):
        self.lower, self.upper = bounds or (None, None)
        if bounds and not len(self.lower) == len(self.upper) == len(start):
            raise ValueError("There must be a lower and an upper bound for each weight.")
        self.job = objective if isinstance(objective, BatchScheduler) else None
        self.function, self.kernels = objective, kernels_for(np.dtype(np.float64))
        self.size, self.tol, self.max_iter, self.max_fun = len(start), tol, max_iter, max_fun
        self.w, self.g, self.trial_w, self.trial_g, self.direction, self.s, self.y = new_vectors(
            7, self.size
        )
        self.w[:] = start
        self.value, self.overflow_value, self.wolfe_c2 = float("nan"), INFINITY, 0.9

    @property
    def stop(self):
        """Why the solver has stopped, as a value of `stop_reason_`, or None if it has not."""
        return STATUS_NAMES[self.status]

    def copy_weights(self):
        """Return the weights after the last complete iteration."""
        return np.array(self.w)

    def iterate(self, double[::1] losses not None, double seconds=INFINITY):
        """Iterate until the solver stops, `losses` is full, or `seconds` have passed.

        Each iteration writes its loss, and adds one to `n_iter`, even if a later one raises.
        Ctrl-C is noticed inside a long evaluation, and otherwise when this returns.
        """
        cdef double deadline = clock() + seconds
        cdef Py_ssize_t count = 0
        if self.job is not None:
            self.job.begin()
        try:
            with nogil:
                if self.n_evaluations == 0:
                    self.evaluate_start()
                while self.status == RUNNING and count < losses.shape[0]:
                    if self.take_step():
                        losses[count] = self.value
                        count += 1
                    if clock() > deadline:
                        break
        finally:
            if self.job is not None:
                self.job.end()

    cdef int evaluate_start(self) except -1 nogil:
        self.evaluate(self.w, self.g)
        self.value = self.trial_value
        self.overflow_value = 2 * fabs(self.value) + 1
        if not isfinite(self.value):
            self.status = DIVERGED
        elif self.largest_gradient() <= self.gradient_tol():
            self.status = CONVERGED
        self.restart()
        return 0

    cdef int take_step(self) except -1 nogil:
        """Search along the direction, move there, and choose the next. Return whether it moved."""
        cdef Py_ssize_t i
        if not self.search_line():
            if self.is_steepest_descent:
                self.status = CONVERGED if self.accepts_stall() else NO_DESCENT
            self.restart()
            return False

        if self.lower is not None:
            self.shorten_clipped_steps()
        for i in range(self.size):
            self.s[i], self.y[i] = self.step * self.direction[i], self.trial_g[i] - self.g[i]
            self.w[i], self.g[i] = self.trial_w[i], self.trial_g[i]
        self.previous_value, self.value = self.value, self.trial_value
        self.n_iter += 1
        if self.n_evaluations > self.max_fun:
            self.status = MAX_FUN
        elif self.largest_gradient() <= self.gradient_tol():
            self.status = CONVERGED
        elif self.n_iter >= self.max_iter:
            self.status = MAX_ITER
        elif self.has_stalled():
            self.status = CONVERGED if self.accepts_stall() else NO_DESCENT
        else:
            self.is_steepest_descent = False
            self.choose_direction()
        return True

    cdef int search_line(self) except -1 nogil:
        """Leave the trial at a good step along the direction. Return whether there is one."""
        if self.lower is not None:
            self.hold_at_bounds()
        cdef double slope = self.dot(self.g, self.direction)
        if not slope < 0:
            return False
        cdef LineSearch search = new_line_search(self.value, slope, self.step, self.wolfe_c2)
        cdef Outcome outcome = KEEP_SEARCHING
        while outcome == KEEP_SEARCHING:
            self.try_step(search.step)
            outcome = report(&search, self.trial_value, self.trial_slope())
        if outcome == ACCEPT:
            return True
        if search.step != self.step and search.step > 0:
            self.try_step(search.step)
        return search.step > 0 and self.trial_value < self.value

    cdef int try_step(self, double step) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            self.trial_w[i] = self.w[i] + step * self.direction[i]
        if self.lower is not None:
            for i in range(self.size):
                self.trial_w[i] = min(max(self.trial_w[i], self.lower[i]), self.upper[i])
        self.step = step
        return self.evaluate(self.trial_w, self.trial_g)

    cdef double trial_slope(self) noexcept nogil:
        """Return the slope of the loss along the search, to which clipped weights add nothing."""
        cdef double slope = self.dot(self.trial_g, self.direction)
        cdef Py_ssize_t i
        for i in range(0 if self.lower is None else self.size):
            if self.is_blocked(i, self.trial_w[i], self.direction[i]):
                slope -= self.trial_g[i] * self.direction[i]
        return slope

    cdef inline bint is_blocked(self, Py_ssize_t i, double w, double change) noexcept nogil:
        """Whether weight `i`, at the value `w`, is on a bound that it cannot cross by `change`."""
        return (w <= self.lower[i] and change <= 0) or (w >= self.upper[i] and change >= 0)

    cdef void hold_at_bounds(self) noexcept nogil:
        """Let a weight leave its bound only if both the gradient and the direction say so."""
        cdef Py_ssize_t i
        for i in range(self.size):
            if self.is_blocked(i, self.w[i], -self.g[i]) or self.is_blocked(
                i, self.w[i], self.direction[i]
            ):
                self.direction[i] = 0

    cdef void shorten_clipped_steps(self) noexcept nogil:
        """Make `step` times `direction` the change that the weights really made."""
        cdef Py_ssize_t i
        for i in range(self.size):
            if self.is_blocked(i, self.trial_w[i], self.direction[i]):
                self.direction[i] = (self.trial_w[i] - self.w[i]) / self.step

    cdef int evaluate(self, double[::1] w, double[::1] g) except -1 nogil:
        """Write the gradient at `w`, and set `trial_value` to the loss."""
        cdef Py_ssize_t i
        if self.job is not None:
            self.trial_value = loss_and_gradient(self.job, w, g)
        else:
            self.call_function(w, g)
        self.n_evaluations += 1
        if not (isfinite(self.trial_value) and isfinite(self.dot(g, g))):
            # The line search cannot interpolate an overflow. A high, flat loss shortens its step.
            self.trial_value = self.overflow_value
            g[:] = 0
        for i in range(0 if self.lower is None else self.size):
            if self.is_blocked(i, w[i], -g[i]):
                g[i] = 0
        return 0

    cdef int call_function(self, double[::1] w, double[::1] g) except -1 with gil:
        self.trial_value, gradient = self.function(np.array(w))
        np.asarray(g)[:] = gradient
        return 0

    cdef inline double dot(self, double[::1] a, double[::1] b) noexcept nogil:
        return self.kernels.dot(&a[0], &b[0], self.size)

    cdef inline double largest_gradient(self) noexcept nogil:
        return self.kernels.largest_magnitude(&self.g[0], self.size)

    # What a subclass may override

    cdef void restart(self) noexcept nogil:
        """Forget the earlier gradients, and prepare a step of length 1 against this one."""
        cdef Py_ssize_t i
        for i in range(self.size):
            self.direction[i] = -self.g[i]
        self.step, self.is_steepest_descent = 1 / sqrt(self.dot(self.g, self.g)), True

    cdef void choose_direction(self) noexcept nogil:
        """Set the next `direction`, and the first `step` to try along it."""

    cdef double gradient_tol(self) noexcept nogil:
        """Return the size that no component of the gradient may exceed at convergence."""
        return self.tol

    cdef bint has_stalled(self) noexcept nogil:
        """Whether the last step lowered the loss too little to go on."""
        return False

    cdef bint accepts_stall(self) noexcept nogil:
        """Whether it counts as convergence that the loss has stopped falling here."""
        return False


@cython.final
@cython.auto_pickle(False)
cdef class GradientDescent(Minimizer):
    """Steepest descent (PRML 5.41). Each line search starts from the last one's step."""

    cdef void choose_direction(self) noexcept nogil:
        cdef double step = self.step
        self.restart()
        self.step = step


@cython.final
@cython.auto_pickle(False)
cdef class ConjugateGradients(Minimizer):
    """Polak and Ribière's conjugate gradients, with a beta that is never negative (5.44, 5.45)."""

    def __cinit__(self):
        self.wolfe_c2 = 0.4  # The directions are conjugate only after a fairly exact search.

    cdef void choose_direction(self) noexcept nogil:
        cdef double squares = self.dot(self.g, self.g), overlap = self.dot(self.g, self.y)
        cdef double old_squares = squares - 2 * overlap + self.dot(self.y, self.y)
        cdef double beta = max(overlap / old_squares, 0)
        cdef Py_ssize_t i
        for i in range(self.size):
            self.direction[i] = beta * self.direction[i] - self.g[i]
        if not self.dot(self.g, self.direction) < -0.01 * squares:
            self.restart()
        # This step reaches the minimum of a parabola that falls as far as the last step did (3.60).
        self.step = 2 * (self.value - self.previous_value) / self.dot(self.g, self.direction)
        if not 0 < self.step < 1:
            self.step = 1


cdef enum:
    HISTORY = 10  # the pairs of s and y that L-BFGS keeps, as in scikit-learn


@cython.final
@cython.auto_pickle(False)
cdef class LBFGS(Minimizer):
    """Limited-memory BFGS. Its H is a multiple of the identity, updated by the last few steps."""

    cdef double[:, :] past_s, past_y  # a ring of rows, of which `n_pairs` have been written
    cdef double[HISTORY] rho  # 1 / (s . y) for each
    cdef Py_ssize_t n_pairs
    cdef double scale  # of the identity (7.20)

    def __cinit__(self):
        self.past_s, self.past_y = new_vectors(HISTORY, self.size), new_vectors(HISTORY, self.size)

    cdef void restart(self) noexcept nogil:
        Minimizer.restart(self)
        self.n_pairs, self.scale = 0, 1

    cdef void remember_step(self) noexcept nogil:
        """Store s and y, unless the loss curved so little that H might lose its definiteness."""
        cdef double sy = self.dot(self.s, self.y)
        cdef Py_ssize_t i, k = self.n_pairs % HISTORY
        if sy > DBL_EPSILON * (sy - self.dot(self.s, self.g)):
            for i in range(self.size):
                (&self.past_s[k, 0])[i], (&self.past_y[k, 0])[i] = self.s[i], self.y[i]
            self.rho[k], self.scale = 1 / sy, sy / self.dot(self.y, self.y)
            self.n_pairs += 1

    cdef void choose_direction(self) noexcept nogil:
        """direction = -H g, by the two-loop recursion (Algorithm 7.4)."""
        self.remember_step()
        cdef Py_ssize_t i, k, oldest = max(self.n_pairs - HISTORY, 0)
        cdef double *q = &self.direction[0]
        cdef double[HISTORY] alpha
        cdef double beta
        for i in range(self.size):
            q[i] = -self.g[i]
        for i in range(self.n_pairs - 1, oldest - 1, -1):
            k = i % HISTORY
            alpha[k] = self.rho[k] * self.kernels.dot(&self.past_s[k, 0], q, self.size)
            self.kernels.axpy(-alpha[k], &self.past_y[k, 0], q, self.size)
        for i in range(self.size):
            q[i] *= self.scale
        for i in range(oldest, self.n_pairs):
            k = i % HISTORY
            beta = self.rho[k] * self.kernels.dot(&self.past_y[k, 0], q, self.size)
            self.kernels.axpy(alpha[k] - beta, &self.past_s[k, 0], q, self.size)
        self.step = 1

    cdef bint has_stalled(self) noexcept nogil:
        # This is scikit-learn's threshold at the default tol of 1e-4. Near a minimum, the loss
        # falls in proportion to the square of the gradient, so a lower tol scales it by a square.
        cdef double ratio = min(self.tol / 1e-4, 1), threshold = 1e7 * DBL_EPSILON * ratio * ratio
        cdef double size = max(fabs(self.previous_value), fabs(self.value), 1)
        return self.previous_value - self.value <= threshold * size

    cdef bint accepts_stall(self) noexcept nogil:
        # A loss with kinks, as under ReLU, keeps a gradient above tol at its minimum. Only a
        # gradient far larger than that shows a failure, as on badly scaled inputs.
        return self.largest_gradient() <= sqrt(max(fabs(self.value), 1))


@cython.final
@cython.auto_pickle(False)
cdef class BFGS(Minimizer):
    """Self-scaled BFGS with a dense H (Oren and Luenberger, 1974; arXiv 2501.16371).

    Before each update, H is divided by tau = min(1, s'y / s'Bs), where B is the inverse of H.
    BFGS is slow to correct an H that is too small, and this enlarges it all at once.

    An update is H <- H / tau + s v' + v s'. It is delayed until the next product with H, so that
    an iteration reads H only once.
    """

    cdef double[::1] H  # its lower triangle, in the layout of the kernel `update_and_multiply`
    cdef double[::1] Hg, Hy
    cdef double[::1] delayed_s, delayed_v
    cdef double delayed_scale

    def __cinit__(self):
        cdef Py_ssize_t size = round_up(self.size, TRIANGLE_BLOCK)
        self.H = new_vectors(1, size * (size + TRIANGLE_BLOCK) // 2)[0]
        self.Hg, self.Hy, self.delayed_s, self.delayed_v = new_vectors(4, self.size)

    cdef void restart(self) noexcept nogil:
        """Make H the identity."""
        cdef Py_ssize_t i, row = 0
        Minimizer.restart(self)
        self.H[:] = 0
        for i in range(self.size):
            self.H[row + i] = 1
            row += round_up(i + 1, TRIANGLE_BLOCK)
        self.delayed_s[:] = 0
        self.delayed_v[:] = 0
        self.delayed_scale = 1

    cdef void choose_direction(self) noexcept nogil:
        """Update H (6.17), and set direction = -H g."""
        cdef double[::1] s = self.s, v = self.delayed_v
        cdef Py_ssize_t i
        self.kernels.update_and_multiply(
            &self.H[0], self.delayed_scale, &self.delayed_s[0], &v[0], &self.g[0], &self.Hg[0],
            self.size,
        )
        # The last direction was -H (g - y), which gives both H y and B s without another product.
        cdef double sy = self.dot(s, self.y), sg = self.dot(s, self.g), sBs = self.step * (sy - sg)
        cdef double rho = 0, scale = 1
        if sy > DBL_EPSILON * (sy - sg):  # Otherwise H might lose its definiteness, so it is kept.
            rho, scale = 1 / sy, max(1, sBs / sy)
        for i in range(self.size):
            self.Hy[i] = scale * (self.Hg[i] + self.direction[i])
        cdef double along_s = (1 + rho * self.dot(self.y, self.Hy)) / 2
        for i in range(self.size):
            self.delayed_s[i], v[i] = s[i], rho * (along_s * s[i] - self.Hy[i])
        self.delayed_scale = scale

        cdef double vg = self.dot(v, self.g)
        for i in range(self.size):
            self.direction[i] = -(scale * self.Hg[i] + s[i] * vg + v[i] * sg)
        self.step = 1

    cdef double gradient_tol(self) noexcept nogil:
        # A precise fit has a tiny loss, and tiny gradients long before its end.
        return self.tol * min(fabs(self.value), 1)

    cdef bint accepts_stall(self) noexcept nogil:
        return self.largest_gradient() <= self.tol
