"""The values of pandas, polars and Arrow tables, and the precision in which they were stored."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._base.types import EPSILON, Array, Matrix

# The largest relative error of one rounding, by the type's character code. float16 counts as exact,
# like the integers: its rounding is so coarse that discarding it would discard real signal too.
_EPSILONS = {"f": float(np.finfo(np.float32).eps) / 2}


def is_table(value: Any) -> bool:
    return hasattr(type(value), "columns")


def table_values(name: str, table: Any) -> Matrix:
    """An array of numbers, or a SciPy matrix for a sparse table. Other columns are refused."""
    if hasattr(table, "iloc"):
        return _pandas_values(name, table)
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy table; collect it first")
    if not isinstance(frame, nw.DataFrame):
        return np.asarray(table)
    schema = frame.schema
    for label, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            _require_numbers(name, label, dtype, frame[label].to_numpy())
    if set(schema.dtypes()) in ({nw.Float32()}, {nw.Float64()}):
        return frame.to_numpy()
    values = np.empty(frame.shape, order="F")
    for position, column in enumerate(frame.iter_columns()):
        values[:, position] = column.to_numpy()
    return values


def _pandas_values(name: str, frame: Any) -> Matrix:
    dtypes = set(frame.dtypes.to_numpy())
    numeric = all(dtype.kind in "biuf" for dtype in dtypes)
    if not numeric:
        for label, column in frame.items():
            if column.dtype.kind not in "biuf":
                _require_numbers(name, label, column.dtype, column.to_numpy())
        return frame.to_numpy()
    if frame.size and hasattr(frame, "sparse"):
        values = _sparse_values(name, frame, dtypes)
        if values is not None:
            return values
    uniform = len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype)
    return frame.to_numpy(None if uniform else np.float64)


def _sparse_values(name: str, frame: Any, dtypes: set[Any]) -> Matrix | None:
    """None if the entries that are not stored are not zeros."""
    import pandas

    if not all(pandas.isna(dtype.fill_value) or dtype.fill_value == 0 for dtype in dtypes):
        return None
    # pandas 3.0 gives the zeros of a SciPy matrix the fill value NaN, and converts them back.
    # In other releases such entries are missing, and the conversion refuses them.
    try:
        return frame.sparse.to_coo()
    except ValueError:
        for label, column in frame.items():
            if pandas.isna(column.dtype.fill_value) and column.sparse.density < 1:
                raise ValueError(
                    f"column {label!r} of {name} is sparse with the fill value NaN, so it has "
                    f"missing values; if they stand for zeros, pass "
                    f"{name}.fillna(0).astype(pandas.SparseDtype(float, 0))"
                ) from None
    return None


def _require_numbers(name: str, label: Any, dtype: Any, values: Array) -> None:
    message = f"column {label!r} of {name} must hold numbers, but has dtype {dtype}"
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {message}")
    if values.dtype.kind in "mM" or values.ndim != 1:
        raise ValueError(message)
    try:
        values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{message}, with missing values or others: {error}") from error


def column_rounding(X: Any) -> Array | float:
    """The relative rounding of each column's type, or one for all. Exact types count as float64."""
    if type(X) is np.ndarray or not is_table(X):
        return _EPSILONS.get(getattr(getattr(X, "dtype", None), "char", "d"), EPSILON)
    if hasattr(X, "iloc"):
        dtypes = X.dtypes.to_numpy().tolist()
        kinds = {dtype: _pandas_char(dtype) for dtype in set(dtypes)}
        if len(kinds) == 1:
            return _EPSILONS.get(kinds[dtypes[0]], EPSILON)
        chars = [kinds[dtype] for dtype in dtypes]
    else:
        frame = nw.from_native(X, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return EPSILON
        chars = ["f" if dtype == nw.Float32 else "d" for dtype in frame.schema.dtypes()]
    return np.array([_EPSILONS.get(char, EPSILON) for char in chars])


def _pandas_char(dtype: Any) -> str:
    """Nullable, Arrow and sparse types each name their NumPy type in a way of their own."""
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return getattr(plain, "char", "d")
