"""Logistic regression and the classifier for any loss."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from . import _checks, _labels
from ._estimator import Answer
from ._inputs import as_labels
from ._loss_table import LOSSES, SOFTMAX, Loss
from ._machine import thread_count
from ._penalties import DEFAULT_L1_RATIO, elastic_net
from ._streaming import StreamingModel
from ._types import Array

_CLASSIFICATION_LOSSES = [name for name, loss in LOSSES.items() if loss.classifies]


def _has_probabilities(model: "_Classifier") -> bool:
    if model._loss_name() not in ("log_loss", "cross_entropy"):
        raise AttributeError(f"loss={model._loss_name()!r} gives no probabilities")
    return True


class _Classifier(ClassifierMixin, StreamingModel):  # type: ignore[misc]
    classes_: Array

    def _loss_name(self) -> str:
        return "log_loss"

    def _learn_targets(self, y: Any, weights: Array | None, rows: int) -> Array:
        classes, codes = _labels.encode(as_labels(y, rows), thread_count(self.n_jobs))
        if weights is not None and not weights.all():
            classes, codes = _labels.drop_weightless_classes(classes, codes, weights)
        self._learn_classes(classes)
        return codes

    def _learn_classes(self, classes: Array) -> None:
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()}; a classifier needs at least two"
            )
        if len(classes) > _labels.MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {_labels.MAX_CLASSES:,}; "
                "is it an id or a regression target?"
            )
        self.classes_ = classes

    def _encode_targets(self, y: Any, rows: int) -> Array:
        return _labels.encode_as(as_labels(y, rows), self.classes_)

    def _weigh(
        self, y: Array, weights: Array | None, basis: tuple[Array, Array | None] | None
    ) -> Array | None:
        if self.class_weight is None:
            return weights
        totals = None if basis is None else np.bincount(*basis, len(self.classes_))
        factors = self._class_factors(totals).take(y)
        return factors if weights is None else factors * weights

    def _class_factors(self, totals: Array | None) -> Array:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            if totals is None:
                raise ValueError(
                    "class_weight='balanced' needs all labels, which partial_fit never sees; pass "
                    "a dict, such as one from sklearn.utils.class_weight.compute_class_weight"
                )
            return _labels.balanced_weights(totals)
        return _labels.listed_weights(self.class_weight, self.classes_)

    def _learn_dask_targets(self, blocks: Any, y: Any) -> Array | None:
        classes, totals = blocks.class_totals()
        self._learn_classes(classes)
        return None if self.class_weight is None else self._class_factors(totals)

    def _begin_targets(self, y: Any, rows: int, classes: Any) -> None:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        self._learn_classes(_labels.encode(as_labels(classes, len(classes)))[0])

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows. If this raises, the model is as it was before.

        The first call needs `classes`: every label that the stream will hold.
        """
        known = self.__dict__.get("classes_")
        if (
            classes is not None
            and known is not None
            and set(known.tolist()) != set(np.ravel(classes).tolist())
        ):
            raise ValueError(f"classes={classes} is not the same as on the last call, {known}")
        self._learn_chunk(X, y, sample_weight, classes)
        return self

    def _loss(self) -> tuple[Loss, float, int]:
        name = _checks.choice("loss", self._loss_name(), _CLASSIFICATION_LOSSES)
        if len(self.classes_) == 2:
            return LOSSES[name], 0.0, 1
        return SOFTMAX if name == "log_loss" else LOSSES[name], 0.0, len(self.classes_)

    def _set_model(self, coef: Array, intercept: Array) -> None:
        if len(coef) > 1 and self._loss_name() == "log_loss":
            # Softmax ignores a shift of all scores; of the equal models, this is the centred one.
            intercept = intercept - intercept.mean()
            if not self._penalty(1.0)[1]:
                coef = coef - coef.mean(axis=0)
        self.coef_, self.intercept_ = coef, intercept

    def decision_function(self, X: Any) -> Any:
        """Return a score for each class, or with two classes the score of the second."""
        return self._per_row(X, "_scores")

    def _scores(self, X: Any) -> Array:
        scores = self._answer(X, Answer.SCORES)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        """Return the class with the highest score."""
        return self._per_row(X, "_predict")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions."""
        return self._score(accuracy_score, X, y, sample_weight)

    def _predict(self, X: Any) -> Array:
        codes = self._answer(X, Answer.CLASSES)
        classes = self.classes_
        if classes.dtype == codes.dtype and classes[0] == 0 and classes[-1] == len(classes) - 1:
            return codes
        return classes.take(codes)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, in the order of `classes_`."""
        return self._per_row(X, "_probabilities")

    def _probabilities(self, X: Any) -> Array:
        if self._loss_name() == "log_loss":
            return self._answer(X, Answer.PROBABILITIES)
        probabilities: Array = softmax(self._logits(X), axis=1)
        return probabilities

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`, which stay finite where it rounds to zero."""
        return self._per_row(X, "_log_probabilities")

    def _log_probabilities(self, X: Any) -> Any:
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> Array:
        scores = self._answer(X, Answer.SCORES)
        if self._loss_name() == "cross_entropy":
            scores = 2 * scores if scores.shape[1] == 1 else log_expit(2 * scores)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


class LogisticRegression(_Classifier):
    """Minimises C·Σ log loss + (1 − l1_ratio)/2·‖w‖² + l1_ratio·‖w‖₁; softmax past two classes.

    `C=np.inf` removes the penalty. `class_weight` is None, "balanced" or a dict by label.

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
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
        strength = _checks.number("C", self.C, ends="(]")
        share = _checks.number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        if strength == math.inf:
            return 0.0, 0.0, weight
        return (1 - share) / strength / weight, share / strength / weight, strength * weight


class SGDClassifier(_Classifier):
    """Minimises mean loss + alpha·penalty.

    `loss` is "hinge", "squared_hinge", "log_loss" or "cross_entropy". Past two classes, "log_loss"
    is softmax and the others set each class against the rest. `penalty` is "l2" (½‖w‖²), "l1"
    (‖w‖₁), "elasticnet" (their mix, with `l1_ratio` of the second) or None. `class_weight` is None,
    "balanced" or a dict by label.

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = DEFAULT_L1_RATIO,
        class_weight: Any = None,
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

    def _loss_name(self) -> str:
        return str(self.loss)

    def _penalty(self, weight: float) -> tuple[float, float, float]:
        return *elastic_net(self.penalty, self.alpha, self.l1_ratio), 1.0


# Pickles name a class by its module, and this one will stay where it is.
for _estimator in (LogisticRegression, SGDClassifier):
    _estimator.__module__ = "thalweg"
