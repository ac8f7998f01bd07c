"""Newton and quasi-Newton steps with a line search.

One loop serves both. `solver="newton"` takes the exact Hessian at every step. `"auto"` starts with
the cheapest model of the curvature that suits the shape, corrects it by L-BFGS, and buys a better
one whenever that looks cheaper than carrying on.
"""

import functools
import math

import numpy as np

from .._frame import Frame, Goal
from .._machine import require_memory
from .._objective import Objective
from .._rows import Curvature, LocalRows
from .._types import Array
from .cholesky import Factored
from .descent import Recipe, shuffles_well
from .diagonal import Diagonal, reciprocal
from .hessian import MAX_SIDE, Costs, assemble, exact_curvature, hessian_at
from .lbfgs import Memory
from .line_search import line_search
from .minibatch import fit_minibatch
from .monitor import Monitor, Outcome

# Below this eigenvalue of the scaled Hessian, float32 sums hide directions that matter.
_SINGLE_FLOOR = 1e-5


def fit_newton(
    objective: Objective, start: Array, tol: float | None, monitor: Monitor, exact: bool
) -> Outcome:
    costs, curvature = Costs(objective), exact_curvature(objective)
    if exact:
        if costs.side(curvature) > MAX_SIDE:
            raise ValueError(
                f"solver='newton' would factor a matrix of side {costs.side(curvature):,}, and the "
                f"limit is {MAX_SIDE:,}; use solver='auto'"
            )
        require_memory(costs.memory(curvature), "solver='newton'")
    search = Search(objective, tol or 0.0, exact)
    search.begin(
        without_drift(objective, start), warm_up=not (exact or monitor.stops_early or start.any())
    )
    converged = search.run(monitor)
    if not monitor.epochs:
        monitor.record(search.point.model, search.point.parts, 0.0)
    complaint = (
        monitor.out_of_time() if monitor.finished else "no step lowers the objective further"
    )
    return Outcome(search.point.model, search.name, converged, "" if converged else complaint)


def without_drift(objective: Objective, model: Array) -> Array:
    """A softmax optimum sums to zero over the classes, which only the penalty would restore."""
    drifts = objective.loss.name == "softmax" and objective.l1 is None
    return model - model.mean(axis=0) if drifts else model


def _rough_optimum(goal: Goal, frame: Frame, rows: LocalRows) -> tuple[Array, float]:
    """The optimum of some of the rows, as closely as they deserve, and their objective at zero."""
    part = Objective(rows, goal, frame)
    # A faint prior keeps the optimum finite where these rows alone are separable.
    part.l2 = part.l2 + part.curvature * part.spread() / rows.count
    search = Search(part, max(0.3 * part.l2.size / rows.count, 1e-4), exact=False)
    search.begin(np.zeros(part.shape), warm_up=True)
    search.run(Monitor(30))
    return search.point.model, search.first_value


