"""What kind of point this is: the second-order test, and a search where it is silent."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array
from .balance import eigenvalue_bounds
from .function import Callback, Function
from .local import Local
from .spectrum import Modes, extremes, symmetric_modes
from .tolerance import Tolerance, span
from .vectors import dot, norm, on_sphere

STATIONARY_TOL = 1e-4
# A soft slope must last for this many tolerances, and for this share of the distance travelled.
_STRIDE, _STRIDE_SHARE = 10, 1e-3
# A valley is level if the value changes by less than this share over its length.
_LEVEL = 1e-6
# The share of a run's mean slope that shows it to be unfinished. At a minimum none is left.
_ONWARD = 0.1
# The most soft eigenvectors that are searched one by one for a lower point.
_MOST_SOFT = 8


@dataclass(frozen=True)
class Point:
    """The result of `classify_point`."""

    #: "minimum", "maximum", "saddle", "degenerate" or "not_stationary".
    kind: str
    gradient_norm: float
    min_eigenvalue: float
    max_eigenvalue: float
    #: A unit vector of clearly negative curvature that does not point uphill, or None.
    escape_direction: Array | None = field(repr=False)
    #: The length of Newton's step to the nearest stationary point.
    distance: float

    @property
    def strict_saddle_case(self) -> str | None:
        """One of "large_gradient", "negative_curvature" and "near_minimum", or None."""
        return {
            "not_stationary": "large_gradient",
            "minimum": "near_minimum",
        }.get(self.kind, None if self.escape_direction is None else "negative_curvature")


def extreme_modes(local: Local) -> tuple[Modes, Array]:
    """Scaled eigenpairs that include both ends of the spectrum, and their residuals."""
    if local.dense:
        return local.modes, np.zeros(len(local.free))
    values, vectors, residuals = zip(*extremes(local.product, len(local.free)), strict=True)
    return Modes(np.array(values), np.array(vectors)), np.array(residuals)


def steepest_bend(local: Local, vector: Array, value: float) -> tuple[Array, float]:
    """A unit vector in x and its curvature: a scaled eigenpair's, or the Hessian's own least."""
    direction = local.lift(vector)
    length = norm(direction)
    if local.dense:
        values, vectors = symmetric_modes(local.hessian.matrix)
        own = np.zeros(local.x.size)
        own[local.free] = vectors[0]
        # The Hessian's own may be the rounding of its largest entries.
        if values[0] / norm(local.scaled(own)) ** 2 < value / 10:
            return own, float(values[0])
    return direction / length, value / length / length


class Verdict:
    """A point's classification, with what `minimize` needs to move on from it."""

    def __init__(self, local: Local, tolerance: Tolerance) -> None:
        self.local, self._tolerance = local, tolerance
        # The way on, if x only seems stationary because a direction is too soft to measure.
        self.soft_step: Array | None = None
        if not len(local.free):
            self.point = Point("minimum", 0.0, math.inf, math.inf, None, 0.0)
            return
        self._modes, residuals = extreme_modes(local)
        values = self._modes.values
        self._flat = local.resolution * float(np.abs(values).max())
        stationary = local.excess(tolerance) <= 1
        # A residual matters only to a sign that the Rayleigh quotient does not prove.
        margins = self._flat + residuals * (values * np.linspace(-1, 1, len(values)) < 0)
        if stationary:
            ends = [0, -1] if local.projected else slice(None)
            margins[ends] += local.doubts(Modes(values[ends], self._modes.vectors[ends]))
        self._signs = np.where(np.abs(values) <= margins, 0, np.sign(values))
        low, high = int(self._signs.min()), int(self._signs.max())
        distance = norm(local.to_stationary)
        if stationary and low == 0 and local.gradient_norm:
            self.soft_step = self._soft_step()
        if stationary and low == 0 and self.soft_step is None:
            self.soft_step = self._onward_step()
        if self.soft_step is not None:
            stationary, distance = False, norm(self.soft_step)
        # Differences along the axes cannot see down a crease that runs between them.
        doubted = np.any((self._signs == 0) & (values > self._flat))
        if stationary and doubted and local.function.jac is None and not local.projected:
            stationary = local.kinked_axes() < 2
        escape = self._escape() if low < 0 else None
        if low < 0 and escape is None:
            low = 0
        if not stationary:
            kind = "not_stationary"
        else:
            kinds = {(-1, -1): "maximum", (-1, 1): "saddle"}
            kind = "minimum" if low > 0 else kinds.get((low, high), "degenerate")
        if local.dense:
            least, greatest = local.hessian.eigenvalue_range()
        else:
            least, greatest = eigenvalue_bounds(float(values[0]), float(values[-1]), local.rescaled)
        self.point = Point(kind, local.gradient_norm, least, greatest, escape, distance)

    def _soft_step(self) -> Array | None:
        local, tolerance = self.local, self._tolerance
        lengths = tolerance.lengths(local.x, local.reaches)
        strides = np.maximum(
            _STRIDE * tolerance.tol * lengths, _STRIDE_SHARE * tolerance.travel(local.x)
        )
        step = local.soft_step(self._flat, strides)
        if step is not None or not local.dense or tolerance.pooled or tolerance.first_value is None:
            return step
        value = local.function.value(local.x)
        negligible = tolerance.negligible(value) + _LEVEL * abs(value)
        lengths = np.maximum(lengths, np.minimum(np.abs(local.x), tolerance.travel(local.x)))
        return local.valley_step(self._flat, lengths, negligible)

    def _onward_step(self) -> Array | None:
        """A step along the line from the start, if the value falls there as it did on the way.

        Far down an endless valley, the rounding of x hides the slope from all short steps.
        """
        function, x, first = self.local.function, self.local.x, self._tolerance.first_value
        if first is None or self._tolerance.pooled:
            return None
        travel, value = x - function.scales.start, function.value(x)
        gain = value - function.trial(function.project(x + _STRIDE_SHARE * travel))
        least = max(_ONWARD * _STRIDE_SHARE * (first - value), function.slack(value))
        return travel / _STRIDE_SHARE if gain > least else None

    def _escape(self) -> Array | None:
        """A direction of negative curvature, unless the bounds leave no way down."""
        local, box = self.local, self.local.function.box
        first = int(np.argmin(self._signs))
        direction = steepest_bend(local, self._modes.vectors[first], self._modes.values[first])[0]
        if box is not None and box.touches(local.x)[local.free].any():
            point = self.lower_point()
            if point is None:
                return None
            direction = (point - local.x) / norm(point - local.x)
        elif direction @ local.gradient > 0:
            direction = -direction
        return direction.reshape(local.function.shape)

    def lower_point(self) -> Array | None:
        """A nearby point that is lower than the slope explains, along the softest directions."""
        local, function = self.local, self.local.function
        values, vectors = self._modes
        directions = [vectors[int(np.argmin(self._signs))]]
        if local.dense:
            soft = vectors[(self._signs <= 0) | (values <= 10 * max(self._flat, abs(values[0])))]
            rng = np.random.default_rng(3)
            directions += [on_sphere(rng, len(soft)) @ soft for _ in range(8 * (len(soft) > 1))]
            directions += [*soft[1:_MOST_SOFT]]
        lengths = np.maximum(local.reaches, self._tolerance.lengths(local.x, local.reaches))
        steps = [step / span(step, lengths) for step in map(local.lift, directions)]
        here = function.value(local.x)
        # Rounding in the terms of the value, which may be far larger than their sum.
        terms = max(values[-1], 0) * norm(local.scaled(local.x)) ** 2
        noise = 100 * function.slack(abs(here) + terms)
        for radius in 0.25 ** np.arange(1, 9):
            for step in (sign * radius * each for each in steps for sign in (1, -1)):
                point = function.project(local.x + step)
                explained = 2 * dot(np.abs(local.gradient), np.abs(step))
                if function.trial(point) < here - noise - explained:
                    return point
        return None


