"""What the estimators ask of a stream, and what every stream's state has."""

import dataclasses
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from .._base.types import Array
from .._data.local import LocalRows
from .._data.moments import Moments
from .._model.problem import Problem
from .._problem.target_scale import scaling_from, target_scaling
from .._solvers.options import Options
from .tails import is_damped

# Statistics are brought up to date when the stream has grown by this factor.
GROWTH = 1.1
# A value this many times further out than any before it calls for that at once.
SURPRISE = 4.0
# A median of fewer rows says little, so their plain moments are used.
_LEAST_ROBUST_ROWS = 16


def empty() -> Array:
    return np.zeros(0)


@dataclasses.dataclass
class State:
    """The fields' names are the stored keys, except for those in `STORED_AS`."""

    KIND: ClassVar[str]
    STORED_AS: ClassVar[dict[str, str]] = {}
    # Fields that are named tuples, and are stored as lists.
    TUPLES: ClassVar[dict[str, Any]] = {}
    # Fields that are named tuples, and whose own fields are stored as keys.
    FLATTENED: ClassVar[dict[str, Any]] = {}

    rows: int = 0
    weight: float = 0.0
    # The mean loss of the last chunk, if the stream measures it. Damped rows count for less.
    loss: float | None = None

    def copy(self) -> Self:
        """Shares the arrays. `copy.copy` would take a tenth of a small chunk's time."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        return other

    def after(self, rows: LocalRows) -> Self:
        """A copy that has counted these rows."""
        other = self.copy()
        other.rows += rows.count
        other.weight += rows.weight
        return other

    def to_dict(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"kind": self.KIND}
        for name, value in self.__dict__.items():
            if value is None:
                continue
            if name in self.FLATTENED:
                stored.update(value._asdict())
            else:
                stored[self.STORED_AS.get(name, name)] = (
                    list(value) if name in self.TUPLES else value
                )
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        values = {}
        for name in (field.name for field in dataclasses.fields(cls)):
            group = cls.FLATTENED.get(name)
            if group is not None and group._fields[0] in stored:
                values[name] = group(*(stored[key] for key in group._fields))
            elif (value := stored.get(cls.STORED_AS.get(name, name))) is not None:
                values[name] = cls.TUPLES[name](*value) if name in cls.TUPLES else value
        return cls(**values)


@dataclasses.dataclass
class StepState(State):
    """The state of a stream that takes mini-batch steps."""

    TUPLES: ClassVar[dict[str, Any]] = {"targets": Moments}

    seed: int = 0
    chunks: int = 0
    # Rows fitted before the stream began. Steps are as short as if those had been streamed.
    head_start: int = 0
    targets: Moments | None = None
    # Weights and intercepts in the user's units, to go on from at the next chunk.
    start: list[Array] | None = None
    # The sum over damped chunks' rows of the squared factor on each one's gradient.
    squared_gains: float = 0.0

    def mean_weight(self, rows: LocalRows) -> float:
        """The stream's mean sample weight, relative to the chunk's."""
        return self.weight / self.rows * rows.count / rows.weight

    def count_gains(self, rows: LocalRows, batch: int) -> float:
        """Add these rows to `squared_gains`, and return it."""
        self.squared_gains += rows.count / batch**2
        return self.squared_gains

    def follow_targets(self, rows: LocalRows, problem: Problem) -> tuple[Array, Array]:
        """The shift and size of the targets, over all the chunks that this has been called on."""
        moments = rows.target_moments()
        if problem.loss.robust and rows.count >= _LEAST_ROBUST_ROWS:
            shift, size = target_scaling(rows, problem)
            if is_damped(problem.loss) and problem.parameter is not None:
                # Targets within the loss's threshold are not outliers, however far out they lie.
                size = np.maximum(size, np.minimum(np.sqrt(moments.variance), problem.parameter))
            # The size of constant targets is only a stand-in, in no units.
            moments = moments._replace(mean=shift, variance=size * size * (moments.reach > 0))
        if self.targets is not None:
            moments = Moments.pooled([self.targets, moments])
        if not np.isfinite(moments[1:]).all():
            rows.refuse_non_finite()
            raise ValueError("y has values too large to square; rescale it")
        self.targets = moments
        return scaling_from(moments, problem)

    def starting_from(self, coef: Array, intercept: Array) -> Self:
        other = self.copy()
        other.start = [coef.copy(), intercept.copy()]
        return other


class Stream(Protocol):
    def __init__(self, problem: Problem, options: Options) -> None: ...

    def learn(self, state: Any, rows: LocalRows) -> State:
        """The state after these rows. If this raises, `state` is as it was."""

    def problem(self, state: Any) -> Problem:
        """The objective of the rows seen so far."""

    def model(self, state: Any) -> tuple[Array, Array]:
        """The weights with a row for each output, and the intercepts, in the user's units."""

    def adopt(self, state: Any, coef: Array, intercept: Array) -> State:
        """A state that goes on from these weights."""
