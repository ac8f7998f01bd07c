"""Lower and upper bounds on each variable."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds

from .._base.types import Array


class Box:
    def __init__(self, bounds: Any, size: int) -> None:
        try:
            if isinstance(bounds, Bounds):
                ends = [np.asarray(bounds.lb, float), np.asarray(bounds.ub, float)]
            else:
                pairs = list(bounds)
                ends = [
                    np.array([-np.inf if low is None else low for low, _ in pairs], float),
                    np.array([np.inf if high is None else high for _, high in pairs], float),
                ]
            self.low, self.high = (np.broadcast_to(end.ravel(), size).copy() for end in ends)
        except (TypeError, ValueError) as error:
            raise ValueError(
                "bounds must be a scipy.optimize.Bounds, or a (low, high) pair for each entry of x0"
            ) from error
        if not np.all(self.low <= self.high):
            raise ValueError("bounds has a lower bound that is NaN or above its upper bound")
        if np.isposinf(self.low).any() or np.isneginf(self.high).any():
            raise ValueError("bounds leaves a variable no finite value")
        self.width: Array = self.high - self.low

    def clip(self, x: Array) -> Array:
        clipped: Array = np.maximum(x, self.low)
        np.minimum(clipped, self.high, out=clipped)
        return clipped

    def touches(self, x: Array) -> Array:
        touching: Array = (x <= self.low) | (x >= self.high)
        return touching

    def holds(self, x: Array, gradient: Array) -> Array:
        """Which variables a bound keeps from going downhill."""
        below, above = x <= self.low, x >= self.high
        held: Array = (below & (gradient > 0)) | (above & ((gradient < 0) | below))
        return held

    def inward(self, x: Array, step: Array) -> Array:
        """`step`, reversed in each variable where it leaves the box and the other way is longer."""
        up, down = self.high - x, x - self.low
        ahead, behind = np.where(step > 0, up, down), np.where(step > 0, down, up)
        return np.where((np.abs(step) > ahead) & (behind > ahead), -step, step)

    def centre(self, x: Array, step: Array) -> Array:
        """The point nearest to x from which `step` can be taken in both senses."""
        margin = np.minimum(np.abs(step), self.width / 2)
        return self.clip(np.minimum(np.maximum(x, self.low + margin), self.high - margin))
