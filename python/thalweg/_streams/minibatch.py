"""Mini-batch steps over a stream, in coordinates that follow the data seen so far."""

import math
from typing import Any

import numpy as np

from .. import _checks
from .._frame import Frame, plain_frame, with_columns
from .._moments import Moments
from .._objective import Objective
from .._rows import LocalRows
from .._solvers.descent import Descent, automatic_batch
from .._solvers.minibatch import diverged, schedule_of
from .._solvers.step_size import first_guess
from .._types import Array
from .base import Plan, Saved, follow_targets

# The coordinates and the penalty are renewed when the total weight has grown by this factor, or at
# once when a value lies this many times further out than any before it.
_GROWTH = 1.1
_SURPRISE = 4.0
_MOST_PENDING = 32


class MinibatchStream:
    def __init__(self, saved: Saved, plan: Plan) -> None:
        self.saved, self.plan = saved, plan
        for name, value in (("caution", 1.0), ("alarm", 100.0), ("yardstick", 1.0)):
            saved.setdefault(name, value)
        recipe = plan.recipe
        if recipe.schedule == "cosine":
            raise ValueError(
                "schedule='cosine' needs to know where the stream ends; pass "
                "thalweg.schedules.Cosine(length=number of chunks)"
            )
        self._measures = recipe.scale or isinstance(recipe.solver, str)
        self._schedule = (
            None if recipe.schedule in ("auto", "constant") else schedule_of(recipe.schedule, 0)
        )
        self._descent: Descent | None = None

    def _frame(self, saved: Saved) -> Frame:
        return Frame(*(saved[name] for name in Frame._fields))

    def model(self) -> tuple[Array, Array]:
        if "start" in self.saved:
            coef, intercept = self.saved["start"]
            return coef.copy(), intercept.copy()
        return self._frame(self.saved).to_user(self.plan.goal_at(1.0).loss, self.saved["model"])

    def adopt(self, coef: Array, intercept: Array) -> None:
        self.saved["start"] = [coef.copy(), intercept.copy()]

    def learn(self, rows: LocalRows) -> None:
        saved = self.saved.copy()
        saved["weight"] += rows.weight
        saved["rows"] += rows.count
        surprised = self._observe(saved, rows) if self._measures else False
        descent = self._descent
        if (
            surprised
            or "start" in saved
            or saved["weight"] >= _GROWTH * saved.get("framed_at", 0)
            or 2 * rows.count <= saved["batch"]
            or (descent is None and saved["recipe"] != self._signature())
        ):
            descent = self._reframe(saved, rows, surprised)
        elif descent is None:
            descent = self._rebuild(saved, rows)
        if not self._step(descent, saved, rows):
            descent = self._recover(saved, rows)
        self._descent = descent
        self.saved.update(saved)
        self.saved.pop("start", None)

    def _signature(self) -> list[Any]:
        recipe, goal = self.plan.recipe, self.plan.goal_at(1.0)
        return [
            recipe.name,
            recipe.scale,
            recipe.batch_size,
            self._measures,
            goal.loss.name,
            goal.fits_intercept,
        ]

    def _observe(self, saved: Saved, rows: LocalRows) -> bool:
        """Note the chunk's statistics, and tell whether they call for new coordinates."""
        lines = rows.moment_lines()
        saved["pending"] = [*saved.get("pending", ()), (rows.weight, lines)]
        if len(saved["pending"]) > min(_MOST_PENDING, 2**16 // rows.columns):
            _pool(saved)
        if "bounds" not in saved:
            return True
        middle, limit = saved["bounds"]
        return bool(np.count_nonzero(np.abs(lines[0] - middle) + lines[2] <= limit) < rows.columns)

    def _reframe(self, saved: Saved, rows: LocalRows, surprised: bool = False) -> Descent:
        recipe, goal = self.plan.recipe, self.plan.goal_at(saved["weight"])
        old = self._frame(saved) if "model" in saved else None
        frame = plain_frame(rows, goal)
        if self._measures:
            moments = _overall(saved, surprised)
            frame = with_columns(frame, rows, goal, moments, recipe.scale, keep_sparse=True)
            saved["bounds"] = [moments.mean, _SURPRISE * moments.reach]
        if recipe.scale and not goal.loss.classifies:
            shift, size = follow_targets(saved, rows, goal)
            frame = frame._replace(target_shift=shift, target_size=size)
        batch = (
            rows.count
            if recipe.solver == "gd"
            else recipe.batch_size or max(automatic_batch(rows), 64)
        )
        saved.update(
            frame._asdict(),
            checked_size=0.0,
            framed_at=saved["weight"],
            batch=min(batch, rows.count),
        )
        descent = self._rebuild(saved, rows)

        known = saved.pop("start", None) or (old and old.to_user(goal.loss, saved["model"]))
        if known:
            descent.restart(frame.from_user(goal.loss, known[0], known[1] * goal.fits_intercept))
            if recipe.scale and descent.objective.penalty(descent.model).sum() > 10 * goal.outputs:
                # No data could repay this much, as after a leap in alpha.
                descent.model[:, :-1] = 0
        if recipe.solver == "adagrad":
            descent.state += saved["head_start"] / saved["batch"] * descent.gradient_size**2
        if old and saved["recipe"] == self._signature():
            descent.clock = saved["clock"]
            if np.abs(np.log(frame.target_size / old.target_size)).max() < math.log(_SURPRISE):
                descent.state = saved["state"].copy()
            if recipe.scale:
                _weather_growth(descent, old, rows)
        saved.update(
            model=descent.model, state=descent.state, clock=descent.clock, recipe=self._signature()
        )
        return descent

    def _rebuild(self, saved: Saved, rows: LocalRows) -> Descent:
        recipe = self.plan.recipe._replace(seed=saved["seed"])
        objective = Objective(rows, self.plan.goal_at(saved["framed_at"]), self._frame(saved))
        curvature = float(objective.curvature.max())
        start_value = 0.7 if objective.loss.classifies else 0.5 * curvature
        descent = Descent(objective, recipe, saved["batch"], math.sqrt(start_value * curvature))
        descent.rate = first_guess(descent, start_value) if descent.automatic else None
        # A batch that was cut to an early short chunk may grow again.
        descent.batch = 2**62 if recipe.solver == "gd" else recipe.batch_size or saved["batch"]
        poisson = objective.loss.name == "poisson"
        descent.limits = _poisson_limits(saved, objective.frame) if poisson else None
        # The cache must not keep the chunk alive.
        objective.rows = None  # type: ignore[assignment]
        return descent

    def _step(self, descent: Descent, saved: Saved, rows: LocalRows) -> bool:
        """Train on copies, and put them in `saved` if all went well."""
        descent.model, descent.state, descent.clock = (
            saved["model"].copy(),
            saved["state"].copy(),
            saved["clock"].copy(),
        )
        descent.epochs = saved["chunks"]
        mean_weight = saved["weight"] / saved["rows"] * rows.count / rows.weight
        rates = self._rates(descent, saved, rows)
        loss = sum(descent.run(rows, rates, mean_weight).tolist()) / rows.count
        descent.last_rate = rates[0]
        if descent.limits is not None:
            descent.model.clip(-descent.limits, descent.limits, out=descent.model)
        if not loss < saved["alarm"]:
            return False
        # An epoch's loss misses its last step, so a leap in the weights is looked into.
        size = descent.objective.dot(descent.model, descent.model)
        if not size <= saved["checked_size"]:
            objective = descent.objective.on(rows)
            idle, after = (
                objective.at(m, False).value for m in (0 * saved["model"], descent.model)
            )
            yardstick = max(saved["yardstick"], idle)
            if not (after <= max(100 * yardstick, loss) and after < math.inf):
                return False
            saved["checked_size"], saved["yardstick"] = 4 * size, yardstick
        saved["model"], saved["state"], saved["clock"] = descent.model, descent.state, descent.clock
        saved["chunks"] += 1
        saved["loss"] = loss
        saved["alarm"] = 100 * max(loss, 1.0)
        if hasattr(self._schedule, "report"):
            self._schedule.report(loss)  # type: ignore[union-attr]
            saved["plateau"] = dict(vars(self._schedule))
        return True

    def _rates(self, descent: Descent, saved: Saved, rows: LocalRows) -> list[float]:
        steps = int(saved["clock"][0])
        rate = descent.rate
        if rate is None:
            lr = descent.optimizer.lr
            if callable(lr):
                return [
                    descent.optimizer._rate_at(steps + i) for i in range(descent.steps_in(rows))
                ]
            rate = lr
        elif descent.recipe.schedule == "auto" and descent.recipe.solver not in ("adagrad", "gd"):
            rate /= math.sqrt(1 + (steps + saved["head_start"] / saved["batch"]) / 32)
        if self._schedule is not None:
            if "plateau" in saved and hasattr(self._schedule, "report"):
                vars(self._schedule).update(saved["plateau"])
            rate *= _checks.number("the schedule's value", self._schedule(saved["chunks"]))
        return [rate * saved["caution"] if descent.automatic else rate]

    def _recover(self, saved: Saved, rows: LocalRows) -> Descent:
        """A sudden loss is either news in the targets or too long a step."""
        rows.refuse_non_finite()
        descent = self._reframe(saved, rows)
        objective = descent.objective.on(rows)
        idle = objective.at(0 * descent.model, False).value
        # Weights that this chunk shows to be wild would swamp every gradient.
        for _ in range(40 * descent.automatic):
            if objective.at(descent.model, False).value <= 10 * max(idle, 1):
                break
            saved["model"] = descent.model = descent.model / 2
        before = max(idle, objective.at(descent.model, False).value)
        if before == math.inf:
            raise ValueError("the loss overflows on this chunk: X or y is too large")
        saved["alarm"] = 100 * before + 1
        for _ in range(60):
            if self._step(descent, saved, rows):
                return descent
            if not descent.automatic:
                break
            saved["caution"] /= 4
        raise diverged(descent.last_rate, descent.recipe.scale)


def _pool(saved: Saved) -> Moments:
    pooled = Moments.pooled([Moments(weight, *lines) for weight, lines in saved["pending"]])
    saved["pending"] = [(pooled.weight, np.array(pooled[1:]))]
    return pooled


def _overall(saved: Saved, surprised: bool) -> Moments:
    """The columns' moments, less any wild value that a long calm since has shown to be a stray."""
    parts = [Moments(*saved["settled"])] if "settled" in saved else []
    if saved["pending"]:
        parts.append(_pool(saved))
    if (
        len(parts) == 2
        and not surprised
        and parts[1].weight * saved["rows"] >= 1000 * saved["weight"]
    ):
        settled, recent = parts
        stray = (recent.variance > 0) & (1e4 * recent.variance < settled.variance)
        stray &= 25 * (recent.mean - settled.mean) ** 2 < settled.variance
        parts[0] = Moments(settled.weight, *np.where(stray, recent[1:], settled[1:]))
        saved["settled"] = list(parts[0])
    moments = Moments.pooled(parts)
    if surprised:
        saved["settled"], saved["pending"] = list(moments), []
    return moments


def _poisson_limits(saved: Saved, frame: Frame) -> Array | None:
    """Bounds on the weights of heavy-tailed columns, whose far values exp would blow up."""
    if "targets" not in saved or frame.reach is None or frame.spread is None:
        return None
    largest = np.log(2 + Moments(*saved["targets"]).reach / frame.target_size)[:, None]
    limits = np.where(frame.reach**2 > 100 * frame.spread, largest / frame.reach, math.inf)
    return np.column_stack([limits, np.full(len(limits), math.inf)])


def _weather_growth(descent: Descent, old: Frame, rows: LocalRows) -> None:
    """A weight learnt over a narrow range may be noise that a far wider range would blow up."""
    new = descent.objective.frame
    if old.reach is None or new.reach is None:
        return
    grown = np.flatnonzero(new.reach > _SURPRISE * old.reach)
    if not len(grown):
        return
    descent.state[:, :, grown] = descent.optimizer._initial_state()
    modest = descent.model.copy()
    modest[:, grown] *= old.reach[grown] / new.reach[grown]
    if new.centre is not None and old.centre is not None:
        # Keep the scores as they were around the old centre.
        modest[:, -1] += (modest - descent.model)[:, :-1] @ (new.centre - old.centre)
    objective = descent.objective.on(rows)
    if objective.at(modest, False).value < objective.at(descent.model, False).value:
        descent.model = modest
