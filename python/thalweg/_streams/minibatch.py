"""Mini-batch steps over a stream, in coordinates that follow the data seen so far."""

import copy
import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from .. import _core
from .._base import checks
from .._base.types import Array
from .._data.local import LocalRows
from .._model.problem import Problem
from .._problem.coordinates import Coordinates, column_coordinates, plain_coordinates
from .._problem.objective import Objective
from .._problem.target_scale import scaling_from
from .._solvers.options import Options
from .._solvers.stochastic.descent import Descent, automatic_batch, preconditioner
from .._solvers.stochastic.epoch import Iterate
from .._solvers.stochastic.schedule import diverged, schedule_of
from .._solvers.stochastic.step_size import first_guess
from . import tails
from .base import GROWTH, SURPRISE
from .columns import ColumnState

# A chunk is passed once, so larger batches than those of `fit` cost no accuracy, and are faster.
_LEAST_BATCH = 64
_ALL_ROWS = 2**62
# The loss of zero weights: about log 2 for a classifier, and this times the curvature otherwise.
_CLASSIFIER_BASELINE, _REGRESSOR_BASELINE = 0.7, 0.5
# A rule that does not shorten its own steps starts decaying as 1/√t after this many.
_DECAY_STEPS = 32
# A loss this many times the last chunk's, or the baseline, is looked into.
_ALARM = 100.0
# Weights are wild if their penalty or their loss is this many times the baseline.
_WILD = 10
# The weights are checked on the chunk each time that their squared size has grown by this factor.
_CHECKED_GROWTH = 4
# Recovery halves wild weights, and then divides the step, until either is negligible.
_HALVINGS, _BACK_OFFS, _BACK_OFF = 40, 60, 4


@dataclasses.dataclass
class MinibatchState(ColumnState):
    KIND: ClassVar[str] = "minibatch"
    STORED_AS: ClassVar[dict[str, str]] = {
        "rescaled_at": "framed_at",
        "signature": "recipe",
        "baseline": "yardstick",
        "rate_factor": "caution",
    }
    FLATTENED: ClassVar[dict[str, Any]] = {"coordinates": Coordinates, "iterate": Iterate}

    coordinates: Coordinates | None = None
    iterate: Iterate | None = None
    # The total weight when the coordinates were chosen, and the options that they were chosen for.
    rescaled_at: float = 0.0
    signature: list[Any] | None = None
    batch: int = 0
    # On the automatic rate, after it has diverged.
    rate_factor: float = 1.0
    # The loss from which a chunk is looked into, and the largest loss of zero weights so far.
    alarm: float = _ALARM
    baseline: float = 1.0
    # The squared size of the weights up to which they need no check.
    checked_size: float = 0.0
    # The attributes of a schedule that takes reports.
    plateau: dict[str, Any] | None = None


