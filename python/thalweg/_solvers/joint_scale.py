"""Fits the scale s of the residuals r along with the weights (Huber 1981; Owen 2007).

The objective is s + (2/s)·mean huber(r; epsilon·s) + penalty. For a fixed s that is an ordinary
Huber fit. Its optimum is convex in s, so a few proven fits bound it for every s.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._model.loss import LOSSES
from .._model.penalty import Penalty
from .._problem.certificate import FLOOR_SHARE, Certificate
from .._problem.objective import Objective
from .monitor import Monitor, Outcome
from .newton.solver import TOL, solve_quasi_newton
from .options import Options
from .piecewise.program import Goal
from .piecewise.solver import ROUNDING_COMPLAINT, is_mostly_levels, solve_piecewise
from .piecewise.source import Source
from .piecewise.terms import outliers_part, terms_of

# The share of the tolerance that one fit may use up.
_INNER_SHARE = 0.02
# Newton steps before a fit is handed to the interior point method.
_NEWTON_STEPS = 100
# So is one whose scale is below this share of the residuals, or with few rows for each column,
# where most residuals can be zero. Those losses are nearly kinked.
_NEARLY_KINKED, _TALL = 0.01, 2
_MOST_FITS, _SECANT_FITS = 80, 12
# A secant step changes the scale by at most this factor.
_LONGEST_STEP = 100.0
# For targets of size one, a smaller scale is only rounding.
_LEAST_SCALE = 1e-16
# Scales this far apart, times √(gap/scale), leave room for a third of the gap between them.
_SPACING = 0.4


class _Fit(NamedTuple):
    """Bounds on the least objective at one scale, and the best scale for the weights found."""

    scale: float
    lower: float
    upper: float
    model: Array
    best_scale: float
    best_value: float


class _Profile:
    """The least objective as a function of the scale."""

    def __init__(self, objective: Objective, threads: int) -> None:
        self._objective, self._threads = objective, threads
        self._epsilon = float(objective.row_loss.parameters[0])
        plain = self._at_scale(1.0)
        self._source = Source(plain, terms_of(plain), centred=True)
        self.outliers = 2 * outliers_part(plain, self._source.terms)
        self._shares = self._source.terms.upper / self._source.terms.upper.sum()
        rows = objective.rows
        self._tries_newton = rows.count > _TALL * rows.columns and not is_mostly_levels(rows)
        self.names: dict[str, None] = {}

    def _at_scale(self, scale: float) -> Objective:
        whole, coordinates = self._objective, self._objective.coordinates._replace(single=False)
        threshold = self._epsilon * scale * coordinates.target_size
        problem = whole.problem._replace(loss=LOSSES["huber"], parameter=threshold)
        fixed = Objective(whole.rows, problem, coordinates)
        return fixed.with_penalty(Penalty(whole.penalty.l2 * (scale / 2)))

    def sizes(self, model: Array) -> Array:
        """Of the residuals."""
        return np.abs(self._source.residuals(self._source.from_model(model)))

    def value(self, model: Array, sizes: Array, scale: float) -> float:
        inner = np.minimum(sizes, self._epsilon * scale)
        losses = float(np.einsum("i,i,i", self._shares, inner, 2 * sizes - inner)) / scale
        return scale + losses + float(self._objective.penalty_at(model)[0])

    def best_scale(self, sizes: Array) -> float:
        """Solves mean min(size, epsilon·s)² = s², by Newton steps in s² that fall to the root."""
        squares = sizes * sizes
        square, limit = float(np.einsum("i,i", self._shares, squares)), self._epsilon**2
        while square > _LEAST_SCALE**2:
            inside = self._shares * (squares <= limit * square)
            room = 1 - limit * (1 - inside.sum())
            lower = float(np.einsum("i,i", inside, squares)) / room if room > 0 else 0.0
            if not lower < square:
                break
            square = lower
        return max(math.sqrt(square), _LEAST_SCALE)

    def fit(self, scale: float, start: Array, tol: float) -> _Fit:
        objective, options = self._at_scale(scale), Options(tol=tol, threads=self._threads)
        outcome = None
        if self._tries_newton and scale > _NEARLY_KINKED * np.median(self.sizes(start)):
            outcome = solve_quasi_newton(objective, start, options, Monitor(_NEWTON_STEPS))
            self._tries_newton = outcome.converged and outcome.certificate is not None
        if outcome is None or not self._tries_newton:
            steps = Monitor(options.max_iter)
            outcome = solve_piecewise(objective, start, options, steps)
        self.names.update(dict.fromkeys(outcome.solver.split("+")))
        assert outcome.certificate is not None
        model, (parts, gap, _) = outcome.model, outcome.certificate
        sizes = self.sizes(model)
        upper, best = self.value(model, sizes, scale), self.best_scale(sizes)
        lower = min(scale + 2 * max(float(parts[0] - gap[0]), 0) / scale, upper)
        return _Fit(scale, lower, upper, model, best, self.value(model, sizes, best))


def _lower_bounds(fits: list[_Fit]) -> Array:
    """For the intervals that the sorted scales leave, from zero to infinity.

    A convex function lies above the extension of each of its chords.
    """
    scales, lower, upper = np.array([fit[:3] for fit in fits]).T
    # Lines through each fit: the steepest known to its right, and the flattest to its left. The
    # objective rises no faster than the scale itself.
    rightward = [
        np.max((lower[k] - upper[:k]) / (scales[k] - scales[:k]), initial=-np.inf)
        for k in range(len(fits))
    ]
    leftward = [
        np.min((upper[k + 1 :] - lower[k]) / (scales[k + 1 :] - scales[k]), initial=1.0)
        for k in range(len(fits))
    ]
    bounds = [lower[0] - max(leftward[0], 0) * scales[0]]
    for k, width in enumerate(np.diff(scales)):
        from_left = lower[k] + min(rightward[k], 0) * width
        bounds.append(max(from_left, lower[k + 1] - max(leftward[k + 1], 0) * width))
    # The objective is never below the scale.
    bounds.append(lower[-1] if rightward[-1] >= 0 else scales[-1])
    return np.maximum(bounds, _LEAST_SCALE)


def _secant_scale(fits: list[_Fit]) -> float:
    """At the optimum, a fit's scale is also the best one for its weights."""
    last = fits[-1]
    step = math.log(last.best_scale / last.scale)
    if len(fits) > 1:
        before = math.log(fits[-2].best_scale / fits[-2].scale)
        slope = (step - before) / math.log(last.scale / fits[-2].scale)
        longest = max(abs(step), math.log(_LONGEST_STEP))
        step = math.copysign(min(abs(step / slope) if slope < 0 else 4 * abs(step), longest), step)
    return max(last.scale * math.exp(step), _LEAST_SCALE)


