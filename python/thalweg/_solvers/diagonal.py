"""The cheapest model of the curvature: one that needs only the columns' means and variances."""

import numpy as np

from .._objective import Objective
from .._types import Array


def reciprocal(values: Array) -> Array:
    """Zero where there is no curvature, so that such a weight stays where it is."""
    inverse: Array = np.divide(1, values, np.zeros(values.shape), where=values > 0)
    return inverse


class Diagonal:
    """The Hessian that uncorrelated columns would have, if all rows had one curvature."""

    def __init__(self, objective: Objective, curvature: Array) -> None:
        self.curvature = curvature
        frame, rows = objective.frame, objective.rows
        spread = objective.spread()
        self._mean = None
        squared = objective.loss.name == "squared_error"
        if squared and rows.count <= rows.columns and not (objective.goal.l2 or objective.goal.l1):
            # Among many exact fits, unscaled steps lead to the one of least norm.
            spread[:-1] = spread[:-1].max()
        elif frame.offset is not None:
            # Columns that are not centred share one very steep direction, that of their means.
            self._mean = np.append(frame.offset, float(objective.goal.fits_intercept))
            spread = np.maximum(spread - self._mean**2, 1e-10 * spread)
        self._inverse = reciprocal(curvature * spread + objective.l2)
        if self._mean is not None:
            self._along = self._inverse * self._mean
            self._gain = 1 / (1 / curvature[:, 0] + np.einsum("ij,j->i", self._along, self._mean))

    def solve(self, vectors: Array) -> Array:
        result: Array = vectors * self._inverse
        if self._mean is not None:
            # Sherman and Morrison's formula.
            result -= (self._gain * np.einsum("ij,j->i", result, self._mean))[:, None] * self._along
        return result
