"""Units that even out the curvature of many variables, found from a few gradients."""

import numpy as np

from .._base.types import Array
from .errors import NotFiniteError
from .function import Function

# Random probes in a round, and in one more round if the units prove to differ.
_ROUNDS, _PROBES, _FINAL_PROBES = 30, 6, 32
# A variable with no effect after this many rounds of growing steps is taken to have none.
_SEARCH_ROUNDS = 12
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
    rng, scales = np.random.default_rng(5), function.scales

    def effects_of(steps: Array, probes: int) -> Array:
        """The logarithm of each step times the mean change in its variable's slope."""
        changes, move = np.zeros(len(free)), np.zeros(x.size)
        for _ in range(probes):
            move[free] = steps * rng.standard_normal(len(free))
            point = x + (move if function.box is None else function.box.inward(x, move))
            changes += np.abs(function.gradient(function.project(point))[0] - gradient)[free]
        effects: Array = np.log(steps) + np.log(changes / probes)
        return effects

    steps = first = _FIRST_SHARE * np.maximum(scales.lengths(x), scales.extent)[free]
    power, last = np.full(len(free), 0.5), np.zeros(len(free))
    most, equal = 2 * np.log(_MOST_CHANGE), np.log(_EQUAL)
    try:
        effects = effects_of(steps, _PROBES)
        felt = np.isfinite(effects)
        if not felt.any():
            return None
        # Steps from sizes that were guessed, or that are near zero, would set a goal far off.
        sized = felt & (x[free] != 0)
        goal = np.quantile(effects[sized], 0.9) if sized.any() else np.median(effects[felt])
        # The largest variable's step must stay clear of its rounding.
        goal = max(goal, effects[sized].max(initial=-np.inf) - most)
        for done in range(1, _ROUNDS + 1):
            felt, errors = np.isfinite(effects), np.clip(goal - effects, -most, most)
            # Where the effect grows faster than the step's square, a full correction overshoots.
            overshot = errors * last < -equal * equal
            power = np.where(overshot, power / 2, np.minimum(power * 1.2, 0.5))
            steps, last = steps * np.exp(power * errors), errors
            if np.abs(errors[felt | (done < _SEARCH_ROUNDS)]).max(initial=0.0) < equal:
                break
            effects = effects_of(steps, _PROBES)
        if not felt.any() or steps[felt].max() <= _EQUAL * steps[felt].min():
            return None
        steps = steps * np.exp(
            power * np.clip(goal - effects_of(steps, _FINAL_PROBES), -equal, equal)
        )
    except NotFiniteError:
        return None
    return np.where(felt, steps / np.median(steps[felt]), first / np.median(first[felt]))


def eigenvalue_bounds(least: float, greatest: float, units: Array | None) -> tuple[float, float]:
    """Bounds on the eigenvalues in the variables' own units, from their range in `units`."""
    if units is None:
        return least, greatest
    squares = np.array([units.min(), units.max()]) ** 2
    return float((least / squares).min()), float((greatest / squares).max())