def _probe(fits: list[_Fit], interval: int, spacing: float) -> float:
    """A scale in this interval between sorted fits: beside the best one, or else in the middle."""
    scales = [0.0, *(fit.scale for fit in fits), math.inf]
    low, high = scales[interval : interval + 2]
    best = min(fits, key=lambda fit: fit.upper).scale
    if high - low > 2 * spacing and best in (low, high):
        return low + spacing if best == low else high - spacing
    if high == math.inf:
        return low + max(3 * (low - best), spacing)
    return (low + high) / 2 if low else high / 4


def solve_joint_scale(
    objective: Objective, start: Array, options: Options, monitor: Monitor
) -> Outcome:
    """For one output. The outcome's summary is the scale, in the user's units."""
    tol = options.tolerance(TOL)
    profile, zeros = _Profile(objective, options.threads), np.zeros(objective.shape)
    sizes = profile.sizes(zeros)
    baseline = profile.value(zeros, sizes, profile.best_scale(sizes))
    if not math.isfinite(baseline):
        objective.rows.refuse_non_finite()
    # Where most residuals are zero their best scale is too, which would be a poor first guess.
    sizes = profile.sizes(start)
    scale = max(profile.best_scale(sizes), float(np.median(sizes)) or min(baseline, 1.0))
    goal, value = Goal(tol or 0.0, FLOOR_SHARE * baseline, profile.outliers), baseline
    fits: list[_Fit] = []
    searching = True
    for count in itertools.count(1):
        share = goal.gap(value) / max(value, goal.floor)
        fits.append(profile.fit(scale, start, _INNER_SHARE * share))
        best, ordered = (
            min(fits, key=lambda fit: fit.best_value),
            sorted(fits, key=lambda f: f.scale),
        )
        start, value, bounds = best.model, best.best_value, _lower_bounds(ordered)
        monitor.record(objective, start, np.array([value]), 1.0)
        wanted = goal.gap(value)
        if value - bounds.min() <= wanted or monitor.finished or count == _MOST_FITS:
            break
        spacing = _SPACING * math.sqrt(wanted * max(best.scale, wanted))
        if searching:
            scale = max(_secant_scale(fits), wanted / 4)
            fresh = all(abs(scale - fit.scale) > spacing / 4 for fit in fits)
            searching = fresh and count < _SECANT_FITS
        if not searching:
            scale = _probe(ordered, int(bounds.argmin()), spacing)
            if scale < wanted / 32 or any(scale == fit.scale for fit in fits):
                break
    certificate = Certificate(*np.array([[value], [max(value - bounds.min(), 0)], [baseline]]))
    converged = tol is not None and certificate.meets(objective, tol)
    complaint = monitor.out_of_time() if monitor.finished else ROUNDING_COMPLAINT
    return Outcome(
        start,
        "+".join(profile.names),
        converged,
        "" if converged or tol is None else complaint,
        best.best_scale * float(objective.coordinates.target_size[0]),
        certificate=certificate,
    )
