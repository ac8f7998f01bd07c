"""Ridge regression by one call of LAPACK, for problems so small that any other work would show."""

import math

import numpy as np
from scipy.linalg import lapack

from .._base.types import Array

# Past this many values, finding the rank and refining cost little beside the factorisation.
_MOST_VALUES = 2**15
# Above this reciprocal condition number of the scaled columns, QR has ten digits.
_WELL_CONDITIONED = 1e-3
# The columns must be independent by this many times the rounding of their stored values.
_ROUNDING_MARGIN = 100


def solve_small(
    X: Array, targets: Array, alpha: float, fit_intercept: bool, rounding: Array | float
) -> tuple[Array, Array] | None:
    """The weights and intercepts, or None unless the problem is small and well conditioned."""
    rows, columns = X.shape
    if not (columns < rows and X.size <= _MOST_VALUES):
        return None
    # The intercept's column comes first, so that the others are centred before they are solved.
    first = int(fit_intercept)
    side = first + columns
    system = np.zeros((rows + columns * (alpha > 0), side + targets.shape[1]), order="F")
    system[:rows, :first] = 1
    system[:rows, first:side] = X
    shift = targets[0].astype(np.float64) if first else np.zeros(targets.shape[1])
    np.subtract(targets, shift, out=system[:rows, side:])
    if alpha > 0:
        np.fill_diagonal(system[rows:, first:side], math.sqrt(alpha))
    design = system[:, :side]
    sizes = np.sqrt(np.vecdot(design.T, design.T))
    # Householder steps lose a column that is far smaller than its penalty's row below it.
    if alpha and min(sizes[first:].tolist()) ** 2 < alpha * (1 + _WELL_CONDITIONED**2):
        return None
    factor, solution, singular = lapack.dgels(
        design, system[:, side:], overwrite_a=1, overwrite_b=1
    )
    coarsest = rounding if isinstance(rounding, float) else rounding.max()
    least = max(_WELL_CONDITIONED, _ROUNDING_MARGIN * coarsest)
    if singular or not lapack.dtrcon(factor[:side] / sizes)[0] > least:
        return None
    model = solution[:side].T.copy()
    if not math.isfinite(model.sum()):
        return None
    return np.ascontiguousarray(model[:, first:]), model[:, 0] + shift if first else shift
