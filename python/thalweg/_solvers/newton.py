"""Newton and quasi-Newton steps with a line search.

One loop serves both. `solver="newton"` takes the exact Hessian at every step. `"auto"` starts with
the cheapest model of the curvature that suits the shape, corrects it by L-BFGS, and buys a better
one whenever that looks cheaper than carrying on.
"""

import math

import numpy as np

from .._machine import require_memory
from .._objective import Objective, Point, dot
from .._rows import Curvature, LocalRows
from .._types import Array
from .hessian import MAX_SIDE, Costs, Factored, assemble, diagonals, exact_curvature
from .lbfgs import Memory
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
    if objective.loss.name == "softmax" and objective.l1 is None:
        start = start - start.mean(axis=0)
    search.begin(start, warm_up=not (exact or monitor.stops_early or start.any()))
    converged = search.run(monitor)
    if not monitor.epochs:
        monitor.record(search.point.model, search.point.parts, 0.0)
    complaint = monitor.out_of_time() if monitor.finished else "no step lowers the objective further"
    return Outcome(search.point.model, search.name, converged, "" if converged else complaint)


class Search:
    def __init__(self, objective: Objective, tol: float, exact: bool) -> None:
        self.objective, self.tol = objective, tol
        if objective.l1 is not None and objective.loss.name == "softmax":
            objective.single = False
        self.costs, self.exact_kind = Costs(objective), exact_curvature(objective)
        cost = self.costs.hessian(self.exact_kind, objective.rows.count)
        cheap = cost <= max(self.costs.one_pass, 3e-4) and self.costs.affordable(self.exact_kind)
        self.always_exact = exact or cheap
        self.memory = Memory(20 if math.prod(objective.shape) < 50_000 else 8)
        self.spread = objective.spread()
        # The present model of the curvature: none for the diagonal, else its kind and its rows.
        self.factored: Factored | None = None
        self.kind = Curvature.NONE
        self.sample_size = 0
        self.age = 0
        self.buys_hessians = True
        self.promises: list[float] = []
        self.values: list[float] = []

    @property
    def name(self) -> str:
        if self.always_exact:
            return "newton"
        return "lbfgs" if self.factored is None else "newton-lbfgs"

    def begin(self, start: Array, warm_up: bool) -> None:
        """Evaluate the first point. With many rows, that is the optimum of a sample."""
        objective, rows = self.objective, self.objective.rows
        size = max(rows.count // 16, 20 * objective.shape[1], 2000)
        if warm_up and isinstance(rows, LocalRows) and 4 * size <= rows.count and self.costs.one_pass > 5e-4:
            part = objective.on(rows.sample(size))
            # A faint prior keeps the optimum finite where the sample alone is separable.
            part.l2 = objective.l2 + objective.curvature * self.spread / size
            pilot = Search(part, max(0.3 * start.size / size, 1e-4), exact=False)
            pilot.begin(start, warm_up=True)
            pilot.run(Monitor(part, 30, 0.0))
            self.first_value = pilot.first_value
            self._stand_at(pilot.point.model)
            if self.point.value < self.first_value:
                return
        self._stand_at(start)
        self.first_value = self.point.value
        if self.first_value == math.inf:
            rows.refuse_non_finite()
            raise ValueError("the objective overflows before the first step: the warm start is too large")
        if start.any():
            self.first_value = objective.at(np.zeros_like(start), gradient=False).value

    def _stand_at(self, model: Array) -> None:
        self.point = self._evaluate(model)

    def _evaluate(self, model: Array) -> Point:
        return self.objective.at(model, True, self.exact_kind if self.always_exact else Curvature.NONE)

    def run(self, monitor: Monitor) -> bool:
        while True:
            self._choose_curvature()
            slope = self.objective.least_slope(self.point)
            direction, promise = self._direction(slope)
            self.promises.append(promise)
            self.values.append(self.point.value)
            close = self._gap(slope, promise) <= self._allowed()
            if close and not (self.always_exact and self.costs.one_pass < 2e-4):
                return True
            if monitor.finished:
                return close
            found = self._line_search(slope, direction, promise)
            if found is None:
                if close or not self._recover():
                    return close or promise <= max(self._allowed(), 1e-13 * self.point.value)
                continue
            point, step = found
            if not self.always_exact:
                self.memory.remember(point.model - self.point.model, point.gradient - self.point.gradient)
            self.point = point
            self.age += 1
            monitor.record(point.model, point.parts, step)
            if close or monitor.overfitting:
                return True

    def run_cheaply(self, passes: int) -> bool:
        """Take steps with no Hessian, for as long as they promise to finish within `passes`."""
        self.buys_hessians = False
        monitor = Monitor(self.objective, 4, 0.0)
        while not self.run(monitor):
            if not monitor.finished or self._steps_left() > passes - monitor.epochs / 2:
                return False
            # The next run looks at the present point again.
            del self.promises[-1], self.values[-1]
            monitor.max_iter += 2
        return True

    def _allowed(self) -> float:
        # The second term ends a perfect fit, whose objective only tends to zero.
        return max(self.tol, 1e-14) * (self.point.value + 1e-10 * self.first_value)

    def _gap(self, slope: Array, promise: float) -> float:
        """A cautious estimate of how far the objective is above its minimum."""
        if self.kind == self.exact_kind:
            return 50 * promise
        # A rough model can miss flat directions, but none is flatter than the penalty.
        flattest = self.objective.l2 + 1e-7 * self.objective.curvature * self.spread
        flattest[:, -1] = 0.01 * self._mean_curvature()[:, 0]
        bound = 0.5 * dot(slope, np.divide(slope, flattest, np.zeros(slope.shape), where=flattest > 0))
        window = max(10, len(self.values) // 3)
        if len(self.values) <= window:
            return bound
        return min(bound, 10 * (self.values[-1 - window] - self.values[-1] + promise))

    def _mean_curvature(self) -> Array:
        """A classifier's curvature falls along with its loss."""
        if not self.objective.loss.classifies:
            return self.objective.curvature
        return self.objective.curvature * min(max(self.point.value / self.first_value, 1e-6), 1)

    def _direction(self, slope: Array) -> tuple[Array, float]:
        """The step to try, and the gain that the model promises for it."""
        point, l1 = self.point, self.objective.l1
        if self.factored is not None and l1 is not None and self.kind == self.exact_kind:
            direction = self.factored.lasso_step(point.model, point.gradient, l1) - point.model
            return direction, -0.5 * self._linear_change(direction)
        if self.factored is None:
            diagonal = self._mean_curvature() * self.spread + self.objective.l2
            inverse = np.divide(1, diagonal, np.zeros(diagonal.shape), where=diagonal > 0)
            if not self.objective.goal.l2 and self.objective.rows.count < self.objective.shape[1] and l1 is None and self.objective.loss.name == "squared_error":
                # Among many exact fits, unscaled steps lead to the one of least norm.
                inverse[:, :-1] = inverse[:, :-1].min(where=inverse[:, :-1] > 0, initial=1)
            direction = self.memory.solve(slope, inverse.__mul__, rescale=True)
        else:
            direction = self.memory.solve(slope, self.factored.solve, self.kind != self.exact_kind)
        direction *= -1
        if l1 is None and self.exact_kind == Curvature.PAIRS:
            # The optimum's classes sum to zero, and only the faint penalty would bring that back.
            direction -= direction.mean(axis=0)
        if l1 is not None:
            # A weight leaves zero only downhill (Andrew and Gao 2007).
            direction[(point.model == 0) & (direction * slope >= 0) & (l1 > 0)] = 0
        return direction, -0.5 * dot(slope, direction)

    def _linear_change(self, move: Array) -> float:
        point, l1 = self.point, self.objective.l1
        change = dot(point.gradient, move)
        if l1 is not None:
            change += dot(l1, np.abs(point.model + move) - np.abs(point.model))
        return change

    def _line_search(self, slope: Array, direction: Array, promise: float) -> tuple[Point, float] | None:
        start, l1 = self.point, self.objective.l1
        rounding = (1e-6 if self.objective.single else 1e-14) * start.value
        step = 1.0
        for _ in range(40 if promise > 0 else 0):
            model = start.model + (direction if step == 1 else step * direction)
            if l1 is not None and self.kind != self.exact_kind:
                model[(model * start.model < 0) & (l1 > 0)] = 0
            point = self._evaluate(model)
            rise, expected = point.value - start.value, 2 * step * promise
            if expected > rounding:
                if rise <= -1e-4 * expected:
                    return point, step
            elif rise <= rounding:
                # Values no longer tell, but slopes still do.
                end_slope = dot(self.objective.least_slope(point), direction)
                if end_slope <= 1.6 * promise:
                    return (point, step) if end_slope > -2 * promise else None
                rise = 0.5 * step * (end_slope - 2 * promise)
            step *= min(max(0.5 * expected / (rise + expected), 0.1), 0.5) if rise + expected > 0 else 0.5
            if step * promise < 1e-6 * rounding:
                break
        return None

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
        if self.always_exact:
            self._refresh(self.exact_kind, count)
            return
        if not self.buys_hessians:
            return
        kinds = [self.exact_kind]
        if self.exact_kind == Curvature.PAIRS and self.kind != self.exact_kind and self.objective.l1 is None:
            kinds.append(Curvature.SEPARATE)
        one_pass = self.costs.one_pass
        for kind in kinds:
            size = self._next_sample(kind)
            passes = self.costs.hessian(kind, size) / one_pass + size / count
            # Rent until the rent has come to a fair share of the price.
            worth = passes <= 2 and self.kind == Curvature.NONE
            if (worth or (self.age >= max(2, 0.25 * passes) and self._steps_left() > passes + 3)) and self.costs.affordable(kind):
                self._refresh(kind, size)
                return

    def _next_sample(self, kind: Curvature) -> int:
        rows = self.objective.rows
        if not isinstance(rows, LocalRows):
            return rows.count
        fixed = self.costs.hessian(kind, 0)
        per_row = self.costs.hessian(kind, 1) - fixed + self.costs.one_pass / rows.count
        size = max(max(self.costs.one_pass, fixed) / per_row, 20 * self.objective.shape[1])
        if kind == self.kind:
            size = max(size, 1.5 * self.sample_size)
        return int(size) if 1.5 * size < rows.count else rows.count

    def _steps_left(self) -> float:
        """How many more steps the recent rate of progress calls for."""
        span = min(self.age - 1, 6)
        now, then = self.promises[-1], self.promises[-1 - span]
        if not 0 < now < then:
            return math.inf
        wanted = self._allowed() / (50 if self.kind == self.exact_kind else 1000)
        return span * math.log(now / max(wanted, 1e-300)) / math.log(then / now) - 1

    def _refresh(self, kind: Curvature, size: int) -> None:
        objective, rows = self.objective, self.objective.rows
        if self.always_exact and self.point.hessian.size:
            matrices = assemble(objective, kind, self.point.hessian.copy())
        elif size < rows.count and isinstance(rows, LocalRows):
            sample = rows.sample(size)
            matrices = assemble(objective, kind, objective.on(sample).at(self.point.model, False, kind).hessian)
            diagonals(matrices)[...] += self._unseen(sample, matrices)
        else:
            matrices = assemble(objective, kind, objective.at(self.point.model, False, kind).hessian)
        self.factored = Factored(matrices, 1e-7 if objective.single else 1e-13)
        self.kind, self.sample_size, self.age = kind, size, 0
        self.memory.clear()
        if objective.single and self.factored.floor < _SINGLE_FLOOR:
            self._use_double()
            self._refresh(kind, size)

    def _unseen(self, sample: LocalRows, matrices: Array) -> Array:
        """Curvature for the columns whose rare values the sample has missed."""
        _, mean, variance, _ = sample.moments()
        centre = self.objective.frame.centre
        seen = variance + (mean if centre is None else mean - centre) ** 2
        missed = np.append(np.where(2 * seen < self.spread[:-1], self.spread[:-1] - seen, 0), 0)
        extra: Array = (self._mean_curvature() * missed).reshape(-1, matrices.shape[1])
        return extra[: len(matrices)]
