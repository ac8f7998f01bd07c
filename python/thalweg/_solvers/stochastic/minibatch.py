"""The mini-batch fit: schedules, stopping, backing off and keeping the best weights."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import schedules
from ..._base import checks
from ..._base.types import Array
from ..._problem.coordinates import measured_coordinates
from ..._problem.objective import Objective, Point
from ..monitor import Monitor
from ..options import DEFAULT_PATIENCE, Options
from . import local_sgd
from .descent import Descent, automatic_batch
from .exact_zeros import with_exact_zeros
from .schedule import diverged, schedule_of
from .step_size import LEAST_START_VALUE, first_guess, piloted_rate

# A run has diverged when its objective is this many times the baseline: under the user's step,
# which may pass through bad points; under ours, with a schedule or in cycles; and at the end.
_RUNAWAY, _SCHEDULE_RUNAWAY, _CYCLE_RUNAWAY, _FINAL_RUNAWAY = 1e6, 3, 10, 100.0
# The step is then divided by this: more under a schedule, which never lengthens it again.
_SCHEDULE_BACK_OFF, _CYCLE_BACK_OFF = 4, 3
# A step this short that still diverges points at the data.
_LEAST_RATE = 1e-200
# Quick estimates of the objective take a sample of this many values, within these numbers of rows.
_SAMPLE_VALUES, _LEAST_SAMPLE, _MOST_SAMPLE = 2**15, 32, 1024
# Scaled targets have size one, so a sample whose loss is below this share has missed the rare ones.
_BLIND_SAMPLE = 0.01
# A gain below this share of the tolerance is a stall. For a perfect fit it is measured against the
# second share of the baseline, and for a robust loss against at least the third of the objective.
_STALL_SHARE, _PERFECT_FIT, _LEAST_REDUCIBLE = 0.2, 1e-7, 0.01
# Cycles end at a stall if the one before gained at most this many times as much, and the step is
# known to be long enough: it is noisy, or a cycle had this many epochs.
_EARLIER_GAIN, _LONG_CYCLE = 4, 16
# No cycle starts after this many epochs, by when an exact method is far cheaper.
_LONG_RUN = 200
# The first cycle takes about this many steps, in at most this many epochs.
_FIRST_CYCLE_STEPS, _FIRST_CYCLE_EPOCHS = 64, 16
# The rise in the objective at a cycle's start halves the step if it is above this share of the
# objective and this multiple of the gain, and doubles it if below the last share and the gain.
_HIGH_NOISE, _NOISE_PER_GAIN, _LOW_NOISE = 0.3, 10, 0.03


class MinibatchFit:
    """`options.tol` is a number or None."""

    def __init__(
        self, objective: Objective, start: Array, options: Options, monitor: Monitor
    ) -> None:
        rows = objective.rows.in_memory()
        batch = rows.count if options.whole_batch else options.batch_size or automatic_batch(rows)
        batch = min(batch, rows.count)
        if options.shuffle and batch < rows.count and not rows.mapped_from_file:
            rows = rows.in_row_order()
        self.rows, self.objective, self.start = rows, objective.on(rows), start
        self.options, self.monitor, self.stalled = options, monitor, False
        size = min(max(_SAMPLE_VALUES / (rows.entries_per_row + 1), _LEAST_SAMPLE), _MOST_SAMPLE)
        self.sampled = self.objective.on(rows.sample(int(size)))
        self.rough_baseline = self.sampled.value(np.zeros_like(start))
        expected = 0.5 * float(objective.curvature.sum())
        blind = (
            options.scale
            and not objective.loss.classifies
            and self.rough_baseline < _BLIND_SAMPLE * expected
        )
        if blind:
            self.rough_baseline = expected
        each = self.rough_baseline / len(start)
        gradient_size = math.sqrt(max(each, LEAST_START_VALUE) * objective.curvature.max())
        if not math.isfinite(gradient_size):
            self._refuse_data()
        self.descent: Descent | local_sgd.LocalSgd
        if options.solver == local_sgd.NAME:
            self.descent = local_sgd.LocalSgd(self.objective, options, self.rough_baseline)
        else:
            descent = Descent(self.objective, options, batch, gradient_size, options.draw_seed())
            if descent.automatic:
                descent.rate = (
                    first_guess(descent, each) if blind else piloted_rate(descent, rows, each)
                )
            elif not callable(descent.optimizer.lr):
                descent.rate = descent.optimizer.lr
            self.descent = descent
        self.descent.restart(start)
        self.best = None if options.tol is None else self.first

    @functools.cached_property
    def first(self) -> Point:
        point = self.objective.at(self.start, gradient=False)
        if point.value == math.inf:
            self._refuse_data()
        return point

    @functools.cached_property
    def baseline(self) -> float:
        """The objective with nothing learnt. A warm start alone would be too strict a standard."""
        if not self.start.any():
            return self.first.value
        return max(self.first.value, self.objective.value(np.zeros_like(self.start)))

    def _refuse_data(self) -> None:
        self.rows.refuse_non_finite()
        raise ValueError(
            "the objective overflows before the first step: X, y or the warm start is too large"
        )

    def _exceeds(self, value: float, factor: float) -> bool:
        # The exact baseline costs a pass, so the sample's is asked first.
        return not (value <= factor * self.rough_baseline or value <= factor * self.baseline)

    def _slack(self, value: float) -> float:
        """The gain that is too small to matter."""
        tol: float = self.options.tol
        if self.objective.loss.robust:
            # Outliers make up a part of the objective that no fit can reduce.
            value = min(value, max(self.baseline - value, _LEAST_REDUCIBLE * value))
        return _STALL_SHARE * tol * (value + _PERFECT_FIT * self.baseline)

    def _measure(self) -> Point:
        point = self.objective.at(self.descent.model.copy(), gradient=False)
        if self.best is not None and point.value < self.best.value:
            self.best = point
        return point

    def _epoch(self, schedule: Any, time: int) -> Array:
        peak = self.descent.rate

        def rate(share: float) -> float:
            assert peak is not None
            return peak * checks.number("the schedule's value", schedule(time + share))

        loss = self.descent.epoch(self.rows, None if peak is None else rate)
        parts: Array = loss + self.objective.penalty_at(self.descent.model)
        return parts

    def _back_off(self, factor: float) -> None:
        """Go back to the best weights with a shorter step, unless the step is the user's."""
        if (
            not self.descent.automatic
            or self.descent.rate is None
            or self.descent.rate < _LEAST_RATE
        ):
            self.rows.refuse_non_finite()
            raise diverged(self.descent.last_rate, self.options.scale)
        self.descent.rate /= factor
        self.descent.restart(self.start if self.best is None else self.best.model)

    def run_schedule(self, accepts: Callable[[Point], bool] | None = None) -> None:
        """Run to `max_iter`, or until the gains stall at a point that `accepts` takes."""
        monitor, setting = self.monitor, self.options.schedule
        if setting == "auto" and self.descent.rate is not None:
            setting = (
                "cosine"
                if self.descent.automatic
                else "constant"
                if self.options.tol is None
                else "plateau"
            )
        schedule = schedule_of(setting, monitor.max_iter)
        mark, waited, value = math.inf, 0, math.inf
        while not monitor.finished:
            parts = self._epoch(schedule, monitor.epochs)
            if self.options.tol is not None:
                parts = self._measure().parts
            value = float(parts.sum())
            last = monitor.epochs + 1 == monitor.max_iter
            if self._exceeds(value, _SCHEDULE_RUNAWAY if self.descent.automatic else _RUNAWAY) or (
                last and self._ended_diverged()
            ):
                self._back_off(_SCHEDULE_BACK_OFF)
                continue
            monitor.record(self.objective, self.descent.model, parts, self.descent.last_rate)
            if hasattr(schedule, "report"):
                schedule.report(value)
            if monitor.overfitting:
                return
            if self.best is None or accepts is None:
                continue
            waited += 1
            if self.best.value < mark - self._slack(self.best.value):
                mark, waited = self.best.value, 0
            if waited >= self.options.patience:
                if accepts(self.best):
                    return
                self.stalled, waited = True, 0
        if self._ended_diverged():
            self._back_off(_SCHEDULE_BACK_OFF)

    def _ended_diverged(self) -> bool:
        """An epoch's own loss misses its last step."""
        model = self.descent.model
        if self.sampled.value(model) <= _FINAL_RUNAWAY * self.rough_baseline:
            return False
        return not self.objective.value(model) <= _FINAL_RUNAWAY * self.baseline

    def run_cycles(self) -> None:
        """Anneal to zero again and again, twice as slowly each time, until that stalls or is long.

        Doubling the effort closes a good share of any gap, so a cycle's gain measures what is left.
        The noise at the start of a cycle tells whether the step should be longer or shorter.
        """
        monitor = self.monitor
        length = max(
            1, min(_FIRST_CYCLE_STEPS // self.descent.steps_in(self.rows), _FIRST_CYCLE_EPOCHS)
        )
        ceiling, last_gain = self.descent.rate_limit, math.inf
        while not monitor.finished and monitor.epochs < _LONG_RUN:
            assert self.best is not None
            assert self.descent.rate is not None
            left = monitor.max_iter - monitor.epochs
            length = left if left < 2 * length else length
            before = self.best.value
            worst, end = self._cycle(length)
            if end is None:
                self._back_off(_CYCLE_BACK_OFF)
                ceiling = self.descent.rate
                continue
            gain, noise, slack = before - end.value, worst - before, self._slack(self.best.value)
            if monitor.overfitting or self.best.value <= slack:
                return
            noisy = noise > slack or self.descent.rate >= ceiling
            patient = length >= self.options.patience or self.options.patience <= DEFAULT_PATIENCE
            stalled = abs(gain) <= slack and last_gain <= _EARLIER_GAIN * slack
            if stalled and patient and (noisy or length >= _LONG_CYCLE):
                return
            if gain < -slack:
                self._back_off(_CYCLE_BACK_OFF)
                ceiling = self.descent.rate
                continue
            if noise > max(_HIGH_NOISE * end.value, _NOISE_PER_GAIN * gain):
                self.descent.rate /= 2
            elif noise < max(_LOW_NOISE * end.value, gain):
                self.descent.rate = min(2 * self.descent.rate, ceiling)
            length, last_gain = 2 * length, gain

    def _cycle(self, length: int) -> tuple[float, Point | None]:
        """Return the highest running objective, and the end point unless the run blew up."""
        schedule = schedules.Cosine(length=length)
        worst = 0.0
        for time in range(length):
            parts = self._epoch(schedule, time)
            value = float(parts.sum())
            if self._exceeds(value, _CYCLE_RUNAWAY):
                return value, None
            worst = max(worst, value)
            if time + 1 == length:
                end = self._measure()
                if self._exceeds(end.value, _CYCLE_RUNAWAY):
                    return worst, None
                parts = end.parts
            self.monitor.record(self.objective, self.descent.model, parts, self.descent.last_rate)
            if self.monitor.interrupted and time + 1 < length:
                return worst, self._measure()
        return worst, end

    def point_at(self, model: Array) -> Point:
        known = self.best is not None and model is self.best.model
        return self.best if self.best and known else self.objective.at(model, gradient=False)

    def measured_objective(self) -> Objective:
        """The objective, with the columns' statistics that an exact method needs."""
        objective = self.objective
        if objective.coordinates.spread is not None:
            return objective
        coordinates = measured_coordinates(self.rows, objective.problem, False, True)
        return Objective(self.rows, objective.problem, coordinates)

    def result(self) -> Array:
        model = self.descent.model if self.best is None else self.best.model
        if self.options.solver == local_sgd.NAME and self.best is None:
            local_sgd.centre_mean_scores(self.objective, model)
        textbook = not self.descent.automatic and self.options.tol is None
        return model if textbook else with_exact_zeros(self.objective, model)
