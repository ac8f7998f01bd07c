"""Huber regression with a scale that is fitted too."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from .._base import checks
from .._base.types import Array
from .._data.targets import Targets
from .._model.loss import SCALED_HUBER, Loss
from .._model.penalty import Strengths
from .._model.problem import Problem
from .._problem.objective import Objective
from .._solvers.monitor import Outcome
from .._solvers.options import Options
from .regressors import Regressor

# A residual below this share of the targets' size is the rounding of a perfect fit.
_LEAST_OUTLIER = 1e-13


class HuberRegressor(Regressor):
    """Regression that resists outliers in y: minimises Σ s·(1 + H(r/s)) + alpha·‖w‖².

    r is a row's residual, and the scale s is fitted with the weights. H(z) is z² up to
    |z| = `epsilon`, and 2·epsilon·|z| − epsilon² beyond. `scale_` holds s, and `outliers_` marks
    the training rows beyond that point. y has one column.

    The other parameters and the fitted attributes are described in docs/models.md.

    >>> X, y = [[x] for x in range(8)], [0.1, 0.9, 2.1, 30, 3.9, 5.1, 5.9, 7.1]
    >>> HuberRegressor().fit(X, y).outliers_.nonzero()
    (array([3]),)
    """

    def __init__(
        self,
        *,
        epsilon: float = 1.35,
        alpha: float = 1e-4,
        fit_intercept: bool = True,
        max_iter: int = 100,
        tol: float | str | None = "auto",
        warm_start: bool = False,
        callback: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def _loss(self) -> Loss:
        return SCALED_HUBER

    def _problem(self) -> Problem:
        penalty = Strengths(2 * checks.number("alpha", self.alpha))
        epsilon = checks.number("epsilon", self.epsilon, 1)
        return Problem(SCALED_HUBER, penalty, self._fits_intercept(), epsilon, sums_losses=True)

    def _learn_targets(self, y: Any, weights: Array | None, rows: int) -> tuple[Targets, Array]:
        y = y if y is None else column_or_1d(y, warn=True)
        return super()._learn_targets(y, weights, rows)

    def _after_fit(self, objective: Objective, options: Options, outcome: Outcome) -> None:
        rows = objective.rows.in_memory()
        assert rows.y is not None
        self.scale_ = outcome.summary
        residuals = rows.y.ravel() - rows.products(self.coef_) - self.intercept_
        least = _LEAST_OUTLIER * (objective.coordinates.target_size[0] + abs(self.intercept_))
        self.outliers_ = np.abs(residuals) > max(self.epsilon * self.scale_, least)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


# Pickles name a class by its module, and this one will stay where it is.
HuberRegressor.__module__ = "thalweg"