class MinibatchStream:
    def __init__(self, problem: Problem, options: Options) -> None:
        if options.schedule == "cosine":
            raise ValueError(
                "schedule='cosine' needs to know where the stream ends; pass "
                "thalweg.schedules.Cosine(length=number of chunks)"
            )
        self._problem, self._options = problem, options
        constant = options.schedule in ("auto", "constant")
        self._schedule: Any = None if constant else schedule_of(options.schedule, 0)
        self._measures = options.measures_columns
        self._signature = [
            options.rule_name,
            options.scale,
            options.batch_size,
            self._measures,
            problem.loss.name,
            problem.fits_intercept,
        ]
        self._damps = (
            options.solver == "adagrad" and options.scale and tails.is_damped(problem.loss)
        )
        self._descent: Descent | None = None
        self._limits: Array | None = None

    def problem(self, state: MinibatchState) -> Problem:
        problem = self._problem.for_weight(state.rescaled_at)
        if not problem.follows_targets:
            return problem
        size = np.ones(problem.outputs)
        if state.targets is not None:
            size = scaling_from(state.targets, problem)[1]
        return problem.for_targets(size, size)

    def model(self, state: MinibatchState) -> tuple[Array, Array]:
        assert state.coordinates is not None
        assert state.iterate is not None
        return state.coordinates.to_user(self._problem.loss, state.iterate.model)

    def adopt(self, state: MinibatchState, coef: Array, intercept: Array) -> MinibatchState:
        return state.starting_from(coef, intercept)

    def learn(self, state: MinibatchState, rows: LocalRows) -> MinibatchState:
        state = state.after(rows)
        surprised = self._measures and state.observe(rows)
        # If this chunk fails, what is cached may no longer belong to the old state.
        descent, self._descent = self._descent, None
        if (
            surprised
            or state.start is not None
            or state.weight >= GROWTH * state.rescaled_at
            or 2 * rows.count <= state.batch
            or (descent is None and state.signature != self._signature)
        ):
            descent = self._rescale(state, rows, surprised)
        elif descent is None:
            descent = self._descent_for(state, rows)
        if not self._step(descent, state, rows):
            descent = self._recover(state, rows)
        self._descent = descent
        return state

    def _coordinates(self, state: MinibatchState, rows: LocalRows, surprised: bool) -> Coordinates:
        options, problem = self._options, self._problem.for_weight(state.weight)
        coordinates = plain_coordinates(rows, problem)
        if self._measures:
            moments = state.column_moments(surprised)
            coordinates = column_coordinates(
                rows, problem, moments, options.scale, keep_sparse=True
            )
        if (options.scale or problem.follows_targets) and not problem.loss.classifies:
            shift, size = state.follow_targets(rows, problem)
            if options.scale:
                coordinates = coordinates._replace(target_shift=shift, target_size=size)
        return coordinates

    def _rescale(self, state: MinibatchState, rows: LocalRows, surprised: bool = False) -> Descent:
        """Choose new coordinates, and carry the weights and the rule's state over to them."""
        options, problem = self._options, self._problem
        old, before = state.coordinates, state.iterate
        known = state.start or (old and self.model(state))
        state.coordinates = new = self._coordinates(state, rows, surprised)
        batch = options.batch_size or max(automatic_batch(rows), _LEAST_BATCH)
        state.batch = rows.count if options.whole_batch else min(batch, rows.count)
        state.checked_size, state.rescaled_at, state.start = 0.0, state.weight, None
        descent = self._descent_for(state, rows)

        if known:
            descent.restart(
                new.from_user(problem.loss, known[0], known[1] * problem.fits_intercept)
            )
            penalty = descent.objective.penalty_at(descent.model).sum()
            if options.scale and penalty > _WILD * problem.outputs:
                # No data could repay this much, as after a leap in alpha.
                descent.model[:, :-1] = 0
        if descent.sums_squares:
            descent.iterate.state[...] += state.head_start / state.batch * descent.gradient_size**2
        if old and before and state.signature == self._signature:
            descent.iterate.clock[...] = before.clock
            if np.abs(np.log(new.target_size / old.target_size)).max() < math.log(SURPRISE):
                descent.iterate.state[...] = before.state
            if options.scale:
                _shrink_for_wider_columns(descent, old, rows)
        state.iterate, state.signature = descent.iterate, self._signature
        return descent

    def _descent_for(self, state: MinibatchState, rows: LocalRows) -> Descent:
        assert state.coordinates is not None
        options = self._options
        # The cache must not keep the chunk alive.
        objective = Objective(rows, self.problem(state), state.coordinates).on(None)
        curvature = float(objective.curvature.max())
        classifies = objective.loss.classifies
        baseline = _CLASSIFIER_BASELINE if classifies else _REGRESSOR_BASELINE * curvature
        gradient_size = math.sqrt(baseline * curvature)
        descent = Descent(objective, options, state.batch, gradient_size, state.seed)
        if self._damps:
            # Far values are damped row by row, so they need not shorten their columns' steps.
            descent.update = descent.update._replace(scale=preconditioner(objective, _ALL_ROWS))
        descent.rate = first_guess(descent, baseline) if descent.automatic else None
        # A batch that was cut to an early short chunk may grow again.
        descent.batch = _ALL_ROWS if options.whole_batch else options.batch_size or state.batch
        self._limits = _overflow_limits(state) if objective.loss.link.exponential else None
        return descent

    def _step(self, descent: Descent, state: MinibatchState, rows: LocalRows) -> bool:
        """Train on copies, and put them in `state` if all went well."""
        assert state.iterate is not None
        descent.iterate, descent.epochs = state.iterate.copy(), state.chunks
        model, rates = descent.iterate.model, self._rates(descent, state, rows)
        mean_weight, damped, kept = state.mean_weight(rows), rows, 1.0
        if self._damps:
            damped, kept = _damped(descent, state, rows, rates[0] / mean_weight)
        loss = sum(descent.run(damped, rates, mean_weight).tolist()) / (kept * rows.count)
        descent.last_rate = rates[0]
        if self._limits is not None:
            model.clip(-self._limits, self._limits, out=model)
        if not loss < state.alarm:
            return False
        # An epoch's loss misses its last step, so a leap in the weights is looked into.
        size = descent.objective.dot(model, model)
        if not size <= state.checked_size:
            objective = descent.objective.on(rows)
            baseline = max(state.baseline, objective.value(0 * state.iterate.model))
            after = objective.value(model)
            if not (after <= max(_ALARM * baseline, loss) and after < math.inf):
                return False
            state.checked_size, state.baseline = _CHECKED_GROWTH * size, baseline
        state.iterate, state.loss, state.alarm = descent.iterate, loss, _ALARM * max(loss, 1.0)
        state.chunks += 1
        if hasattr(self._schedule, "report"):
            self._schedule.report(loss)
            state.plateau = dict(vars(self._schedule))
        return True

    def _rates(self, descent: Descent, state: MinibatchState, rows: LocalRows) -> list[float]:
        rate, options = descent.rate, self._options
        if rate is None:
            lr = descent.optimizer.lr
            if callable(lr):
                return descent.scheduled_rates(rows)
            rate = lr
        elif options.schedule == "auto" and not (descent.sums_squares or options.whole_batch):
            steps = int(descent.iterate.clock[0]) + state.head_start / state.batch
            rate /= math.sqrt(1 + steps / _DECAY_STEPS)
        if self._schedule is not None:
            if state.plateau is not None and hasattr(self._schedule, "report"):
                vars(self._schedule).update(state.plateau)
            rate *= checks.number("the schedule's value", self._schedule(state.chunks))
        return [rate * state.rate_factor if descent.automatic else rate]

    def _recover(self, state: MinibatchState, rows: LocalRows) -> Descent:
        """A sudden rise in the loss comes from a change in the targets or from too long a step."""
        rows.refuse_non_finite()
        descent = self._rescale(state, rows)
        objective, model = descent.objective.on(rows), descent.model
        baseline = objective.value(0 * model)
        # Weights that this chunk shows to be wild would swamp every gradient.
        for _ in range(_HALVINGS * descent.automatic):
            if objective.value(model) <= _WILD * max(baseline, 1):
                break
            model /= 2
        before = max(baseline, objective.value(model))
        if before == math.inf:
            raise ValueError("the loss overflows on this chunk: X or y is too large")
        state.alarm = _ALARM * before + 1
        for _ in range(_BACK_OFFS):
            if self._step(descent, state, rows):
                return descent
            if not descent.automatic:
                break
            state.rate_factor /= _BACK_OFF
        raise diverged(descent.last_rate, self._options.scale)


