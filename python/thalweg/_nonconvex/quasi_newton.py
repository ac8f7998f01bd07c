"""L-BFGS within bounds, on top of the best curvature measured so far."""

import contextlib
import math

import numpy as np

from .._base.types import Array
from .._linalg.lbfgs import Memory
from .balance import balanced_units
from .confirm import LargeTest, Minimum, small_minimum
from .errors import NotFiniteError
from .hessian import Hessian, is_small
from .run import Run
from .tolerance import span
from .vectors import dot, norm, threads_for
from .wolfe import Iterate, search

# Pairs kept. On a small problem they cost nothing beside a call of the user's function.
_SMALL_MEMORY, _LARGE_MEMORY = 30, 8
# The curvature is measured again after so many steps, plus so many for each variable of a small
# problem. That keeps its share of the gradients under a quarter.
_PERIOD, _PERIOD_PER_VARIABLE = 10, 3
# For a large problem, the first such period. Each later one is twice as long.
_LARGE_PERIOD = 100
# Sizes or slopes that differ by this factor at the start suggest variables in different units.
_UNEVEN = 1e4
# The final test needs a Hessian. Measured at this many tolerances away, it also saves steps.
_APPROACH = 300.0
# On a large problem the step underestimates the distance, so it must be this share of the goal.
_LARGE_MARGIN = 0.1
# Forward differences of the values give way to central ones at steps of this relative size.
_ROUGH_STEP = 1e-4
# Steps in a row that may gain nothing beyond rounding.
_PATIENCE = 10
# No first trial moves a variable by more than this many times the size that it has shown.
_MOST_STEP = 3.0
# The large test may take so many products, plus so many for each step taken.
_TEST_BUDGET, _TEST_BUDGET_PER_STEP = 100, 3


class Preconditioner:
    """The inverse curvature from which L-BFGS starts: a multiple of 1, a diagonal or a matrix."""

    def __init__(self, hessian: Hessian | None = None, units: Array | None = None) -> None:
        self.hessian, self.units = hessian, units
        self._part: Hessian | None = None
        self._inverse = np.empty((0, 0))

    def among(self, free: Array, floor: float) -> Hessian | None:
        """Confine the matrix to the free variables, with eigenvalues of at least `floor`."""
        if self.hessian is not None and (
            self._part is None or not np.array_equal(self._part.variables, free)
        ):
            self._part = self.hessian.among(free)
            self._inverse = self._part.inverse(np.maximum(np.abs(self._part.modes.values), floor))
        return self._part

    def __call__(self, vector: Array) -> Array:
        if self._part is None:
            return vector if self.units is None else self.units * self.units * vector
        result = np.zeros(vector.size)
        result[self._part.variables] = self._inverse @ vector[self._part.variables]
        return result


