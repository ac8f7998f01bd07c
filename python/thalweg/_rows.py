"""The training rows, as the solvers see them: something that can be summed over."""

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _core
from ._inputs import core_source, refuse_non_finite
from ._moments import Moments
from ._orthogonal import Blocks, row_blocks, triangular_factor
from ._types import Array, Matrix


class Curvature(enum.IntEnum):
    NONE = 0
    SHARED = 1  # one block for all outputs
    SEPARATE = 2  # a block for each output
    PAIRS = 3  # softmax: a block for each pair of classes


class Task(NamedTuple):
    """score = w·(x − centre) + b, compared by `loss` with (y − target_shift)·target_gain."""

    loss: str
    parameters: Array
    centre: Array | None
    target_shift: Array
    target_gain: Array
    fits_intercept: bool


class Means(NamedTuple):
    """Weighted means over the rows. What was not asked for is empty."""

    loss: Array
    gradient: Array
    hessian: Array


class Rows(Protocol):
    count: int
    columns: int
    threads: int
    weight: float
    entries_per_row: float
    sparse: bool
    float32: bool
    # Seconds that a pass costs before it has read a row.
    latency: float

    def moments(self) -> Moments: ...
    def target_moments(self, gain: Array | None = None) -> Moments: ...
    def largest_targets(self) -> Array: ...
    def means(
        self, task: Task, model: Array, gradient: bool, curvature: Curvature, single: bool
    ) -> Means: ...
    def factor(self, task: Task) -> Array: ...
    def refuse_non_finite(self) -> None: ...
    def average(self, work: Callable[["LocalRows"], Any]) -> Any:
        """The weighted mean, over the blocks of rows, of each value that `work` returns."""


class LocalRows:
    """Rows in this process's memory. Those of weight zero are left out."""

    latency = 4e-5

    def __init__(
        self,
        X: Matrix,
        y: Array | None,
        weights: Array | None,
        threads: int,
        index: Array | None = None,
        checked: _core.Dataset | None = None,
    ) -> None:
        self.X, self.y, self.threads = X, y, threads
        self.sparse = type(X) is not np.ndarray
        self.float32 = X.dtype == np.float32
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
        run = 16 if (strided or size > 4096) and size >= 256 else 1
        runs = np.arange(size // run)
        gap = self.count // run / len(runs)
        starts = (runs * gap).astype(np.intp) + (runs * 0.6180339887 % 1 * int(gap)).astype(np.intp)
        return self.subset((starts[:, None] * run + np.arange(run)).ravel())

    def reweighted(self, weights: Array) -> "LocalRows":
        return LocalRows(self.X, self.y, weights, self.threads, checked=self._all)

    def in_row_order(self) -> "LocalRows":
        """The same rows, copied if a row's values lie far apart, so that shuffling stays fast."""
        if self.sparse or self.columns == 1 or abs(self.X.strides[1]) <= 2 * self.X.itemsize:
            return self
        copy = _core.in_row_order(self.X, self.threads)
        return LocalRows(copy, self.y, self.weights, self.threads, self.index)

    def hashes(self, seed: int) -> Array:
        """A hash of each row of X, whatever its weight."""
        return self._all.row_hashes(seed, self.threads)

    def moments(self) -> Moments:
        return Moments(self.weight, *self.moment_lines())

    def moment_lines(self) -> Array:
        """The mean, variance and reach of the columns, as one array."""
        if not self.sparse:
            return self._dense_lines(self.X, self.native)
        lines = self.native.entry_sums(self.threads)
        mean, variance, reach = lines
        square = variance / (self.weight / self._unit)
        mean /= self.weight / self._unit
        np.subtract(square, mean * mean, out=variance)
        np.sqrt(square, out=reach)
        # Sums of squares lose a small spread around a large mean, and underflow for tiny values.
        doubtful = np.flatnonzero((variance <= 1e-4 * square) & (mean != 0))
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
        plain = self.count >= 30_000 and self.index is None and self.weights is None
        if not (plain and values.shape[1] < 16 and values.flags.c_contiguous):
            return data.moments(self.threads)
        # Narrow rows would leave most lanes idle, so they are measured sixteen abreast.
        whole = self.count // 16
        abreast = _core.Dataset(values[: 16 * whole].reshape(whole, -1), None, 1).moments(
            self.threads
        )
        parts = [Moments(whole, *lines) for lines in abreast.reshape(3, 16, -1).swapaxes(0, 1)]
        if self.count % 16:
            rest = _core.Dataset(values[16 * whole :], None, 1).moments(1)
            parts.append(Moments(self.count % 16, *rest))
        return np.array(Moments.pooled(parts)[1:])

    def largest_targets(self) -> Array:
        largest: Array = np.abs(self.present_targets()).max(axis=0).astype(np.float64)
        return largest

    def present_targets(self) -> Array:
        return self._targets() if self.index is None else self._targets()[self.index]

    def sums(
        self,
        task: Task,
        model: Array,
        gradient: bool,
        curvature: Curvature,
        single: bool,
        per: float = 1.0,
    ) -> tuple[Array, Array, Array]:
        """Weighted sums of the loss and its derivatives, divided by `per`."""
        return _core.sums(
            self.native, task, model, gradient, curvature, single, self._unit / per, self.threads
        )

    def means(
        self, task: Task, model: Array, gradient: bool, curvature: Curvature, single: bool
    ) -> Means:
        return Means(*self.sums(task, model, gradient, curvature, single, self.weight))

    def average(self, work: Callable[["LocalRows"], Any]) -> Any:
        return work(self)

    def blocks(self, task: Task) -> Blocks:
        for block in row_blocks(self.count, self.columns):
            rows = block if self.index is None else self.index[block]
            y = (self._targets()[rows] - task.target_shift) * task.target_gain
            yield self.X[rows], y, None if self.weights is None else self.weights[rows]

    def factor(self, task: Task) -> Array:
        """R of the orthogonal factorisation of √weights·[1, X − centre, scaled y]."""
        return triangular_factor(self.blocks(task), task.centre)

    def refuse_non_finite(self) -> None:
        refuse_non_finite("X", self.X)
        if self.y is not None:
            refuse_non_finite("y", self.y)
