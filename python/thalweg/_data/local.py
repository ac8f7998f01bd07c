"""Rows in this process's memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._base.types import EPSILON, Array, Matrix
from .._linalg.qr import Blocks, row_blocks, triangular_factor
from .._linalg.ridge import extended_gradient
from .errors import refuse_non_finite
from .inputs import core_source, fits_float32
from .moments import Moments
from .rows import Curvature, Means, RowLoss

# A sample takes runs of this many rows, a cache line of float32 in each column, if it is larger
# than the cache or the columns are strided, and provided that leaves enough runs to be even.
_RUN, _CACHED_SAMPLE, _LEAST_RUN_SAMPLE = 16, 4096, 256
# Multiples of the golden ratio have no period.
_GOLDEN = 0.6180339887
# A variance below this share of the squared mean has lost four digits, and is measured again.
_CANCELLED = 1e-4
# Rows narrower than a vector are measured this many abreast, if there are enough to repay that.
_ABREAST, _LEAST_ABREAST_ROWS = 16, 30_000


class LocalRows:
    """Rows of weight zero are left out."""

    latency = 4e-5
    random_access = True

    def __init__(
        self,
        X: Matrix,
        y: Array | None,
        weights: Array | None,
        threads: int,
        rounding: Array | float = EPSILON,
        index: Array | None = None,
        checked: _core.Dataset | None = None,
    ) -> None:
        self.X, self.y, self.threads, self.rounding = X, y, threads, rounding
        self.sparse = type(X) is not np.ndarray
        self.float32 = fits_float32(X.dtype, X.size)
        self.columns = X.shape[1]
        self.entries_per_row = len(X.data) / X.shape[0] if self.sparse else self.columns
        self._all = checked or _core.Dataset(core_source(X), y, threads)
        if weights is not None and index is None and not weights.all():
            index = np.flatnonzero(weights).astype(np.uint32)
        self.index = index
        self.count = X.shape[0] if index is None else len(index)
        self.weight = float(self.count)
        self.weights = weights
        self._relative = None
        self._unit = 1.0
        if weights is not None:
            with np.errstate(over="ignore"):
                self.weight = float((weights if index is None else weights[index]).sum())
            if self.weight == 0:
                raise ValueError("sample_weight must contain at least one non-zero number")
            if self.weight == math.inf:
                raise ValueError("the sum of sample_weight overflows; scale the weights down")
            # A mean of one keeps any weights within the range of float32.
            self._unit = self.weight / self.count
            self._relative = weights / self._unit
        self.native = self._selected(self._all)

    def _selected(self, data: _core.Dataset) -> _core.Dataset:
        if self.index is None and self._relative is None:
            return data
        return data.select(self.index, self._relative)

    def in_memory(self) -> "LocalRows":
        return self

    def reduce(
        self, work: Callable[["LocalRows"], Any], combine: Callable[[list[Any]], Any]
    ) -> Any:
        return combine([work(self)])

    def subset(self, positions: Array) -> "LocalRows":
        """The rows at these positions among the present ones. Nothing is copied."""
        part = object.__new__(LocalRows)
        part.__dict__.update(self.__dict__)
        part.index = positions.astype(np.uint32) if self.index is None else self.index[positions]
        part.count = len(positions)
        part.weight = float(part.count if self.weights is None else self.weights[part.index].sum())
        part.native = part._selected(self._all)
        return part

    def sample(self, size: int) -> "LocalRows":
        """About `size` rows in short runs, spread evenly but with no period of their own."""
        if size >= self.count:
            return self
        strided = not self.sparse and self.X.strides[1] != self.X.itemsize
        run = _RUN if (strided or size > _CACHED_SAMPLE) and size >= _LEAST_RUN_SAMPLE else 1
        runs = np.arange(size // run)
        gap = self.count // run / len(runs)
        starts = (runs * gap).astype(np.intp) + (runs * _GOLDEN % 1 * int(gap)).astype(np.intp)
        return self.subset((starts[:, None] * run + np.arange(run)).ravel())

    def for_output(self, output: int) -> "LocalRows":
        assert self.y is not None
        labelled = self.y.dtype.kind != "f"
        y = (self.y == output).view(np.uint8) if labelled else self._targets()[:, output].copy()
        return self.with_targets(y)

    def with_targets(self, y: Array) -> "LocalRows":
        return LocalRows(self.X, y, self.weights, self.threads, self.rounding, self.index)

    def reweighted(self, weights: Array) -> "LocalRows":
        return LocalRows(self.X, self.y, weights, self.threads, self.rounding, checked=self._all)

    def in_row_order(self) -> "LocalRows":
        """The same rows, copied if a row's values lie far apart, so that shuffling stays fast."""
        if self.sparse or self.columns == 1 or abs(self.X.strides[1]) <= 2 * self.X.itemsize:
            return self
        copy = _core.in_row_order(self.X, self.threads)
        return LocalRows(copy, self.y, self.weights, self.threads, self.rounding, self.index)

    @property
    def mapped_from_file(self) -> bool:
        array = self.X
        while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
            array = array.base
        return isinstance(array, np.memmap)

    @property
    def shuffles_well(self) -> bool:
        """Whether dense rows can be read in any order at little cost, as they lie."""
        contiguous = not self.sparse and self.X.strides[1] == self.X.itemsize
        return contiguous and not self.mapped_from_file

    def hashes(self, seed: int) -> Array:
        """A hash of each row of X, whatever its weight."""
        return self._all.row_hashes(seed, self.threads)

    def products(self, weights: Array) -> Array:
        """X times a vector, for each row of X whatever its weight."""
        return _core.row_products(self._all, None, weights, self.threads)

    def moments(self) -> Moments:
        return Moments(self.weight, *self.moment_lines())

    def moment_lines(self) -> Array:
        """The mean, variance and reach of the columns, as one array."""
        if not self.sparse:
            return self._dense_lines(self.X, self.native)
        lines = self.native.entry_moments(self.threads)
        mean, variance, _ = lines
        # Sums of squares lose a small spread around a large mean, and underflow for tiny values.
        doubtful = np.flatnonzero((variance <= _CANCELLED * mean * mean) & (mean != 0))
        if len(doubtful):
            part = _core.Dataset(core_source(self.X[:, doubtful]), None, self.threads)
            lines[:, doubtful] = self._selected(part).moments(self.threads)
        return lines

    def _targets(self) -> Array:
        assert self.y is not None
        return self.y.reshape(len(self.y), -1)

    def target_moments(self, gain: Array | None = None) -> Moments:
        targets = self._targets() if gain is None else self._targets() * gain
        data = self._selected(_core.Dataset(targets, None, self.threads))
        return Moments(self.weight, *self._dense_lines(targets, data))

    def _dense_lines(self, values: Array, data: _core.Dataset) -> Array:
        plain = self.count >= _LEAST_ABREAST_ROWS and self.index is None and self.weights is None
        if not (plain and values.shape[1] < _ABREAST and values.flags.c_contiguous):
            return data.moments(self.threads)
        whole = self.count // _ABREAST
        abreast = _core.Dataset(values[: _ABREAST * whole].reshape(whole, -1), None, 1).moments(
            self.threads
        )
        parts = [
            Moments(whole, *lines) for lines in abreast.reshape(3, _ABREAST, -1).swapaxes(0, 1)
        ]
        if self.count % _ABREAST:
            rest = _core.Dataset(values[_ABREAST * whole :], None, 1).moments(1)
            parts.append(Moments(self.count % _ABREAST, *rest))
        return np.array(Moments.pooled(parts)[1:])

    def largest_targets(self) -> Array:
        largest: Array = np.abs(self.present_targets()).max(axis=0).astype(np.float64)
        return largest

    def present_targets(self) -> Array:
        return self._targets() if self.index is None else self._targets()[self.index]

    def present_weights(self) -> Array | None:
        return (
            self.weights if self.weights is None or self.index is None else self.weights[self.index]
        )

    def target_distribution(self) -> tuple[Array, Array | None]:
        return self.present_targets().astype(np.float64, copy=False), self.present_weights()

    def sums(
        self, loss: RowLoss, model: Array, gradient: bool, curvature: Curvature, per: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Weighted sums of the loss and its derivatives, divided by `per`."""
        factor = self._unit / per
        return _core.sums(self.native, loss, model, gradient, curvature, factor, self.threads)

    def means(self, loss: RowLoss, model: Array, gradient: bool, curvature: Curvature) -> Means:
        return Means(*self.sums(loss, model, gradient, curvature, self.weight))

    def curvature_sums(self, loss: RowLoss, model: Array) -> tuple[Array, Array]:
        """The rows times each output's curvature, and the Hessian of their mean curvature."""
        with_ones = loss._replace(fits_intercept=True)
        _, sums, blocks = _core.sums(
            self.native, with_ones, model, True, Curvature.SHARED, self._unit, self.threads, True
        )
        return sums, blocks[0]

    def correction_sums(
        self, loss: RowLoss, model: Array, anchor: Array | None, step: Array
    ) -> tuple[Array, Array]:
        """See `SlopeCorrection` in the core."""
        return _core.correction_sums(
            self.native, loss, model, anchor, step, self._unit, self.threads
        )

    def intercept_sums(self, loss: RowLoss, model: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian of the intercepts alone."""
        return _core.intercept_sums(self.native, loss, model, self._unit, self.threads)

    def _blocks(self, loss: RowLoss) -> Blocks:
        for block in row_blocks(self.count, self.columns):
            rows = block if self.index is None else self.index[block]
            y = (self._targets()[rows] - loss.target_shift) * loss.target_gain
            yield self.X[rows], y, None if self.weights is None else self.weights[rows]

    def factor(self, loss: RowLoss) -> Array:
        """R of the QR factorisation of √weights·[1, X − centre, scaled y]."""
        return triangular_factor(self._blocks(loss), loss.centre)

    def extended_gradient(self, solution: Array, loss: RowLoss) -> Array:
        return extended_gradient(self._blocks(loss), loss.centre, solution)

    def refuse_non_finite(self) -> None:
        refuse_non_finite("X", self.X)
        if self.y is not None:
            refuse_non_finite("y", self.y)
