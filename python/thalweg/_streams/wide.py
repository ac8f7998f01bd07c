"""AdaGrad over a stream of wide sparse chunks, at a cost in proportion to their non-zeros.

A chunk's columns are gathered into a small problem, which the ordinary epoch solves. Each column is
scaled by its largest value so far, and pays the penalty of the steps that it sat out when next met.
"""

import math

import numpy as np
import scipy.sparse

from .. import _core
from .._frame import Frame, Goal
from .._machine import require_memory
from .._rows import LocalRows
from .._solvers.minibatch import diverged
from .._types import Array
from ..optim._optimizer import new_clock
from .base import Plan, Saved, follow_targets

_RULE = _core.Rule("adagrad")
_INITIAL_SUM = 1e-6
# A record holds a column's largest value, the penalty paid so far, its weights and their sums.
_REACH, _PAID, _WEIGHTS = 0, 1, 2


def is_wide(rows: LocalRows) -> bool:
    return rows.sparse and rows.columns > 4096


def can_follow(plan: Plan) -> bool:
    recipe = plan.recipe
    return recipe.solver == "adagrad" and recipe.scale and recipe.schedule in ("auto", "constant")


class WideStream:
    def __init__(self, saved: Saved, plan: Plan) -> None:
        self.saved, self.plan = saved, plan
        self._slots: Array | None = None

    def _begin(self, rows: LocalRows, goal: Goal) -> Saved:
        require_memory(
            16.0 * rows.columns * (goal.outputs + 1), f"a stream of {rows.columns:,} columns"
        )
        shift, size = np.zeros(goal.outputs), np.ones(goal.outputs)
        records = np.zeros((rows.columns + 1, _WEIGHTS + 2 * goal.outputs))
        records[-1, _REACH] = 1
        return {"records": records, "target_shift": shift, "target_size": size, "owed": 0.0}

    def _frame(self, saved: Saved) -> Frame:
        return Frame(None, None, None, saved["target_shift"], saved["target_size"], False)

    def _caught_up(
        self, saved: Saved, fields: Array, goal: Goal
    ) -> tuple[Array, Array, tuple[Array, Array | None, Array, bool]]:
        """The model, the state and the penalty of some records, given as a line per field."""
        model, state = fields[_WEIGHTS : _WEIGHTS + goal.outputs], fields[_WEIGHTS + goal.outputs :]
        l2, l1 = self._frame(saved).strengths(goal, fields.shape[1])
        scale = np.empty(model.shape)
        np.divide(1, np.maximum(fields[_REACH], 1e-100), out=scale)
        least = _INITIAL_SUM * (1 + 100 * math.sqrt(saved["head_start"]))
        np.maximum(state, least * self._slope_size(saved, goal) ** 2, out=state)
        penalty = (l2, l1, scale, True)
        if goal.l2 + goal.l1:
            skipped = np.empty(model.shape)
            np.divide(saved["owed"] - fields[_PAID], goal.l2 + goal.l1, out=skipped)
            # A column that was never met has no scale yet, and any weight of its came from outside.
            skipped *= fields[_REACH] > 0
            _core.catch_up(_RULE, penalty, model, state, new_clock(), self._rate(goal), skipped)
        return model, state, penalty

    def _slope_size(self, saved: Saved, goal: Goal) -> float:
        return (
            min(1.0, goal.parameter / saved["target_size"].max())
            if goal.loss.name == "huber"
            else 1.0
        )

    def _rate(self, goal: Goal) -> float:
        return 0.15 / math.sqrt(goal.loss.curvature)

    def _follow(self, saved: Saved, rows: LocalRows, goal: Goal) -> None:
        """Change the targets' units when they are far out, since that visits every column."""
        shift, size = follow_targets(saved, rows, goal)
        drift = (
            np.abs(np.log(size / saved["target_size"]))
            + np.abs(shift - saved["target_shift"]) / size
        )
        if saved["chunks"] > 1 and drift.max() < 0.7:
            return
        if saved["chunks"] > 1:
            saved.setdefault("start", list(self.model()))
            saved["records"] = saved["records"].copy()
            saved["records"][:, _WEIGHTS:] = 0
        saved.update(target_shift=shift, target_size=size)

    def learn(self, rows: LocalRows) -> None:
        saved = self.saved.copy()
        saved["weight"] += rows.weight
        saved["rows"] += rows.count
        saved["chunks"] += 1
        goal = self.plan.goal_at(saved["weight"])
        if "records" not in saved:
            saved |= self._begin(rows, goal)
        if not goal.loss.classifies:
            self._follow(saved, rows, goal)
        if "start" in saved:
            start = self._frame(saved).from_user(goal.loss, *saved.pop("start"))
            saved["records"] = saved["records"].copy()
            saved["records"][:, _WEIGHTS : _WEIGHTS + goal.outputs] = start.T
            saved["records"][:, _PAID] = saved["owed"]
        if not rows.sparse:
            rows = LocalRows(scipy.sparse.csr_array(rows.X), rows.y, rows.weights, rows.threads)
        if self._slots is None:
            self._slots = np.zeros(rows.columns, np.uint32)
        small, columns, reach = rows.native.compacted(self._slots)
        if not reach.max() < 1e100:
            rows.refuse_non_finite()
            raise ValueError("X has values beyond 1e100; rescale it")

        fields = saved["records"].take(columns, axis=0).T.copy()
        grown = reach > fields[_REACH]
        model, state, penalty = self._caught_up(saved, fields, goal)
        if np.count_nonzero(grown):
            np.copyto(fields[_REACH], reach, where=fields[_REACH] == 0)
            # A weight learnt over a narrow range may be noise that a far wider range would blow up.
            model *= np.where(reach > 4 * fields[_REACH], 4 * fields[_REACH] / reach, 1)
            np.maximum(fields[_REACH], reach, out=fields[_REACH])
            np.divide(1, np.maximum(fields[_REACH], 1e-100), out=penalty[2])

        recipe = self.plan.recipe
        batch = recipe.batch_size or 32
        seed = (saved["seed"] << 32) + saved["chunks"] if recipe.shuffle else None
        mean_weight = saved["weight"] / saved["rows"] * rows.count / rows.weight
        task, rates = self._frame(saved).task(goal), [self._rate(goal)]
        loss = _core.epoch(
            small,
            task,
            _RULE,
            penalty,
            model,
            state,
            new_clock(),
            rates,
            batch,
            True,
            mean_weight,
            seed,
            False,
            False,
            1,
        )
        saved["loss"] = sum(loss.tolist()) / rows.count
        if not math.isfinite(saved["loss"] + fields.sum()):
            rows.refuse_non_finite()
            raise diverged(rates[0], True)
        saved["owed"] += -(-rows.count // batch) * (goal.l2 + goal.l1)
        fields[_PAID] = saved["owed"]
        saved["records"][columns] = fields.T
        self.saved.update(saved)
        self.saved.pop("start", None)

    def model(self) -> tuple[Array, Array]:
        goal = self.plan.goal_at(self.saved["weight"])
        model, _, _ = self._caught_up(self.saved, self.saved["records"].T.copy(), goal)
        return self._frame(self.saved).to_user(goal.loss, model)

    def adopt(self, coef: Array, intercept: Array) -> None:
        self.saved["start"] = [coef.copy(), intercept.copy()]
