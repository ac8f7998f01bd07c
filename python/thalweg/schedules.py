"""Learning-rate schedules: functions of the time that has passed, starting from zero.

As the `lr` of an optimizer, a schedule counts steps. As the `schedule` of an estimator it counts
epochs and multiplies the step, so leave its `lr` at 1 there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ._base import checks

__all__ = ["Constant", "Cosine", "InverseScaling", "Plateau", "Step", "Warmup"]


@dataclass
class Constant:
    """Always `lr`."""

    lr: float = 1.0

    def __post_init__(self) -> None:
        checks.number("lr", self.lr)

    def __call__(self, time: float) -> float:
        return self.lr


@dataclass
class InverseScaling(Constant):
    """`lr / (1 + time) ** power`."""

    power: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("power", self.power)

    def __call__(self, time: float) -> float:
        return self.lr * math.pow(1 + time, -self.power)


@dataclass
class Step(Constant):
    """`lr * factor ** (time // every)`."""

    every: float = 10
    factor: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("every", self.every)
        checks.number("factor", self.factor, 0, 1, "(]")

    def __call__(self, time: float) -> float:
        return self.lr * math.pow(self.factor, time // self.every)


@dataclass
class Cosine(Constant):
    """Half a cosine wave from `lr` down to `final`, which is reached after `length` and kept."""

    length: float = field(kw_only=True)
    final: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("length", self.length)
        checks.number("final", self.final)

    def __call__(self, time: float) -> float:
        wave = (1 + math.cos(math.pi * min(time / self.length, 1))) / 2
        return self.final + (self.lr - self.final) * wave


@dataclass
class Plateau(Constant):
    """Multiplies `lr` by `factor` after `patience` reports with no relative gain of `threshold`.

    Call `report` with the objective now and then. An estimator does so after each epoch.
    """

    factor: float = 0.5
    patience: int = 2
    threshold: float = 1e-4
    best: float = field(default=math.inf, init=False, repr=False)
    waited: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("factor", self.factor, 0, 1, "()")
        checks.count("patience", self.patience)
        checks.number("threshold", self.threshold)

    def report(self, objective: float) -> None:
        if objective + self.threshold * abs(objective) < self.best:
            self.best, self.waited = objective, 0
            return
        self.waited += 1
        if self.waited >= self.patience:
            self.lr *= self.factor
            self.waited = 0


@dataclass
class Warmup:
    """Rises in a line for `length`, and then runs `schedule`, which may be a number, from time 0.

    The line goes from `start` times the schedule's first value up to that value.

    >>> [Warmup(Step(1.0, every=1), length=2)(time) for time in range(5)]
    [0.0, 0.5, 1.0, 0.5, 0.25]
    """

    schedule: Callable[[float], float] | float
    length: float
    start: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.schedule):
            checks.number("schedule", self.schedule)
        checks.number("length", self.length)
        checks.number("start", self.start, 0, 1, "[]")

    def __call__(self, time: float) -> float:
        later = max(time - self.length, 0)
        lr = self.schedule(later) if callable(self.schedule) else self.schedule
        if time >= self.length:
            return lr
        return lr * (self.start + (1 - self.start) * time / self.length)

    @property
    def report(self) -> Callable[[float], None]:
        """That of the wrapped schedule, if it follows the objective as `Plateau` does."""
        report: Callable[[float], None] = self.schedule.report  # type: ignore[union-attr]
        return report
