"""Linear regression, ridge and the regressor for any loss."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from . import _checks
from ._estimator import Answer
from ._inputs import as_targets, refuse_non_finite
from ._loss_table import DEFAULT_EPSILON, DEFAULT_QUANTILE, LOSSES, Loss, loss_parameter
from ._penalties import DEFAULT_L1_RATIO, elastic_net
from ._streaming import StreamingModel
from ._types import Array

_REGRESSION_LOSSES = [name for name, loss in LOSSES.items() if not loss.classifies]


class _Regressor(RegressorMixin, StreamingModel):  # type: ignore[misc]
    # Of one row's targets: empty for a vector y.
    _target_shape: tuple[int, ...] = ()

    def _learn_targets(self, y: Any, weights: Array | None, rows: int) -> Array:
        targets = as_targets(y, rows)
        self._target_shape = targets.shape[1:]
        return self._encode_targets(targets, rows)

    def _encode_targets(self, y: Any, rows: int) -> Array:
        targets = as_targets(y, rows)
        if targets.size != rows * self._outputs():
            raise ValueError(
                f"y has {targets.size // rows} targets, but the model has {self._outputs()}"
            )
        if getattr(self, "loss", None) == "poisson" and not targets.min() >= 0:
            refuse_non_finite("y", targets)
            raise ValueError("the poisson loss needs targets y that are not negative")
        return targets

    def _learn_dask_targets(self, blocks: Any, y: Any) -> Array | None:
        frame = hasattr(y, "iloc") and y.ndim == 2
        self._target_shape = (len(y.columns),) if frame else tuple(np.shape(y)[1:])
        return None

    def _streams_exactly(self) -> bool:
        squared = getattr(self, "loss", "squared_error") == "squared_error"
        return squared and self.solver in ("auto", "newton") and not self._penalty(1.0)[1]

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows. If this raises, the model is as it was before."""
        self._learn_chunk(X, y, sample_weight)
        return self

    def _outputs(self) -> int:
        return self._target_shape[0] if self._target_shape else 1

    def _loss(self) -> tuple[Loss, float, int]:
        return LOSSES["squared_error"], 0.0, self._outputs()

    def _set_model(self, coef: Array, intercept: Array) -> None:
        self.coef_, self.intercept_ = (
            (coef, intercept) if self._target_shape else (coef[0], intercept[0])
        )

    def _ridge_alpha(self, weight: float) -> float:
        """The `alpha` of the same problem as a ridge regression."""
        l2, l1, _ = self._penalty(weight)
        if l1 or self._loss()[0].name != "squared_error":
            raise ValueError("only the squared_error loss with no L1 penalty has a closed form")
        return l2 * weight

    def predict(self, X: Any) -> Any:
        """Return the predicted targets, in float64."""
        return self._per_row(X, "_predict")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions."""
        return self._score(r2_score, X, y, sample_weight)

    def _predict(self, X: Any) -> Array:
        scores = self._answer(X, Answer.SCORES)
        return scores if self.coef_.ndim == 2 else scores[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class LinearRegression(_Regressor):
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

    def _penalty(self, weight: float) -> tuple[float, float, float]:
        return 0.0, 0.0, 2 * weight


class Ridge(_Regressor):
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

    def _penalty(self, weight: float) -> tuple[float, float, float]:
        return _checks.number("alpha", self.alpha) / weight, 0.0, 2 * weight


class SGDRegressor(_Regressor):
    """Minimises mean loss + alpha·penalty.

    `loss` is "squared_error", "absolute_error", "huber" (with threshold `epsilon`), "quantile" (at
    level `quantile`) or "poisson" (with a log link). `penalty` is "l2" (½‖w‖²), "l1" (‖w‖₁),
    "elasticnet" (their mix, with `l1_ratio` of the second) or None.

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = DEFAULT_L1_RATIO,
        epsilon: float = DEFAULT_EPSILON,
        quantile: float = DEFAULT_QUANTILE,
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

    def _loss(self) -> tuple[Loss, float, int]:
        name = _checks.choice("loss", self.loss, _REGRESSION_LOSSES)
        return LOSSES[name], loss_parameter(name, self.epsilon, self.quantile), self._outputs()

    def _penalty(self, weight: float) -> tuple[float, float, float]:
        return *elastic_net(self.penalty, self.alpha, self.l1_ratio), 1.0

    def _set_model(self, coef: Array, intercept: Array) -> None:
        # scikit-learn's SGDRegressor keeps even a single intercept in an array.
        self.coef_, self.intercept_ = coef if self._target_shape else coef[0], intercept

    def _predict(self, X: Any) -> Array:
        scores = super()._predict(X)
        return np.exp(scores, out=scores) if self.loss == "poisson" else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


# Pickles name a class by its module, and this one will stay where it is.
for _estimator in (LinearRegression, Ridge, SGDRegressor):
    _estimator.__module__ = "thalweg"
