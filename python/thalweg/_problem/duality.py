"""The duality gap of a smooth loss.

Any slopes a, one for each row, give a lower bound on the optimum. The gap is the sum of
loss(s) + loss*(a) − a·s over the rows, and of R(w) + R*(−u) + u·w for the penalty R, where * is the
convex conjugate and u the gradient that those slopes give. An unpenalised weight needs u = 0, and a
weakly penalised one nearly so. The model's own slopes are therefore corrected by a Newton step.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .._base.types import EPSILON, Array
from .._data.local import LocalRows
from .._data.rows import RowLoss, Rows, add
from .._linalg.vectors import reciprocal, row_dots
from .certificate import pooled
from .objective import Objective, Point

# The step is refined until what it leaves is this share of what it removes, or of the gap wanted.
_RESIDUAL_SHARE, _REFINEMENTS = 1e-3, 4
# The intercepts are corrected on this share of the rows, and on at least this many.
_INTERCEPT_SHARE, _LEAST_INTERCEPT_ROWS = 16, 2048


class Correction(NamedTuple):
    """How slopes are corrected: on some of the rows, by their curvature at some model."""

    rows: Rows
    # In double, and with its barrier.
    loss: RowLoss
    # None for the model whose gap is sought.
    anchor: Array | None
    # Solves with the Hessian of the mean loss on those rows plus the L2 term, to within a factor
    # of two, for the weights that are `corrected`. It gives zero for the others.
    solve: Callable[[Array], Array]
    corrected: Array
    # Under an L1 penalty: the side of its kink that each corrected weight is taken to be on. None
    # for the signs of the model.
    signs: Array | None = None


def dual_loss(objective: Objective) -> RowLoss:
    return objective.row_loss._replace(single=False, barrier=not objective.loss.exact_curvature)


def correction_means(
    rows: Rows, loss: RowLoss, model: Array, anchor: Array | None, step: Array
) -> tuple[Array, Array]:
    """The mean excess of slopes that `step` has changed, and the Hessian's product with `step`."""
    work = functools.partial(
        LocalRows.correction_sums, loss=loss, model=model, anchor=anchor, step=step
    )
    excess, product = rows.reduce(work, add)
    return excess / rows.weight, product / rows.weight


def corrected_gap(
    objective: Objective, point: Point, correction: Correction, wanted: float
) -> Array:
    """By output; infinite if a slope leaves the conjugate's domain. `wanted` limits the effort."""
    rows, loss, anchor, solve, corrected, signs = correction
    penalty, threads, model = objective.penalty, objective.threads, point.model
    # The slopes of a sample must change by more, to make up for all the rows.
    gain = objective.rows.weight / rows.weight
    slope = point.gradient
    if penalty.l1 is not None:
        signs = np.sign(model) if signs is None else signs
        slope = slope + penalty.l1 * signs
    step = -solve(slope)
    enough = _RESIDUAL_SHARE * max(wanted / gain, -0.5 * objective.dot(slope, step))
    for left in reversed(range(_REFINEMENTS)):
        excess, product = correction_means(rows, loss, model, anchor, gain * step)
        product /= gain
        objective.clear_rounding(product)
        residual = slope + product + penalty.l2 * step
        further = solve(residual)
        remainder = 0.5 * np.abs(row_dots(residual, further, threads))
        if not (left and remainder.sum() > enough and excess.sum() < math.inf):
            break
        step -= further
    gap = excess / gain + 0.5 * row_dots(penalty.l2 * step, step, threads)
    gap = add_errors(gap, 4 * gain * remainder)
    if penalty.l1 is not None or not corrected.all():
        # On the corrected weights the gradient now balances the penalty's.
        balanced = 0.0 if penalty.l1 is None or signs is None else -penalty.l1 * signs
        gap += penalty_gap(
            objective, point, np.where(corrected, balanced, point.gradient + product)
        )
    return np.where(np.isnan(gap), math.inf, gap)


def least_gap(
    objective: Objective, point: Point, corrections: Iterable[Correction], wanted: float
) -> Array:
    """The best gap by output, from as many corrections as it takes to get within `wanted`."""
    best = np.full(len(point.parts), math.inf)
    for correction in corrections:
        gap = corrected_gap(objective, point, correction, wanted)
        if objective.loss.coupled:
            best = gap if gap.sum() < best.sum() else best
        else:
            best = np.minimum(best, gap)
        if pooled(objective, best).max() <= wanted:
            break
    return best


