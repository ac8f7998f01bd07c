"""Finds the duality gap of a Newton iterate by the cheapest means that can serve."""

import math

import numpy as np

from ..._base.types import EPSILON, Array
from ..._problem.duality import (
    add_errors,
    dual_loss,
    estimated_gap,
    intercept_gap,
    least_gap,
)
from ..._problem.objective import Objective, Point
from .active_set import corrections
from .hessian import Hessian

# The margins for the error of a resolved factor: on a slope's move, and on the predicted decrease.
_LARGEST_SHARE, _FACTOR_ERROR = 0.7, 1.2
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)


def gap_by_penalty(objective: Objective, point: Point, wanted: float) -> tuple[Array, Array]:
    """The gap, and the same without the allowance for rounding, by output.

    If it would be above `wanted`, the gap is infinite and the second is only an estimate.
    """
    estimate = estimated_gap(objective, point)
    if not estimate.sum() <= wanted:
        return np.full(len(estimate), math.inf), estimate
    gap = intercept_gap(objective, point)
    if not objective.single:
        return gap, gap
    error = _error_of_sums(objective, point, objective.inverse_l2)
    error += error_of_scores(objective, point, objective.curvature * objective.spread())
    return add_errors(gap, error), gap


def gap_by_hessian(
    objective: Objective, point: Point, hessian: Hessian, wanted: float
) -> tuple[Array, Array]:
    """The same, from a Hessian of the exact kind or from a new one on the same rows."""
    if objective.loss.exact_curvature:
        hessian = hessian.unpadded()
    else:
        loss = dual_loss(objective)._replace(single=objective.single)
        hessian = Hessian(objective, point, hessian.kind, hessian.size, loss)
    gap = _gap_without_pass(objective, point, hessian)
    if gap is None or gap.sum() > wanted:
        gap = least_gap(objective, point, corrections(hessian, point), wanted)
    error = error_of_scores(objective, point, hessian.weighted_squares(objective.rows.sparse))
    if objective.single:
        gain = objective.rows.weight / hessian.rows.weight
        inverse = hessian.factored.scale.reshape(-1, objective.shape[1]) ** 2
        least = max(hessian.least_eigenvalue, np.finfo(float).tiny)
        error += _error_of_sums(objective, point, gain / least * inverse)
    return add_errors(gap, error), gap


def _gap_without_pass(objective: Objective, point: Point, hessian: Hessian) -> Array | None:
    """A bound on `corrected_gap`, where the columns' ranges show that no score can move far.

    If each slope's distance from the edge of its domain changes by at most the share t, the gap is
    at most the predicted decrease over 1 − t. For these losses t is at most twice the move.
    """
    reach = objective.coordinates.reach
    fresh = hessian.point is point and hessian.complete and objective.loss.exact_curvature
    if reach is None or objective.rows.sparse or not (fresh and objective.penalty.smooth):
        return None
    if not hessian.resolved or point.gradient[~hessian.curved].any():
        return None
    step = hessian.factored.solve(point.gradient)
    # A value is at most twice the reach from the centre.
    share = 2 * float((2 * np.abs(step[:, :-1]) @ reach + np.abs(step[:, -1])).max())
    if not share < _LARGEST_SHARE:
        return None
    decrease: Array = 0.5 * np.vecdot(step, point.gradient)
    return _FACTOR_ERROR * decrease / (1 - share)


def _error_of_sums(objective: Objective, point: Point, flexibility: Array) -> Array:
    """What a gradient summed in float32 may hide. `flexibility` bounds the inverse Hessian."""
    exposure = _SINGLE_EPSILON**2 * (flexibility @ objective.spread())
    if objective.loss.coupled:
        # The squares of all the classes' slopes add up to less than the loss.
        return np.full(len(point.parts), point.value * exposure.max() / len(point.parts))
    # A slope's square is at most twice the curvature times the loss.
    error: Array = exposure * objective.curvature[:, 0] * point.parts
    return error


def error_of_scores(objective: Objective, point: Point, squares: Array) -> Array:
    """What the rounding of the scores may hide. `squares` are the columns', times the curvature."""
    rounding = _SINGLE_EPSILON if objective.single else EPSILON
    error: Array = 0.5 * rounding**2 * (point.model**2 * squares).sum(axis=1)
    return error
