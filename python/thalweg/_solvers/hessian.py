"""Hessians: what they cost, how their blocks fit together, and solving with them."""

import math

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from .. import _core
from .._machine import has_memory
from .._objective import Objective
from .._rows import Curvature
from .._types import Array
from .diagonal import reciprocal

# The side of the largest matrix that is ever factored.
MAX_SIDE = 10_000

# LAPACK cannot be interrupted, so larger matrices are factored a panel at a time.
_PANEL = 1024


def exact_curvature(objective: Objective) -> Curvature:
    if objective.loss.name == "softmax":
        return Curvature.PAIRS
    return Curvature.SHARED if objective.loss.name == "squared_error" else Curvature.SEPARATE


class Costs:
    """Rough times in seconds. They depend on the shape alone, so every machine takes one path."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        rows, (outputs, side) = objective.rows, objective.shape
        if rows.sparse:
            per_row = rows.entries_per_row * (0.4 + 0.1 * outputs) + 5
        else:
            per_row = side * (1 if objective.single else 2) * (0.08 + 0.012 * outputs) + 1
        self.one_pass = rows.latency + 1e-9 * (
            rows.count * (per_row + outputs) + 10 * outputs * side
        )

    def _layout(self, curvature: Curvature) -> tuple[int, int, int]:
        """The blocks summed, the matrices factored, and the side of each."""
        outputs, side = self._objective.shape
        if curvature == Curvature.PAIRS:
            return outputs * (outputs - 1) // 2, 1, outputs * side
        blocks = 1 if curvature == Curvature.SHARED else outputs
        return blocks, blocks, side

    def side(self, curvature: Curvature) -> int:
        return self._layout(curvature)[2]

    def memory(self, curvature: Curvature) -> float:
        _, matrices, side = self._layout(curvature)
        return 40.0 * matrices * side**2

    def affordable(self, curvature: Curvature) -> bool:
        """Small in itself, or no larger than the data."""
        rows, memory = self._objective.rows, self.memory(curvature)
        allowed = max(2**28, 8 * rows.count * rows.entries_per_row)
        return self.side(curvature) <= MAX_SIDE and memory <= allowed and has_memory(memory)

    def hessian(self, curvature: Curvature, rows: float) -> float:
        blocks, matrices, side = self._layout(curvature)
        width = self._objective.shape[1]
        per_row = blocks * (width + 16) ** 2 * (0.003 if self._objective.single else 0.006)
        return 1e-9 * (rows * per_row + matrices * (4e4 + 10 * side**2 + 0.004 * side**3))


def assemble(objective: Objective, curvature: Curvature, blocks: Array) -> Array:
    """The matrices of the whole objective, penalty included. `blocks` may be overwritten."""
    outputs, side = objective.shape
    l2 = objective.l2
    if curvature == Curvature.PAIRS:
        whole = np.zeros((outputs, side, outputs, side))
        first, second = np.tril_indices(outputs, -1)
        whole[first, :, second] = whole[second, :, first] = -blocks
        # Adding one vector to every class changes nothing, so each row of blocks sums to zero.
        classes = np.arange(outputs)
        whole[classes, :, classes] = -whole.sum(axis=2)
        blocks, l2 = whole.reshape(1, outputs * side, -1), l2.reshape(1, -1)
        if objective.l1 is None:
            # The gradient is zero along those directions; curvature there only makes it solvable.
            columns = np.arange(side)
            whole[:, columns, :, columns] += (
                diagonals(blocks).reshape(outputs, side).min(axis=0) / outputs
            )[:, None, None]
    diagonals(blocks)[...] += l2[: len(blocks)]
    if not objective.goal.fits_intercept:
        intercepts = slice(side - 1, None, side)
        blocks[:, intercepts], blocks[:, :, intercepts] = 0, 0
    return blocks


def diagonals(matrices: Array) -> Array:
    """A writable view."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _cholesky(matrix: Array) -> Array | None:
    """A Fortran-ordered lower factor, with arbitrary values above it, or None if there is none."""
    factor = matrix.T.copy(order="F")
    for start in range(0, len(factor), _PANEL):
        end = start + _PANEL
        corner, failed = lapack.dpotrf(
            factor[start:end, start:end], lower=1, clean=0, overwrite_a=1
        )
        if failed:
            return None
        factor[start:end, start:end] = corner
        if end < len(factor):
            panel = scipy.linalg.blas.dtrsm(1.0, corner, factor[end:, start:end], 1, 1, 1)
            factor[end:, start:end] = panel
            for first in range(0, len(panel), _PANEL):
                columns = slice(end + first, end + first + _PANEL)
                factor[end + first :, columns] -= scipy.linalg.blas.dgemm(
                    1.0, panel[first:], panel[first : first + _PANEL], trans_b=1
                )
    return factor


