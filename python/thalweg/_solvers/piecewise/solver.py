"""Chooses the methods for a piecewise loss, and runs them in turn until one proves its fit."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ..._base.types import EPSILON, Array
from ..._data.rows import Rows
from ..._problem.balance import has_wild_cells
from ..._problem.certificate import FLOOR_SHARE, Certificate
from ..._problem.objective import Objective
from ..by_output import solve_by_output
from ..monitor import Monitor, Outcome
from ..newton.solver import TOL
from ..options import Options
from ..stochastic.minibatch import MinibatchFit
from .ascent import MOST_SWEEPS, SparseRows, ascend
from .column_sets import solve_by_columns
from .design import disjoint_columns
from .direct import LARGEST_SIDE, factored_side, solve_program
from .program import Estimate, Goal
from .row_sets import is_tall, solve_by_rows
from .source import Source
from .terms import Terms, outliers_part, terms_of

ROUNDING_COMPLAINT = (
    "rounding error stopped it before it could prove the tolerance. Remove extreme values and "
    "nearly dependent columns, strengthen the penalty, or raise tol"
)
_ROUGH = Options("nadam", tol=1e-2, random_state=0)
_INTERIOR, _ASCENT = "interior-point", "dual-ascent"
# Coordinate ascent needs tens of sweeps at best. It gets as many as would cost about a third of the
# interior point method, if those are enough to be worth trying.
_LEAST_SWEEPS = 40
# What that third costs, in entries read by a sweep: for each row, and each product of a step.
_ROW_COST, _PRODUCT_COST = 400, 0.05
# A smaller matrix is factored in no time.
_SMALL_SIDE = 200
# Rows this short may be coded categories, whose levels the interior point method eliminates.
_FEW_ENTRIES = 8
# From this many levels, that is faster than Newton steps, which factor them all.
_MANY_LEVELS = 1000
# With more rows and columns than this, an L1 penalty is first tried on a few columns.
_MANY_COLUMNS = 600
# A cell this many times its column's typical size squares to more than Cholesky can resolve.
_WILD = 1e4
# Adding the targets' shift rounds the intercept, which would show where the lower bound is tight.
# The gap includes that up to this share of itself. Beyond it, the proof holds up to rounding.
_ROUNDING_SHARE = 0.01


def solve_piecewise(
    objective: Objective, start: Array, options: Options, monitor: Monitor
) -> Outcome:
    """For any loss that has a `dual_box`, on rows with random access."""
    sweeps = affordable_sweeps(objective.rows) if objective.penalty.l2[:, 0].all() else 0
    rows = SparseRows.of(objective) if sweeps else None
    solve = functools.partial(_solve_one, rows=rows, sweeps=sweeps)
    # A sweep runs on one thread, so outputs share the threads.
    threads = 1 if rows is None else options.threads
    outcome = solve_by_output(solve, objective, start, options, monitor, threads)
    assert outcome.certificate is not None
    tol = options.tolerance(TOL)
    # A classifier's gap is that of all its outputs together.
    if tol is not None and outcome.certificate.meets(objective, tol):
        return outcome._replace(converged=True, complaint="")
    return outcome


def _columns_besides_levels(rows: Rows) -> int:
    if rows.sparse and rows.entries_per_row <= _FEW_ENTRIES:
        return rows.columns - int(disjoint_columns(rows.in_memory().X).sum())
    return rows.columns


def is_mostly_levels(rows: Rows) -> bool:
    """Whether nearly all columns are the levels of a category, which no step has to factor."""
    many = rows.random_access and rows.columns > _MANY_LEVELS
    return many and _columns_besides_levels(rows) <= _SMALL_SIDE


def affordable_sweeps(rows: Rows) -> float:
    """Of dual coordinate ascent. Zero if it is not worth trying."""
    columns = _columns_besides_levels(rows)
    side, length = sorted((rows.count, columns))
    if rows.sparse and side > LARGEST_SIDE:
        return MOST_SWEEPS
    products = side**3 / 3 + min(side**2 * length, rows.count * rows.entries_per_row**2 * side)
    entries = rows.count * (rows.entries_per_row + 8)
    sweeps = (
        _ROW_COST * (rows.count + rows.sparse * rows.columns) + _PRODUCT_COST * products
    ) / entries
    return min(sweeps, MOST_SWEEPS) if sweeps >= _LEAST_SWEEPS and side > _SMALL_SIDE else 0


def _on_all_rows(source: Source, start: Array, goal: Goal) -> Iterator[Estimate]:
    program = source.program(source.terms)
    if source.penalty.l1.any() and factored_side(program.design) > _MANY_COLUMNS:
        yield from solve_by_columns(program, start, goal)
    yield from solve_program(program, start, goal)


def _rough(objective: Objective, start: Array) -> Estimate:
    """Useful weights with no proof, for a problem that is too large for every exact method."""
    if not start.any():
        fit = MinibatchFit(objective, start, _ROUGH, Monitor(_ROUGH.max_iter))
        fit.run_cycles()
        start = fit.result()
    return Estimate(start, objective.in_double().value(start))


def _estimates(
    objective: Objective,
    start: Array,
    goal: Goal,
    terms: Terms,
    rows: SparseRows | None,
    sweeps: float,
) -> Iterator[tuple[str, Estimate]]:
    """Each with its method's name, and with a model in place of its weights."""

    def named(
        name: str, source: Source, found: Iterator[Estimate]
    ) -> Iterator[tuple[str, Estimate]]:
        return ((name, source.in_model_terms(each)) for each in found)

    if rows is not None:
        source = Source(objective, terms, centred=False)
        yield from named(_ASCENT, source, ascend(source, rows, goal, sweeps))
    source = Source(objective, terms, centred=True)
    weights = source.from_model(start)
    if weights.any() and has_wild_cells(objective, _WILD):
        # Only a cold start can give such rows the small slopes that they will end with.
        weights[:] = 0
    if is_tall(source):
        yield from named(_INTERIOR, source, solve_by_rows(source, weights, goal))
    exact = named(_INTERIOR, source, _on_all_rows(source, weights, goal))
    if (first := next(exact, None)) is not None:
        yield first
        yield from exact
    elif rows is None:
        yield _ROUGH.rule_name, _rough(objective, start)


