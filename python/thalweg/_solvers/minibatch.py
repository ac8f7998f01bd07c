"""The mini-batch fit: schedules, stopping, backing off and keeping the best weights."""

import copy
import functools
import math
from typing import Any

import numpy as np

from .. import _checks, schedules
from .._objective import Objective, Point
from .._rows import LocalRows
from .._types import Array
from .descent import Descent, Recipe, automatic_batch, mapped_from_file
from .monitor import Monitor, Outcome
from .step_size import first_guess, piloted_rate

SCHEDULES = ("auto", "constant", "invscaling", "step", "cosine", "plateau")

# A run has diverged when its objective is this many times the starting one.
_RUNAWAY = 1e6
_ENDED_LOST = 100.0


def schedule_of(setting: Any, epochs: int) -> Any:
    """A function from epochs passed to a factor on the learning rate."""
    if callable(setting):
        return copy.deepcopy(setting) if hasattr(setting, "report") else setting
    if setting == "cosine":
        return schedules.Cosine(length=epochs)
    kinds = {
        "invscaling": schedules.InverseScaling,
        "step": schedules.Step,
        "plateau": schedules.Plateau,
    }
    return kinds.get(setting, schedules.Constant)()


def diverged(rate: float, scaled: bool) -> ValueError:
    advice = "" if scaled else ", or let scale=True even out the columns"
    return ValueError(
        f"training diverged with the learning rate lr={rate:g}. Lower it, or name the solver "
        f"to have the step chosen from the data{advice}"
    )


def fit_minibatch(
    objective: Objective,
    start: Array,
    recipe: Recipe,
    tol: float | None,
    patience: int,
    monitor: Monitor,
) -> Outcome:
    fit = _Fit(objective, start, recipe, tol, monitor)
    if recipe.schedule == "auto" and tol is not None and fit.descent.automatic:
        converged = fit.run_cycles()
    else:
        converged = fit.run_schedule(patience)
    complaint = "" if converged or tol is None else fit.complaint or monitor.out_of_time()
    return Outcome(fit.result(), recipe.name, converged, complaint)


