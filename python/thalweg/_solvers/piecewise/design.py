"""The columns of a problem as one float64 matrix, dense or sparse, and its products."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from ... import _core
from ..._base.machine import has_memory
from ..._base.types import Array
from ..._data.inputs import core_source
from ..._data.rows import add
from ..._linalg.qr import row_blocks
from ..._linalg.sparse_cholesky import SparseCholesky

# Rows that give the typical size of a column.
_SAMPLE = 256
# A sparse product costs about this many times a dense one, for each multiplication.
_SPARSE_COST = 200
# A sparse factorisation is tried up to this side, as its ordering takes a bit for each pair of
# columns, and if the rows' pairs of entries could fill at most this share of the Gram matrix.
_MOST_ORDERED, _FILLED = 50_000, 0.5
# For each such pair: the Gram matrix, a copy of it, and the factor.
_PAIR_BYTES = 50


def spread_evenly(count: int, size: int) -> Array:
    """Up to `size` positions below `count`."""
    size = min(size, count)
    return np.arange(size) * count // size


def disjoint_columns(matrix: Any) -> Array:
    """A mask of sparse columns of which no two share a row, such as the levels of a category."""
    columns = matrix.shape[1]
    counts = np.bincount(matrix.indices, minlength=columns)
    ranks = counts * columns + np.arange(columns)
    if not len(matrix.indices):
        return np.ones(columns, bool)
    starts = matrix.indptr[:-1][np.diff(matrix.indptr) > 0]
    rarest = np.minimum.reduceat(ranks[matrix.indices], starts) % columns
    chosen: Array = np.bincount(rarest, minlength=columns) == counts
    return chosen


class Design:
    def __init__(self, matrix: Any, threads: int) -> None:
        self.matrix, self.threads = matrix, threads
        self.rows, self.columns = matrix.shape
        self.sparse = scipy.sparse.issparse(matrix)
        self._data = _core.Dataset(core_source(matrix), None, threads)

    def scores(self, weights: Array) -> Array:
        return _core.row_products(self._data, None, weights, self.threads)

    def sums(self, slopes: Array) -> Array:
        return _core.column_products(self._data, None, slopes, self.threads)

    def absolute_scores(self, weights: Array) -> Array:
        return np.concatenate([np.asarray(b @ np.abs(weights)) for _, b in self._absolute()])

    def absolute_sums(self, slopes: Array) -> Array:
        sums: Array = add([np.abs(slopes[rows]) @ block for rows, block in self._absolute()])
        return sums

    def _absolute(self) -> Any:
        if self.sparse:
            return [(slice(None), abs(self.matrix))]
        return ((rows, np.abs(self.matrix[rows])) for rows in row_blocks(self.rows, self.columns))

    def gram(self, weights: Array) -> Array:
        """Zᵀ·diag(weights)·Z."""
        if self.sparse and self._sparse_gram_pays:
            gram: Array = self.sparse_gram(weights).toarray()
            return gram
        return _core.weighted_gram(self._data, weights, self.threads)[:-1, :-1].copy()

    def sparse_gram(self, weights: Array) -> Any:
        return self.transposed.matrix @ self.scaled(weights)

    @functools.cached_property
    def sparse_cholesky(self) -> SparseCholesky | None:
        """For the Gram matrix, if that is in large part empty."""
        if not (self.sparse and self.columns <= _MOST_ORDERED):
            return None
        pairs = np.square(np.diff(self.matrix.indptr), dtype=float).sum()
        memory = _PAIR_BYTES * pairs + self.columns**2 / 8
        if pairs > _FILLED * self.columns**2 or not has_memory(memory):
            return None
        # Entries of both signs could cancel, and leave out a place.
        ones = self.matrix.astype(bool)
        return SparseCholesky(ones.T.tocsr() @ ones, self.threads)

    @functools.cached_property
    def _sparse_gram_pays(self) -> bool:
        lengths = np.diff(self.matrix.indptr).astype(np.float64)
        return bool(_SPARSE_COST * np.mean(lengths * lengths) < self.columns**2)

    def scaled(self, factors: Array) -> Any:
        """The matrix with each row multiplied by its factor."""
        if not self.sparse:
            return self.matrix * factors[:, None]
        values = self.matrix.data * np.repeat(factors, np.diff(self.matrix.indptr))
        parts = values, self.matrix.indices, self.matrix.indptr
        return scipy.sparse.csr_array(parts, self.matrix.shape)

    def used_columns(self) -> Array:
        """A mask of those that are not all zeros."""
        if self.sparse:
            return np.bincount(self.matrix.indices, minlength=self.columns) > 0
        used: Array = self.matrix[:_SAMPLE].any(axis=0)
        return used if used.all() else self.matrix.any(axis=0)

    def dense(self) -> Array:
        matrix: Array = self.matrix.toarray() if self.sparse else self.matrix
        return matrix

    def with_columns(self, columns: Array | slice) -> "Design":
        part = self.matrix[:, columns]
        return Design(part if self.sparse else np.ascontiguousarray(part), self.threads)

    @functools.cached_property
    def disjoint(self) -> Array | None:
        return disjoint_columns(self.matrix) if self.sparse else None

    @functools.cached_property
    def transposed(self) -> "Design":
        matrix = self.matrix.T
        return Design(matrix.tocsr() if self.sparse else np.ascontiguousarray(matrix), self.threads)

    @functools.cached_property
    def typical(self) -> Array:
        """The size of each column's non-zero values, which a few wild ones do not change."""
        if self.sparse:
            by_column = self.transposed.matrix
            sizes, counts = np.abs(by_column.data), np.diff(by_column.indptr)
            order = np.lexsort((sizes, np.repeat(np.arange(self.columns), counts)))
            middle = by_column.indptr[:-1] + (counts - 1) // 2
            return np.where(counts > 0, np.append(sizes[order], 0)[middle], 0)
        typical = _median_sizes(self.matrix[spread_evenly(self.rows, _SAMPLE)])
        if self.rows > _SAMPLE and not typical.all():
            typical[typical == 0] = _median_sizes(self.matrix[:, typical == 0])
        return typical


def _median_sizes(matrix: Array) -> Array:
    sizes = np.sort(np.abs(matrix), axis=0)
    middle = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 2
    medians: Array = sizes[middle, np.arange(sizes.shape[1])]
    return medians
