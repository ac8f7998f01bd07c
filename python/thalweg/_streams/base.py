"""What the estimators ask of a stream."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._frame import Goal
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

    def __init__(self, saved: Saved, plan: Plan) -> None: ...

    def learn(self, rows: LocalRows) -> None: ...

    def model(self) -> tuple[Array, Array]:
        """The weights with a row for each output, and the intercepts, in the user's units."""

    def adopt(self, coef: Array, intercept: Array) -> None:
        """Go on from these weights."""
