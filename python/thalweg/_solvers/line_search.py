"""Backtracking along a direction of descent."""

from .._objective import Objective, Point
from .._rows import Curvature
from .._types import Array


def line_search(
    objective: Objective,
    start: Point,
    direction: Array,
    promise: float,
    keeps_signs: bool,
    curvature: Curvature,
) -> tuple[Point, float] | None:
    """Return a better point, with that kind of `curvature`, and the step that led to it.

    The slope along `direction` is −2 `promise`. With `keeps_signs`, a weight under an L1 penalty
    stops at zero.
    """
    l1 = objective.l1
    rounding = (1e-6 if objective.single else 1e-14) * start.value
    step = 1.0
    for _ in range((40 if objective.loss.smooth else 12) * (promise > 0)):
        model = start.model + (direction if step == 1 else step * direction)
        if keeps_signs and l1 is not None:
            model[(model * start.model < 0) & (l1 > 0)] = 0
        point = objective.at(model, True, curvature)
        rise, expected = point.value - start.value, 2 * step * promise
        if expected > rounding:
            if rise <= -1e-4 * expected:
                return point, step
        elif rise <= rounding:
            # Values no longer tell, but slopes still do.
            end_slope = objective.dot(objective.least_slope(point), direction)
            if end_slope <= 1.6 * promise:
                return (point, step) if end_slope > -2 * promise else None
            rise = 0.5 * step * (end_slope - 2 * promise)
        step *= (
            min(max(0.5 * expected / (rise + expected), 0.1), 0.5) if rise + expected > 0 else 0.5
        )
        if step * promise < 1e-6 * rounding:
            break
    return None
