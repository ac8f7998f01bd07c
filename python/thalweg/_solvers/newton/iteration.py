"""The loop of Newton or quasi-Newton steps, which ends when the duality gap is small enough.

With `exact`, every step takes the exact Hessian. Otherwise the loop starts with the cheapest model
of the curvature that suits the shape, and computes a better one whenever that would save time or
the gap needs it.
"""

import math

import numpy as np

from ..._base.types import Array
from ..._data.rows import Curvature
from ..._problem.certificate import Certificate, least_gap_unit, pooled
from ..._problem.objective import Objective, Point
from ..monitor import Monitor
from ..options import DEFAULT_PATIENCE
from .costs import Costs
from .curvature import CurvatureModel
from .divergence import Divergence
from .hessian import Hessian
from .line_search import extended, line_search
from .progress import Progress
from .proof import gap_by_hessian, gap_by_penalty
from .shared import SharedHessian

# Seconds. A Hessian, or a pass, this cheap costs no more than the Python around a step.
_FREE_HESSIAN, _FREE_PASS = 3e-4, 2e-4
# The smallest gap that float64 can show.
LEAST_TOL = 1e-14
_TINY = 1e-100
# Where float32's rounding alone takes the gap past its aim, one more step is cheaper than a pass in
# float64, unless the aim is below this share of the gap.
_ROUNDED_SHARE = 0.7
# A typical move of a score, as a share of the loss's range, whose far tail is still within it.
_SAFE_MOVE = 0.15
# A classifier's mean curvature falls with its loss, but is never taken as less than this share.
_LEAST_CURVATURE_SHARE = 1e-6
# The ratio of the gap to a step's predicted decrease, before it has been measured: with no Hessian,
# and as a margin on the ratio that is expected or was last measured.
_UNKNOWN_LOOSENESS, _MARGIN = 1000.0, 1.5