def add_errors(first: Array, second: Array) -> Array:
    """Gaps are squared norms, so they add by their roots."""
    total: Array = (np.sqrt(np.maximum(first, 0)) + np.sqrt(second)) ** 2
    return total


def penalty_gap(objective: Objective, point: Point, gradient: Array) -> Array:
    """The penalty's part of the gap, by output. `gradient` includes the L2 term's."""
    l2, l1 = objective.penalty
    slope = objective.penalty.least_subgradient(point.model, gradient)
    gap = 0.5 * row_dots(slope, slope * objective.inverse_l2, objective.threads)
    gap[((l2 == 0) & (slope != 0)).any(axis=1)] = math.inf
    if l1 is None:
        return gap
    # Or shrink all slopes until the gradient is within the L1 strengths. By convexity that costs at
    # most the same share of the smooth terms.
    sizes = np.abs(gradient)
    shares = np.divide(l1, sizes, np.ones(l1.shape), where=sizes > l1).min(axis=1)
    if objective.loss.coupled:
        shares[:] = shares.min()
    l1_term = row_dots(l1, np.abs(point.model), objective.threads)
    linear = row_dots(gradient, point.model, objective.threads)
    shrunk = (1 - shares) * (point.parts - l1_term) + np.maximum(l1_term + shares * linear, 0)
    if objective.loss.coupled:
        return gap if gap.sum() < shrunk.sum() else shrunk
    smaller: Array = np.minimum(gap, shrunk)
    return smaller


def estimated_gap(objective: Objective, point: Point) -> Array:
    """About what `intercept_gap` would give, found without a pass."""
    gradient = point.gradient.copy()
    gradient[:, -1] = 0
    return penalty_gap(objective, point, gradient)


def intercept_gap(objective: Objective, point: Point) -> Array:
    """The gap with only the intercepts corrected. It needs no Hessian, but a penalty."""
    rows = objective.rows
    if not objective.problem.fits_intercept:
        return penalty_gap(objective, point, point.gradient)
    size = max(rows.count // _INTERCEPT_SHARE, _LEAST_INTERCEPT_ROWS)
    if rows.random_access and size < rows.count:
        gap = _intercept_gap_on(objective, point, rows.in_memory().sample(size))
        if gap.sum() < math.inf:
            return gap
    return _intercept_gap_on(objective, point, rows)


def settled_intercept_gap(objective: Objective, point: Point) -> Array | None:
    """The lasso's `intercept_gap` without a pass. It is tight if the intercept is already optimal.

    Taking the mean off the slopes changes a column's gradient by at most that mean times the
    column's size. Shrinking them by that share of the L1 strength makes up for it.
    """
    l2, l1 = objective.penalty
    if not objective.loss.quadratic or l1 is None or l2.any() or not l1[:, :-1].all():
        return None
    mean = np.abs(point.gradient[:, -1])
    share = mean * (np.sqrt(objective.spread()[:-1]) / l1[:, :-1]).max(axis=1)
    gap: Array = estimated_gap(objective, point) + 2 * share * point.parts + 0.5 * mean * mean
    return gap


def _intercept_gap_on(objective: Objective, point: Point, rows: Rows) -> Array:
    loss = dual_loss(objective)
    work = functools.partial(LocalRows.intercept_sums, loss=loss, model=point.model)
    hessian = rows.reduce(work, add)[1] / rows.weight
    scale = np.sqrt(reciprocal(hessian.diagonal()))
    inverse = np.diag(scale**2)
    if objective.loss.coupled:
        # The likeliest class's intercept stays, which leaves a definite matrix. The others' slopes
        # determine its own, as they sum to zero.
        kept = np.where(np.arange(len(scale)) == hessian.diagonal().argmax(), 0, scale)
        inverse = (
            np.linalg.pinv(hessian * kept * kept[:, None], EPSILON, True) * kept * kept[:, None]
        )
    corrected = np.zeros(objective.shape, bool)
    corrected[:, -1] = scale > 0

    def solve(gradient: Array) -> Array:
        step = np.zeros(objective.shape)
        step[:, -1] = inverse @ gradient[:, -1]
        return step

    return corrected_gap(objective, point, Correction(rows, loss, None, solve, corrected), 0.0)