def classify_point(
    jac: Callback,
    x: Any,
    args: Any = (),
    *,
    hess: Callback | None = None,
    hessp: Callback | None = None,
    project: Callback | None = None,
    tol: float = STATIONARY_TOL,
    scale: float | None = None,
) -> Point:
    """Tell whether x is a minimum, a maximum, a saddle, degenerate or not stationary.

    x is stationary if Newton's step from it is shorter than `tol * scale`. By default each
    variable has its own scale: the distance over which the Hessian changes along it, and at most
    max(|xᵢ|, 1). The Hessian comes from `hess(x)`, `hessp(x, v)` or differences of `jac`; past 100
    parameters only its products with vectors are used.

    With `project`, everything refers to the tangent space of the constraint.

    >>> classify_point(lambda x: x * [2, -2], [0, 0]).kind
    'saddle'
    """
    if not callable(jac):
        raise TypeError(f"jac must be callable, got {jac!r}")
    tol = checks.number("tol", tol)
    function = Function(None, jac, x, "x", args, hess, hessp, project)
    scale = None if scale is None else checks.positive("scale", scale)
    function.unit = function.scales.unit = function.scales.least = scale or 1.0
    with np.errstate(all="ignore"):
        if function.is_random(function.start, function.gradient(function.start)[0].copy()):
            raise ValueError("jac gives different results at the same point; it must be exact")
        feasible = function.project(function.start)
        if norm(feasible - function.start) > max(tol, 1e-6) * max(norm(feasible), function.unit):
            raise ValueError("x does not satisfy the constraint: project moves it")
        pooled = project is not None or scale is not None
        return Verdict(
            Local(function, feasible), Tolerance(function, tol, None, pooled, scale)
        ).point
