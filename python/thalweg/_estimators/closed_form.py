"""The exact ridge solution, computed without the C++ core so that it can check it."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._base import checks
from .._base.machine import require_memory
from .._base.types import Array, Matrix
from .._data.errors import ColumnError, refuse_non_finite
from .._data.frames import column_rounding
from .._data.inputs import as_matrix, as_targets, as_weights
from .._linalg.qr import Blocks, row_blocks, triangular_factor
from .._linalg.ridge import FactoredRidge, extended_gradient, factor_bytes
from .._linalg.small import solve_small
from .base import LinearModel

# The centre is the median of about this many rows.
_CENTRE_ROWS = 32
# Below this mean square, on targets of size one, the objective of a perfect fit is only rounding.
_PERFECT_FIT = 1e-20


def _checked(X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array | None]:
    X = as_matrix(X)
    if not isinstance(X, np.ndarray):
        type(X)((X.data, X.indices, X.indptr), X.shape).check_format()
    y = as_targets(y, X.shape[0])
    weights = as_weights(sample_weight, X.shape[0])
    if weights is not None and not weights.any():
        raise ValueError("sample_weight must contain at least one non-zero number")
    return X, y, weights


def ridge_closed_form(
    X: Any, y: Any, alpha: float = 1.0, *, fit_intercept: bool = True, sample_weight: Any = None
) -> tuple[Array, Any]:
    """Return the `(coef, intercept)` that minimise Σ weight·(x·coef + intercept − y)² + α‖coef‖².

    Works in float64 by QR factorisation, a block of rows at a time. Where the minimum is not
    unique, `coef` is the one of least norm. The shapes are those of `Ridge`'s attributes.
    """
    alpha = checks.number("alpha", alpha)
    fit_intercept = checks.flag("fit_intercept", fit_intercept)
    given = {"X": X, "y": y}
    X, y, weights = _checked(X, y, sample_weight)
    targets, rounding = y.reshape(len(y), -1), column_rounding(given["X"])
    with np.errstate(all="ignore"):
        plain = weights is None and type(X) is np.ndarray
        model = solve_small(X, targets, alpha, fit_intercept, rounding) if plain else None
        if model is None:
            try:
                model = _solve_by_blocks(X, targets, weights, alpha, fit_intercept, rounding)
            except ColumnError as error:
                raise error.named(**given) from None
    coef, intercept = model
    return coef[0] if len(coef) == 1 else coef, float(intercept[0]) if y.ndim == 1 else intercept


def _solve_by_blocks(
    X: Matrix,
    targets: Array,
    weights: Array | None,
    alpha: float,
    fit_intercept: bool,
    rounding: Array | float,
) -> tuple[Array, Array]:
    rows, columns = X.shape
    require_memory(factor_bytes(rows, columns), f"the closed form on {columns:,} columns")
    centre, shift = None, np.zeros(targets.shape[1])
    if fit_intercept:
        # Any point amid the data will do. Subtracting one of its own values is often exact.
        kept = np.arange(rows) if weights is None else np.flatnonzero(weights)
        few = kept[:: len(kept) // _CENTRE_ROWS + 1]
        centre = _middle(X[few] if isinstance(X, np.ndarray) else X[few].toarray())
        shift = _middle(targets[few])

    def blocks() -> Blocks:
        for block in row_blocks(rows, columns):
            yield X[block], targets[block] - shift, None if weights is None else weights[block]

    factor = triangular_factor(blocks(), centre)
    if not np.isfinite(factor).all():
        refuse_non_finite("X", X)
        refuse_non_finite("y", targets[:, 0] if targets.shape[1] == 1 else targets)
    ridge = FactoredRidge(factor, columns, rows, alpha, centre, rounding)
    model = ridge.solve_refined(functools.partial(extended_gradient, blocks(), centre))
    coef = model[:, :-1].copy()
    intercept = model[:, -1] if centre is None else model[:, -1] + shift - coef @ centre
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("the solution is too large for float64; rescale X or y")
    return coef, intercept


def _middle(values: Array) -> Array:
    middle: Array = np.sort(values, axis=0)[len(values) // 2].astype(np.float64)
    return middle


class CrossCheck(NamedTuple):
    """A model's relative distance from the closed form."""

    coef_error: float
    objective_gap: float


def cross_check(model: Any, X: Any, y: Any, sample_weight: Any = None) -> CrossCheck:
    """Compare a fitted least-squares model with `ridge_closed_form` on the same data.

    `coef_error` is ‖coef − exact‖ / ‖exact‖, and `objective_gap` is (objective − least) / least.
    """
    check_is_fitted(model)
    if not isinstance(model, LinearModel) or model._problem().loss.classifies:
        raise TypeError(f"cross_check takes a thalweg regressor, got {type(model).__name__}")
    problem = model._problem()
    if not problem.is_ridge:
        raise ValueError("only the squared_error loss with no L1 penalty has a closed form")
    given = X, y
    X, y, weights = _checked(X, y, sample_weight)
    weights = np.ones(len(y)) if weights is None else weights
    weight = float(weights.sum())
    alpha = problem.for_weight(weight).penalty.l2 * weight
    exact_coef, exact_intercept = ridge_closed_form(
        *given, alpha, fit_intercept=problem.fits_intercept, sample_weight=weights
    )
    fitted, exact = model._model(), (np.atleast_2d(exact_coef), exact_intercept)
    if fitted[0].shape != exact[0].shape:
        raise ValueError(
            f"coef_ has shape {model.coef_.shape}, but X and y call for {exact_coef.shape}"
        )
    y = y.reshape(len(y), -1)
    unit = max(float(np.abs(y).max()), sys.float_info.min)

    def objective(coef: Array, intercept: Any) -> float:
        total = alpha * np.sum((coef / unit) ** 2)
        for block in row_blocks(*X.shape):
            total += np.sum(
                weights[block] @ ((X[block] @ coef.T + intercept - y[block]) / unit) ** 2
            )
        return float(total)

    least = objective(*exact)
    floor = _PERFECT_FIT * weight
    error, size = (np.linalg.norm(coef / unit) for coef in (fitted[0] - exact[0], exact[0]))
    gap = (objective(*fitted) - least) / max(least, floor)
    return CrossCheck(float(error / (size or 1)), gap)
