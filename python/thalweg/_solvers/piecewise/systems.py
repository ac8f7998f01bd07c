"""The linear system of an interior point step, in the moves da of slopes and dw of weights:

    da / q + Z·dw = rho        sums + Zᵀ·da = pull + d·dw

`q` is positive, and `d` is zero for a weight with no penalty. Cholesky factors of the smaller side
are fast. QR factors do not square the condition number.
"""

from typing import Protocol

import numpy as np
import scipy.linalg
import scipy.sparse

from ..._base.types import EPSILON, Array
from ..._linalg.cholesky import Factored
from ..._linalg.qr import column_norms
from ..._linalg.rank import find_dependence
from ..._linalg.sparse_cholesky import SparseCholesky
from ..._linalg.vectors import reciprocal
from .design import Design
from .program import Program

# Added to a unit diagonal, so that rounding cannot move weights far along dependent columns.
_JITTER = 1e-14
# Without a penalty, a wide system is damped by this share of each column's curvature.
_DAMPING = 1e-10
# The QR factorisation's own error in a column, relative to its norm.
_QR_ERROR = 16 * EPSILON


class System(Protocol):
    def factor(self, q: Array, d: Array) -> None: ...

    def solve(self, rho: Array, sums: Array, pull: Array) -> tuple[Array, Array]:
        """da and dw."""

    def widened(self, allowance: Array, sums: Array) -> Array:
        """`Program.allowance`, with what the dependence between columns adds to it."""
        return allowance


def _factored(matrix: Array, diagonal: Array, threads: int) -> Factored:
    matrix.reshape(-1)[:: len(matrix) + 1] += diagonal
    return Factored(matrix[None], _JITTER, threads)


class Normal(System):
    """Eliminates da, which leaves ZᵀQZ + D."""

    def __init__(self, design: Design) -> None:
        self.design = design

    def factor(self, q: Array, d: Array) -> None:
        self.q, self._factor = q, _factored(self.design.gram(q), d, self.design.threads)

    def _inverse(self, vector: Array) -> Array:
        return self._factor.solve(vector)

    def solve(self, rho: Array, sums: Array, pull: Array) -> tuple[Array, Array]:
        dw = self._inverse(self.design.sums(self.q * rho) + (sums - pull))
        da = self.design.scores(dw)
        np.subtract(rho, da, out=da)
        da *= self.q
        return da, dw


class BlockNormal(Normal):
    """Also eliminates the weights of disjoint columns, whose block of ZᵀQZ is diagonal."""

    def __init__(self, design: Design, disjoint: Array) -> None:
        super().__init__(design)
        self._first, self._rest = np.flatnonzero(disjoint), np.flatnonzero(~disjoint)
        self._levels = design.with_columns(self._first).transposed.matrix
        self._others = design.with_columns(self._rest)

    def factor(self, q: Array, d: Array) -> None:
        self.q = q
        self._pivots = reciprocal((self._levels.power(2) @ q + d[self._first]) * (1 + _JITTER))
        cross = scipy.sparse.csr_array(self._levels @ self._others.scaled(q))
        self._cross, gram = Design(cross, self.design.threads), self._others.gram(q)
        diagonal = d[self._rest] + _JITTER * gram.diagonal()
        gram -= self._cross.gram(self._pivots)
        self._factor = _factored(gram, diagonal, self.design.threads)

    def _inverse(self, vector: Array) -> Array:
        first, solution = vector[self._first], np.empty(len(vector))
        rest = self._factor.solve(vector[self._rest] - self._cross.sums(self._pivots * first))
        solution[self._first] = self._pivots * (first - self._cross.scores(rest))
        solution[self._rest] = rest
        return solution


class SparseNormal(Normal):
    """Keeps ZᵀQZ sparse. On text, the rare words are then eliminated at little cost."""

    def __init__(self, design: Design, cholesky: SparseCholesky) -> None:
        super().__init__(design)
        self._cholesky = cholesky

    def factor(self, q: Array, d: Array) -> None:
        self.q = q
        self._cholesky.factor(self.design.sparse_gram(q), d, _JITTER)

    def _inverse(self, vector: Array) -> Array:
        return self._cholesky.solve(vector)


class _Projection:
    """Solves x + A·y = f, Aᵀx = g by QR. Sorting the rows keeps the small ones accurate."""

    def __init__(self, matrix: Array) -> None:
        self._scale = reciprocal(column_norms(matrix))
        matrix *= self._scale
        order = np.argsort(-np.abs(matrix).max(axis=1))
        basis, self._triangle, self._pivots = scipy.linalg.qr(
            matrix[order], overwrite_a=True, mode="economic", pivoting=True, check_finite=False
        )
        self._basis = basis[np.argsort(order)]

    def solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        lifted = scipy.linalg.blas.dtrsv(self._triangle, (g * self._scale)[self._pivots], trans=1)
        along, y = f @ self._basis - lifted, np.empty(len(g))
        y[self._pivots] = scipy.linalg.blas.dtrsv(self._triangle, along)
        return f - self._basis @ along, y * self._scale


