"""Solving with positive definite matrices, with or without an L1 penalty on the solution."""

import math

import numpy as np
from scipy.linalg import blas, lapack

from .. import _core
from .._types import Array
from .diagonal import reciprocal


def diagonals(matrices: Array) -> Array:
    """A writable view."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _cholesky(matrix: Array, threads: int) -> Array | None:
    """A lower factor as LAPACK takes it, padded with the identity; None if there is none."""
    side = len(matrix)
    padded = np.eye(side + -side % 8)
    padded[:side, :side] = matrix
    return padded.T if _core.cholesky(padded, threads) else None


def _solve(factor: Array, lines: Array) -> Array:
    """Solve for each row of `lines`, one at a time, which keeps BLAS's threads asleep."""
    padded = np.zeros((len(lines), len(factor)))
    padded[:, : lines.shape[1]] = lines
    for line in padded:
        line[:] = blas.dtrsv(factor, blas.dtrsv(factor, line, lower=1), lower=1, trans=1)
    return padded[:, : lines.shape[1]]


class Factored:
    """Symmetric matrices, scaled to a unit diagonal and factored. The argument is overwritten."""

    def __init__(self, matrices: Array, jitter: float, threads: int) -> None:
        self._scale = np.sqrt(reciprocal(diagonals(matrices)))
        matrices *= self._scale[:, :, None]
        matrices *= self._scale[:, None, :]
        self._matrices, self._threads, self._definite = matrices, threads, True
        self._factors = [self._factor(index, jitter) for index in range(len(matrices))]

    def _factor(self, index: int, jitter: float) -> Array:
        for _ in range(8):
            diagonals(self._matrices)[index] = 1 + jitter
            factor = _cholesky(self._matrices[index], self._threads)
            if factor is not None:
                return factor
            self._definite, jitter = False, max(100 * jitter, 1e-12)
        side = self._scale.shape[1]
        return np.eye(side + -side % 8, order="F")

    def floor(self) -> float:
        """An estimate of the smallest eigenvalue of the scaled matrices, on the low side."""
        estimates = (float(lapack.dpocon(factor, 1.0, "L")[0]) for factor in self._factors)
        return min(estimates) if self._definite else 0.0

    def solve(self, vectors: Array) -> Array:
        count, side = self._scale.shape
        scaled = (vectors.reshape(-1, side) * self._scale).reshape(count, -1, side)
        for factor, lines in zip(self._factors, scaled, strict=True):
            lines[:] = _solve(factor, lines)
        solution: Array = (scaled * self._scale[:, None]).reshape(vectors.shape)
        return solution

    def lasso_step(self, model: Array, gradient: Array, l1: Array) -> Array:
        """The point that minimises the quadratic model plus the L1 penalty."""
        count, side = self._scale.shape
        result = np.empty(model.shape)
        lines = (array.reshape(-1, side) for array in (result, model, gradient, l1))
        for index, (line, start, slope, strength) in enumerate(zip(*lines, strict=True)):
            scale, matrix = self._scale[index % count], self._matrices[index % count]
            point = start * reciprocal(scale)
            self._minimise_lasso(matrix, strength * scale, slope * scale, point)
            line[:] = np.where((scale > 0) | (strength > 0), point * scale, start)
        return result

    def _minimise_lasso(self, matrix: Array, l1: Array, gradient: Array, point: Array) -> None:
        """Coordinate descent finds the signs; a solve on the support goes where it would crawl."""
        for _ in range(30):
            if _core.lasso_step(matrix, l1, 50, 1e-12, gradient, point):
                return
            support = np.flatnonzero((point != 0) | (l1 == 0))
            block = matrix[np.ix_(support, support)]
            # Dependent columns leave flat directions, along which any step would cross a zero.
            diagonals(block[None])[...] += 1e-9
            factor = _cholesky(block, self._threads)
            if factor is None:
                return
            change, whole = _support_step(
                block, factor, l1[support], gradient[support], point[support]
            )
            point[support] += change
            gradient += np.einsum("ij,i->j", matrix[support], change)
            if whole and (np.abs(gradient) <= l1 * (1 + 1e-9))[(point == 0) & (l1 > 0)].all():
                return


def _support_step(
    matrix: Array, factor: Array, l1: Array, gradient: Array, start: Array
) -> tuple[Array, bool]:
    """A step towards the minimum for the present signs, and whether it gets all the way."""
    move = -_solve(factor, (gradient + l1 * np.sign(start))[None])[0]
    crossing = (start * (start + move) < 0) & (l1 > 0)
    shares = np.divide(-start, move, np.full(len(move), math.inf), where=crossing)

    def value(change: Array) -> float:
        pull = gradient + 0.5 * np.einsum("ij,j->i", matrix, change)
        return float((pull * change + l1 * (np.abs(start + change) - np.abs(start))).sum())

    # Up to the first zero is sure to gain; further on, stopping weights at zero often does.
    first = min(float(shares.min()), 1.0)
    changes = (np.where(shares <= t, -start, t * move) for t in (first, first**0.5, first**0.25, 1))
    return (move, True) if first == 1 else (min(changes, key=value), False)
