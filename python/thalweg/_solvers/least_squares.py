"""Squared loss under an L2 penalty: one Gram pass and refinement, where that is accurate."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas

from .._machine import has_memory
from .._objective import Objective
from .._orthogonal import refined, solve_factor
from .._rows import Curvature, LocalRows
from .._types import Array
from .cholesky import Factored, diagonals
from .hessian import Costs, assemble
from .monitor import Monitor, Outcome
from .newton import fit_newton

# The smallest eigenvalue of the scaled Gram matrix at which refinement still converges quickly.
_SINGLE_FLOOR = 1e-4
_DOUBLE_FLOOR = 1e-10
# A summary for `partial_fit` stays with the model, so only a small one is kept.
SUMMARY_COLUMNS = 256


class Summary(NamedTuple):
    """Rows boiled down to a triangular factor of [1, X, y] and a Gram matrix. Either may be None.

    `gram` has the intercept last, and `cross` is yᵀX in the same order. All are weighted sums.
    """

    factor: Array | None
    gram: Array | None
    cross: Array | None


def fit_least_squares(objective: Objective, start: Array, tol: Any, monitor: Monitor) -> Outcome:
    rows, costs = objective.rows, Costs(objective)
    wide = rows.count <= rows.columns and isinstance(rows, LocalRows) and not rows.sparse
    if wide and rows.columns > 64 and has_memory(32.0 * rows.count**2):
        outcome = _solve_dual(objective) or _solve_orthogonal(objective)
    elif not costs.affordable(Curvature.SHARED) or (
        # Without a penalty only a factorisation can tell dependent columns from nearly dependent.
        objective.goal.l2
        and rows.columns > SUMMARY_COLUMNS
        and costs.hessian(Curvature.SHARED, rows.count)
        > (12 if rows.float32 else 20) * costs.one_pass
        and (rows.sparse or rows.count > 16 * rows.columns)
    ):
        # Weights are as accurate as the square root of the objective.
        tight = 1e-7 if rows.float32 else 1e-10
        return fit_newton(objective, start, tight if tol == "auto" else tol, monitor, exact=False)
    else:
        outcome = _solve_gram(objective) or _solve_orthogonal(objective)
    result, parts = outcome
    monitor.record(
        result.model, objective.at(result.model, False).parts if parts is None else parts, 1.0
    )
    return result


_Solved = tuple[Outcome, Array | None]


def _solve_gram(objective: Objective) -> _Solved | None:
    point = objective.at(np.zeros(objective.shape), True, Curvature.SHARED)
    gram = (
        point.hessian[0] * objective.rows.weight
        if objective.rows.columns <= SUMMARY_COLUMNS
        else None
    )
    factored = Factored(
        assemble(objective, Curvature.SHARED, point.hessian), 0.0, objective.threads
    )
    weakest = factored.floor()
    rounding = 1e-6 if objective.single else 1e-15
    floor = _SINGLE_FLOOR if objective.single else _DOUBLE_FLOOR
    was_single, objective.single = objective.single, False
    if not weakest > floor:
        return _solve_gram(objective) if was_single else None

    # Each pass in double precision shrinks the error by the Gram matrix's own relative error.
    contraction = rounding / weakest
    for _ in range(8):
        step = factored.solve(point.gradient)
        model = point.model - step
        gain = 0.5 * np.vecdot(step, point.gradient)
        parts = point.parts - gain
        # `gain` is the squared size of the step, in units of the targets.
        settled = contraction**2 * gain <= (1e-18 if was_single else 1e-28)
        if (settled & (parts > 1e-3 * gain)).all() or gain.max() < 1e-31:
            break
        point = objective.at(model)
    summary = None
    if gram is not None:
        # At the optimum the data's pull balances the penalty's, whatever the Gram's rounding.
        summary = Summary(None, gram, model @ gram + objective.rows.weight * objective.l2 * model)
    return Outcome(model, "cholesky", True, summary=summary), np.maximum(parts, 0)


def _solve_orthogonal(objective: Objective) -> _Solved:
    rows = objective.rows
    factor = rows.factor(objective.task)
    centre = objective.frame.centre
    if centre is None and objective.goal.fits_intercept:
        centre = np.zeros(rows.columns)
    alpha = objective.goal.l2 * rows.weight
    model = solve_factor(factor, rows.columns, alpha, centre, rows.count)
    if isinstance(rows, LocalRows):
        model = refined(model, factor, alpha, centre, rows.blocks(objective.task))
    summary = Summary(factor, None, None) if rows.columns <= SUMMARY_COLUMNS else None
    objective.single = False
    return Outcome(model, "qr", True, summary=summary), None


def _solve_dual(objective: Objective) -> _Solved | None:
    """With more columns than rows, the weights are a combination of the rows."""
    rows, task = objective.rows, objective.task
    assert isinstance(rows, LocalRows)
    present = slice(None) if rows.index is None else rows.index
    shares = (
        np.full(rows.count, 1 / rows.count)
        if rows.weights is None
        else rows.weights[present] / rows.weight
    )
    roots = np.sqrt(shares)[:, None]
    mean = np.zeros(rows.columns)
    width = max(2**19 // rows.count, 256)
    blocks = [slice(first, first + width) for first in range(0, rows.columns, width)]

    def centred(block: slice) -> Array:
        values: Array = rows.X[present, block].astype(np.float64, order="C")
        if task.fits_intercept:
            mean[block] = np.einsum("i,ij->j", shares, values)
            values -= mean[block]
        values *= roots
        return values

    kernel = np.zeros((rows.count, rows.count), order="F")
    for block in blocks:
        kernel = blas.dsyrk(1.0, centred(block).T, 1.0, kernel, trans=1, lower=1, overwrite_c=1)
    targets = (rows.present_targets() - task.target_shift) * task.target_gain
    offset = shares @ targets * task.fits_intercept
    if task.fits_intercept:
        # Centred rows sum to zero. The targets do too, so curvature along that sum is harmless.
        kernel += (kernel.diagonal().mean() * roots) * roots.T
    matrices = kernel.T[None]
    diagonals(matrices)[...] += objective.goal.l2
    factored = Factored(matrices, 0.0, objective.threads)
    if not factored.floor() > 1e-7:
        return None
    dual = factored.solve(((targets - offset) * roots).T)
    model = np.zeros(objective.shape)
    for block in blocks:
        model[:, :-1][:, block] = np.einsum("ki,ij->kj", dual, centred(block))
    if task.fits_intercept:
        model[:, -1] = offset - np.vecdot(
            model[:, :-1], mean if task.centre is None else mean - task.centre
        )
    objective.single = False
    return Outcome(model, "dual-cholesky", True), None
