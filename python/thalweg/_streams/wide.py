"""AdaGrad over a stream of wide sparse chunks, at a cost in proportion to their non-zeros.

The core keeps a record for each column. A column's unit is the typical size of its non-zeros, and
the penalty of the steps that did not touch it is applied when it is next read.
"""

import dataclasses
import enum
import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse

from .. import _core
from .._base.machine import require_memory
from .._base.types import Array
from .._data.inputs import as_floats
from .._data.local import LocalRows
from .._data.rows import RowLoss
from .._model.problem import Problem
from .._problem.coordinates import Coordinates
from .._solvers.options import Options
from .._solvers.stochastic.epoch import epoch_seed
from .._solvers.stochastic.schedule import diverged
from . import tails
from .base import GROWTH, SURPRISE, StepState, empty

# Up to this many columns, visiting every weight costs less than gathering those of a chunk.
_NARROW = 4096
# The rate for columns of range one and a loss of curvature one, and a batch that keeps most of the
# gain of single rows.
_RATE, _BATCH = 0.15, 32
# A column's unit is its largest value, up to this many times the root mean square of its non-zeros.
# The largest value of a heavy tail would leave the steps far too short for the other values.
_MOST_UNIT = 1.5
# A far row of a sparse column may rightly ask for a step of many units. AdaGrad would cut it short,
# and all later ones too. So where rows are damped, the rate is this many times larger and gradients
# as many times smaller: short steps stay the same, and the sums mostly follow the columns' counts.
_ALLOWANCE = 10.0
# AdaGrad's first sum of squares, and its growth with the root of the rows fitted beforehand.
_INITIAL_SUM, _HEAD_START_GAIN = 1e-6, 100
# The targets' units change when they have drifted by about a factor of two.
_MOST_DRIFT = 0.7
# Measuring targets takes longer than a small chunk, so up to this many chunks or rows wait for it.
_MOST_WAITING_CHUNKS, _MOST_WAITING_ROWS = 64, 4096
# A record's fields: scratch for the core; the era of its sums; the number of the column's non-zeros
# and the sum of their squares; its unit; the penalty that it has paid; its weights in the user's
# units. Their sums of squared gradients follow.
_STAMP, _ERA, _COUNT, _SQUARES, _UNIT, _APPLIED, _WEIGHTS = range(7)
_CACHE_LINE = 64


def is_wide(rows: LocalRows) -> bool:
    return rows.sparse and rows.columns > _NARROW


def can_follow(options: Options) -> bool:
    return (
        options.solver == "adagrad" and options.scale and options.schedule in ("auto", "constant")
    )


