"""A line search for quasi-Newton steps. It takes gradients only where the value has fallen."""

import math
from typing import NamedTuple

from .._base.types import Array
from .errors import NotFiniteError
from .function import Function
from .vectors import dot

# Wolfe's conditions, with the usual constants (Nocedal and Wright 2006).
_DECREASE, _CURVATURE = 1e-4, 0.9
# Only the first trials may lengthen the step, so that an unbounded function does not overflow.
_TRIALS, _GROWING_TRIALS = 50, 10
# The factors by which one trial may lengthen or shorten the step. The outer ones grow when used.
_LEAST_GROWTH, _MOST_GROWTH, _LEAST_CUT, _MOST_CUT = 2.0, 10.0, 0.5, 0.1


class Iterate(NamedTuple):
    x: Array
    value: float
    gradient: Array


class Step(NamedTuple):
    end: Iterate
    moved: Array


def search(
    function: Function, start: Iterate, direction: Array, rate: float, rough: bool
) -> Step | None:
    """A step along `direction`, bent by the bounds, or None if none gains."""
    slack, best = function.slack(start.value), None
    if function.jac is not None:
        # A value whose terms cancel has more rounding than its size shows, so exact slopes decide.
        slack = function.rounding ** (2 / 3) * abs(start.value)
    most_growth, most_cut = _MOST_GROWTH, _MOST_CUT
    shortened, failure = False, None
    for trial in range(_TRIALS):
        point = function.project(start.x + (direction if rate == 1 else rate * direction))
        moved = point - start.x
        predicted = dot(start.gradient, moved)
        if predicted == 0 and (shortened or best is not None):
            break
        if predicted == 0:
            # The step is below the rounding of x.
            rate *= _MOST_GROWTH**2
            continue
        value, slope, failure = math.inf, math.inf, None
        if predicted < 0:
            value, gradient_at = function.evaluate(point, rough)
        if value == -math.inf:
            raise NotFiniteError("fun", value)
        ceiling = start.value + _DECREASE * predicted + slack if best is None else best.end.value
        if value <= ceiling:
            try:
                gradient = gradient_at()
                slope = dot(gradient, moved)
            except NotFiniteError as error:
                value, failure = math.inf, error
        elif math.isnan(value):
            failure = NotFiniteError("fun", value)
        # Where rounding hides the change in value, the slopes must show a gain.
        if slope < math.inf and (value < start.value - slack or slope < -predicted):
            best = Step(Iterate(point, value, gradient), moved)
            if slope >= _CURVATURE * predicted or shortened or trial >= _GROWING_TRIALS:
                break
            growth = predicted / (predicted - slope) if slope > predicted else math.inf
            rate *= min(max(growth, _LEAST_GROWTH), most_growth)
            most_growth *= 2
            continue
        if best is not None:
            break
        # The minimum of the parabola through the slopes, or through the values.
        bend = slope - predicted if slope < math.inf else 2 * (value - start.value - predicted)
        cut = -predicted / bend if 0 < bend < math.inf and predicted < 0 else 0.0
        rate *= min(max(cut, most_cut), _LEAST_CUT)
        most_cut, shortened = most_cut / 2 if cut < most_cut else _MOST_CUT, True
    if best is None and failure is not None:
        raise failure
    return best
