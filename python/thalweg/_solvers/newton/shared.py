"""A model of the curvature for many outputs, at the cost of one Gram matrix.

An output's curvature lies on the rows near its own boundary, which have a mean of their own. Around
those means, all outputs are taken to see one covariance, each with its own total curvature.
"""

import functools

import numpy as np

from ... import _core
from ..._base.types import Array
from ..._data.local import LocalRows
from ..._data.rows import add
from ..._linalg.cholesky import Factored
from ..._linalg.vectors import diagonals
from ..._problem.objective import Objective, Point
from .hessian import clear_fixed, jitter_of, least_resolved, missed_squares

# An output's mean is drawn to the common one by this share of the usual curvature. That also keeps
# an output that has almost none from taking huge steps.
_PRIOR = 0.02
# Outputs whose ratios of penalty to curvature are within this factor share a factorisation.
_ALIKE = 3.0


class SharedHessian:
    def __init__(self, objective: Objective, point: Point, size: int) -> None:
        """From `size` rows."""
        self.size, self._loss = size, objective.row_loss
        complete = size >= objective.rows.count
        rows = objective.rows if complete else objective.rows.in_memory().sample(size)
        work = functools.partial(LocalRows.curvature_sums, loss=self._loss, model=point.model)
        sums, gram = rows.reduce(work, add)
        usual = max(gram[-1, -1], np.finfo(float).tiny)
        self._curvature = (sums[:, -1:] + _PRIOR * usual) / rows.weight
        gram /= usual
        self._means = np.zeros(objective.shape)
        if objective.problem.fits_intercept:
            self._centre(gram, sums / usual, objective.threads)
            self._means[:, objective.frozen] = 0
        if not complete:
            diagonals(gram[None])[...] += missed_squares(objective, rows)
        ratios = objective.penalty.l2 / self._curvature
        levels = np.log(ratios.max(axis=1) + np.finfo(float).tiny) / np.log(_ALIKE)
        levels = np.round(levels - np.median(levels))
        self._groups = []
        for level in np.unique(levels):
            outputs, matrix = np.flatnonzero(levels == level), gram[None].copy()
            diagonals(matrix)[...] += ratios[outputs].mean(axis=0)
            clear_fixed(objective, matrix)
            factored = Factored(matrix, jitter_of(self._loss), objective.threads)
            self._groups.append((outputs, factored))

    def _centre(self, gram: Array, sums: Array, threads: int) -> None:
        """Find the outputs' means, and make `gram` the covariance around them."""
        common, shares = gram[-1].copy(), sums[:, -1]
        common[-1] = 0
        offsets = (sums - shares[:, None] * common) / (shares + _PRIOR)[:, None]
        offsets[:, -1] = 0
        self._means = common + offsets
        lines = _core.Dataset(np.vstack([offsets, common])[:, :-1], None, threads)
        weights = np.append((shares + _PRIOR) / len(shares), 1)
        gram[:-1, :-1] -= _core.weighted_gram(lines, weights, threads)[:-1, :-1]
        gram[-1, :-1] = gram[:-1, -1] = 0

    @property
    def resolved(self) -> bool:
        """Whether the factors are accurate in every direction. The first has the least penalty."""
        return self._groups[0][1].least_eigenvalue() > least_resolved(self._loss)

    def solve(self, gradient: Array) -> Array:
        step = gradient - gradient[:, -1:] * self._means
        step /= self._curvature
        for outputs, factored in self._groups:
            step[outputs] = factored.solve(step[outputs])
        step[:, -1] -= np.einsum("ij,ij->i", step, self._means)
        return step
