"""Rows scaled to one size, which shows the directions that wild cells and heavy rows hide.

Scaling rows changes no dependence among the columns. But dependence is judged by the columns'
norms, and the rounding of one huge row can exceed all that the other rows hold.
"""

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from .._base.types import Array
from .._data.local import LocalRows
from .._data.rows import Rows, add
from .._linalg.qr import row_blocks
from .objective import Objective

# A sample of each block shows the typical size of a column if it holds enough of its non-zeros.
_SAMPLE_ROWS, _LEAST_SAMPLED = 256, 8

_Columns: TypeAlias = Array | slice
_ALL = slice(None)


def typical_sizes(rows: Rows, columns: _Columns = _ALL) -> Array:
    """About the geometric mean of each column's non-zero magnitudes."""
    return _geometric_means(*rows.reduce(functools.partial(_exponent_sums, columns=columns), add))


def has_wild_cells(objective: Objective, ratio: float, among: Array | bool = True) -> bool:
    """Whether a cell of the columns in a mask is more than `ratio` times their typical size."""
    rows, (centre, _, reach) = objective.rows, objective.coordinates[:3]
    columns: _Columns = _ALL
    if rows.sparse:
        # Stored values of one size, as in one-hot blocks, need no look at the columns.
        least, largest = rows.reduce(_stored_range, np.concatenate).T
        if largest.max() <= ratio * least.min():
            return False
    elif reach is not None:
        exponents, counts = rows.reduce(_sampled_exponent_sums, add)
        largest = reach if centre is None else reach + np.abs(centre)
        suspect = largest > ratio * _geometric_means(exponents, counts)
        if not len(columns := np.flatnonzero(suspect | (counts < _LEAST_SAMPLED))):
            return False
    wanted = np.broadcast_to(among, rows.columns)[columns]
    typical = np.where(wanted, typical_sizes(rows, columns), np.inf)
    work = functools.partial(_largest_excess, typical=typical, columns=columns)
    return bool(rows.reduce(work, max) > ratio)


def has_heavy_rows(rows: Rows, ratio: float) -> bool:
    """Whether the mean weight is more than `ratio` times the least."""
    return bool(rows.weight / rows.count > ratio * rows.reduce(_least_weight, min))


def balanced(rows: LocalRows, typical: Array) -> LocalRows:
    """The same rows, with weights under which no cell is above its column's typical size."""
    weights = np.zeros(rows.X.shape[0])
    weights[slice(None) if rows.index is None else rows.index] = _excess(rows, typical) ** -2.0
    return rows.reweighted(weights)


def _geometric_means(exponents: Array, counts: Array) -> Array:
    means: Array = np.exp2(exponents / np.maximum(counts, 1) - 1)
    return means


def _dense_blocks(rows: LocalRows, columns: _Columns) -> Iterator[Array]:
    for block in row_blocks(rows.count, rows.columns):
        values = rows.X[block if rows.index is None else rows.index[block]][:, columns]
        yield values.astype(np.result_type(values, np.float32), copy=False)


def _present(rows: LocalRows) -> Any:
    return rows.X if rows.index is None else rows.X[rows.index]


def _sampled_exponent_sums(rows: LocalRows) -> list[Array]:
    return _exponent_sums(rows.sample(_SAMPLE_ROWS), _ALL)


def _exponent_sums(rows: LocalRows, columns: _Columns) -> list[Array]:
    """With the counts of non-zeros. Of sparse rows, all columns are taken."""
    if rows.sparse:
        X = _present(rows)
        terms = np.frexp(X.data)[1], X.data != 0
        return [np.bincount(X.indices, term, rows.columns) for term in terms]
    parts = [
        [np.frexp(X)[1].sum(axis=0), (X != 0).sum(axis=0)] for X in _dense_blocks(rows, columns)
    ]
    sums: list[Array] = add(parts)
    return sums


def _excess(rows: LocalRows, typical: Array, columns: _Columns = _ALL) -> Array:
    """Each row's largest ratio of a cell to its column's typical size, and at least one."""
    if not rows.sparse:
        parts = [(np.abs(X) / typical).max(axis=1, initial=1) for X in _dense_blocks(rows, columns)]
        return np.concatenate(parts)
    X, excess = _present(rows), np.ones(rows.count)
    filled = np.flatnonzero(np.diff(X.indptr))
    ratios = np.abs(X.data) / typical[X.indices]
    excess[filled] = np.maximum(np.maximum.reduceat(ratios, X.indptr[filled]), 1)
    return excess


def _largest_excess(rows: LocalRows, typical: Array, columns: _Columns) -> float:
    return float(_excess(rows, typical, columns).max())


def _stored_range(rows: LocalRows) -> Array:
    sizes = np.abs(rows.X.data)
    return np.array([[sizes.min(initial=np.inf), sizes.max(initial=0)]])


def _least_weight(rows: LocalRows) -> float:
    weights = rows.present_weights()
    return 1.0 if weights is None else float(weights.min())
