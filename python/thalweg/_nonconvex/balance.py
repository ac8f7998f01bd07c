"""Units that even out the curvature of many variables, found from a few gradients."""

import numpy as np

from .._base.types import Array
from .function import Function, NotFiniteError

_ROUNDS, _PROBES = 10, 3
# The share of its length by which each variable is first moved.
_FIRST_SHARE = 1e-4
# Random probes find a unit to within a factor of a few, so units closer than this count as equal.
_EQUAL = 30.0
# The most by which one round changes a step.
_MOST_CHANGE = 1e4


def balanced_units(function: Function, x: Array, gradient: Array, free: Array) -> Array | None:
    """A unit for each of the `free` variables, of median 1, or None if one serves them all.

    Steps are adjusted until each one, times the change in its variable's slope, is about the same.
    """
    rng = np.random.default_rng(5)
    lengths = function.scales.lengths(x)[free]
    steps = first = _FIRST_SHARE * np.maximum(lengths, function.scales.extent[free])
    power, last = np.full(len(free), 0.5), np.zeros(len(free))
    for _ in range(_ROUNDS):
        try:
            changes = [_change(function, x, gradient, free, steps * rng.choice([-1, 1], len(free))) for _ in range(_PROBES)]
        except NotFiniteError:
            return None
        effects = steps * np.max(changes, axis=0)
        felt = effects > 0
        typical = np.median(effects[felt]) if felt.any() else 1.0
        errors = np.clip(np.log(typical / effects), *np.log([_MOST_CHANGE**-2, _MOST_CHANGE**2]))
        # Where the effect grows faster than the step's square, a full correction overshoots.
        power[errors * last < -np.log(_EQUAL) ** 2] /= 2
        steps, last = steps * np.exp(power * errors), errors
        if np.abs(errors).max() < np.log(_EQUAL):
            break
    if not felt.any():
        return None
    middle = np.median(steps[felt])
    units: Array = np.where(felt, steps / middle, first / np.median(first[felt]))
    return units if units[felt].max() > _EQUAL * units[felt].min() else None


def _change(function: Function, x: Array, gradient: Array, free: Array, steps: Array) -> Array:
    move = np.zeros(x.size)
    move[free] = steps
    if function.box is not None:
        move = function.box.inward(x, move)
    change: Array = np.abs(function.gradient(function.project(x + move))[0] - gradient)[free]
    return change


def eigenvalue_bounds(least: float, greatest: float, units: Array | None) -> tuple[float, float]:
    """Bounds on the eigenvalues in the variables' own units, from their range in `units`."""
    if units is None:
        return least, greatest
    squares = np.array([units.min(), units.max()]) ** 2
    return float((least / squares).min()), float((greatest / squares).max())
