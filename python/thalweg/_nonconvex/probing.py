"""Measures how far the user's function stays close to a quadratic: overall, or along each axis."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .._base.types import Array
from .differences import shifted
from .errors import NotFiniteError
from .reach import linear_reach, outward, quick_reach
from .vectors import EPS, norm

if TYPE_CHECKING:
    from .function import Function

Line = Callable[[float], Array]
Change = Callable[[float], Array | None]

# The share of a length down to which the slope must be linear, for gradients and for values. It is
# below that of the differences' steps.
_NEAR_WITH_JAC, _NEAR = 1e-7, 1e-5
# A change counts once it is this many times the rounding.
_CLEAR = 100


def generic_line(function: "Function", x: Array, units: Array | float = 1.0) -> Line:
    """Feasible points at about a given distance in `units` from x, all in one direction."""
    direction, project = outward(x) * units, function.project
    if function.constrained:
        # Where a bound blocks one way, this goes the other.
        step = 1e-6 * (norm(x) or function.unit) / norm(direction)
        allowed = 2 * (project(x + step * direction) - x) + project(x - step * direction) - x
        direction = allowed * (norm(direction) / (norm(allowed) or 1.0))
    return lambda distance: project(x + distance * direction)


def overall_reach(
    function: "Function", x: Array, units: Array | None = None, by_values: bool = False
) -> float:
    """One distance for all variables, in `units` if given. A unit of zero holds its variable."""
    weights = 1.0 if units is None else units
    line, size, unit = generic_line(function, x, weights), norm(x), function.unit
    if units is not None:
        size, start = (norm(np.where(units > 0, each / units, 0)) for each in (x, function.start))
        unit = start or unit
    if by_values or function.jac is None:
        return linear_reach(_value_bend(function, line, function.value(x)), size, unit)
    here = function.gradient(x)[0].copy()
    return linear_reach(_slope_change(function, line, here, weights), size, unit)


def measure_lengths(function: "Function", x: Array, variables: Array) -> None:
    """Find the reach along each of these variables' axes, and keep it in `function.scales`."""
    scales, box = function.scales, function.box
    guesses, sizes = scales.lengths(x), scales.known_size(x)
    signs = np.copysign(1.0, x)
    if box is not None:
        sizes = np.where(box.width > 0, np.minimum(sizes, box.width), sizes)
        signs = np.sign(box.inward(x, signs * sizes))
    gradient = None if function.jac is None else function.gradient(x)[0].copy()
    value = function.value(x) if gradient is None else 0.0
    near = (_NEAR if gradient is None else _NEAR_WITH_JAC) * math.sqrt(function.rounding / EPS)

    def length_of(i: int) -> float:
        def line(distance: float) -> Array:
            return shifted(x, i, signs[i] * distance, box)

        if gradient is None:
            change = _value_bend(function, line, value)
        else:
            change = _slope_change(function, line, gradient, shifted(np.zeros(x.size), i, 1, None))
        size, guess = float(sizes[i]), float(guesses[i])
        # Only rounding justifies a length beyond the size, as the other variables may not bear it.
        length = quick_reach(change, near, size) or (
            0 < guess < size and quick_reach(change, near, guess)
        )
        # A slope that stays exactly zero has no rounding for a longer step to overcome.
        if not length and gradient is not None and gradient[i] == 0 and _size(change(size)) == 0:
            return size
        length = length or linear_reach(change, abs(x[i]), size)
        if gradient is None:
            bend = 4 * _size(change(length)) * length
            scales.cancellation[i] = max(abs(value) / bend, 1.0) if bend else 1.0
        return length

    scales.record(x, variables, np.array([length_of(i) for i in variables]))


def _size(change: Array | None) -> float:
    return math.inf if change is None else norm(change)


def _slope_change(function: "Function", line: Line, here: Array, weights: Array | float) -> Change:
    rounding = _CLEAR * function.slack(norm(weights * here))

    def change(distance: float) -> Array | None:
        try:
            difference = weights * (function.gradient(line(distance))[0] - here)
        except NotFiniteError:
            return None
        return difference if norm(difference) > rounding else np.zeros(function.size)

    return change


def _value_bend(function: "Function", line: Line, here: float) -> Change:
    def change(distance: float) -> Array | None:
        near, far = function.trial(line(distance / 2)), function.trial(line(distance))
        bend = far - 2 * near + here
        if not math.isfinite(bend):
            return None
        return np.array([bend / distance * (abs(bend) > _CLEAR * function.slack(far))])

    return change