class _Fit:
    def __init__(
        self,
        objective: Objective,
        start: Array,
        recipe: Recipe,
        tol: float | None,
        monitor: Monitor,
    ) -> None:
        rows = objective.rows
        assert isinstance(rows, LocalRows)
        batch = rows.count if recipe.solver == "gd" else recipe.batch_size or automatic_batch(rows)
        batch = min(batch, rows.count)
        if recipe.shuffle and batch < rows.count and not mapped_from_file(rows.X):
            rows = rows.in_row_order()
        self.rows, self.objective, self.start = rows, objective.on(rows), start
        self.tol, self.monitor, self.complaint = tol, monitor, ""
        self.glimpse = self.objective.on(
            rows.sample(int(min(max(2**15 / (rows.entries_per_row + 1), 32), 1024)))
        )
        self.rough_start_value = self.glimpse.at(np.zeros_like(start), gradient=False).value
        # Scaled targets have size one, so a sample that sees far less has missed the rare ones.
        expected = 0.5 * float(objective.curvature.sum())
        blind = (
            recipe.scale
            and not objective.loss.classifies
            and self.rough_start_value < 0.01 * expected
        )
        if blind:
            self.rough_start_value = expected
        gradient_size = math.sqrt(
            max(self.rough_start_value / len(start), 1e-12) * objective.curvature.max()
        )
        if not math.isfinite(gradient_size):
            self._refuse_data()
        self.descent = Descent(self.objective, recipe, batch, gradient_size)
        if self.descent.automatic:
            each = self.rough_start_value / len(start)
            self.descent.rate = (
                first_guess(self.descent, each) if blind else piloted_rate(self.descent, rows, each)
            )
        elif not callable(self.descent.optimizer.lr):
            self.descent.rate = self.descent.optimizer.lr
        self.descent.restart(start)
        self.best = None if tol is None else self.first

    @functools.cached_property
    def first(self) -> Point:
        point = self.objective.at(self.start, gradient=False)
        if point.value == math.inf:
            self._refuse_data()
        return point

    @functools.cached_property
    def yardstick(self) -> float:
        """The objective with nothing learnt. A warm start alone would be too strict a standard."""
        if not self.start.any():
            return self.first.value
        return max(self.first.value, self.objective.at(np.zeros_like(self.start), False).value)

    def _refuse_data(self) -> None:
        self.rows.refuse_non_finite()
        raise ValueError(
            "the objective overflows before the first step: X, y or the warm start is too large"
        )

    def _exceeds(self, value: float, factor: float) -> bool:
        # The exact yardstick costs a pass, so the sample's is asked first.
        return not (value <= factor * self.rough_start_value or value <= factor * self.yardstick)

    def _slack(self, value: float) -> float:
        """The gain that is too small to matter."""
        assert self.tol is not None
        if self.objective.loss.robust:
            value = min(value, max(self.yardstick - value, 0.01 * value))
        return self.tol * (value + 1e-7 * self.yardstick)

    def _measure(self) -> Point:
        point = self.objective.at(self.descent.model.copy(), gradient=False)
        if self.best is not None and point.value < self.best.value:
            self.best = point
        return point

    def _epoch(self, schedule: Any, time: int) -> Array:
        peak = self.descent.rate

        def rate(share: float) -> float:
            assert peak is not None
            return peak * _checks.number("the schedule's value", schedule(time + share))

        loss = self.descent.epoch(self.rows, None if peak is None else rate)
        parts: Array = loss + self.objective.penalty(self.descent.model)
        return parts

    def _back_off(self, factor: float) -> None:
        """Go back to the best weights with a shorter step, unless the step is the user's."""
        if not self.descent.automatic or self.descent.rate is None or self.descent.rate < 1e-200:
            self.rows.refuse_non_finite()
            raise diverged(self.descent.last_rate, self.descent.recipe.scale)
        self.descent.rate /= factor
        self.descent.restart(self.start if self.best is None else self.best.model)

    def run_schedule(self, patience: int) -> bool:
        monitor, setting = self.monitor, self.descent.recipe.schedule
        if setting == "auto" and self.descent.rate is not None:
            setting = (
                "cosine"
                if self.descent.automatic
                else "constant"
                if self.tol is None
                else "plateau"
            )
        schedule = schedule_of(setting, monitor.max_iter)
        mark, waited, value = math.inf, 0, math.inf
        while not monitor.finished:
            parts = self._epoch(schedule, monitor.epochs)
            if self.tol is not None:
                parts = self._measure().parts
            value = float(parts.sum())
            last = monitor.epochs + 1 == monitor.max_iter
            if self._exceeds(value, 3 if self.descent.automatic else _RUNAWAY) or (
                last and self._lost()
            ):
                self._back_off(4)
                continue
            monitor.record(self.descent.model, parts, self.descent.last_rate)
            if hasattr(schedule, "report"):
                schedule.report(value)
            if monitor.overfitting:
                return True
            if self.best is None:
                continue
            waited += 1
            if self.best.value < mark - self._slack(self.best.value):
                mark, waited = self.best.value, 0
            if waited >= patience:
                if value <= self.best.value + 10 * self._slack(value) and self._at_bottom():
                    return True
                self.complaint = "it stalled above the optimum, with a step too long or too short"
                waited = 0
        if self._lost():
            self._back_off(4)
        return False

    def _lost(self) -> bool:
        """Whether the present weights are absurd. An epoch's own loss misses its last step."""
        model = self.descent.model
        if self.glimpse.at(model, gradient=False).value <= _ENDED_LOST * self.rough_start_value:
            return False
        return not self.objective.at(model, gradient=False).value <= _ENDED_LOST * self.yardstick

    def _at_bottom(self) -> bool:
        """Whether a stall is convergence: no step down the exact gradient gains anything much."""
        assert self.best is not None
        point = self.objective.at(self.best.model)
        slope = self.objective.least_slope(point)
        scale = self.descent.penalty[2]
        direction = slope if scale is None else slope * scale * scale
        steepness, enough = self.objective.dot(slope, direction), 5 * self._slack(point.value)
        if steepness == 0:
            return True
        # By convexity no shorter step could gain enough, and if this one gains half of its promise
        # then some step does.
        trial = point.model - (4 * enough / steepness) * direction
        return self.objective.at(trial, gradient=False).value >= point.value - enough

    def run_cycles(self) -> bool:
        """Anneal to zero again and again, twice as slowly each time.

        Doubling the effort closes a good share of any gap, so a cycle's gain measures what is left.
        The noise at the start of a cycle tells whether the step should be longer or shorter.
        """
        monitor = self.monitor
        length = max(1, min(64 // self.descent.steps_in(self.rows), 16))
        ceiling, last_gain = self.descent.rate_limit, math.inf
        while not monitor.finished:
            assert self.best is not None
            assert self.descent.rate is not None
            left = monitor.max_iter - monitor.epochs
            length = left if left < 2 * length else length
            before = self.best.value
            worst, end = self._cycle(length)
            if end is None:
                self._back_off(3)
                ceiling = self.descent.rate
                continue
            gain, noise, slack = before - end.value, worst - before, self._slack(self.best.value)
            if monitor.overfitting or self.best.value <= 1e-7 * slack:
                return True
            noisy = noise > slack or self.descent.rate >= ceiling
            if abs(gain) <= slack and last_gain <= 4 * slack and (noisy or length >= 16):
                return not monitor.interrupted
            if gain < -slack:
                self._back_off(3)
                ceiling = self.descent.rate
                continue
            if noise > max(0.3 * end.value, 10 * gain):
                self.descent.rate /= 2
            elif noise < max(0.03 * end.value, gain):
                self.descent.rate = min(2 * self.descent.rate, ceiling)
            length, last_gain = 2 * length, gain
        return False

    def _cycle(self, length: int) -> tuple[float, Point | None]:
        """Return the highest running objective, and the end point unless the run blew up."""
        schedule = schedules.Cosine(length=length)
        worst = 0.0
        for time in range(length):
            parts = self._epoch(schedule, time)
            value = float(parts.sum())
            if self._exceeds(value, 10):
                return value, None
            worst = max(worst, value)
            if time + 1 == length:
                end = self._measure()
                if self._exceeds(end.value, 10):
                    return worst, None
                parts = end.parts
            self.monitor.record(self.descent.model, parts, self.descent.last_rate)
            if self.monitor.interrupted and time + 1 < length:
                return worst, self._measure()
        return worst, end

    def result(self) -> Array:
        model = self.descent.model if self.best is None else self.best.model
        if self.objective.l1 is not None and (self.descent.automatic or self.tol is not None):
            return _with_exact_zeros(self.objective, model)
        return model


def _with_exact_zeros(objective: Objective, model: Array) -> Array:
    """Clear the weights that only the noise of the last batches holds away from zero."""
    assert objective.l1 is not None
    point = objective.at(model)
    spread = 1.0 if objective.frame.spread is None else objective.spread()
    curvature = objective.curvature * spread + objective.l2
    for caution in (1, 4, 16, 64):
        idle = np.abs(point.gradient - caution * curvature * model) < objective.l1
        if not np.count_nonzero(model[idle]):
            break
        trial = np.where(idle, 0.0, model)
        if objective.at(trial, gradient=False).value <= point.value * (1 + 1e-5):
            return trial
    return model
