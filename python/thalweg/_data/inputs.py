"""Turns data as users hold it into the arrays that the core reads, or says why it cannot.

Nothing here scans X for NaN. The first pass of the core notices one, and `refuse_non_finite` then
finds it.
"""

import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from .._base.types import Array, Matrix
from .errors import refuse_non_finite
from .frames import is_table, table_values

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_READ_IN_PLACE = frozenset(map(np.dtype, "?efd" + np.typecodes["AllInteger"]))
# Fewer values of a narrow type gain little from float32, so they get float64's digits.
_LEAST_NARROW_VALUES = 2**18


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def in_memory(name: str, value: Any) -> Any:
    """The value, computed if it is a Dask collection, to be paired with other rows by position."""
    if not is_dask(value):
        return value
    from .pairing import computed

    return computed(name, value)


def aligned(array: Array) -> Array:
    """The array, or a copy if the core could not read it, as after unpickling from a buffer."""
    return array if array.flags.aligned else array.copy("K")


def _refuse_masked(name: str, value: Any) -> None:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; fill them or drop their rows")


def as_floats(name: str, value: Any) -> Array:
    """An aligned float32 or float64 array of any shape."""
    if type(value) is np.ndarray and value.dtype in _FLOATS and value.flags.aligned:
        return value
    _refuse_masked(name, value)
    value = in_memory(name, value)
    if is_table(value):
        value = table_values(name, value)
    if scipy.sparse.issparse(value):
        raise TypeError(f"{name} must be dense, but is a sparse matrix")
    array = np.asarray(value)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    if array.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold numbers, but has dtype {array.dtype}")
    try:
        return np.require(array, np.float32 if array.dtype.char == "f" else np.float64, "A")
    except (TypeError, ValueError) as error:
        kind = TypeError if "dict" in str(error) else ValueError
        raise kind(f"{name} has missing values or values that are not numbers: {error}") from error


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """A 2-D array that the core can read, or a CSR matrix. One that is already so is not copied."""
    if type(X) is not np.ndarray or X.ndim != 2 or not X.size:
        X = in_memory(name, X)
        if is_table(X):
            X = table_values(name, X)
        if scipy.sparse.issparse(X):
            return _as_csr(X)
        _refuse_masked(name, X)
        if not isinstance(X, np.ndarray) or X.ndim != 2 or not X.size:
            X = check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
        X = np.asarray(X)
    return X if X.dtype in _READ_IN_PLACE and X.flags.aligned else as_floats(name, X)


def fits_float32(dtype: Any, values: float) -> bool:
    """Whether this many values of a type are worked on in float32, which holds them exactly."""
    narrow = dtype in _READ_IN_PLACE and dtype.itemsize <= 2
    return bool(dtype == np.float32 or (narrow and values >= _LEAST_NARROW_VALUES))


def _as_csr(X: Any) -> Matrix:
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be 2-D with at least one row and column, got shape {X.shape}")
    if X.format in ("csc", "bsr"):
        # SciPy's conversion trusts the indices. The check may rewrite arrays, so it gets a shell.
        type(X)((X.data, X.indices, X.indptr), X.shape).check_format()
    elif X.format == "coo":
        X = type(X)((X.data, X.coords), X.shape)
    X = X.tocsr()
    if len(X.indptr) != X.shape[0] + 1 or len(X.indices) != len(X.data):
        raise ValueError("the sparse matrix X is corrupt: its arrays have the wrong lengths")
    data = as_floats("X", X.data)
    if (
        data is X.data
        and X.indices.dtype == X.indptr.dtype
        and X.indices.dtype in (np.int32, np.int64)
        and all(a.flags.c_contiguous and a.flags.aligned for a in (data, X.indices, X.indptr))
    ):
        return X
    positions = (np.require(array, np.int64, ["C", "A"]) for array in (X.indices, X.indptr))
    return scipy.sparse.csr_array((np.ascontiguousarray(data), *positions), X.shape)


def core_source(X: Matrix) -> Any:
    return X if type(X) is np.ndarray else (X.data, X.indices, X.indptr, X.shape[1])


def _require_rows(name: str, array: Array, rows: int) -> None:
    if len(array) != rows:
        raise ValueError(
            f"X has {rows} rows but {name} has {len(array)}: inconsistent numbers of samples"
        )


def _require_y(y: Any) -> None:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")


def as_targets(y: Any, rows: int) -> Array:
    """Regression targets: a C-ordered float array of one or two dimensions."""
    _require_y(y)
    targets = as_floats("y", y)
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise ValueError(f"y must be a vector or a matrix of targets, got shape {targets.shape}")
    _require_rows("y", targets, rows)
    return np.ascontiguousarray(targets)


def as_labels(y: Any, rows: int) -> Array:
    if type(y) is not np.ndarray:
        _require_y(y)
        y = in_memory("y", y)
        _refuse_masked("y", y)
        if scipy.sparse.issparse(y):
            raise ValueError("y must be a dense vector of labels, but is a sparse matrix")
        listed, y = y, np.asarray(y)
        # NumPy would turn a NaN among strings into the label "nan".
        if y.dtype.kind == "U" and isinstance(listed, list | tuple) and y.ndim == 1:
            y = y if all(isinstance(label, str) for label in listed) else np.array(listed, object)
    if y.ndim == 2 and y.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        y = y.ravel()
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array of labels, got an array of shape {y.shape}")
    _require_rows("y", y, rows)
    labels: Array = y
    return labels


def as_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_floats("sample_weight", sample_weight).astype(np.float64, copy=False)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be a vector, got shape {weights.shape}")
    _require_rows("sample_weight", weights, rows)
    if not (weights.min() >= 0 and weights.max() < math.inf):
        refuse_non_finite("sample_weight", weights)
        raise ValueError(f"Negative values in sample_weight, first at row {np.argmax(weights < 0)}")
    return weights