class Search:
    def __init__(self, objective: Objective, tol: float, exact: bool) -> None:
        self.objective, self.tol = objective, tol
        if objective.l1 is not None and objective.loss.name == "softmax":
            objective.single = False
        self.costs, self.exact_kind = Costs(objective), exact_curvature(objective)
        cost = self.costs.hessian(self.exact_kind, objective.rows.count)
        cheap = cost <= max(self.costs.one_pass, 3e-4) and self.costs.affordable(self.exact_kind)
        # Curvature that jumps, or stands in for a kink, needs corrections and proves nothing.
        self.trusted = objective.loss.smooth and objective.loss.name not in (
            "huber",
            "squared_hinge",
        )
        self.always_exact = (exact or cheap) and self.trusted
        self.starts_exact = exact or cheap
        # A Hessian that every step needs is summed in the same pass as the gradient.
        self.fused = self.exact_kind if self.always_exact else Curvature.NONE
        self.memory = Memory(
            20 if math.prod(objective.shape) < 50_000 else 8, objective.rows.threads
        )
        self.spread = objective.spread()
        # The present model of the curvature: none for the diagonal, else its kind and its rows.
        self.factored: Factored | None = None
        self.diagonal: Diagonal | None = None
        self.kind = Curvature.NONE
        self.sample_size = 0
        self.factored_at = np.zeros(0)
        self.rechecked = False
        self.age = 0
        self.promises: list[float] = []
        self.values: list[float] = []

    @property
    def name(self) -> str:
        if self.always_exact:
            return "newton"
        return "lbfgs" if self.factored is None else "newton-lbfgs"

    def begin(self, start: Array, warm_up: bool) -> None:
        """Evaluate the first point. With many rows, a cheap method gets close beforehand."""
        objective, rows = self.objective, self.objective.rows
        found = self._warm_up(start) if warm_up and self.costs.one_pass > 5e-4 else None
        if found is not None:
            near, self.first_value = found
            self._stand_at(without_drift(objective, near))
            if self.point.value < self.first_value < math.inf:
                return
        self._stand_at(start)
        self.first_value = self.point.value
        if self.first_value == math.inf:
            rows.refuse_non_finite()
            raise ValueError(
                "the objective overflows before the first step: the warm start is too large"
            )
        if start.any():
            self.first_value = objective.at(np.zeros_like(start), gradient=False).value
            if self.first_value < self.point.value:
                self._stand_at(np.zeros_like(start))

    def _warm_up(self, start: Array) -> tuple[Array, float] | None:
        """A point near the optimum, and an estimate of the objective at `start`."""
        objective, rows = self.objective, self.objective.rows
        if not isinstance(rows, LocalRows):
            # The mean of the blocks' own optima, which saves several round trips to the workers.
            if not self.always_exact:
                return None
            near, value = rows.average(
                functools.partial(_rough_optimum, objective.goal, objective.frame)
            )
            return near, float(value)
        wide = start.size >= 300 and objective.l1 is None
        if wide and rows.count >= 16384 and shuffles_well(rows):
            recipe = Recipe("nadam", None, "auto", True, True, False, 0)
            near = fit_minibatch(objective, start, recipe, None, 1, Monitor(1)).model
            return near, objective.on(rows.sample(256)).at(start, gradient=False).value
        size = max(rows.count // 16, 20 * objective.shape[1], 2000)
        frame = objective.frame._replace(single=objective.single)
        return (
            _rough_optimum(objective.goal, frame, rows.sample(size))
            if 4 * size <= rows.count
            else None
        )

    def _stand_at(self, model: Array) -> None:
        self.point = self.objective.at(model, True, self.fused)

    def run(self, monitor: Monitor) -> bool:
        while True:
            self._choose_curvature()
            slope = self.objective.least_slope(self.point)
            direction, promise = self._direction(slope)
            self.promises.append(promise)
            self.values.append(self.point.value)
            close = (
                promise <= self._allowed()
                and self._gap(slope, direction, promise) <= self._allowed()
            )
            if close and not (self.always_exact and self.costs.one_pass < 2e-4):
                return True
            if monitor.finished:
                return close
            keeps_signs = self.kind != self.exact_kind
            found = line_search(
                self.objective, self.point, direction, promise, keeps_signs, self.fused
            )
            if found is None:
                if close or not self._recover():
                    return close or promise <= max(self._allowed(), 1e-13 * self.point.value)
                continue
            point, step = found
            if not self.always_exact:
                self.memory.remember(
                    point.model - self.point.model, point.gradient - self.point.gradient
                )
            self.point = point
            self.age += 1
            monitor.record(point.model, point.parts, step)
            if close or monitor.overfitting:
                return True

    def _allowed(self) -> float:
        # The second term ends a perfect fit, whose objective only tends to zero.
        return max(self.tol, 1e-14) * (self.point.value + 1e-10 * self.first_value)

    def _gap(self, slope: Array, direction: Array, promise: float) -> float:
        """A cautious estimate of how far the objective is above its minimum."""
        if self.kind == self.exact_kind and self.trusted:
            # A row that moves far changes its curvature, as a wild value's does at every step.
            negligible = promise < 1e-15 * self.point.value + 1e-20
            return 50 * promise if negligible or self._largest_move(direction) < 0.2 else math.inf
        # A rough model can miss flat directions, but none is flatter than the penalty.
        flattest = self.objective.l2 + 1e-7 * self.objective.curvature * self.spread
        flattest[:, -1] = 0.01 * self._mean_curvature()[:, 0]
        bound = 0.5 * self.objective.dot(slope, slope * reciprocal(flattest))
        window = max(10, len(self.values) // 3)
        if len(self.values) <= window:
            return bound
        return min(bound, 10 * (self.values[-1 - window] - self.values[-1] + promise))

    def _largest_move(self, move: Array) -> float:
        """How far any one column can shift a score, or zero where curvature is constant."""
        rows, reach = self.objective.rows, self.objective.frame.reach
        if self.objective.loss.name == "squared_error":
            return 0.0
        if rows.sparse or reach is None:
            reach = np.sqrt(self.spread[:-1] * rows.count)
        return float((np.abs(move[:, :-1]) * reach).max())

    def _mean_curvature(self) -> Array:
        """A classifier's curvature falls along with its loss."""
        if not self.objective.loss.classifies:
            return self.objective.curvature
        share = min(max(self.point.value / self.first_value, 1e-6), 1)
        return np.asarray(share * self.objective.curvature)

    def _direction(self, slope: Array) -> tuple[Array, float]:
        """The step to try, and the gain that the model promises for it."""
        point, l1 = self.point, self.objective.l1
        if self.factored is not None and l1 is not None and self.kind == self.exact_kind:
            direction = self.factored.lasso_step(point.model, point.gradient, l1) - point.model
            return direction, -0.5 * self._linear_change(direction)
        base = self.factored or self._diagonal()
        direction = self.memory.descent(
            slope, base.solve, rescale=self.kind != self.exact_kind or not self.trusted
        )
        direction = without_drift(self.objective, direction)
        if l1 is not None:
            # A weight leaves zero only downhill (Andrew and Gao 2007).
            direction[(point.model == 0) & (direction * slope >= 0) & (l1 > 0)] = 0
        return direction, -0.5 * self.objective.dot(slope, direction)

    def _diagonal(self) -> Diagonal:
        curvature = self._mean_curvature()
        if (
            self.diagonal is None
            or not 0.8 < curvature[0, 0] / self.diagonal.curvature[0, 0] < 1.25
        ):
            self.diagonal = Diagonal(self.objective, curvature)
        return self.diagonal

    def _linear_change(self, move: Array) -> float:
        point, l1 = self.point, self.objective.l1
        change = self.objective.dot(point.gradient, move)
        if l1 is not None:
            change += self.objective.dot(l1, np.abs(point.model + move) - np.abs(point.model))
        return change

    def _recover(self) -> bool:
        """After a failed line search, try something more careful, if anything is left."""
        if self.objective.single:
            self._use_double()
        elif self.age > 0:
            if self.kind != Curvature.NONE:
                self._refresh(self.kind, self.objective.rows.count)
        else:
            return False
        self.memory.clear()
        self.age = 0
        return True

    def _use_double(self) -> None:
        self.objective.single = False
        self.costs = Costs(self.objective)
        self._stand_at(self.point.model)

    def _choose_curvature(self) -> None:
        count = self.objective.rows.count
        if self.always_exact or (self.starts_exact and self.kind == Curvature.NONE):
            self._refresh(self.exact_kind, count)
            return
        if self.kind and self.age and self._outdated():
            self._refresh(self.kind, count)
            self.rechecked = True
            return
        # From the exact kind down, but never back to a rougher one.
        kinds = [
            kind for kind in reversed(Curvature) if max(self.kind, 1) <= kind <= self.exact_kind
        ]
        if self.objective.shape[0] == 1 or self.objective.l1 is not None:
            kinds = kinds[:1]
        for kind in kinds:
            size, passes, steps = self.costs.best_sample(
                kind, 1.5 * self.sample_size * (kind == self.kind)
            )
            if passes <= 2 and self.kind == Curvature.NONE and kind == self.exact_kind:
                worth = True
            elif kind == self.kind != self.exact_kind and self.sample_size == count:
                worth = self.age >= max(10, 4 * passes)
            else:
                # Rent until the rent has come to a fair share of the price.
                worth = (
                    self.age >= max(2 if self.kind else 3, 0.25 * passes)
                    and self._steps_left() > passes + steps
                )
            if worth and self.costs.affordable(kind):
                self._refresh(kind, size)
                return

    def _outdated(self) -> bool:
        """Whether small steps may be due to a row whose curvature has vanished since."""
        if self.promises[-1] > 1e3 * self._allowed():
            return False
        sudden = self.objective.loss.name == "squared_hinge" and not self.rechecked
        return sudden or self._largest_move(self.point.model - self.factored_at) > 30

    def _steps_left(self) -> float:
        """How many more steps the recent rate of progress calls for."""
        span = min(self.age - 1, 6)
        now, then = self.promises[-1], self.promises[-1 - span]
        if not 0 < now < then:
            return math.inf
        wanted = self._allowed() / (50 if self.kind == self.exact_kind else 1000)
        return span * math.log(now / max(wanted, 1e-300)) / math.log(then / now) - 1

    def _refresh(self, kind: Curvature, size: int) -> None:
        objective = self.objective
        if self.point.hessian.size:
            matrices = assemble(objective, kind, self.point.hessian.copy())
        else:
            matrices = hessian_at(objective, self.point.model, kind, size, self._mean_curvature())
        self.factored = Factored(matrices, 1e-7 if objective.single else 1e-13, objective.threads)
        self.kind, self.sample_size, self.age = kind, size, 0
        self.factored_at = self.point.model
        self.memory.clear()
        if objective.single and self.factored.floor() < _SINGLE_FLOOR:
            self._use_double()
            self._refresh(kind, size)
