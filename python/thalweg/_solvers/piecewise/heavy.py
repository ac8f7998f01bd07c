"""The intercept and the columns that dominate the rows' norms, in dual coordinate ascent.

Left among the others, such columns would make every step tiny. Instead a proximal term holds their
weights near an anchor, which moves up after each sweep. For the intercept that is the method of
multipliers. The term follows the columns' Gram matrix, so their units and correlations drop out.
"""

import numpy as np

from ..._base.types import Array
from ..._problem.objective import Objective
from .design import Design
from .program import FEASIBLE
from .terms import Terms

# A column is heavy if its mean square is this share of those of all smaller columns together.
_HEAVY_SHARE = 0.2
# They are held dense, so they may number this many times a row's entries, and at most that many.
_MOST_PER_ENTRY, _MOST_HEAVY = 4, 500
# Added to a unit diagonal, as the columns may be dependent.
_JITTER = 1e-13
# Each projection leaves only what the slopes' bounds have cut off.
_PROJECTIONS = 3
# The room of a slope at a bound, in mean slopes. Leaving a bound costs the gap far more than a move
# inside, so it should fall to cells that are a hundred times the others.
_INWARD = 1e-4
# A row whose curvature on these columns is this many times the mean is never left out of a round.
_SENSITIVE = 100.0


def heavy_columns(objective: Objective) -> Array:
    rows, (centre, spread) = objective.rows, objective.coordinates[:2]
    if spread is None:
        _, centre, spread, _ = rows.moments()
    squares = spread.copy() if centre is None else spread + centre * centre
    squares[objective.frozen] = 0
    half = int(np.count_nonzero(squares)) // 2
    most = int(min(_MOST_PER_ENTRY * rows.entries_per_row, _MOST_HEAVY, half))
    ascending = np.sort(squares)
    largest, smaller = ascending[len(squares) - most :], np.cumsum(ascending)[-most - 1 : -1]
    heavy = largest[largest > _HEAVY_SHARE * smaller]
    return np.flatnonzero(squares >= heavy.min(initial=np.inf))


def _whitening(gram: Array) -> Array:
    """T such that Tᵀ·gram·T is at most the identity, and equals it unless `gram` is singular."""
    scale = np.where(gram.diagonal() > 0, gram.diagonal(), 1) ** -0.5
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    basis: Array = scale[:, None] * vectors / np.sqrt(np.maximum(values, 0) + _JITTER)
    return basis


def _nearness(residuals: Array) -> Array:
    """Weights that scale each row down until its residual is at most one, the targets' size."""
    nearness: Array = 1 / np.maximum(residuals * residuals, 1)
    return nearness


class HeavyColumns:
    """One output's weights on the columns of `design`, of which any intercept's is the last."""

    def __init__(self, design: Design, count: int, l2: float, l1: float, coupling: float) -> None:
        """The first `count` columns have the strengths. Each adds `coupling` to a curvature."""
        self._design, self._count, self._l1, self._coupling = design, count, l1, coupling
        self._l2 = l2 * (np.arange(design.columns) < count)
        self._kink_slopes = np.zeros(count if l1 else 0)
        self._anchor = np.zeros(design.columns)
        self._basis, self._carry = coupling**0.5 * np.eye(design.columns), np.ones(design.columns)
        self._lines = coupling**0.5 * design.matrix

    @property
    def weights(self) -> Array:
        weights: Array = self._basis @ self._anchor
        weights[np.flatnonzero(np.abs(self._kink_slopes) < self._l1)] = 0
        return weights

    def _by_row(self, values: Array) -> Array:
        summed: Array = values.reshape(-1, self._design.rows).sum(axis=0)
        return summed

    def _with_kinks(self, slopes: Array) -> Array:
        sums = self._design.sums(self._by_row(slopes))
        sums[: len(self._kink_slopes)] += self._kink_slopes
        return sums

    def rescale(self, slopes: Array, residuals: Array, coupling: float) -> Array:
        """Choose coordinates for the next sweeps. Returns the terms that must take part in them.

        A wild cell stiffens its column only while its slope pulls and its score is near the kink.
        Otherwise the weight is free to move, and the least move can take that row past its kink.
        """
        if not self._count and coupling == self._coupling:
            return np.zeros(len(slopes), bool)
        self._coupling = coupling
        shares = self._by_row(_nearness(residuals) * (slopes != 0 if slopes.any() else 1))
        shares /= shares.sum() * self._coupling
        white = _whitening(self._design.gram(shares) + np.diag(self._l2))
        strengths, rotation = np.linalg.eigh(white.T @ (self._l2[:, None] * white))
        weights = self._basis @ self._anchor
        self._basis, self._carry = white @ rotation, 1 - strengths
        self._anchor = np.linalg.solve(self._basis, weights)
        self._lines = np.einsum("ij,jk->ik", self._design.matrix, self._basis, order="C")
        squares = np.einsum("ij,ij->i", self._lines, self._lines)
        return np.resize(squares > _SENSITIVE * self._coupling * len(weights), len(slopes))

    def block(self, active: Array, slopes: Array) -> tuple[Array, ...]:
        """For sweeps of the `active` terms, which change it in place. See `Block` in the core."""
        basis, kinks = self._basis, self._kink_slopes
        lines = self._lines.take(active, axis=0, mode="wrap")
        weights = self._with_kinks(slopes) @ basis + self._carry * self._anchor
        return lines, self._carry, basis[: len(kinks)].copy(), kinks, self._anchor, weights

    def projected(self, terms: Terms, slopes: Array, residuals: Array) -> Array:
        """Nearby slopes that balance the penalty, as the gap grows with the columns' squares."""
        if not self._count:
            return slopes
        wanted = self._l2 * self.weights
        # Wild cells at their bounds may cancel, and then only they can balance their column.
        inward = _INWARD * _nearness(residuals) * np.abs(slopes).mean()
        for _ in range(_PROJECTIONS):
            room = np.minimum(slopes - terms.lower, terms.upper - slopes) + inward
            white = _whitening(self._design.gram(self._by_row(room)))
            moves = self._design.scores(white @ ((wanted - self._with_kinks(slopes)) @ white))
            moved = slopes + room * np.resize(moves, len(slopes)).clip(-1, 1)
            slopes = moved.clip(terms.lower, terms.upper)
            inward[slopes != moved] = 0
        return slopes

    def sums(self, slopes: Array) -> Array:
        """Of the penalised columns. What is left of their balance at rounding's level is zero."""
        sums, wanted = self._with_kinks(slopes), self._l2 * self.weights
        allowance = FEASIBLE * self._design.absolute_sums(self._by_row(np.abs(slopes)))
        sums = np.where(np.abs(sums - wanted) <= allowance, wanted, sums)
        sums[: len(self._kink_slopes)] -= self._kink_slopes
        return sums[: self._count]
