"""Derivatives by finite differences, with a step for each variable and none outside the bounds."""

import math
from collections.abc import Callable

import numpy as np

from .._base.types import Array
from .box import Box
from .vectors import EPS

Value = Callable[[Array], float]

# A step spans at least this many roundings of its variable.
_LEAST_STEP = 100 * EPS
# Second differences within this factor of each other lose few digits when they are subtracted.
_MOST_IMBALANCE = 1e3


def axis_steps(x: Array, lengths: Array, share: Array | float, box: Box | None) -> Array:
    """Steps of `share` times the lengths, away from zero, with room in the box for two of them."""
    steps = np.copysign(np.maximum(share * lengths, _LEAST_STEP * np.abs(x)), x)
    if box is not None:
        steps = box.inward(x, np.clip(2 * steps, -box.width / 2, box.width / 2)) / 2
    # The steps that floating point can take exactly.
    exact: Array = (x + steps) - x
    return exact


def shifted(x: Array, variable: int, step: float, box: Box | None) -> Array:
    point = x.copy()
    point[variable] += step
    return point if box is None else box.clip(point)


def forward_gradient(value: Value, x: Array, here: float, steps: Array, box: Box | None) -> Array:
    slopes = np.zeros(x.size)
    for i, step in enumerate(steps.tolist()):
        if step:
            slopes[i] = (value(shifted(x, i, step, box)) - here) / step
    return slopes


def central_gradient(value: Value, x: Array, steps: Array, box: Box | None) -> Array:
    """One-sided, and still of second order, beside a bound or the edge of the domain."""
    slopes, here = np.zeros(x.size), None
    for i, step in enumerate(steps.tolist()):
        if not step:
            continue
        inside = box is None or box.low[i] <= x[i] - step <= box.high[i]
        ahead = value(shifted(x, i, step, box))
        behind = value(shifted(x, i, -step, box)) if inside else math.nan
        if not math.isfinite(ahead) and inside:
            ahead, behind, step = behind, ahead, -step
        if math.isfinite(behind):
            slopes[i] = (ahead - behind) / (2 * step)
        else:
            here = value(x) if here is None else here
            far = value(shifted(x, i, 2 * step, box))
            slopes[i] = (4 * (ahead - here) - (far - here)) / (2 * step)
    return slopes


def hessian_of_values(
    value: Value, x: Array, steps: Array, variables: Array, box: Box | None, forward: bool
) -> Array:
    """`forward` differences take half of the calls, and are of first order."""
    centre = x if box is None or forward else box.centre(x, steps)
    here, steps = value(centre), steps.copy()

    def rise(factor: float, *axes: int) -> float:
        point = centre.copy()
        for axis in axes:
            point[axis] += factor * steps[axis]
        return value(point if box is None else box.clip(point)) - here

    def along(axis: int) -> tuple[float, float]:
        """The rise over one step, and the second difference."""
        ahead = rise(1, axis)
        return ahead, rise(2, axis) - 2 * ahead if forward else ahead + rise(-1, axis)

    rises, bends = np.array([along(i) for i in variables]).T
    # The rounding of one variable's huge difference would swamp its terms with the others.
    sizes = np.abs(bends)
    most = _MOST_IMBALANCE * max(sizes[sizes > 0].min(initial=math.inf), math.sqrt(EPS) * abs(here))
    for a in np.flatnonzero(sizes > _MOST_IMBALANCE * most):
        i = variables[a]
        shorter = max(abs(steps[i]) * math.sqrt(most / sizes[a]), math.sqrt(EPS) * abs(x[i]))
        steps[i] = math.copysign(min(shorter, abs(steps[i])), steps[i])
        rises[a], bends[a] = along(i)
    matrix = np.diag(bends)
    for a, b in zip(*np.triu_indices(len(variables), 1), strict=True):
        both = rise(1, variables[a], variables[b])
        if forward:
            mixed = both - rises[a] - rises[b]
        else:
            mixed = (both + rise(-1, variables[a], variables[b]) - bends[a] - bends[b]) / 2
        matrix[a, b] = matrix[b, a] = mixed
    hessian: Array = matrix / steps[variables] / steps[variables, None]
    return hessian


def gradient_changes(
    gradient: Callable[[Array], Array],
    x: Array,
    here: Array | None,
    steps: Array,
    variables: Array,
    box: Box | None,
) -> Array:
    """The Hessian's rows: by forward differences from the gradient `here`, or else central ones."""
    centre = x if box is None or here is not None else box.centre(x, steps)
    rows = np.empty((len(variables), len(variables)))
    for row, i in zip(rows, variables, strict=True):
        base = x.copy()
        base[i] = centre[i]
        row[:] = gradient(shifted(base, i, steps[i], box))[variables]
        if here is None:
            row -= gradient(shifted(base, i, -steps[i], box))[variables]
            row /= 2 * steps[i]
        else:
            row -= here[variables]
            row /= steps[i]
    return rows