class Orthogonal(System):
    """QR of [√Q·Z; √D], in coordinates where the dependent columns of Z are exactly zero."""

    def __init__(self, program: Program) -> None:
        design, (l2, l1) = program.design, program.penalty
        matrix = design.dense()
        # Rows are brought halfway to one size, so that a wild cell hides neither the rest of its
        # column nor the rest of its row.
        sizes = (
            reciprocal((np.abs(matrix) * reciprocal(design.typical)).max(axis=1))[:, None] ** 0.5
        )
        level = matrix * sizes
        stored = program.rounding * column_norms((matrix + program.centre) * sizes)
        noise = stored / 2 + _QR_ERROR * column_norms(level)
        self._dependence = found = find_dependence(level, np.where(noise > 0, noise, 1))
        # Weights with no effect on either the scores or the penalty stay as they are.
        null = found.null_space(design.columns)
        null = null[np.abs(null) @ (l2 + l1) > 0]
        self._basis = np.vstack([np.eye(design.columns)[found.independent], null]).T
        self._matrix = matrix[:, found.independent]
        self._penalised = np.flatnonzero(l2 + l1)

    def factor(self, q: Array, d: Array) -> None:
        (rows, rank), penalised = self._matrix.shape, self._penalised
        self._root = np.sqrt(q)
        stacked = np.zeros((rows + len(penalised), self._basis.shape[1]))
        stacked[:rows, :rank] = self._matrix * self._root[:, None]
        stacked[rows:] = self._basis[penalised] * np.sqrt(d[penalised, None])
        self._projection = _Projection(stacked)

    def solve(self, rho: Array, sums: Array, pull: Array) -> tuple[Array, Array]:
        independent = self._dependence.independent
        g = pull @ self._basis
        g[: len(independent)] -= sums[independent]
        f = np.append(self._root * rho, np.zeros(len(self._penalised)))
        x, y = self._projection.solve(f, g)
        return self._root * x[: len(rho)], self._basis @ y

    def widened(self, allowance: Array, sums: Array) -> Array:
        independent, dependent, combination = self._dependence[:3]
        allowance = allowance.copy()
        allowance[dependent] += np.abs(sums[dependent] - sums[independent] @ combination)
        allowance[dependent] += allowance[independent] @ np.abs(combination)
        return allowance


class Wide(System):
    """Eliminates dw, which leaves Q⁻¹ + Z·D⁻¹·Zᵀ, bordered by the intercept's column."""

    def __init__(self, program: Program, orthogonal: bool) -> None:
        design = self._whole = program.design
        self._orthogonal, self._count = orthogonal, design.columns - program.has_intercept
        self._border = None
        if program.has_intercept:
            self._border = design.with_columns(slice(self._count, None)).dense()[:, 0]
            design = design.with_columns(slice(self._count))
        self._design = design

    def factor(self, q: Array, d: Array) -> None:
        design, self._q, self._d = self._design, q, d.copy()
        d = self._d[: self._count]
        if not d.any():
            d[:] = _DAMPING * np.median(q) * design.typical**2
        self._inverse_d = reciprocal(d)
        if self._orthogonal:
            top = design.dense().T * np.sqrt(self._inverse_d)[:, None]
            self._projection = _Projection(np.vstack([top, np.diag(q**-0.5)]))
        else:
            self._factor = _factored(design.transposed.gram(self._inverse_d), 1 / q, design.threads)
        if self._border is not None:
            self._response = self._unbordered(self._border, np.zeros(self._count))

    def _unbordered(self, rho: Array, h: Array) -> tuple[Array, Array]:
        if self._orthogonal:
            root = np.sqrt(self._inverse_d)
            x, da = self._projection.solve(np.append(root * h, np.zeros(len(rho))), -rho)
            return da, -root * x[: self._count]
        da = self._factor.solve(rho + self._design.scores(self._inverse_d * h))
        return da, self._inverse_d * (self._design.sums(da) - h)

    def _once(self, rho: Array, h: Array) -> tuple[Array, Array]:
        da, dw = self._unbordered(rho, h[: self._count])
        if self._border is None:
            return da, dw
        unit_da, unit_dw = self._response
        db = (self._border @ da - h[-1]) / (self._border @ unit_da)
        return da - db * unit_da, np.append(dw - db * unit_dw, db)

    def solve(self, rho: Array, sums: Array, pull: Array) -> tuple[Array, Array]:
        # Dividing by a small d magnifies rounding, so the solution is refined once.
        h, design = pull - sums, self._whole
        da, dw = self._once(rho, h)
        more = self._once(
            rho - da / self._q - design.scores(dw), h - design.sums(da) + self._d * dw
        )
        return da + more[0], dw + more[1]
