"""Solving with positive definite matrices."""

import numpy as np
from scipy.linalg import lapack

from .. import _core
from .._base.types import Array
from .vectors import diagonals, reciprocal

# The core factors matrices whose side is a multiple of this.
_UNIT = 8
# After a failed factorisation the diagonal is raised by at least this, a hundredfold each time,
# until what is added would be as large as the diagonal itself.
_FIRST_JITTER, _JITTER_GROWTH, _ATTEMPTS = 1e-12, 100, 8


def cholesky(matrix: Array, threads: int) -> Array | None:
    """A lower factor as LAPACK takes it, padded with the identity; None if there is none."""
    side = len(matrix)
    padded = np.eye(side + -side % _UNIT)
    padded[:side, :side] = matrix
    return padded.T if _core.cholesky(padded, threads) else None


def solve_lines(factor: Array, lines: Array) -> Array:
    """Solve for each row of `lines`, by a lower factor in Fortran order."""
    solved = np.array(lines, np.float64, order="C")
    _core.cholesky_solve(factor.T, solved, 1)
    return solved


def least_eigenvalue(factor: Array) -> float:
    """An estimate from a lower factor, on the low side."""
    condition = lapack.dpocon if factor.itemsize == 8 else lapack.spocon
    # LAPACK's test vectors can miss the difference of two equal columns, which a pivot shows.
    return min(float(condition(factor, 1.0, "L")[0]), min(factor.diagonal().tolist()) ** 2)


class Factored:
    """Symmetric matrices, scaled to a unit diagonal and factored. The argument is overwritten."""

    def __init__(self, matrices: Array, jitter: float, threads: int) -> None:
        self.scale = np.sqrt(reciprocal(diagonals(matrices)))
        matrices *= self.scale[:, :, None]
        matrices *= self.scale[:, None, :]
        self.matrices, self.threads, self._definite = matrices, threads, True
        self._factors = [self._factor(index, jitter) for index in range(len(matrices))]

    def _factor(self, index: int, jitter: float) -> Array:
        for _ in range(_ATTEMPTS):
            diagonals(self.matrices)[index] = 1 + jitter
            factor = cholesky(self.matrices[index], self.threads)
            if factor is not None:
                return factor
            self._definite, jitter = False, max(_JITTER_GROWTH * jitter, _FIRST_JITTER)
        side = self.scale.shape[1]
        return np.eye(side + -side % _UNIT, order="F")

    def least_eigenvalue(self) -> float:
        """An estimate for the scaled matrices, on the low side."""
        return min(map(least_eigenvalue, self._factors)) if self._definite else 0.0

    def solve(self, vectors: Array) -> Array:
        count, side = self.scale.shape
        scaled: Array = np.multiply(vectors.reshape(-1, side), self.scale, order="C")
        scaled = scaled.reshape(count, -1, side)
        for factor, lines in zip(self._factors, scaled, strict=True):
            _core.cholesky_solve(factor.T, lines, self.threads)
        scaled *= self.scale[:, None]
        return scaled.reshape(vectors.shape)
