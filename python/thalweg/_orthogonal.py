"""Least squares by orthogonal factorisations in LAPACK. Nothing here uses the C++ core."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg import lapack

from ._types import Array

# Of (X, y, weights).
Blocks: TypeAlias = Iterable[tuple[Any, Array, Array | None]]

_EPS = float(np.finfo(np.float64).eps)


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    """Blocks that stay in cache, yet are tall enough to repay the triangle carried along."""
    size = max(2**17 // columns, min(4 * columns, 1000))
    return (slice(start, start + size) for start in range(0, rows, size))


def merge_factors(top: Array | None, bottom: Array) -> Array:
    """R of the two matrices stacked, where `top` is triangular. `bottom` may be overwritten."""
    width = bottom.shape[1]
    if top is not None and len(top) == width:
        merged: Array = lapack.dtpqrt(0, min(width, 16 + width // 32), top, bottom, 0, 1)[0]
        return merged
    stacked = bottom if top is None else np.vstack([top, bottom])
    packed = lapack.dgeqrt(min(*stacked.shape, 32), stacked, 1)[0]
    return np.asarray(np.triu(packed[:width]))


def triangular_factor(blocks: Blocks, centre: Array | None) -> Array:
    """R of √weights·[1, X − centre, y]."""
    factor = None
    for X, y, weights in blocks:
        columns = X.shape[1]
        block = np.empty((len(y), 1 + columns + y.shape[1]), order="F")
        block[:, 0] = 1
        block[:, 1 : 1 + columns] = X.toarray() if scipy.sparse.issparse(X) else X
        block[:, 1 + columns :] = y
        if centre is not None:
            block[:, 1 : 1 + columns] -= centre
        if weights is not None:
            block *= np.sqrt(weights)[:, None]
        factor = merge_factors(factor, block)
    assert factor is not None
    return factor


def solve_factor(
    factor: Array, columns: int, alpha: float, centre: Array | None, rows: int
) -> Array:
    """The ridge solution from `triangular_factor`, as rows of weights with the intercept last.

    There is an intercept if `centre` is given, and it belongs to the centred columns.
    """
    if not np.isfinite(factor).all():
        raise ValueError("X or y has values too large for float64 arithmetic")
    first = 0 if centre is None else 1
    design, targets = factor[first:, 1 : 1 + columns], factor[first:, 1 + columns :]
    # Columns count as dependent when they are so to within the rounding of their own values.
    sizes = column_norms(design)
    if centre is not None:
        sizes = np.hypot(sizes, factor[0, 0] * centre / 64)
    noise = _EPS * max(32, min(rows, columns), math.sqrt(rows))
    weights = _ridge(design[: columns + 1], targets[: columns + 1], alpha, sizes, noise)
    intercept = np.zeros(targets.shape[1])
    if centre is not None:
        intercept = (factor[0, 1 + columns :] - factor[0, 1 : 1 + columns] @ weights) / factor[0, 0]
    return np.ascontiguousarray(np.vstack([weights, intercept]).T)


def refined(
    model: Array, factor: Array, alpha: float, centre: Array | None, blocks: Blocks
) -> Array:
    """Correct a badly conditioned solution by its gradient, summed in extended precision."""
    columns = model.shape[1] - 1
    first = int(centre is None)
    if len(factor) <= columns:
        return model
    triangle = factor[:, first : 1 + columns].copy()
    sizes = np.hypot(column_norms(triangle), math.sqrt(alpha))
    if math.sqrt(alpha) > 1e-6 * sizes.max() or not sizes.all():
        return model
    ridge = math.sqrt(alpha) * np.eye(1 + columns)[1:, first:]
    triangle = merge_factors(None, np.vstack([triangle, ridge]) / sizes)
    if not 1e-12 < lapack.dtrcon(triangle)[0] < 1e-6:
        return model
    # As in the factor, the intercept comes first.
    solution = np.roll(model, 1, axis=1).T.astype(np.longdouble)
    gradient = alpha * solution
    gradient[0] = 0
    for X, y, weights in blocks:
        design = np.ones((len(y), 1 + columns), np.longdouble)
        design[:, 1:] = X.toarray() if scipy.sparse.issparse(X) else X
        design[:, 1:] -= 0 if centre is None else centre
        gradient += design.T @ (
            (design @ solution - y) * (1 if weights is None else weights[:, None])
        )
    scaled = (gradient[first:] / sizes[:, None]).astype(np.float64)
    solution[first:] -= lapack.dpotrs(triangle, scaled)[0] / sizes[:, None]
    return np.ascontiguousarray(np.roll(solution.T, -1, axis=1), np.float64)


def column_norms(matrix: Array) -> Array:
    """Safe from overflow and underflow."""
    peak = np.abs(matrix).max(axis=0, initial=0)
    norms: Array = peak * np.linalg.norm(matrix / np.where(peak > 0, peak, 1), axis=0)
    return norms


def _ridge(design: Array, targets: Array, alpha: float, sizes: Array, noise: float) -> Array:
    weights = np.zeros((design.shape[1], targets.shape[1]))
    # Largest first: the factorisation of the transpose below is only accurate in that order.
    used = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    if not len(used) or not len(design):
        return weights
    design = design[:, used]
    rank = min(design.shape)
    # Under a penalty far above the noise, dependent columns need no special care.
    if math.sqrt(alpha) < 1e9 * noise * sizes[used[0]]:
        basis, triangle, _ = scipy.linalg.qr(design / sizes[used], mode="economic", pivoting=True)
        rank = int(np.count_nonzero(np.abs(triangle.diagonal()) > noise))
        if rank < len(used):
            design, targets = basis[:, :rank].T @ design, basis[:, :rank].T @ targets
    if rank == len(used):
        weights[used] = _full_rank_ridge(design, targets, alpha)
    elif rank > 0:
        # The smallest solution lies in the row space, where the problem has full rank.
        packed, reflectors, _ = lapack.dgeqrt(min(rank, 32), design.T)
        within = np.zeros((len(used), targets.shape[1]))
        within[:rank] = _full_rank_ridge(np.triu(packed[:rank]).T, targets, alpha)
        weights[used] = lapack.dgemqrt(packed, reflectors, within)[0]
    return weights


def _full_rank_ridge(design: Array, targets: Array, alpha: float) -> Array:
    size = design.shape[1]
    system = np.hstack([design, targets])
    if alpha > 0:
        penalty = math.sqrt(alpha) * np.eye(size, system.shape[1])
        # Householder steps are accurate when the larger rows come first.
        system = np.vstack([system, penalty])
        system = system[np.argsort(-np.abs(system[:, :size]).max(axis=1), kind="stable")]
    factor = merge_factors(None, system)
    solution: Array = lapack.dtrtrs(factor[:size, :size], factor[:size, size:])[0]
    return solution
