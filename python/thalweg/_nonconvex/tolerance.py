"""When Newton's step is short enough for a point to count as stationary."""

import math
from dataclasses import dataclass

import numpy as np

from .._base.types import Array
from .function import Function
from .vectors import EPS, norm

# A variable that ends near zero takes this share of the distance that it travelled for its size.
_TRAVEL_SHARE = 1e-3
# Or this share of the size that the other variables imply for it.
_COUPLED_SHARE = 0.1
# Among many variables some are near zero by chance, and must not set the accuracy for the rest.
_CROWD, _CROWD_TRAVEL_SHARE = 100, 0.1
# At a flat minimum the Hessian changes within Newton's step, which is over this share of the reach.
_FLAT_STEP = 0.03
# A flat minimum is located to this share of the variable's size.
_FLAT_ACCURACY = 1e-3
# The least value counts as zero if the value is within this multiple of the predicted decrease.
_ZERO_MINIMUM = 10
# A step within this share of the tolerance is short enough whatever it gains.
_SURE_SHARE = 1e-3


@dataclass(frozen=True)
class Tolerance:
    function: Function
    tol: float
    # The value at the start. None for a single point, which has no history and no values.
    first_value: float | None = None
    # One length for all variables, for where noise or a projection mixes them.
    pooled: bool = False
    # The user's own length, which is pooled.
    scale: float | None = None

    def travel(self, x: Array) -> Array:
        scales = self.function.scales
        if self.first_value is None:
            assumed: Array = 10 * np.minimum(np.abs(x), 1.0)
            return assumed
        scales.visit(x)
        return scales.extent

    @property
    def _share(self) -> float:
        return _TRAVEL_SHARE if self.function.size <= _CROWD else _CROWD_TRAVEL_SHARE

    def rough_span(self, x: Array, step: Array) -> float:
        """The step relative to the variables' sizes, with no calls and few passes over them."""
        scales = self.function.scales
        least = scales.extent if x.size > _CROWD else np.maximum(scales.extent, scales.lengths(x))
        return span(step, np.maximum(np.abs(x), self._share * least))

    def sizes(self, x: Array, reach: Array) -> Array:
        """What each variable's step is compared with, at a minimum that is not flat."""
        least: Array | float = 1.0
        if self.first_value is not None:
            shown = np.minimum(reach, self.function.scales.known_size(x))
            least = self._share * np.maximum(self.travel(x), shown)
            least = np.maximum(least, _COUPLED_SHARE * self.function.scales.coupled)
        sizes: Array = np.minimum(reach, np.maximum(np.abs(x), least))
        return sizes

    def lengths(self, x: Array, reach: Array) -> Array:
        """`sizes`, with a floor for flat minima, where the reach shrinks with the distance left."""
        if self.scale is not None:
            return np.full(x.size, self.scale)
        if self.pooled:
            size, start = norm(x), self.function.scales.start
            alone = self.first_value is None
            travelled = 10 * min(size, 1.0) if alone else norm(x - start)
            near = min(float(reach.max()), max(size, float(alone)))
            return np.full(x.size, max(near, _TRAVEL_SHARE * travelled, _TRAVEL_SHARE**2 * size))
        floor = _TRAVEL_SHARE * np.maximum(self.travel(x), _TRAVEL_SHARE * np.abs(x))
        lengths: Array = np.maximum(self.sizes(x, reach), floor)
        return lengths

    def excess(self, x: Array, reach: Array, step: Array, decrease: float, value: float) -> float:
        """How many times too long Newton's `step` is. It predicts `decrease` from `value`."""
        tol, distances = self.tol, np.abs(step)
        if not distances.any():
            return 0.0
        goals = tol * self.lengths(x, reach)
        if self.pooled:
            return float(norm(step) / np.maximum(goals[0], 4 * EPS * norm(x)))
        rounding = 4 * EPS * np.abs(x)
        if self.first_value is None:
            return span(distances, goals + rounding)
        regular = span(distances, tol * self.sizes(x, reach) + rounding)
        # From afar, any steep function looks like a flat minimum. So the longer lengths count only
        # if the decrease that is left is nothing beside that already made.
        located = _FLAT_ACCURACY * np.minimum(np.abs(x), self.travel(x))
        goals = np.maximum(goals, np.where(distances > _FLAT_STEP * reach, located, 0))
        negligible = self.negligible(value)
        flat = max(span(distances, goals + rounding), _root_ratio(decrease, negligible))
        # A variable that stays at zero has no size, but the values may show that nothing is left.
        unseen = negligible if self.function.jac is None else self.function.slack(value)
        hidden = max(span(distances, tol * reach), _root_ratio(decrease, unseen))
        # Across a narrow valley, a very short step can still gain much.
        zero = abs(value) <= _ZERO_MINIMUM * decrease + negligible
        gain = 0.0 if zero else _root_ratio(decrease, tol * abs(value))
        gain = min(gain, span(distances, _SURE_SHARE * goals + rounding))
        return max(min(regular, flat, hidden), gain)

    def negligible(self, value: float) -> float:
        """A decrease that is nothing beside that already made, or is lost in rounding."""
        made = 0.0 if self.first_value is None else max(self.first_value - value, 0.0)
        return (_TRAVEL_SHARE * self.tol) ** 2 * made + self.function.slack(value)


def span(step: Array, lengths: Array) -> float:
    """The most lengths that any variable moves."""
    return float(np.fmax.reduce(np.abs(step) / lengths, initial=0.0))


def _root_ratio(above: float, below: float) -> float:
    return math.sqrt(above / below) if below else math.inf if above else 0.0
