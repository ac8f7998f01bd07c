"""The loss of each row as the maximum over an interval of slopes."""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..._problem.objective import Objective

# Among targets that are scaled to a robust size of one, a larger one is an outlier.
_OUTLIER = 100.0


class Terms(NamedTuple):
    """Term i is the maximum of a·r − gamma·a²/2 over lower ≤ a ≤ upper, for r = target − score.

    Every interval holds zero, so no term is negative. `gamma` is None if it is all zeros.
    """

    target: Array
    lower: Array
    upper: Array
    gamma: Array | None

    def take(self, positions: Array) -> "Terms":
        gamma = None if self.gamma is None else self.gamma[positions]
        return Terms(self.target[positions], self.lower[positions], self.upper[positions], gamma)

    def slopes(self, residuals: Array) -> Array:
        """Those that attain the maxima."""
        if self.gamma is None:
            # Twice as fast as `np.where`, whose branches on random signs are mispredicted.
            above = residuals > 0
            chosen: Array = self.upper * above + self.lower * ~above
            return chosen
        slopes: Array = (residuals / self.gamma).clip(self.lower, self.upper)
        return slopes

    def at(self, slopes: Array, residuals: Array) -> float:
        """The sum of the terms with these slopes in place of the best ones."""
        if self.gamma is not None:
            residuals = residuals - 0.5 * self.gamma * slopes
        return float(np.einsum("i,i", slopes, residuals))

    def value(self, residuals: Array) -> float:
        return self.at(self.slopes(residuals), residuals)


def terms_of(objective: Objective) -> Terms:
    """The mean loss of one output. With a dead zone, all rows appear twice: once for each side."""
    rows, loss, row_loss = objective.rows.in_memory(), objective.loss, objective.row_loss
    assert loss.dual_box is not None
    lower, upper, gamma, dead_zone = loss.dual_box(float(row_loss.parameters[0]))
    y, weights = rows.present_targets()[:, 0], rows.present_weights()
    shares = np.full(len(y), 1 / rows.weight) if weights is None else weights / rows.weight
    if loss.classifies:
        positive = y > 0
        return Terms(
            2.0 * positive - 1,
            np.where(positive, lower, -upper) * shares,
            np.where(positive, upper, -lower) * shares,
            gamma / shares if gamma else None,
        )
    target = (y.astype(np.float64, copy=False) - row_loss.target_shift[0]) * row_loss.target_gain[0]
    if not dead_zone:
        return Terms(target, lower * shares, upper * shares, gamma / shares if gamma else None)
    zeros = np.zeros(len(y))
    return Terms(
        np.concatenate([target - dead_zone, target + dead_zone]),
        np.concatenate([zeros, lower * shares]),
        np.concatenate([upper * shares, zeros]),
        np.tile(gamma / shares, 2) if gamma else None,
    )


def outliers_part(objective: Objective, terms: Terms) -> float:
    """What wild targets add to the objective, whatever the weights."""
    if not objective.loss.robust:
        return 0.0
    wild = terms.take(np.flatnonzero(np.abs(terms.target) > _OUTLIER))
    return wild.value(wild.target) - wild.value(wild.target.clip(-_OUTLIER, _OUTLIER))
