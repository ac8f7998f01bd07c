"""Methods with a line search: gradient descent and Newton's method."""

import math

from .._base.types import Array
from .errors import NotFiniteError
from .run import Run
from .tolerance import span
from .vectors import add_scaled, dot, norm

_HALVINGS = 60
# Steps in a row that may gain nothing in value or gradient, before rounding is taken to have won.
_PATIENCE = 100


class LineSearch:
    """Backtracks until a step gains a share of what the gradient promises (Armijo's rule)."""

    def __init__(self, run: Run) -> None:
        self._run = run
        # The last step.
        self.moved: Array | None = None
        self._value = run.function.value(run.x)
        self._best_value = self._best_slope = math.inf
        self._idle = 0

    def step(self, gradient: Array, uphill: Array, rate: float) -> float:
        """Move against `uphill` by at most `rate` times it. Return the rate, or 0 on failure."""
        run, function = self._run, self._run.function
        run.require_step()
        value, slack = self._value, function.slack(self._value)
        undefined = False
        for _ in range(_HALVINGS):
            point = function.project(add_scaled(run.x.copy(), -rate, uphill))
            moved = point - run.x
            promised = dot(gradient, moved)
            if promised == 0:
                break
            value = function.trial(point)
            undefined |= math.isnan(value)
            if value == -math.inf:
                raise NotFiniteError("fun", value)
            if value <= self._value - 1e-4 * abs(promised) + slack:
                run.x, self._value, self.moved = point, value, moved
                run.stepped()
                run.require_bounded()
                return rate
            rate /= 2
        if undefined:
            raise NotFiniteError("fun", math.nan)
        return 0.0

    def is_idle(self, slope: float) -> bool:
        gained = self._value < self._best_value - self._run.function.slack(self._value)
        if gained:
            self._best_value = self._value
        if gained or slope < self._best_slope:
            self._best_slope, self._idle = slope, 0
        else:
            self._idle += 1
        return self._idle > _PATIENCE


def backtracking_descent(run: Run) -> None:
    """Each search starts from the step size that fits the curvature met on the last step."""
    function, search, local = run.function, LineSearch(run), run.local
    rate = local.safe_rate
    before = local.gradient
    while True:
        gradient, slope = function.gradient(run.x)
        gradient = gradient.copy()
        feasible = local.feasible_part(run.x, gradient)
        if function.constrained:
            slope = norm(feasible)
        if slope <= run.threshold:
            if run.has_converged():
                return
            local = run.local
        if search.is_idle(slope):
            return
        if search.moved is not None:
            rate = _secant_rate(search.moved, feasible - before, rate, run.nit)
        before = feasible
        rate = search.step(feasible, feasible, rate)
        if not rate:
            return


def _secant_rate(moved: Array, change: Array, rate: float, step: int) -> float:
    """Barzilai and Borwein's short step size, and on every third step their long one."""
    distance, size = norm(moved), norm(change)
    if 1e-280 < distance * size < 1e280:
        cosine = dot(moved, change) / (distance * size)
    else:
        cosine = dot(moved / distance, change / size) if distance and size else 0.0
    if cosine <= 0:
        return min(2 * rate, 1e300)
    return min(distance / size * (1 / cosine if step % 3 == 0 else cosine), 1e6 * rate, 1e300)


def newton_descent(run: Run) -> None:
    """Divides by the absolute eigenvalues, so that negative curvature repels."""
    search, radius = LineSearch(run), 1.0
    while not (run.tol and run.has_converged()):
        local = run.local
        if search.is_idle(local.gradient_norm) or not local.gradient_norm:
            return
        # The floor under the eigenvalues keeps the step within some reaches, a number that
        # grows with success.
        uphill = -local.newton_step(radius)
        rate = search.step(local.gradient, uphill, 1.0)
        radius = min(4 * radius, 1e100) if rate == 1 else rate * span(uphill, local.reaches) or 1.0
        # A projection can spoil Newton's direction, but not the gradient's.
        if run.function.constrained or not rate:
            local = run.local
            if not search.step(local.gradient, local.gradient, local.safe_rate) and not rate:
                return
    local = run.local
    if run.needs_last_step(local.to_stationary):
        search.step(local.gradient, -local.newton_step(1.0, local.resolution), 1.0)
