"""Solving with sparse positive semidefinite matrices that share a pattern."""

from typing import Any

import numpy as np

from .. import _core
from .._base.types import Array
from .cholesky import cholesky, solve_lines

# After a failed factorisation the jitter grows by this factor.
_JITTER_GROWTH = 30


def csr_parts(matrix: Any) -> tuple[Array, Array, Array, int]:
    """A CSR matrix as the core's `SparseRows`."""
    return (
        np.ascontiguousarray(matrix.data, np.float64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.indptr, np.int64),
        matrix.shape[1],
    )


class SparseCholesky:
    """Variables with few neighbours are eliminated first, and the rest is factored as dense."""

    def __init__(self, pattern: Any, threads: int) -> None:
        self._sparse, self._threads = _core.Elimination(csr_parts(pattern)), threads
        self.dense_side = self._sparse.left

    def factor(self, matrix: Any, diagonal: Array, jitter: float) -> None:
        """Of `matrix` plus `diagonal`, with the whole diagonal raised by at least that share."""
        parts, whole = csr_parts(matrix), matrix.diagonal() + diagonal
        self._dense = None
        while self._dense is None and jitter < 1:
            rest = np.zeros((self.dense_side, self.dense_side))
            if self._sparse.factor(parts, diagonal + jitter * whole + (whole == 0), rest):
                self._dense = cholesky(rest, self._threads)
            jitter *= _JITTER_GROWTH

    def solve(self, vector: Array) -> Array:
        """NaN if the matrix was not finite."""
        if self._dense is None:
            return np.full(len(vector), np.nan)
        ordered = self._sparse.forward(vector)
        end = ordered[None, len(ordered) - self.dense_side :]
        end[:] = solve_lines(self._dense, end)
        return self._sparse.backward(ordered)
