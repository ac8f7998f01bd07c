"""Checks that a mini-batch fit which has stopped gaining is really at the bottom.

Small gains also come from a narrow valley: columns that share a large mean, one wild value that
sets a column's scale, or a few rows with most of the weight. Curvature sees through those.
"""

from .._objective import Objective
from .monitor import Monitor, Outcome
from .newton import Search, without_drift

_PROBE_STEPS = 8


def second_opinion(objective: Objective, outcome: Outcome, tol: float, monitor: Monitor) -> Outcome:
    """Keep the outcome unless quasi-Newton steps do clearly better, and then finish with those."""
    search = Search(objective, tol / 4, exact=False)
    search.begin(without_drift(objective, outcome.model), warm_up=False)
    before = search.point.value

    def gained(times_tol: float) -> bool:
        return before - search.point.value > times_tol * tol * (before + 1e-7 * search.first_value)

    settled = search.run(Monitor(_PROBE_STEPS))
    steps = Monitor(monitor.max_iter - monitor.epochs)
    if not settled and (gained(1) or objective.loss.smooth):
        settled = search.run(steps) or not (objective.loss.smooth or steps.finished)
    # Kinks stop a line search anywhere, unless there are enough rows to smooth them out.
    settled &= objective.loss.smooth or objective.rows.count > 50 * objective.shape[1]
    if not gained(2.5):
        return outcome
    if not monitor.finished:
        monitor.record(search.point.model, search.point.parts, 1.0)
    name = f"{outcome.solver}+{search.name}"
    return Outcome(search.point.model, name, settled, "" if settled else "progress is too slow")
