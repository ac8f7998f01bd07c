"""What the estimators ask of a stream."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._frame import Goal, scaling_from, target_scaling
from .._moments import Moments
from .._rows import LocalRows
from .._solvers.descent import Recipe
from .._types import Array

Saved: TypeAlias = dict[str, Any]


class Plan(NamedTuple):
    recipe: Recipe
    # The objective depends on the total weight seen so far.
    goal_at: Callable[[float], Goal]


class Stream(Protocol):
    saved: Saved
    plan: Plan

    def __init__(self, saved: Saved, plan: Plan) -> None: ...

    def learn(self, rows: LocalRows) -> None: ...

    def model(self) -> tuple[Array, Array]:
        """The weights with a row for each output, and the intercepts, in the user's units."""

    def adopt(self, coef: Array, intercept: Array) -> None:
        """Go on from these weights."""


def follow_targets(saved: Saved, rows: LocalRows, goal: Goal) -> tuple[Array, Array]:
    """The shift and size of the targets, over all the chunks that this has been called on."""
    moments = rows.target_moments()
    if goal.loss.robust and rows.count >= 16:
        shift, size = target_scaling(rows, goal)
        moments = moments._replace(mean=shift, variance=size * size)
    if "targets" in saved:
        moments = Moments.pooled([Moments(*saved["targets"]), moments])
    if not np.isfinite(moments[1:]).all():
        rows.refuse_non_finite()
        raise ValueError("y has values too large to square; rescale it")
    saved["targets"] = list(moments)
    return scaling_from(moments, goal)