def _damped(
    descent: Descent, state: MinibatchState, rows: LocalRows, rate: float
) -> tuple[LocalRows, float]:
    """The rows with the weights that the next steps need, and the share of their weight left."""
    objective, scale, sums = descent.objective, descent.update.scale, descent.iterate.state
    assert scale is not None
    batch = min(descent.batch, rows.count)
    squares = state.count_gains(rows, batch) * descent.gradient_size**2 / _REGRESSOR_BASELINE
    centre, least = objective.coordinates.centre, tails.LEAST_SQUARED_SLOPE * squares
    data, kept = _core.damped(
        rows.native, centre, scale, sums, least, objective.curvature, rate / batch
    )
    if data is not None:
        rows = copy.copy(rows)
        rows.native = data
    return rows, kept


def _overflow_limits(state: MinibatchState) -> Array | None:
    """Bounds on the weights of heavy-tailed columns, whose far values would overflow exp."""
    assert state.coordinates is not None
    _, spread, reach, _, target_size, *_ = state.coordinates
    if state.targets is None or reach is None or spread is None:
        return None
    largest = tails.largest_scores(state.targets, target_size)[:, None]
    limits = np.where(reach**2 > tails.HEAVY_TAIL * spread, largest / reach, math.inf)
    return np.column_stack([limits, np.full(len(limits), math.inf)])


def _shrink_for_wider_columns(descent: Descent, old: Coordinates, rows: LocalRows) -> None:
    """A weight learnt over a narrow range may be noise that a far wider range would magnify."""
    new, model = descent.objective.coordinates, descent.model
    if old.reach is None or new.reach is None:
        return
    grown = np.flatnonzero(new.reach > SURPRISE * old.reach)
    if not len(grown):
        return
    descent.iterate.state[:, :, grown] = descent.optimizer._initial_state()
    shrunk = model.copy()
    shrunk[:, grown] *= old.reach[grown] / new.reach[grown]
    if new.centre is not None and old.centre is not None:
        # Keep the scores as they were around the old centre.
        shrunk[:, -1] += (shrunk - model)[:, :-1] @ (new.centre - old.centre)
    objective = descent.objective.on(rows)
    if objective.value(shrunk) < objective.value(model):
        model[...] = shrunk