@np.errstate(all="ignore")
def _solve_one(
    objective: Objective,
    start: Array,
    options: Options,
    monitor: Monitor,
    rows: SparseRows | None,
    sweeps: float,
) -> Outcome:
    terms, tol = terms_of(objective), options.tolerance(TOL)
    baseline = terms.value(terms.target)
    if not math.isfinite(baseline):
        objective.rows.refuse_non_finite()
    goal = Goal(tol or 0.0, FLOOR_SHARE * baseline, outliers_part(objective, terms))
    best, names = Estimate(np.zeros(objective.shape), baseline), {}
    for name, estimate in (
        _estimates(objective, start, goal, terms, rows, sweeps) if baseline else ()
    ):
        best, names[name] = best.merged(estimate, goal), True
        monitor.record(objective, best.weights, np.array([best.value]), 1.0)
        if best.meets(goal) or monitor.finished or monitor.overfitting:
            break
    if not names:
        monitor.record(objective, best.weights, np.array([best.value]), 1.0)
    gap = max(best.value - best.bound, 0)
    shift = objective.coordinates.target_shift / objective.coordinates.target_size
    gap += min(EPSILON * abs(float(shift[0])), _ROUNDING_SHARE * gap)
    certificate = Certificate(*np.array([[best.value], [gap], [baseline]]))
    converged = tol is not None and certificate.meets(objective, tol)
    if converged or tol is None or monitor.overfitting:
        complaint = ""
    elif monitor.finished:
        complaint = monitor.out_of_time()
    else:
        complaint = _complaint(objective)
    solver = "+".join(names) or _INTERIOR
    return Outcome(
        best.weights, solver, converged or monitor.overfitting, complaint, certificate=certificate
    )


def _complaint(objective: Objective) -> str:
    if min(objective.rows.count, objective.rows.columns) > LARGEST_SIDE:
        return (
            "X has too many rows and columns to factor, and the penalty is too weak for the other "
            "methods. Set a stronger L2 penalty, or scale the rows to unit length"
        )
    return ROUNDING_COMPLAINT