class QuasiNewton:
    def __init__(self, run: Run, tests: bool) -> None:
        """Without `tests`, the method's own step decides when to stop."""
        self._run, self._function, self._tests = run, run.function, tests
        function, size = run.function, run.x.size
        self._small = is_small(function)
        self._memory = Memory(_SMALL_MEMORY if self._small else _LARGE_MEMORY, threads_for(size))
        self._base = Preconditioner()
        # Whether the gradient still comes from forward differences of the values.
        self._rough = function.jac is None and not run.nit
        self._here = run.iterate or self._evaluated(run.x)
        # Steps since the curvature was measured, and those after which it is due.
        self._age = 0
        self._period = _PERIOD + _PERIOD_PER_VARIABLE * size if self._small else _LARGE_PERIOD
        # The relative step at which the next test is due.
        self._goal = run.tol * (1.0 if self._small else _LARGE_MARGIN)
        # Whether the curvature was measured on the approach to the goal, and at the present point.
        self._measured_near = self._measured_here = False

    def _evaluated(self, x: Array) -> Iterate:
        value, gradient_at = self._function.evaluate(x, self._rough)
        if not math.isfinite(value):
            raise NotFiniteError("fun", value)
        return Iterate(x, value, gradient_at())

    def descend(self) -> None:
        """Step until a test passes, or until a stall that better derivatives do not end."""
        run, function = self._run, self._function
        if self._small and (_is_uneven(self._here.x) or _is_uneven(self._here.gradient)):
            self._measure(central=function.jac is None)
        idle, marked, stalled_at = 0, self._here.value, math.inf
        while True:
            run.iterate = None if self._rough else self._here
            direction = self._direction()
            size = self._size_of(direction)
            stalled = size == 0
            if self._rough and size <= _ROUGH_STEP:
                self._refine_differences()
                continue
            if size <= self._goal and run.tol:
                if self._has_converged(size):
                    return
                direction = self._direction()
            elif (approaching := self._is_approaching(size)) or self._age >= self._period:
                self._measure(central=function.jac is None and not approaching)
                direction = self._direction()
            stalled = stalled or not self._step(direction)
            gained = self._here.value < marked - function.slack(marked)
            idle, marked = (0, self._here.value) if gained else (idle + 1, marked)
            if not stalled and idle < _PATIENCE:
                continue
            idle = 0
            if self._rough:
                self._refine_differences()
            elif marked < stalled_at:
                stalled_at = marked
                if self._passes_full_test():
                    return
            else:
                return

    def _is_approaching(self, size: float) -> bool:
        wanted = self._small and self._tests and not self._measured_near
        approaching = wanted and size <= _APPROACH * self._run.tol
        self._measured_near |= approaching
        return approaching and not self._measured_here

    def _refine_differences(self) -> None:
        self._rough = False
        self._here = self._here._replace(gradient=self._function.gradient(self._here.x)[0].copy())

    def _size_of(self, direction: Array) -> float:
        """The step relative to the variables' sizes, or infinity while its length is a guess."""
        x, scales, length = self._here.x, self._function.scales, norm(direction)
        if not length:
            return 0.0
        if not self._memory and self._base.hessian is None:
            return math.inf
        if not self._small:
            # Far from the goal, a lower bound from norms saves several passes over the variables.
            least = length / (norm(x) + norm(scales.extent) or math.inf)
            if least > max(self._goal, _ROUGH_STEP * self._rough):
                return least
        scales.visit(x)
        return self._run.tolerance.rough_span(x, direction)

    def _direction(self) -> Array:
        (x, _, gradient), box = self._here, self._function.box
        free = None if box is None else ~box.holds(x, gradient)
        if free is not None and not free.any():
            return np.zeros(x.size)
        if self._base.hessian is not None:
            self._base.among(self._function.free(x, gradient), self._floor)
        slope = gradient if free is None else gradient * free
        direction = self._memory.descent(slope, self._base, self._base.hessian is None)
        if free is not None:
            direction *= free
        return direction

    @property
    def _floor(self) -> float:
        """The least scaled eigenvalue that differences can resolve."""
        return math.sqrt(self._function.rounding) / 10

    def _step(self, direction: Array) -> bool:
        run, function, here = self._run, self._function, self._here
        run.require_step()
        rate = 1.0
        if not self._memory and self._base.hessian is None:
            sizes = function.scales.known_size(here.x)
            units = 1.0 if self._base.units is None else self._base.units
            rate = min(norm(sizes / units), 1e300) / (4 * norm(direction / units))
        elif self._small:
            rate = min(1.0, _MOST_STEP / span(direction, function.scales.known_size(here.x)))
        step = search(function, here, direction, rate, self._rough)
        if step is None:
            return False
        change = step.end.gradient - here.gradient
        if function.box is not None:
            # The pairs then describe the Hessian of the variables that move.
            change *= step.moved != 0
        self._memory.remember(step.moved, change)
        self._here, self._age, self._measured_here = step.end, self._age + 1, False
        run.x, run.iterate = step.end.x, None if self._rough else step.end
        run.stepped()
        run.require_bounded()
        return True

    def _measure(self, central: bool) -> None:
        """Replace the preconditioner, unless that needs points outside the function's domain."""
        function, (x, _, gradient) = self._function, self._here
        function.scales.visit(x)
        movable = function.free(x, np.zeros(x.size))
        self._age, self._measured_here = 0, True
        if not len(movable):
            return
        if self._small:
            with contextlib.suppress(NotFiniteError):
                lengths, known = function.scales.lengths(x), None if central else gradient
                self._base = Preconditioner(Hessian.measure(function, x, movable, lengths, known))
                self._memory.clear()
            return
        if self._rough:
            gradient = function.gradient(x)[0].copy()
        self._period *= 2
        found, units = balanced_units(function, x, gradient, movable), None
        if found is not None:
            units = np.ones(x.size)
            units[movable] = found
        self._base = Preconditioner(units=units)

    def _has_converged(self, size: float) -> bool:
        """The cheap test, and the full one if that cannot tell. A failure tightens the goal."""
        run, (x, value, gradient) = self._run, self._here
        if not self._tests:
            return True
        free = self._function.free(x, gradient)
        minimum = self._minimum(free) if len(free) else None
        if minimum is None:
            self._goal = size / 10
            return self._passes_full_test()
        lengths, decrease = self._function.scales.lengths(x), -dot(gradient, minimum.step) / 2
        excess = run.tolerance.excess(x, lengths, minimum.step, abs(decrease), value)
        if excess <= 1:
            if self._small and run.needs_last_step(minimum.step):
                self._step(minimum.step)
            run.confirm(minimum, norm(self._here.gradient[free]))
        self._goal = size / max(2 * excess, 2)
        return excess <= 1

    def _minimum(self, free: Array) -> Minimum | None:
        function, (x, _, gradient) = self._function, self._here
        with contextlib.suppress(NotFiniteError):
            if not self._small:
                weights = self._base.units
                if len(free) < x.size:
                    weights = np.zeros(x.size)
                    weights[free] = 1.0 if self._base.units is None else self._base.units[free]
                budget = _TEST_BUDGET + _TEST_BUDGET_PER_STEP * self._run.nit
                return LargeTest(function, weights, budget).minimum(x, gradient)
            while True:
                hessian = self._base.among(free, self._floor)
                minimum = small_minimum(function, x, gradient, hessian) if hessian else None
                if minimum or self._measured_here:
                    return minimum
                self._measure(central=function.jac is None)
        return None

    def _passes_full_test(self) -> bool:
        """It measures each variable's length, so after a failure the curvature is found again."""
        run = self._run
        if run.has_converged():
            return True
        self._here = self._here._replace(gradient=run.local.raw)
        self._memory.clear()
        self._measure(central=True)
        return False


def _is_uneven(values: Array) -> bool:
    sizes = np.abs(values[values != 0])
    return len(sizes) > 1 and sizes.max() > _UNEVEN * sizes.min()