def _new_records(count: int, outputs: int) -> Array:
    """Zeros, with each record at the start of a cache line."""
    size = count * _core.wide_record_width(outputs)
    require_memory(8.0 * size, f"a stream of {count - 1:,} columns")
    memory = np.zeros(size + _CACHE_LINE // 8)
    first = -memory.ctypes.data % _CACHE_LINE // 8
    return memory[first : first + size].reshape(count, -1)


@dataclasses.dataclass
class WideState(StepState):
    KIND: ClassVar[str] = "wide"
    STORED_AS: ClassVar[dict[str, str]] = {"accrued": "owed"}

    # A record for each column, and one for the intercept. Empty until the first chunk.
    records: Array = dataclasses.field(default_factory=empty)
    target_shift: Array = dataclasses.field(default_factory=empty)
    target_size: Array = dataclasses.field(default_factory=empty)
    # The sum of the penalty's strength over all steps.
    accrued: float = 0.0
    # The rows of damped chunks, and the sum of their squared slopes, relative to that of zero
    # weights. Each chunk's are judged by the loss of the one before.
    damped_rows: int = 0
    squared_slopes: float = 0.0
    # How often the targets' units have changed, which starts the sums of squared gradients again.
    era: int = 0
    # The weights are those of standardised targets, as they used to be stored.
    standardised: bool = False
    # The targets and weights of the chunks that `targets` does not include yet, and their rows.
    waiting: list[tuple[Array, Array | None]] = dataclasses.field(default_factory=list)
    waiting_rows: int = 0
    # A target further than this from `target_shift` does not wait.
    usual_distances: Array | None = None

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates.of_targets(self.target_shift, self.target_size)

    def to_dict(self) -> dict[str, Any]:
        end = _WEIGHTS + 2 * len(self.target_size)
        return {**super().to_dict(), "records": self.records[:, _ERA:end]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        state = super().from_dict(stored)
        fields, outputs = state.records, len(state.target_size)
        state.records = records = _new_records(len(fields), outputs)
        end = _WEIGHTS + 2 * outputs
        records[:, end - fields.shape[1] : end] = fields
        if "era" not in stored:
            # Such records begin with the unit. Each column counts as one value of that size.
            records[:, _COUNT], records[:, _SQUARES] = records[:, _UNIT] > 0, records[:, _UNIT] ** 2
            state.standardised = True
        return state


class WideModel(NamedTuple):
    """All that the core needs to work out a weight. See `WideSettings` there."""

    records: Array
    rate: float
    least_sum: float
    l2: Array
    l1: Array | None
    weight_unit: Array
    intercept_shift: Array
    strength: float
    accrued: float


class WidePass(NamedTuple):
    """See the core's struct of this name. With a `seed` of None, the rows go in order."""

    batch: int
    gain: float
    seed: int | None
    era: int
    distances: Array | None
    most_unit: float = _MOST_UNIT
    curvature: float = 0.0
    first_square: float = 0.0
    least_square: float = 0.0
    largest_scores: Array | None = None
    heavy_tail: float = tails.HEAVY_TAIL
    surprise: float = SURPRISE


class _Failure(enum.IntEnum):
    VALUES = 1
    OVERFLOW = 2


class _Scaled(NamedTuple):
    """What follows from the targets' units."""

    target_size: Array
    loss: RowLoss
    # The size of the loss's slope at zero weights.
    slope: float
    # The fields of `WideModel` from `rate` to `intercept_shift`.
    settings: tuple[float, float, Array, Array | None, Array, Array]


class WideStream:
    def __init__(self, problem: Problem, options: Options) -> None:
        self._problem, self._options = problem, options
        self._rate = _RATE / math.sqrt(problem.loss.curvature)
        self._classifies, self._damped = problem.loss.classifies, tails.is_damped(problem.loss)
        self._allowance = _ALLOWANCE if self._damped else 1.0
        self._learner = _core.WideLearner()
        self._cached: _Scaled | None = None

    def problem(self, state: WideState) -> Problem:
        return self._for_targets(self._problem.for_weight(state.weight), state)

    @staticmethod
    def _for_targets(problem: Problem, state: WideState) -> Problem:
        size = state.target_size
        return problem.for_targets(size, size) if problem.follows_targets else problem

    def model(self, state: WideState, columns: Array | None = None) -> tuple[Array, Array]:
        """With `columns`, only their weights are worked out, in that order."""
        coef = _core.wide_weights(self._core_model(state, self._scaled(state)), columns)
        return coef, state.records[-1, _WEIGHTS : _WEIGHTS + len(coef)].copy()

    def adopt(self, state: WideState, coef: Array, intercept: Array) -> WideState:
        return state.starting_from(coef, intercept)

    def learn(self, state: WideState, rows: LocalRows) -> WideState:
        old, state = state, state.after(rows)
        state.chunks += 1
        if not len(state.records):
            self._begin(state, rows)
        if state.standardised:
            weights = state.records[:, _WEIGHTS : _WEIGHTS + self._problem.outputs].T
            _replace_weights(state, *state.coordinates.to_user(self._problem.loss, weights))
        distances = None if self._classifies else self._follow_targets(state, old, rows)
        if state.start is not None:
            _replace_weights(state, *state.start)
            state.records[:, _APPLIED], state.start = state.accrued, None
        if not rows.sparse:
            X = scipy.sparse.csr_array(as_floats("X", rows.X))
            rows = LocalRows(X, rows.y, rows.weights, rows.threads)
        self._step(state, rows, distances)
        return state

    def _begin(self, state: WideState, rows: LocalRows) -> None:
        outputs = self._problem.outputs
        state.target_shift, state.target_size = np.zeros(outputs), np.ones(outputs)
        state.records = _new_records(rows.columns + 1, outputs)

    def _follow_targets(self, state: WideState, old: WideState, rows: LocalRows) -> Array:
        """Note the chunk's targets, and return their largest distances from the middle."""
        y, weights = rows.present_targets(), rows.present_weights()
        state.waiting = [*state.waiting, (y.copy(), None if weights is None else weights.copy())]
        state.waiting_rows += rows.count
        distances: Array = np.maximum.reduce(np.abs(y - state.target_shift), dtype=float)
        if (
            state.usual_distances is None
            or len(state.waiting) >= _MOST_WAITING_CHUNKS
            or state.waiting_rows >= min(_MOST_WAITING_ROWS, (GROWTH - 1) * old.rows)
            or np.count_nonzero(distances <= state.usual_distances) < len(distances)
        ):
            if not np.isfinite(distances).all():
                rows.refuse_non_finite()
            self._measure_targets(state, old)
        return distances

    def _measure_targets(self, state: WideState, old: WideState) -> None:
        """Their units change only when they are far out, since the steps then start again."""
        shift, size = state.follow_targets(_joined(state.waiting), self._problem)
        state.waiting, state.waiting_rows = [], 0
        if not old.chunks:
            state.target_shift, state.target_size = shift, size
            intercepts = self._problem.loss.link.intercept_shift(shift, size)
            state.records[-1, _WEIGHTS : _WEIGHTS + len(size)] = intercepts
        drift = np.abs(np.log(size / state.target_size)) + np.abs(shift - state.target_shift) / size
        if not drift.max() < _MOST_DRIFT:
            state.target_shift, state.target_size, state.era = shift, size, state.era + 1
        assert state.targets is not None
        offset = np.abs(state.targets.mean - state.target_shift)
        state.usual_distances = offset + SURPRISE * state.targets.reach

    def _scaled(self, state: WideState) -> _Scaled:
        cached = self._cached
        if cached is not None and cached.target_size is state.target_size:
            return cached
        problem = self._for_targets(self._problem.for_weight(1), state)
        coordinates, kind = state.coordinates, problem.loss.parameter
        loss = coordinates.row_loss(problem)
        slope = min(1.0, float(loss.parameters.min())) if kind and kind.bounds_slope else 1.0
        least_sum = _INITIAL_SUM * (1 + _HEAD_START_GAIN * math.sqrt(state.head_start)) * slope**2
        l2, l1 = coordinates.penalty(problem, 2)
        total = (problem.penalty.total or 1.0) * self._allowance
        shares = l2[:, 0] / total, None if l1 is None else l1[:, 0] / total
        link, size = problem.loss.link, state.target_size
        units = link.weight_unit(size), link.intercept_shift(state.target_shift, size)
        self._cached = cached = _Scaled(
            size, loss, slope, (self._rate * self._allowance, least_sum, *shares, *units)
        )
        return cached

    def _core_model(self, state: WideState, scaled: _Scaled) -> WideModel:
        strength = self._problem.for_weight(state.weight).penalty.total
        return WideModel(state.records, *scaled.settings, strength, state.accrued)

    def _pass(
        self, state: WideState, rows: LocalRows, scaled: _Scaled, distances: Array | None
    ) -> WidePass:
        options = self._options
        batch = min(options.batch_size or _BATCH, rows.count)
        gain = 1 / (batch * state.mean_weight(rows) * self._allowance)
        seed = epoch_seed(state.seed, state.chunks) if options.shuffle else None
        exponential = self._problem.loss.link.exponential
        steps = batch, gain, seed, state.era, None if exponential else distances
        if self._damped:
            sums = _least_sums(state, rows, batch, scaled.slope)
            return WidePass(*steps, _MOST_UNIT, scaled.slope, *sums)
        if exponential:
            # One long step on a far value would overflow exp, so the unit is the largest value,
            # which never exceeds this many root mean squares.
            assert state.targets is not None
            limits = tails.largest_scores(state.targets, state.target_size)
            return WidePass(*steps, math.sqrt(state.rows), largest_scores=limits)
        return WidePass(*steps)

    def _step(self, state: WideState, rows: LocalRows, distances: Array | None) -> None:
        """The records are shared with the old state, so the core changes them only on success."""
        scaled = self._scaled(state)
        model, steps = self._core_model(state, scaled), self._pass(state, rows, scaled, distances)
        state.accrued += -(-rows.count // steps.batch) * model.strength
        failure, state.loss = self._learner.learn(rows.native, scaled.loss, model, steps)
        if failure:
            rows.refuse_non_finite()
            if failure == _Failure.VALUES:
                raise ValueError(f"X has values beyond {_core.SAFE_VALUE:g}; rescale it")
            raise diverged(self._rate, True)


def _least_sums(state: WideState, rows: LocalRows, batch: int, slope: float) -> tuple[float, float]:
    """Count a damped chunk. Returns a column's first sum of squares, and the growth per non-zero.

    The first is that of one row at zero weights. With less, a row's new columns would take all of
    its damped step, and leave none for those that other rows share.
    """
    share = min(2 * (state.loss or 0) / slope**2, 1)
    state.damped_rows += rows.count
    state.squared_slopes += rows.count * max(share, tails.LEAST_SQUARED_SLOPE)
    first = state.count_gains(rows, batch) / state.damped_rows * slope**2
    return first, first * state.squared_slopes / state.damped_rows / _MOST_UNIT**2


def _replace_weights(state: WideState, coef: Array, intercept: Array) -> None:
    """In a copy of the records, which the old state does not share."""
    records = _new_records(len(state.records), len(coef))
    records[...] = state.records
    records[:, _WEIGHTS : _WEIGHTS + len(coef)] = np.vstack([coef.T, intercept])
    state.records, state.standardised = records, False


def _joined(chunks: list[tuple[Array, Array | None]]) -> LocalRows:
    """Rows that have these targets and weights."""
    y, weights = np.concatenate([targets for targets, _ in chunks]), None
    if any(given is not None for _, given in chunks):
        weights = np.concatenate([np.ones(len(t)) if w is None else w for t, w in chunks])
    return LocalRows(y, y, weights, 1)
