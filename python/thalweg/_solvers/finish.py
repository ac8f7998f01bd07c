"""A mini-batch fit, whose distance from the optimum an exact method measures.

A point 1% away is too rough for a duality gap of its own. But the exact method soon gets from there
to a lower bound, which holds for all points. If the epochs have fallen short, its point is taken.
"""

from .._base.types import Array
from .._problem.certificate import Certificate
from .._problem.objective import Objective, Point
from .monitor import Monitor, Outcome, Solve
from .options import Options
from .stochastic.minibatch import MinibatchFit

TOL = 1e-2
# The share of the tolerance that the lower bound may use up.
_BOUND_SHARE = 0.2


class _Reference:
    """The exact method's outcome, found when it is first needed."""

    def __init__(self, exact: Solve, objective: Objective, tol: float, options: Options) -> None:
        self._exact, self._objective, self._tol = exact, objective, tol
        # A limit of a few epochs must not cut the proof short.
        steps = max(options.max_iter, Options().max_iter)
        self._options = Options(max_iter=steps, tol=_BOUND_SHARE * tol, threads=options.threads)
        self._outcome: Outcome | None = None

    def outcome(self, start: Array) -> Outcome:
        if self._outcome is None:
            steps = Monitor(self._options.max_iter)
            # Weights that have already run far out would hide that there is no optimum.
            start = 0 * start if self._objective.problem.may_diverge else start
            self._outcome = self._exact(self._objective, start, self._options, steps)
            if steps.finished and self._outcome.complaint:
                self._outcome = self._outcome._replace(
                    complaint=f"the exact method that follows the epochs used all {steps.max_iter} "
                    "of its own iterations, as happens when the penalty is weak for the size of "
                    "X's values. Strengthen the penalty, scale X down, or raise max_iter above that"
                )
        return self._outcome

    def certificate(self, point: Point) -> Certificate | None:
        known = self.outcome(point.model).certificate
        return known and known.moved_to(self._objective, point.parts)

    def accepts(self, point: Point) -> bool:
        """With no certificate, the exact method's own point stands in for the optimum."""
        outcome, objective = self.outcome(point.model), self._objective
        certificate = self.certificate(point)
        if certificate is None and outcome.converged:
            parts = objective.at(outcome.model, gradient=False).parts
            stand_in = Certificate(parts, _BOUND_SHARE * self._tol * parts, parts)
            certificate = stand_in.moved_to(objective, point.parts)
        return certificate is not None and certificate.meets(objective, self._tol)


def solve_minibatch(
    exact: Solve, objective: Objective, start: Array, options: Options, monitor: Monitor
) -> Outcome:
    tol, name = options.tolerance(TOL), options.rule_name
    fit = MinibatchFit(objective, start, options._replace(tol=tol), monitor)
    if tol is None:
        fit.run_schedule()
        return Outcome(fit.result(), name, False)
    reference = _Reference(exact, fit.measured_objective(), tol, options)
    # A step or a schedule of the user's is followed to the end.
    ours = options.schedule == "auto" and options.optimizer is None
    if ours:
        fit.run_cycles()
    else:
        fit.run_schedule(reference.accepts)
    model = fit.result()
    if monitor.overfitting or monitor.interrupted:
        return Outcome(model, name, False)
    point = fit.point_at(model)
    if reference.accepts(point):
        return Outcome(model, name, True, certificate=reference.certificate(point))
    better = reference.outcome(model)
    if ours and not monitor.finished:
        parts = objective.at(better.model, gradient=False).parts
        monitor.record(objective, better.model, parts, 1.0)
        certified = better.certificate is not None and better.certificate.meets(objective, tol)
        finished = better._replace(solver=f"{name}+{better.solver}")
        return finished._replace(converged=True, complaint="") if certified else finished
    complaint = monitor.out_of_time()
    if fit.stalled:
        complaint = (
            "it stalled above the optimum, with a step too long or too short. Name the solver, and "
            "leave schedule at 'auto', to have the step chosen from the data"
        )
    return Outcome(
        model, name, False, complaint, None, better.separating, reference.certificate(point)
    )
