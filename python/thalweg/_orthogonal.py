"""Least squares by orthogonal factorisations in LAPACK. Nothing here uses the C++ core."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg import lapack

from ._types import Array

_EPS = float(np.finfo(np.float64).eps)


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    """Blocks that stay in cache, yet are tall enough to repay the triangle carried along."""
    size = max(2**17 // columns, 4 * columns if columns < 500 else 2000)
    return (slice(start, start + size) for start in range(0, rows, size))


def merge_factors(top: Array | None, bottom: Array) -> Array:
    """R of the two matrices stacked, where `top` is triangular. `bottom` may be overwritten."""
    width = bottom.shape[1]
    if top is not None and len(top) == width:
        merged: Array = lapack.dtpqrt(0, min(width, 16 + width // 32), top, bottom, 0, 1)[0]
        return merged
    stacked = bottom if top is None else np.vstack([top, bottom])
    packed = lapack.dgeqrt(min(*stacked.shape, 32), stacked, 1)[0]
    return np.triu(packed[:width])


def triangular_factor(
    blocks: Iterable[tuple[Any, Array, Array | None]], centre: Array | None
) -> Array:
    """R of √weights·[1, X − centre, y], from blocks of (X, y, weights)."""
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
    basis, triangle, _ = scipy.linalg.qr(design / sizes[used], mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > noise)
    if rank == len(used):
        weights[used] = _full_rank_ridge(design, targets, alpha)
    elif rank > 0:
        # The smallest solution lies in the row space, where the problem has full rank.
        design, targets = basis[:, :rank].T @ design, basis[:, :rank].T @ targets
        space, triangle, order = scipy.linalg.qr(design.T, mode="economic", pivoting=True)
        weights[used] = space @ _full_rank_ridge(triangle.T, targets[order], alpha)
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
    solution: Array = scipy.linalg.solve_triangular(factor[:size, :size], factor[:size, size:])
    return solution