class Newton:
    point: Point
    # The objective at zero weights, by output.
    baseline: Array

    def __init__(
        self, objective: Objective, tol: float, exact: bool, patience: int = DEFAULT_PATIENCE
    ) -> None:
        if objective.loss.coupled and not objective.penalty.smooth:
            # Only the L1 term decides the shift of all scores, and float32 cannot resolve that.
            objective = objective.in_double()
        self.objective, self.costs, self._tol = objective, Costs(objective), max(tol, LEAST_TOL)
        self.curvature, self._progress = CurvatureModel(objective), Progress(patience)
        kind = self.curvature.exact_kind
        cost = self.costs.hessian(kind, objective.rows.count)
        cheap = cost <= max(self.costs.one_pass, _FREE_HESSIAN) and self.costs.affordable(kind)
        self._starts_exact = exact or cheap
        # Curvature that jumps, or that only bounds the true one, needs L-BFGS corrections.
        self.always_exact = self._starts_exact and objective.loss.exact_curvature
        # False if the caller has something cheaper than a Hessian to turn to.
        self.may_factor = True
        self._divergence = Divergence(objective)
        self._looseness = _UNKNOWN_LOOSENESS
        # Whether the last step's correction took a slope out of its domain.
        self._on_tail = False
        self.certificate: Certificate | None = None
        # The columns whose weights would grow without end, once that is known.
        self.separating: Array | None = None

    @property
    def name(self) -> str:
        if self.always_exact and self._starts_exact:
            return "newton"
        return "newton-lbfgs" if self.curvature.hessian or self.curvature.shared else "lbfgs"

    @property
    def _fused(self) -> Curvature:
        """A Hessian that every step needs is summed in the same pass as the gradient."""
        return self.curvature.exact_kind if self.always_exact else Curvature.NONE

    def move_to(self, model: Array) -> None:
        self.point = self.objective.at(model, True, self._fused)

    def start_at(self, start: Array) -> None:
        """Begin at `start`, or at zero if that is better."""
        self.move_to(start)
        self.baseline = self.point.parts
        if self.point.value == math.inf:
            self.objective.rows.refuse_non_finite()
            raise ValueError(
                "the objective overflows before the first step: the warm start is too large"
            )
        if start.any():
            self.baseline = self.objective.at(np.zeros_like(start), gradient=False).parts
            if self.baseline.sum() < self.point.value:
                self.move_to(np.zeros_like(start))

    def run(self, monitor: Monitor, prove: bool = True) -> bool:
        """Step until the gap meets the tolerance, and tell whether it did.

        Without `prove`, stop when a step's predicted decrease does.
        """
        while True:
            self._choose_curvature()
            objective, point = self.objective, self.point
            slope, typical = objective.least_slope(point), self._typical_curvature
            direction, decrease = self.curvature.direction(objective, point, slope, typical)
            self._progress.note(point.value, decrease)
            self.separating = self._divergence.complete(objective, point, self.baseline)
            if self.separating is not None:
                return False
            allowed, self._on_tail = self._allowed(), False
            if decrease <= allowed:
                if not prove or self._settles(decrease, allowed):
                    self._take_free_step(direction, decrease, monitor)
                    return True
                if self._diverges(direction, decrease, last=False):
                    return False
                if self.point is not point or self._sharpen():
                    continue
            if monitor.finished or monitor.overfitting:
                return prove and self._proves(math.inf)
            stuck = self.always_exact and self._progress.stalled
            if stuck or not (self._step(direction, decrease, monitor) or self._recover()):
                if prove and self._proves(math.inf):
                    return True
                self._diverges(direction, decrease, last=True)
                return False

    def _diverges(self, direction: Array, decrease: float, last: bool) -> bool:
        hessian = self.curvature.hessian
        if self._on_tail and self._divergence.possible and hessian is not None:
            self.separating = self._divergence.partial(hessian, direction, decrease, last)
        return self.separating is not None

    def _allowed(self) -> float:
        return self._tol * least_gap_unit(self.objective, self.point.parts, self.baseline)

    def _typical_curvature(self) -> Array:
        """Each output's curvature on an average row."""
        if not self.objective.loss.classifies:
            return self.objective.curvature
        share = min(max(self.point.value / self.baseline.sum(), _LEAST_CURVATURE_SHARE), 1)
        return np.asarray(share * self.objective.curvature)

    def _step(self, direction: Array, decrease: float, monitor: Monitor) -> bool:
        objective, point, curvature = self.objective, self.point, self.curvature
        keeps_signs = not curvature.has_hessian
        found = line_search(objective, point, direction, decrease, keeps_signs, self._fused)
        if found is None:
            return False
        self.point, step = found
        if self._on_tail and step == 1 and not self._divergence.possible:
            self.point = extended(objective, point, self.point, self._fused)
        if not self.always_exact:
            curvature.stepped(point, self.point)
        monitor.record(objective, self.point.model, self.point.parts, step)
        return True

    def _take_free_step(self, direction: Array, decrease: float, monitor: Monitor) -> None:
        """On a small problem one more step doubles the weights' digits. The gap still holds."""
        if self.always_exact and self.costs.one_pass < _FREE_PASS and not monitor.finished:
            objective = self.objective
            found = line_search(objective, self.point, direction, decrease, False, Curvature.NONE)
            if found is not None:
                self.point, step = found
                monitor.record(objective, self.point.model, self.point.parts, step)

    def _settles(self, decrease: float, allowed: float) -> bool:
        """Whether the fit may end here. The gap is sought only if it is likely to be small."""
        if self.point.value <= allowed:
            return self._accept(self.point.parts)
        if self.curvature.has_hessian:
            return decrease <= self._provable_decrease() and self._proves(allowed)
        if self._provable():
            return self._proves(allowed)
        return self._progress.recent_gain() <= allowed

    def _provable_decrease(self) -> float:
        """The predicted decrease from which the gap is likely to be small enough."""
        decrease, curvature, loss = (
            self._allowed() / self._looseness,
            self.curvature,
            self.objective.loss,
        )
        count = self.objective.rows.count
        if not curvature.has_hessian or self.always_exact or loss.quadratic:
            return decrease
        # A sample's scores move by the step times the gain, and must stay in the loss's range.
        move = _SAFE_MOVE * min(curvature.sample_size, count) / count
        if loss.parameter is not None and loss.parameter.bounds_slope:
            move *= float(self.objective.row_loss.parameters.min())
        return min(decrease, 0.5 * float(self._typical_curvature().min()) * move**2)

    def _provable(self) -> bool:
        penalised = (
            bool(self.objective.problem.penalty.l2 or self.objective.penalty.l2.any())
            or not self.objective.penalty.smooth
        )
        return penalised or self.costs.affordable(self.curvature.exact_kind)

    def _accept(self, gap: Array) -> bool:
        self.certificate = Certificate(self.point.parts, gap, self.baseline)
        return self.certificate.meets(self.objective, self._tol)

    def _proves(self, wanted: float) -> bool:
        """Find the gap, unless an estimate shows it to be above `wanted`."""
        objective, point = self.objective, self.point
        if not self._provable():
            return False
        hessian = self.curvature.hessian
        # The outputs' gaps may each be as large as that.
        limit = wanted * (1 if objective.loss.classifies else len(point.parts))
        if hessian is None or not objective.loss.exact_curvature:
            gap, bare = gap_by_penalty(objective, point, limit)
            if self._accept(gap):
                return True
        if hessian is not None:
            gap, bare = gap_by_hessian(objective, point, hessian, self._allowed())
            if self._accept(gap):
                return True
            if bare.sum() == math.inf:
                gap, _ = gap_by_penalty(objective, point, limit)
                self._on_tail = True
                return self._accept(gap)
        self.curvature.refines |= hessian is not None
        allowed = self._allowed()
        if (
            objective.single
            and bare.sum() <= allowed < _ROUNDED_SHARE * pooled(objective, gap).max()
        ):
            self._use_double()
            return self._proves(wanted)
        if bare.sum() < math.inf or self.costs.affordable(self.curvature.exact_kind):
            self._looseness = _MARGIN * float(bare.sum()) / max(self._progress.decrease, _TINY)
        return False

    def _sharpen(self) -> bool:
        """After an infinite gap, improve the Hessian if possible, and tell whether it was."""
        hessian, count = self.curvature.hessian, self.objective.rows.count
        if not self._on_tail or hessian is None:
            return False
        if hessian.point is not self.point or not hessian.complete:
            self._factor(hessian.kind, count if hessian.point is self.point else hessian.size)
        elif self.objective.single:
            self._use_double()
            self._factor(hessian.kind, count)
        else:
            # A row far out on its loss's tail changes the curvature at every step.
            self.always_exact = self.objective.loss.exact_curvature
            return False
        return True

    def _recover(self) -> bool:
        """After a failed line search, try something more careful, if anything is left."""
        curvature, hessian = self.curvature, self.curvature.hessian
        exact = hessian and hessian.complete
        if self.objective.single:
            self._use_double()
        elif not (exact and hessian and hessian.point is self.point) and (
            exact or (self.may_factor and self.costs.affordable(curvature.exact_kind))
        ):
            self._factor(curvature.exact_kind, self.objective.rows.count)
        elif not (curvature.refines or self.objective.penalty.smooth):
            curvature.refines = True
        elif curvature.age == 0:
            return False
        curvature.memory.clear()
        curvature.age = 0
        return True

    def _use_double(self) -> None:
        self.objective = self.objective.in_double()
        self.costs = Costs(self.objective)
        self.move_to(self.point.model)

    def _choose_curvature(self) -> None:
        curvature, hessian = self.curvature, self.curvature.hessian
        if hessian is not None and hessian.point is self.point:
            return
        # Steps under an L1 penalty get no L-BFGS corrections, so they need a fresh Hessian.
        fresh = hessian is None or not self.objective.penalty.smooth
        if self.always_exact or (self._starts_exact and fresh):
            self._factor(curvature.exact_kind, self.objective.rows.count)
        elif not self.may_factor:
            return
        elif self._looseness == math.inf and not curvature.has_hessian:
            # With no penalty, only a Hessian can give a gap.
            self._factor(curvature.exact_kind, self.costs.best_sample(curvature.exact_kind, 0).rows)
        elif better := curvature.better_hessian(self.objective, self.costs, self._steps_left):
            self._factor(*better)

    def _steps_left(self) -> float:
        return self._progress.steps_to(self._provable_decrease(), self.curvature.age)

    def _factor(self, kind: Curvature, size: int) -> None:
        objective, count = self.objective, self.objective.rows.count
        if kind != self.curvature.exact_kind:
            self.curvature.use_shared(shared := SharedHessian(objective, self.point, size))
            if objective.single and not shared.resolved:
                self._use_double()
                self._factor(kind, size)
            return
        hessian = Hessian(
            objective,
            self.point,
            kind,
            size,
            typical=self._typical_curvature() if size < count else None,
        )
        self.curvature.use(hessian)
        self._looseness = _MARGIN * count / min(size, count)
        if objective.single and not hessian.resolved:
            self._use_double()
            self._factor(kind, size)
        elif not hessian.complete and not hessian.resolved:
            self._factor(kind, count)