class Factored:
    """Symmetric matrices, scaled to a unit diagonal and factored. The argument is overwritten."""

    def __init__(self, matrices: Array, jitter: float) -> None:
        diagonal = diagonals(matrices)
        self.scale = np.sqrt(reciprocal(diagonal))
        matrices *= self.scale[:, :, None]
        matrices *= self.scale[:, None, :]
        self.matrices = matrices
        # An estimate of the smallest eigenvalue, on the low side.
        self.floor = math.inf
        self._factors = [self._factor(index, jitter) for index in range(len(matrices))]

    def _factor(self, index: int, jitter: float) -> Array:
        matrix = self.matrices[index]
        for _ in range(8):
            diagonals(self.matrices)[index] = 1 + jitter
            factor = _cholesky(matrix)
            if factor is not None:
                self.floor = min(self.floor, lapack.dpocon(factor, 1.0, "L")[0])
                return factor
            self.floor, jitter = 0, max(100 * jitter, 1e-12)
        return np.eye(len(matrix), order="F")

    def solve(self, vectors: Array) -> Array:
        count, side = self.scale.shape
        scaled = vectors.reshape(-1, side) * self.scale
        if count == 1:
            scaled = lapack.dpotrs(self._factors[0], scaled.T, 1, 1)[0].T
        else:
            for factor, line in zip(self._factors, scaled, strict=True):
                line[:] = lapack.dpotrs(factor, line, 1)[0]
        solution: Array = np.multiply(scaled, self.scale, order="C").reshape(vectors.shape)
        return solution

    def lasso_step(self, model: Array, gradient: Array, l1: Array) -> Array:
        """The point that minimises the quadratic model plus the L1 penalty."""
        count, side = self.scale.shape
        result = np.empty(model.shape)
        lines = (array.reshape(-1, side) for array in (result, model, gradient, l1))
        for index, (line, start, slope, strength) in enumerate(zip(*lines, strict=True)):
            scale = self.scale[index % count]
            point = np.divide(start, scale, np.zeros(side), where=scale > 0)
            _minimise_lasso(self.matrices[index % count], strength * scale, slope * scale, point)
            line[:] = np.where((scale > 0) | (strength > 0), point * scale, start)
        return result


def _minimise_lasso(matrix: Array, l1: Array, gradient: Array, point: Array) -> None:
    """Coordinate descent finds the signs, and a solve on the support then goes where it would crawl."""
    for _ in range(30):
        _core.lasso_step(matrix, l1, 200, 1e-9, gradient, point)
        support = np.flatnonzero((point != 0) | (l1 == 0))
        factor = _cholesky(matrix[np.ix_(support, support)]) if len(support) else None
        if factor is None:
            return
        slope = gradient[support] + l1[support] * np.sign(point[support])
        move = -lapack.dpotrs(factor, slope, 1)[0]
        crossing = (point[support] * (point[support] + move) < 0) & (l1[support] > 0)
        shares = np.divide(-point[support], move, np.full(len(move), 2.0), where=crossing)
        share = min(shares.min(), 1.0)
        change = np.zeros(len(point))
        change[support] = np.where(shares == share, -point[support], share * move)
        point += change
        gradient += np.einsum("ij,j->i", matrix, change)
        if share == 1 and (np.abs(gradient) <= l1 * (1 + 1e-9))[(point == 0) & (l1 > 0)].all():
            return
