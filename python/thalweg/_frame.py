"""The coordinates that solvers work in: centred columns, and targets of size one.

Only the coordinates change. The objective and its minimum are those of the user's units.
"""

import math
from typing import NamedTuple

import numpy as np

from ._loss_table import Loss
from ._moments import Moments
from ._rows import LocalRows, Rows, Task
from ._types import Array

# Squares of columns outside these ranges would overflow or vanish.
_DOUBLE_RANGE = 1e140
_SINGLE_RANGE = 1e10


class Goal(NamedTuple):
    """The user's objective: unit · (mean loss + l2/2 ‖w‖² + l1 ‖w‖₁), summed over outputs."""

    loss: Loss
    parameter: float
    outputs: int
    l2: float
    l1: float
    unit: float
    fits_intercept: bool


class Frame(NamedTuple):
    centre: Array | None
    # The mean square of each column around the centre, and the largest distance, if measured.
    spread: Array | None
    reach: Array | None
    target_shift: Array
    target_size: Array
    # Whether float32 data may be worked on in float32.
    single: bool
    # The columns' means, if they were measured and not taken off.
    offset: Array | None = None

    def task(self, goal: Goal) -> Task:
        gain = 1 / self.target_size
        parameters = (
            goal.parameter * gain
            if goal.loss.name == "huber"
            else np.full(len(gain), goal.parameter)
        )
        return Task(
            goal.loss.name, parameters, self.centre, self.target_shift, gain, goal.fits_intercept
        )

    def strengths(self, goal: Goal, side: int) -> tuple[Array, Array | None]:
        """The L2 and L1 strength on each entry of a model in these coordinates."""
        power = 0 if goal.loss.name == "poisson" else 1

        def on_weights(strength: float, order: int) -> Array:
            array = np.empty((goal.outputs, side))
            array[:] = (
                (strength * self.target_size ** (order * power - goal.loss.degree))[:, None]
                if strength
                else 0
            )
            array[:, -1] = 0
            return array

        return on_weights(goal.l2, 2), on_weights(goal.l1, 1) if goal.l1 else None

    def weight_size(self, loss: Loss) -> Array:
        """What one unit of a weight is in the user's units."""
        return np.ones(len(self.target_size)) if loss.name == "poisson" else self.target_size

    def _intercept_shift(self, loss: Loss) -> Array:
        return np.log(self.target_size) if loss.name == "poisson" else self.target_shift

    def to_user(self, loss: Loss, model: Array) -> tuple[Array, Array]:
        size = self.weight_size(loss)
        coef = model[:, :-1] * size[:, None]
        intercept = model[:, -1] * size + self._intercept_shift(loss)
        if self.centre is not None:
            intercept -= np.einsum("ij,j->i", coef, self.centre)
        return coef, intercept

    def from_user(self, loss: Loss, coef: Array, intercept: Array) -> Array:
        intercept = intercept - self._intercept_shift(loss)
        if self.centre is not None:
            intercept += np.einsum("ij,j->i", coef, self.centre)
        model: Array = np.column_stack([coef, intercept]) / self.weight_size(loss)[:, None]
        return np.ascontiguousarray(model)


def plain_frame(rows: Rows, goal: Goal) -> Frame:
    """The user's own coordinates, found without reading the data."""
    return Frame(None, None, None, np.zeros(goal.outputs), np.ones(goal.outputs), rows.float32)


def measured_frame(rows: Rows, goal: Goal, scale: bool, keep_sparse: bool) -> Frame:
    """Measure the columns. Without `scale`, the coordinates stay the user's."""
    frame = plain_frame(rows, goal)
    frame = with_columns(frame, rows, goal, rows.moments(), scale, keep_sparse)
    if scale and not goal.loss.classifies:
        shift, size = target_scaling(rows, goal)
        frame = frame._replace(target_shift=shift, target_size=size)
    return frame


def with_columns(
    frame: Frame, rows: Rows, goal: Goal, moments: Moments, scale: bool, keep_sparse: bool
) -> Frame:
    _, mean, spread, reach = moments
    centre, centred = None, scale and goal.fits_intercept and not (rows.sparse and keep_sparse)
    if scale and goal.fits_intercept:
        centre = mean
        if rows.sparse and keep_sparse:
            # A step must visit each centred column, which costs little if most rows have it anyway.
            centre = np.where(mean * mean > spread, mean, 0)
        elif rows.float32:
            centre = mean.astype(np.float32).astype(np.float64)
    if centre is not mean:
        offset = mean if centre is None else mean - centre
        spread, reach = spread + offset * offset, reach + np.abs(offset)
    if centre is not None and rows.sparse and not centre.any():
        centre = None

    largest = reach.max()
    if not (largest < _DOUBLE_RANGE and math.isfinite(spread.sum())):
        rows.refuse_non_finite()
        raise ValueError(
            f"column {np.argmax(~(reach < _DOUBLE_RANGE))} of X has values too large to square "
            f"(the limit is {_DOUBLE_RANGE:g}); rescale it"
        )
    smallest = reach.min(where=reach > 0, initial=1.0)
    if smallest < 1 / _DOUBLE_RANGE and goal.l2 < 1e-100:
        raise ValueError(
            f"column {np.argmax(reach == smallest)} of X varies by too little to square "
            f"(the limit is {1 / _DOUBLE_RANGE:g}); rescale it"
        )
    single = rows.float32 and smallest > 1 / _SINGLE_RANGE and largest < _SINGLE_RANGE
    return frame._replace(
        centre=centre,
        spread=spread,
        reach=reach,
        single=bool(single),
        offset=None if centred else mean if centre is None else mean - centre,
    )


def target_scaling(rows: Rows, goal: Goal) -> tuple[Array, Array]:
    moments = rows.target_moments()
    gain: Array = np.ones(goal.outputs)
    magnitude = np.abs(moments.mean) + moments.reach
    if not all(
        1 / _DOUBLE_RANGE < size < _DOUBLE_RANGE or size == 0 for size in magnitude.tolist()
    ):
        largest = rows.largest_targets()
        if not np.isfinite(largest).all():
            rows.refuse_non_finite()
        gain = np.ldexp(1.0, -np.frexp(largest)[1].clip(-1000, 1000))
        moments = rows.target_moments(gain)
    shift, size = scaling_from(moments, goal)
    shift, size = shift / gain, size / gain
    if goal.loss.robust and isinstance(rows, LocalRows):
        targets = rows.sample(4096).present_targets().astype(np.float64)
        if goal.fits_intercept:
            shift = np.quantile(
                targets, goal.parameter if goal.loss.name == "quantile" else 0.5, axis=0
            )
        # The median distance alone is zero when most targets are equal.
        typical = 1.5 * np.median(np.abs(targets - shift), axis=0)
        size = np.where(typical > 1e-12 * size, typical, size)
    return shift, size


def scaling_from(moments: Moments, goal: Goal) -> tuple[Array, Array]:
    """The shift and size of targets that have these moments."""
    _, mean, variance, _ = moments
    zeros = np.zeros(len(mean))
    if goal.loss.name == "poisson":
        # Only an intercept can take up a factor in the mean.
        shift, size = zeros, mean if goal.fits_intercept else zeros
    elif goal.fits_intercept:
        shift, size = mean, np.sqrt(variance)
    else:
        shift, size = zeros, np.sqrt(variance + mean * mean)
    return shift, np.where(size > 0, size, 1.0)
