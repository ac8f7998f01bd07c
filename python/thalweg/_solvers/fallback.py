"""Newton steps on a piecewise quadratic loss, with the interior point method behind them.

Newton steps are several times faster when many rows lie on the quadratic piece. When few do, as
under a small threshold or on separable classes, the loss acts like a kink and they stall.
"""

import numpy as np

from .._base.types import Array
from .._problem.certificate import Certificate
from .._problem.objective import Objective
from .monitor import Monitor, Outcome, Solve
from .newton.costs import Costs
from .options import Options
from .piecewise.solver import solve_piecewise

# The least cost of the interior point method in quasi-Newton steps, and its usual factorisations.
_STEPS, _FACTORISATIONS = 150, 20
# Of `max_iter`, which leaves the rest to the second method.
_MOST_SHARE = 0.7


def solve_with_fallback(
    first: Solve, objective: Objective, start: Array, options: Options, monitor: Monitor
) -> Outcome:
    if objective.loss.dual_box is None or not objective.rows.random_access or monitor.stops_early:
        return first(objective, start, options, monitor)
    costs, side = Costs(objective), min(objective.rows.count, objective.rows.columns)
    steps = _FACTORISATIONS * costs.factorisation(side) / costs.one_pass
    with monitor.limited_to(int(max(_STEPS, min(steps, monitor.max_iter * _MOST_SHARE)))):
        outcome = first(objective, start, options, monitor)
    if outcome.converged or monitor.finished:
        return outcome
    second = solve_piecewise(objective, outcome.model, options, monitor)
    if not second.converged:
        second = _best_of(objective, outcome, second)
    return second._replace(solver=f"{outcome.solver}+{second.solver}")


def _best_of(objective: Objective, first: Outcome, second: Outcome) -> Outcome:
    """For each output: the better weights, and the higher lower bound."""
    assert second.certificate is not None
    parts, gap, baseline = second.certificate
    others = objective.in_double().at(first.model, gradient=False).parts
    best = np.minimum(parts, others)
    gap = gap - (parts - best)
    if first.certificate is not None:
        gap = np.minimum(gap, first.certificate.gap - (others - best))
    model = np.where((others < parts)[:, None], first.model, second.model)
    return second._replace(model=model, certificate=Certificate(best, gap, baseline))
