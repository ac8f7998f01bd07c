"""The function that the solvers minimise: a goal, on some rows, in a frame's coordinates."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np

from . import _core
from ._frame import Frame, Goal
from ._rows import Curvature, Rows
from ._types import Array

_NONE: Array = np.zeros(0, np.intp)


class Point(NamedTuple):
    """A model has a row of weights for each output, with the intercept last."""

    model: Array
    value: float
    parts: Array  # the value by output
    gradient: Array  # without the L1 term; empty unless asked for
    hessian: Array  # blocks, without the penalty; empty unless asked for


class Objective:
    def __init__(self, rows: Rows, goal: Goal, frame: Frame) -> None:
        self.rows, self.goal, self.frame = rows, goal, frame
        self.loss, self.threads = goal.loss, rows.threads
        self.task = frame.task(goal)
        self.single = frame.single
        self.shape = (goal.outputs, rows.columns + 1)
        self._units = goal.unit * frame.target_size**goal.loss.degree
        self.l2, self.l1 = frame.strengths(goal, self.shape[1])
        # Centring a sparse constant column leaves rounding in its gradient, which is really zero.
        self.frozen = _NONE
        if rows.sparse and frame.centre is not None:
            self.frozen = np.flatnonzero((frame.reach == 0) & (frame.centre != 0))
        # By output, as a column.
        self.curvature = np.full((goal.outputs, 1), goal.loss.curvature)
        if goal.loss.name == "huber":
            self.curvature = np.minimum(self.task.parameters, 1)[:, None]
        if self.single:
            extremes = (
                self.l2[:, 0].max(),
                self.l2[:, 0].max() / self.curvature.min(),
                1 / self.curvature.min(),
            )
            self.single = bool(max(extremes) < 1e10)

    def on(self, rows: Rows) -> Self:
        other = copy.copy(self)
        other.rows = rows
        return other

    def dot(self, a: Array, b: Array) -> float:
        return _core.add_and_dot(a, 0.0, None, b, self.threads)

    def spread(self) -> Array:
        """The mean square of each column, and of the intercept's."""
        assert self.frame.spread is not None
        spread = np.empty(self.shape[1])
        spread[:-1], spread[-1] = self.frame.spread, 1
        return spread

    def penalty(self, model: Array, pull: Array | None = None) -> Array:
        """By output. `pull` is the L2 term's gradient, if that is at hand."""
        parts = 0.5 * self._dots(self.l2 * model if pull is None else pull, model)
        return parts if self.l1 is None else parts + self._dots(self.l1, np.abs(model))

    def _dots(self, a: Array, b: Array) -> Array:
        return np.array([self.dot(a, b)]) if len(a) == 1 else np.einsum("ij,ij->i", a, b)

    def at(
        self, model: Array, gradient: bool = True, curvature: Curvature = Curvature.NONE
    ) -> Point:
        means = self.rows.means(self.task, model, gradient, curvature, self.single)
        pull = self.l2 * model
        parts = means.loss + self.penalty(model, pull)
        if gradient:
            if self.frozen.size:
                means.gradient[:, self.frozen] = 0
            np.add(means.gradient, pull, out=means.gradient)
        value = sum(parts.tolist())
        return Point(model, math.inf if math.isnan(value) else value, parts, *means[1:])

    def least_slope(self, point: Point) -> Array:
        """The subgradient of least size."""
        if self.l1 is None:
            return point.gradient
        inward = point.gradient.clip(-self.l1, self.l1)
        slope: Array = point.gradient + np.where(
            point.model == 0, -inward, np.copysign(self.l1, point.model)
        )
        return slope

    def in_user_units(self, parts: Array) -> float:
        return float(parts @ self._units)

    def mean_loss_on(self, rows: Rows, model: Array) -> tuple[float, float]:
        """The mean loss without penalty: in the frame's units, and in the user's."""
        loss = rows.means(self.task, model, False, Curvature.NONE, self.single).loss
        return float(loss.sum()), self.in_user_units(loss) / self.goal.unit

    def to_user(self, model: Array) -> tuple[Array, Array]:
        return self.frame.to_user(self.loss, model)
