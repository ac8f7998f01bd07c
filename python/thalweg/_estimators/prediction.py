"""Scores from an estimator's `coef_` and `intercept_`, whether fitted or set by hand."""

import copy
import enum
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from .. import _core
from .._base.machine import thread_count
from .._base.types import Array, Matrix
from .._data.errors import ColumnError, refuse_non_finite
from .._data.inputs import aligned, as_matrix, core_source, in_memory, is_dask

# Up to this many rows, asking for the number of threads costs more than they could save.
_FEW_ROWS = 16
_FLOAT64 = np.dtype(np.float64)
# What a worker does not need in order to predict.
_TRAINING_ONLY = ("callback", "schedule", "history_", "_stream", "_open_stream", "_shown")

# X as a matrix and as the core is to read it, the weights of the latter's columns, the intercepts.
Operands = tuple[Matrix, Any, Array, Array]


def operands_of(matrix: Matrix, coef: Array, intercept: Array) -> Operands:
    if matrix.shape[1] != coef.shape[1]:
        raise ValueError(f"X has {matrix.shape[1]} features, but coef_ has {coef.shape[1]}")
    return matrix, core_source(matrix), coef, intercept


class Answer(enum.IntEnum):
    SCORES = 0
    PROBABILITIES = 1
    CLASSES = 2


class Predictor(BaseEstimator):  # type: ignore[misc]
    coef_: Array
    intercept_: Any
    n_features_in_: int
    # Lets float32 rows be scored in float32 without losing a small spread around a large mean.
    _centre: Array | None = None

    def _features(self, X: Any, reset: bool, name: str = "X") -> Matrix:
        matrix, attributes = as_matrix(X, name), self.__dict__
        if hasattr(X, "columns") or "feature_names_in_" in attributes:
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset:
            self.n_features_in_ = matrix.shape[1]
        elif matrix.shape[1] != attributes.get("n_features_in_", matrix.shape[1]):
            validate_data(self, matrix, reset=False, skip_check_array=True)
        return matrix

    def _model(self) -> tuple[Array, Array]:
        """The weights with a row for each output, and the intercepts."""
        try:
            coef, intercept = self.coef_, self.intercept_
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit', or set both "
                "coef_ and intercept_."
            ) from None
        if not (type(coef) is np.ndarray and coef.dtype is _FLOAT64 and coef.flags.carray):
            coef = coef.toarray() if hasattr(coef, "toarray") else coef
            coef = aligned(np.ascontiguousarray(coef, np.float64))
        coef = coef if coef.ndim == 2 else coef.reshape(1, -1)
        intercept = np.array(intercept, _FLOAT64, ndmin=1)
        if intercept.size == len(coef):
            return coef, intercept
        if intercept.size != 1:
            raise ValueError(
                f"coef_ has {len(coef)} rows, but intercept_ has {intercept.size} values"
            )
        return coef, np.full(len(coef), intercept.item())

    def _operands(self, X: Any) -> Operands:
        model = self._model()
        return operands_of(self._features(X, reset=False), *model)

    def _answer(self, X: Any, kind: Answer, operands: Operands | None = None) -> Array:
        matrix, source, coef, intercept = operands or self._operands(X)
        threads = thread_count(self.__dict__.get("n_jobs")) if matrix.shape[0] > _FEW_ROWS else 1
        answer = _core.predict(source, coef, intercept, self._centre, kind, threads)
        if answer is None:
            try:
                refuse_non_finite("X", matrix)
            except ColumnError as error:
                raise error.named(X=X) from None
            refuse_non_finite("coef_", coef.ravel())
            refuse_non_finite("intercept_", intercept.ravel())
            answer = _core.predict(source, coef, intercept, None, kind, threads)
        if answer is None:
            raise ValueError("the scores overflow: X has values too large for this model")
        return answer

    def _per_row(self, X: Any, method: str) -> Any:
        """Call a method on X, or lazily on each block of a Dask collection."""
        if type(X) is np.ndarray or not is_dask(X):
            return getattr(self, method)(X)
        from .._data import dask

        sample = getattr(self, method)(dask.stand_in(X))
        return dask.map_rows(X, getattr(self._for_workers(), method), sample)

    def _for_workers(self) -> Self:
        """A copy that holds only what prediction needs."""
        twin = object.__new__(type(self))
        kept = {k: v for k, v in self.__dict__.items() if k not in _TRAINING_ONLY}
        twin.__dict__.update(kept, n_jobs=kept.get("n_jobs") or 1, callback=None, schedule="auto")
        twin.coef_, twin.intercept_ = copy.copy(self.coef_), copy.copy(self.intercept_)
        return twin

    def _score(self, metric: Any, X: Any, y: Any, sample_weight: Any) -> float:
        if is_dask(X):
            from .._data import dask

            # Checks the columns before any data is read.
            self.predict(dask.stand_in(X))
            predict = self._for_workers().predict
            y, predicted, weights = dask.scored_rows(predict, X, y, sample_weight)
        else:
            y, weights = in_memory("y", y), in_memory("sample_weight", sample_weight)
            predicted = self.predict(X)
        return float(metric(y, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
