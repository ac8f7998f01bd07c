"""The model of the curvature that steps are taken with, and when to compute a better one."""

import math
from collections.abc import Callable

from ..._base.types import Array
from ..._data.rows import Curvature
from ..._linalg.lasso import lasso_step
from ..._linalg.lbfgs import Memory
from ..._problem.objective import Objective, Point
from .active_set import refined_minimum
from .costs import Costs, exact_curvature
from .diagonal import Diagonal
from .hessian import Hessian, Solve
from .shared import SharedHessian

# L-BFGS pairs. Past that many weights they leave the cache, and fewer are faster.
_PAIRS, _FEW_PAIRS, _MANY_WEIGHTS = 20, 8, 50_000
# The diagonal model is rebuilt when the mean curvature has changed by this factor.
_DIAGONAL_DRIFT = 1.25
# A Hessian of the exact kind that costs at most this many passes is computed at once.
_CHEAP_PASSES = 2
# Otherwise one is computed once the steps since the last have cost this share of it, and no sooner
# than these many steps, which show the rate of progress.
_SPENT_SHARE, _FIRST_WAIT, _LATER_WAIT = 0.25, 3, 2
# A shared Hessian on the same rows is recomputed after this multiple of its cost, and of the steps
# that came before the last one.
_SHARED_SPENT, _SHARED_GROWTH = 2, 1.5
# It seldom cuts the steps by more than this factor, so it may not cost more in each.
_SHARED_SAVING = 3
# A new sample must be this much larger than the last.
_SAMPLE_GROWTH = 1.5
# A fit under an L1 penalty that needs more steps than this may be held up by rounding.
_UNREFINED_STEPS = 12


class CurvatureModel:
    """The columns' variances, a shared Hessian or an exact one, with L-BFGS corrections on top."""

    def __init__(self, objective: Objective) -> None:
        self.exact_kind = exact_curvature(objective)
        self.hessian: Hessian | None = None
        self.shared: SharedHessian | None = None
        # Steps since the last change of model, and since the last Hessian of the exact kind.
        self.age = self._exact_age = 0
        self.memory = Memory(
            _PAIRS if math.prod(objective.shape) < _MANY_WEIGHTS else _FEW_PAIRS, objective.threads
        )
        self._diagonal: Diagonal | None = None
        # Whether steps under an L1 penalty are refined, which costs a few passes each.
        self.refines, self._l1_steps = False, 0

    @property
    def has_hessian(self) -> bool:
        return self.hessian is not None

    @property
    def sample_size(self) -> int:
        return 0 if self.hessian is None else self.hessian.size

    def direction(
        self, objective: Objective, point: Point, slope: Array, typical: Callable[[], Array]
    ) -> tuple[Array, float]:
        """The step to try, and its predicted decrease. `typical` is an average row's curvature."""
        penalty, model, hessian = objective.penalty, point.model, self.hessian
        if hessian is not None and penalty.l1 is not None:
            target = lasso_step(hessian.factored, model, point.gradient, penalty.l1)
            self._l1_steps += 1
            self.refines |= self._l1_steps > _UNREFINED_STEPS
            if self.refines and not (hessian.resolved or objective.single):
                target = refined_minimum(hessian, point, target)
            move = target - model
            change = objective.dot(point.gradient, move)
            return move, -0.5 * (change + penalty.l1_change(model, move, objective.threads))
        if hessian is None:
            solve: Solve = (self.shared or self._diagonal_for(objective, typical())).solve
        else:
            solve = hessian.accurate_solve or hessian.factored.solve
        rescale = not (self.has_hessian and objective.loss.exact_curvature)
        move = objective.without_shift(self.memory.descent(slope, solve, rescale))
        penalty.leave_zero_downhill(model, slope, move)
        return move, -0.5 * objective.dot(slope, move)

    def _diagonal_for(self, objective: Objective, typical: Array) -> Diagonal:
        old = self._diagonal
        if old and 1 / _DIAGONAL_DRIFT < typical[0, 0] / old.curvature[0, 0] < _DIAGONAL_DRIFT:
            return old
        self._diagonal = Diagonal(objective, typical)
        return self._diagonal

    def better_hessian(
        self, objective: Objective, costs: Costs, steps_left: Callable[[], float]
    ) -> tuple[Curvature, int] | None:
        """The kind and the rows of a Hessian that would end the fit sooner, if there is one."""
        several = objective.shape[0] > 1 and objective.penalty.smooth
        shares = several and self.hessian is None and self.exact_kind != Curvature.SHARED
        if (size := self._rows_for_exact(costs, steps_left)) and costs.affordable(self.exact_kind):
            return self.exact_kind, size
        size = self._rows_for_shared(costs, steps_left) if shares else 0
        return (Curvature.SHARED, size) if size and costs.affordable(Curvature.SHARED) else None

    def _rows_for_exact(self, costs: Costs, steps_left: Callable[[], float]) -> int:
        """Zero if it is not worth computing now."""
        first = self.hessian is None and self.shared is None
        size, passes, steps = costs.best_sample(self.exact_kind, _SAMPLE_GROWTH * self.sample_size)
        if first and passes <= _CHEAP_PASSES:
            return size
        wait = max(_FIRST_WAIT if first else _LATER_WAIT, _SPENT_SHARE * passes)
        due = self._exact_age >= wait and self.age >= _LATER_WAIT
        return size if due and steps_left() > passes + steps else 0

    def _rows_for_shared(self, costs: Costs, steps_left: Callable[[], float]) -> int:
        if costs.solve_passes(Curvature.SHARED) > _SHARED_SAVING:
            return 0
        size, passes, _ = costs.best_sample(
            Curvature.SHARED, self.shared.size if self.shared else 0
        )
        if self.shared is None:
            due = passes <= _CHEAP_PASSES or self.age >= max(_FIRST_WAIT, _SPENT_SHARE * passes)
        else:
            before = self._exact_age - self.age
            due = self.age >= max(_FIRST_WAIT, _SHARED_SPENT * passes, _SHARED_GROWTH * before)
        pays = due and (self.age < _LATER_WAIT or steps_left() > _SHARED_SPENT * passes)
        return size if pays else 0

    def use(self, hessian: Hessian) -> None:
        self.hessian, self.shared, self.age, self._exact_age = hessian, None, 0, 0
        self.memory.clear()

    def use_shared(self, shared: SharedHessian) -> None:
        """The corrections stay, as they hold what this model lacks."""
        self.shared, self.age = shared, 0

    def stepped(self, old: Point, new: Point) -> None:
        self.memory.remember(new.model - old.model, new.gradient - old.gradient)
        self.age += 1
        self._exact_age += 1
