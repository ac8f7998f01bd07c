"""Notices when an unpenalised objective has no optimum, because weights can grow without end."""

import numpy as np

from ..._base.types import Array
from ..._data.moments import robust_deviations
from ..._linalg.vectors import reciprocal
from ..._problem.objective import Objective, Point
from ..._problem.robust_centre import sampled_values
from .hessian import Hessian

# Complete separation is looked for once the objective is this share of the baseline, and again
# each time that it has halved. Each look costs a pass.
_FIRST_LOOK = 0.2
# Scores are magnified by this, which takes the loss of every rightly classified row to zero.
_MAGNIFICATION = 1e6
# A Newton step moves a separated row's score by one, however little it gains. Near a true optimum
# the steps shrink along with the gain, so this many long ones ending in no gain show separation.
_LONG_STEPS, _NO_GAIN = 3, 1e-9
# One wild value looks the same until its row's pull has fallen to that of the other rows. So a
# column whose range is this many times a sample's typical distance gets until that pull, which is
# the gain times their ratio, is down to rounding.
_WILD, _SAMPLE, _NO_PULL = 1e6, 256, 1e-14
# By then a separating column has less than this share of the curvature that its spread suggests.
_FLAT = 1e-5
# A column is named if it gives this share of the largest move.
_NAMED_SHARE = 0.01


def separates(objective: Objective, model: Array) -> bool:
    """Whether the model classifies every row rightly."""
    loss = objective.in_double().mean_loss_on(objective.rows, _MAGNIFICATION * model)[0]
    return loss < 1 / _MAGNIFICATION**2


def ranked_columns(objective: Objective, model: Array, share: float = _NAMED_SHARE) -> Array:
    """The columns by how far their weights can move a score, down to `share` of the furthest."""
    moves = np.abs(model[:, :-1]).max(axis=0) * column_ranges(objective)
    order = np.argsort(-moves, kind="stable")
    ranked: Array = order[moves[order] > share * moves.max()]
    return ranked


def column_ranges(objective: Objective) -> Array:
    reach = objective.coordinates.reach
    assert reach is not None
    if not objective.rows.sparse:
        return reach
    # Only the moments of sparse columns are known. This is the size of a typical entry.
    offset, centre = objective.coordinates.offset, objective.coordinates.centre
    mean = np.abs((0 if offset is None else offset) + (0 if centre is None else centre))
    spread, largest = objective.spread()[:-1], reach * np.sqrt(objective.rows.count)
    entry = np.divide(spread, mean, largest.copy(), where=mean > 0)
    ranges: Array = entry.clip(np.sqrt(spread), largest)
    return ranges


class Divergence:
    def __init__(self, objective: Objective) -> None:
        self.possible = objective.problem.may_diverge
        complete = self.possible and objective.loss.classifies and not objective.penalty.l2.any()
        self._next_look = _FIRST_LOOK if complete else 0.0
        self._long_steps = 0

    def complete(self, objective: Objective, point: Point, baseline: Array) -> Array | None:
        """The columns by weight, if the point separates all the classes."""
        if not (self._next_look and point.value < self._next_look * baseline.sum()):
            return None
        self._next_look = point.value / float(baseline.sum()) / 2
        return (
            ranked_columns(objective, point.model, 0) if separates(objective, point.model) else None
        )

    def partial(
        self, hessian: Hessian, direction: Array, decrease: float, last: bool
    ) -> Array | None:
        """The diverging columns, if any. Call this for each exact step whose gap is infinite.

        `last` tells that no further step can be taken.
        """
        objective, value = hessian.objective, hessian.point.value
        self._long_steps += 1
        if not last and (self._long_steps < _LONG_STEPS or decrease > _NO_GAIN * value):
            return None
        columns = _columns_without_curvature(hessian)
        columns = columns if len(columns) else ranked_columns(objective, direction)
        ratio = _wildness(objective, columns)
        return None if ratio > _WILD and decrease * ratio > _NO_PULL * value else columns


def _columns_without_curvature(hessian: Hessian) -> Array:
    """Those that vary only on rows that are fitted perfectly, so that each separates by itself.

    A step's direction also holds innocent columns, where columns are dependent.
    """
    objective, factored = hessian.objective, hessian.factored
    side, count = objective.shape[1], len(factored.matrices)
    blocks = factored.matrices.reshape(count, -1, side, factored.matrices.shape[1] // side, side)
    with_intercept = np.einsum("ckjk->ckj", blocks[..., -1]).reshape(-1, side)
    squares = hessian.weighted_squares(uncentred=False)
    variances = squares * (1 - with_intercept**2)
    mean_curvature = squares[:, -1:] if objective.problem.fits_intercept else objective.curvature
    flat = variances < _FLAT * mean_curvature * objective.spread()
    flat[:, objective.frozen] = False
    return ranked_columns(objective, np.abs(hessian.point.model) * flat, 0)


def _wildness(objective: Objective, columns: Array) -> float:
    """The largest ratio of a column's range to its typical distance."""
    typical = robust_deviations(sampled_values(objective.rows, _SAMPLE)[:, columns], None)
    return float((column_ranges(objective)[columns] * reciprocal(typical)).max(initial=0))
