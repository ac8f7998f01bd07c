"""The length scale of a function near a point, which stands in for units that nobody gave."""

from collections.abc import Callable

import numpy as np

from .._base.types import Array
from .vectors import norm, on_sphere

_RUNG = 8.0
_BEND = 0.05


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
    enough = max(size, unit)
    distance = max(1e-13 * size, 1e-30 * enough)
    below, straight, power = change(distance), 0, 0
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
            return max(distance, min(distance * _RUNG * 3 * _BEND / bend, enough))
        elif length > 0 and distance >= enough and norm(below) > 0:
            return enough
        else:
            straight = 0
        distance, below = distance * _RUNG, above
        if straight >= 6 and distance >= enough:
            return enough if distance < _RUNG * enough else distance
    return distance if distance < enough or straight else enough


def is_linear(change: Callable[[float], Array | None], near: float, far: float) -> bool:
    """Whether `change` is in proportion to the distance at both of these distances."""
    small, large = change(near), change(far)
    if small is None or large is None:
        return False
    return norm(large - far / near * small) < _BEND * norm(large)
