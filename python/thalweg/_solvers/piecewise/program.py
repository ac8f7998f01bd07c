"""One output's problem, its value at some weights, and the lower bound that some slopes prove."""

from typing import NamedTuple

import numpy as np

from ..._base.types import EPSILON, Array
from .design import Design
from .terms import Terms

# A column's sum counts as feasible if changing the column's values by this share would make it so.
FEASIBLE = 256 * EPSILON
# The weights count as wholly wrong from a relative gap of the inverse of this.
_DISTANCE_PER_GAP = 100.0
# Float64 resolves no gap below this share of the objective.
_FINEST = 1e-13


class Estimate(NamedTuple):
    """Weights, the objective there, and a lower bound on the optimum."""

    weights: Array
    value: float
    bound: float = 0.0
    # The dual point behind the bound.
    slopes: Array | None = None
    # False while weights that belong at zero may not be there yet.
    settled: bool = True

    def meets(self, goal: "Goal") -> bool:
        return self.settled and goal.met(self.value, self.bound)

    def merged(self, later: "Estimate", goal: "Goal") -> "Estimate":
        """The better bound, with the later weights if they meet the goal, or else the better."""
        # A bound above a known value treats columns as dependent that are not.
        refuted = later.bound > self.value + goal.gap(self.value)
        proof = later if later.bound > self.bound and not refuted else self
        later = later._replace(bound=proof.bound, slopes=proof.slopes)
        if later.meets(goal) or later.value <= self.value:
            return later
        return self._replace(bound=proof.bound, slopes=proof.slopes)


class Goal(NamedTuple):
    """A gap of `tol` times the objective, or times `floor` if that is more."""

    tol: float
    floor: float
    # A part of the objective that no weights remove, and that must not loosen the fit.
    outliers: float = 0.0
    # Whether the gap must be proven, and any zeros exact. A starting point needs neither.
    proves: bool = True

    def gap(self, value: float) -> float:
        size = max(value, self.floor)
        tame = value - self.outliers if value > self.outliers > 0 else size
        return max(self.tol * tame, _FINEST * size)

    def met(self, value: float, bound: float) -> bool:
        return value - bound <= self.gap(value)


class ElasticNet(NamedTuple):
    """Strengths for each weight."""

    l2: Array
    l1: Array

    def take(self, columns: Array) -> "ElasticNet":
        return ElasticNet(self.l2[columns], self.l1[columns])

    def value(self, weights: Array) -> float:
        return float(np.einsum("i,i", 0.5 * self.l2 * weights, weights)) + float(
            np.einsum("i,i", self.l1, np.abs(weights))
        )

    def conjugate(self, sums: Array) -> float:
        excess = np.abs(sums) - self.l1
        over = excess > 0
        return float(0.5 * np.sum(excess[over] / self.l2[over] * excess[over]))


class Program(NamedTuple):
    """Σ terms + penalty. An intercept is a last column that has no penalty."""

    design: Design
    terms: Terms
    penalty: ElasticNet
    has_intercept: bool
    # For each column: what was subtracted from it, and the machine epsilon of the user's values.
    centre: Array
    rounding: Array
    # Whether the last row stands for many.
    merged: bool = False

    def with_columns(self, columns: Array) -> "Program":
        return self._replace(
            design=self.design.with_columns(columns),
            penalty=self.penalty.take(columns),
            centre=self.centre[columns],
            rounding=self.rounding[columns],
        )

    def residuals(self, weights: Array) -> Array:
        residuals = self.design.scores(weights)
        return np.subtract(self.terms.target, residuals, out=residuals)

    def value(self, weights: Array, residuals: Array | None = None) -> float:
        residuals = self.residuals(weights) if residuals is None else residuals
        return self.terms.value(residuals) + self.penalty.value(weights)

    def allowance(self, slopes: Array) -> Array:
        """How far rounding alone may leave each column's sum from the value that it should have."""
        sizes = self.design.absolute_sums(slopes) + self.design.typical * np.abs(slopes).mean()
        allowance: Array = FEASIBLE * sizes
        return allowance

    def bound(
        self, weights: Array, residuals: Array, slopes: Array, sums: Array, allowance: Array
    ) -> float:
        """The dual objective of `slopes`, which lie in their box and have these column sums.

        It is written around `weights`, where the large parts have already cancelled.
        """
        l2, l1 = self.penalty
        # The sums that leave no gap, or that at least are feasible where there is no L2 term.
        wanted = np.where(l2 > 0, l2 * weights, 0)
        wanted += (sums - wanted).clip(-l1, l1)
        sums = np.where(
            np.abs(wanted - sums) <= allowance, wanted, sums + np.copysign(allowance, wanted - sums)
        )
        linear = float(np.einsum("i,i", sums, weights))
        bound = self.terms.at(slopes, residuals) + linear - self.penalty.conjugate(sums)
        # The allowance errs by its product with the distance to the optimum, which shrinks with
        # the gap. Far from it, that distance is of the size of the weights.
        value = self.value(weights, residuals)
        distance = min(_DISTANCE_PER_GAP * abs(value - bound) / value, 1.0) if value > 0 else 1.0
        return bound - distance * float(np.einsum("i,i", allowance, np.abs(weights)))
