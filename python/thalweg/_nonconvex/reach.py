"""The length scale of a function near a point, which stands in for units that nobody gave."""

import math
from collections.abc import Callable

import numpy as np

from .._base.types import Array
from .vectors import norm, on_sphere

_RUNG = 8.0
_BEND = 0.05
# Rounding alone rarely makes a change grow over this many rungs in a row.
_RISING_RUNGS = 3
# A point near zero can be smaller than the rounding, so a power is sought this far past its size.
_BEYOND = _RUNG**5
# The share of a guessed length at which it is checked.
_FAR = 1 / 128


def outward(x: Array) -> Array:
    """A fixed generic direction that changes no sign, since domains often end at zero."""
    return np.copysign(on_sphere(np.random.default_rng(0), x.size), x)


def _power(below: Array, above: Array) -> int:
    """The whole power of the distance that leads from one rung to the next, or 0 if none does."""
    limit = _BEND * norm(above)
    return next((k for k in range(1, 6) if norm(above - _RUNG**k * below) < limit), 0)


def linear_reach(change: Callable[[float], Array | None], size: float, unit: float) -> float:
    """The distance h up to which `change(h)` grows as one power of h, as a rule the first.

    `change` gives zeros while it is lost in rounding, and None outside the function's domain.
    `size` is the norm of the point, and `unit` the answer for a function with no scale of its own.
    """
    reach, power, onset = _climb(change, size, max(size, unit))
    # A higher power may be the function's shape from afar, if it bent as soon as it showed.
    return reach if power == 1 else min(reach, onset)


def _climb(
    change: Callable[[float], Array | None], size: float, enough: float
) -> tuple[float, int, float]:
    """The end of the first power law, its power or 0, and where `change` first rose in a curve."""
    distance = max(1e-13 * size, 1e-30 * enough)
    below, straight, power = change(distance), 0, 0
    rising, onset = 0, math.inf
    while below is not None and distance < 1e20 * enough:
        above = change(distance * _RUNG)
        if above is None:
            break
        length, found = norm(above), _power(below, above)
        if found and (found == power or straight < 2):
            straight, power = straight + 1 if found == power else 1, found
        elif straight >= 2:
            # The bend grows with the distance, which places the answer between the rungs.
            bend = norm(above - _RUNG**power * below) / length if length else 1.0
            return max(distance, min(distance * _RUNG * 3 * _BEND / bend, enough)), power, onset
        elif length > 0 and distance >= _BEYOND * enough and norm(below) > 0:
            return enough, 0, onset
        else:
            straight = 0
        rising = rising + 1 if length > _RUNG / 2 * norm(below) > 0 else 0
        if rising >= _RISING_RUNGS and not found:
            onset = min(onset, distance / _RUNG)
        distance, below = distance * _RUNG, above
        if straight >= 6 and distance >= enough:
            return enough if distance < _RUNG * enough else distance, power, onset
    return distance if distance < enough or straight else enough, power * (straight > 1), onset


def quick_reach(change: Callable[[float], Array | None], near: float, guess: float) -> float | None:
    """`linear_reach` in three calls, up to `guess`, or None if it is far from that.

    `change` must be linear from `near` times the guess, which shows that rounding is small there.
    """
    far = _FAR * guess
    shares = min(near / _FAR, 1 / _RUNG), 1 / _RUNG
    large, bend = change(far), 0.0
    if large is None or not large.any():
        return None
    for share in shares:
        small = change(share * far)
        if small is None or (bend := norm(large - small / share) / norm(large)) >= _BEND:
            return None
    return min(guess, far * 3 * _BEND / bend) if bend else guess
