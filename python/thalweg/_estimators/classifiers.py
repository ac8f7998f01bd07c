"""Logistic regression and the classifier for any loss."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from .._base import checks
from .._base.machine import thread_count
from .._base.types import EPSILON, Array
from .._data import labels
from .._data.inputs import as_labels
from .._data.targets import ClassTargets, Targets
from .._model.loss import CLASSIFICATION_LOSSES, LOG_LOSS, Loss
from .._model.penalty import Strengths
from .._model.problem import Problem
from .base import LinearModel, centred
from .parameters import IGNORED_BY_SGD, named_penalty
from .prediction import Answer
from .streaming import StreamingMixin

# A class with no weight scores this far below the others, so its probability rounds to nothing.
_ABSENT_MARGIN = -math.log(EPSILON)
# Later steps would take long to close that margin, so they start from this one.
_RESTART_MARGIN = 1.0
# From this many rows it pays to check whether the classes are their own codes.
_MANY_ROWS = 1000


def _has_probabilities(model: "Classifier") -> bool:
    loss = CLASSIFICATION_LOSSES.get(str(model.__dict__.get("loss", LOG_LOSS.name)))
    if loss is None or loss.logits is None:
        raise AttributeError(f"loss={model.loss!r} gives no probabilities")
    return True


class Classifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    classes_: Array

    def _loss(self) -> Loss:
        return LOG_LOSS

    def _learn_targets(self, y: Any, weights: Array | None, rows: int) -> tuple[Targets, Array]:
        threads = thread_count(self.__dict__.get("n_jobs"))
        classes, codes = labels.encode(as_labels(y, rows), threads)
        self.classes_ = labels.check_classes(classes)
        totals = None
        if self.class_weight is not None or not (weights is None or weights.all()):
            totals = np.bincount(codes, weights, len(classes))
        return ClassTargets.of(classes, self.class_weight, totals), codes

    def _learn_dask_targets(self, blocks: Any, y: Any) -> Targets:
        classes, totals = blocks.class_totals()
        self.classes_ = labels.check_classes(classes)
        return ClassTargets.of(classes, self.class_weight, totals)

    def _fitted_attributes(
        self, problem: Problem, targets: Targets, coef: Array, intercept: Array
    ) -> dict[str, Any]:
        assert isinstance(targets, ClassTargets)
        coef, intercept = centred(problem, coef, intercept)
        if targets.weighted is None:
            return {"coef_": coef, "intercept_": intercept, "_restart_shift": None}
        model = _with_absent_classes(np.column_stack([coef, intercept]), targets, problem.loss)
        absent = ~targets.weighted * (_ABSENT_MARGIN - _RESTART_MARGIN)
        return {
            "coef_": model[:, :-1].copy(),
            "intercept_": model[:, -1].copy(),
            "_restart_shift": np.diff(absent) if len(absent) == 2 else absent,
        }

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
        *_, intercept = operands = self._operands(X)
        codes = self._answer(X, Answer.CLASSES, operands)
        if "classes_" not in self.__dict__:
            raise NotFittedError("a classifier whose weights were set by hand needs classes_ too")
        classes, outputs = np.asarray(self.classes_), len(intercept)
        if len(classes) != (outputs if outputs > 1 else 2):
            raise ValueError(f"coef_ has {outputs} rows, but there are {len(classes)} classes_")
        many = len(codes) > _MANY_ROWS and classes.dtype == codes.dtype
        if many and np.array_equal(classes, np.arange(len(classes))):
            return codes
        return classes.take(codes)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, in the order of `classes_`."""
        return self._per_row(X, "_probabilities")

    def _probabilities(self, X: Any) -> Array:
        if self._loss().scores_are_logits:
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
        logits = self._loss().logits
        assert logits is not None
        return logits(self._answer(X, Answer.SCORES))


def _with_absent_classes(model: Array, targets: ClassTargets, loss: Loss) -> Array:
    """A model of all classes that predicts as `model` does, and never a class with no weight."""
    assert targets.weighted is not None
    if len(targets.classes) == 2:
        model[0, -1] = _ABSENT_MARGIN if targets.weighted[1] else -_ABSENT_MARGIN
        return model
    if targets.fitted_classes == 2:
        # A softmax sees the difference of the two scores, and other losses see each by itself.
        model = np.vstack([-model, model]) / (2 if loss.multiclass else 1)
    # The mean of the scores is never above the highest.
    whole = np.tile(model.mean(axis=0), (len(targets.classes), 1))
    whole[:, -1] -= _ABSENT_MARGIN
    whole[targets.weighted] = model
    return whole


class _StreamingClassifier(Classifier, StreamingMixin):
    def _begin_targets(self, y: Any, rows: int, classes: Any) -> None:
        classes = self.__dict__.get("classes_") if classes is None else classes
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if "classes_" in self.__dict__:
            # They were set by hand, in the order of the rows of `coef_`.
            self.classes_ = labels.check_classes(np.asarray(self.classes_))
        else:
            self.classes_ = labels.check_classes(labels.encode(as_labels(classes, len(classes)))[0])

    def _known_targets(self) -> Targets:
        return ClassTargets.of(self.classes_, self.class_weight, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows. If this raises, the model is as it was before.

        The first call needs `classes`: every label that the stream will hold.
        """
        known = self.__dict__.get("classes_")
        if (
            classes is not None
            and known is not None
            and set(np.ravel(known).tolist()) != set(np.ravel(classes).tolist())
        ):
            raise ValueError(f"classes={classes} is not the same as on the last call, {known}")
        self._learn_chunk(X, y, sample_weight, classes)
        return self


class LogisticRegression(_StreamingClassifier):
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

    def _problem(self) -> Problem:
        C = checks.number("C", self.C, ends="(]")
        share = checks.number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        penalty, unit = Strengths((1 - share) / C, share / C), 1.0 if math.inf == C else C
        return Problem(LOG_LOSS, penalty, self._fits_intercept(), unit=unit, sums_losses=True)


class SGDClassifier(_StreamingClassifier):
    """Minimises mean loss + alpha·penalty.

    `loss` is "hinge", "squared_hinge", "modified_huber", "log_loss" or "cross_entropy". Past two
    classes, "log_loss" is softmax and the others set each class against the rest. `penalty` is "l2"
    (½‖w‖²), "l1" (‖w‖₁), "elasticnet" (their mix, with `l1_ratio` of the second) or None.
    `class_weight` is None, "balanced" or a dict by label.

    The other parameters and the fitted attributes are described in docs/models.md.
    """

    _IGNORABLE = IGNORED_BY_SGD

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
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

    def _loss(self) -> Loss:
        return CLASSIFICATION_LOSSES[checks.choice("loss", self.loss, CLASSIFICATION_LOSSES)]

    def _problem(self) -> Problem:
        penalty = named_penalty(self.penalty, self.alpha, self.l1_ratio)
        return Problem(self._loss(), penalty, self._fits_intercept())


# Pickles name a class by its module, and this one will stay where it is.
for _estimator in (LogisticRegression, SGDClassifier):
    _estimator.__module__ = "thalweg"
