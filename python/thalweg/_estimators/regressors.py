"""Linear regression, ridge and the regressor for any loss."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from .._base import checks
from .._base.types import Array
from .._data.inputs import as_targets
from .._data.targets import NumericTargets, Targets
from .._model.loss import REGRESSION_LOSSES, SQUARED_ERROR, Loss
from .._model.penalty import Strengths
from .._model.problem import Problem
from .base import LinearModel
from .parameters import IGNORED_BY_SGD, is_auto, named_penalty
from .prediction import Answer
from .streaming import StreamingMixin

# scikit-learn's default for `SGDRegressor`.
_DEFAULT_ALPHA = 1e-4


class Regressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    # Of one row's targets: empty for a vector y.
    _target_shape: tuple[int, ...] = ()

    def _loss(self) -> Loss:
        return SQUARED_ERROR

    def _known_targets(self) -> Targets:
        return NumericTargets(self._target_shape[0] if self._target_shape else 1, self._loss())

    def _learn_targets(self, y: Any, weights: Array | None, rows: int) -> tuple[Targets, Array]:
        y = as_targets(y, rows)
        self._target_shape = y.shape[1:]
        targets = self._known_targets()
        return targets, targets.encode(y, rows)

    def _learn_dask_targets(self, blocks: Any, y: Any) -> Targets:
        frame = hasattr(y, "iloc") and y.ndim == 2
        self._target_shape = (len(y.columns),) if frame else tuple(np.shape(y)[1:])
        return self._known_targets()

    def _fitted_attributes(
        self, problem: Problem, targets: Targets, coef: Array, intercept: Array
    ) -> dict[str, Any]:
        return {
            "coef_": coef if self._keeps_target_axis(len(coef)) else coef[0],
            "intercept_": intercept if self._target_shape else intercept[0],
        }

    def _keeps_target_axis(self, outputs: int) -> bool:
        # As in scikit-learn, a y of one column gives a vector of weights and of predictions.
        return outputs > 1

    def predict(self, X: Any) -> Any:
        """Return the predicted targets, in float64."""
        return self._per_row(X, "_predict")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions."""
        return self._score(r2_score, X, y, sample_weight)

    def _predict(self, X: Any) -> Array:
        predictions = self._loss().link.inverse(self._answer(X, Answer.SCORES))
        coef = self.__dict__.get("coef_")
        if coef is None:
            # A stream has not worked it out.
            return (
                predictions if self._keeps_target_axis(predictions.shape[1]) else predictions[:, 0]
            )
        dimensions = coef.ndim if type(coef) is np.ndarray else np.ndim(coef)
        return predictions if dimensions == 2 else predictions[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _StreamingRegressor(Regressor, StreamingMixin):
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows. If this raises, the model is as it was before."""
        self._learn_chunk(X, y, sample_weight)
        return self


class LinearRegression(_StreamingRegressor):
    """Least squares: minimises ‖Xw + b − y‖². Among equal fits, `"auto"` gives the least ‖w‖.

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    def __init__(
        self,
        *,
        solver: Any = "auto",
        fit_intercept: bool = True,
        batch_size: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str | None = "auto",
        schedule: Any = "auto",
        scale: bool = True,
        shuffle: bool = True,
        lazy: bool = False,
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        callback: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def _problem(self) -> Problem:
        return Problem(SQUARED_ERROR, Strengths(), self._fits_intercept(), unit=2, sums_losses=True)

    def _keeps_target_axis(self, outputs: int) -> bool:
        # scikit-learn's LinearRegression alone keeps the shape of a y of one column.
        return bool(self._target_shape)


class Ridge(_StreamingRegressor):
    """Ridge regression: minimises ‖Xw + b − y‖² + alpha·‖w‖².

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        solver: Any = "auto",
        fit_intercept: bool = True,
        batch_size: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str | None = "auto",
        schedule: Any = "auto",
        scale: bool = True,
        shuffle: bool = True,
        lazy: bool = False,
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        callback: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def _problem(self) -> Problem:
        penalty = Strengths(checks.number("alpha", self.alpha))
        return Problem(SQUARED_ERROR, penalty, self._fits_intercept(), unit=2, sums_losses=True)


class SGDRegressor(_StreamingRegressor):
    """Minimises mean loss + alpha·penalty.

    `loss` is "squared_error", "absolute_error", "huber" or "epsilon_insensitive" (with threshold
    `epsilon`), "quantile" (at level `quantile`) or "poisson" (with a log link). `penalty` is "l2"
    (½‖w‖²), "l1" (‖w‖₁), "elasticnet" (their mix, with `l1_ratio` of the second) or None.

    For the robust losses, the default `alpha` and `epsilon` follow y, so that its units do not
    matter. `alpha_`, `l1_ratio_` and `epsilon_` hold the values used.

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    _IGNORABLE = IGNORED_BY_SGD

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        l1_ratio: float = 0.15,
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        solver: Any = "minibatch",
        fit_intercept: bool = True,
        batch_size: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str | None = "auto",
        schedule: Any = "auto",
        scale: bool = True,
        shuffle: bool = True,
        lazy: bool = False,
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        callback: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def _loss(self) -> Loss:
        return REGRESSION_LOSSES[checks.choice("loss", self.loss, REGRESSION_LOSSES)]

    def _problem(self) -> Problem:
        loss, automatic = self._loss(), is_auto(self.alpha)
        alpha = _DEFAULT_ALPHA if automatic else self.alpha
        # scikit-learn ignores an epsilon that the loss does not take, but has no quantile.
        epsilon = None if is_auto(self.epsilon) else checks.number("epsilon", self.epsilon)
        given = {"quantile": None if self.quantile == 0.5 else self.quantile}
        if loss.parameter is not None and loss.parameter.in_target_units:
            given["epsilon"] = epsilon
        parameter: float | None = loss.parameter_from(**given)
        if "epsilon" in given and epsilon is None:
            parameter = None
        return Problem(
            loss,
            named_penalty(self.penalty, alpha, self.l1_ratio),
            self._fits_intercept(),
            parameter,
            relative_penalty=automatic and loss.robust,
        )

    def _fitted_attributes(
        self, problem: Problem, targets: Targets, coef: Array, intercept: Array
    ) -> dict[str, Any]:
        def by_target(values: Any) -> Any:
            values = np.full(len(coef), values, np.float64)
            return float(values[0]) if len(coef) == 1 else values

        l2, l1, l2_factor, l1_factor = problem.penalty
        alpha, kind = l2 * l2_factor + l1 * l1_factor, problem.loss.parameter
        return {
            **super()._fitted_attributes(problem, targets, coef, intercept),
            # scikit-learn's SGDRegressor keeps even a single intercept in an array.
            "intercept_": intercept,
            "alpha_": by_target(alpha),
            "l1_ratio_": by_target(l1 and l1 * l1_factor / alpha),
            "epsilon_": by_target(problem.parameter) if kind and kind.in_target_units else None,
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        loss = REGRESSION_LOSSES.get(str(self.loss))
        tags.target_tags.positive_only = loss is not None and loss.domain is not None
        return tags


# Pickles name a class by its module, and this one will stay where it is.
for _estimator in (LinearRegression, Ridge, SGDRegressor):
    _estimator.__module__ = "thalweg"
