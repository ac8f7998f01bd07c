"""The table of solvers: which one runs for a problem, and which requests are refused."""

import functools
from typing import NamedTuple

import numpy as np

from .._base.machine import require_memory
from .._base.types import Array
from .._data.rows import Rows
from .._model.problem import Problem
from .._problem.coordinates import measured_coordinates, plain_coordinates
from .._problem.objective import Objective
from ..optim._rules import NAMED
from .fallback import solve_with_fallback
from .finish import TOL as MINIBATCH_TOL
from .finish import solve_minibatch
from .joint_scale import solve_joint_scale
from .least_squares import solve_least_squares
from .monitor import Monitor, Outcome, Solve
from .newton.solver import TOL, solve_newton, solve_quasi_newton
from .options import DEFAULT_PATIENCE, Options
from .piecewise.interior import FEW_CELLS
from .piecewise.solver import affordable_sweeps, is_mostly_levels, solve_piecewise
from .stochastic import local_sgd
from .wild_targets import solve_with_clipped_targets
from .working_set.solver import solve_working_set

NAMES = ("auto", "newton", "minibatch", "gd", *NAMED)

# What "minibatch" stands for in `fit`, and in a stream, whose step cannot be annealed to zero.
FIT_RULE, STREAM_RULE = "nadam", "adagrad"
# Bytes for each weight: L-BFGS pairs and a few working copies. Threads have tiles for each output.
_BYTES_PER_WEIGHT, _PADDING, _TILE_BYTES = 200.0, 16, 2048
# Past this objective on standardised targets, an exponential loss makes a warm start useless.
_USELESS_START = 1e6
# On taller data dual ascent is slower than quasi-Newton steps, however many the classes.
_MOST_ROWS_PER_COLUMN = 10


class Solver(NamedTuple):
    solve: Solve
    # What `tol="auto"` stands for.
    tol: float = TOL
    needs_smooth_loss: bool = True
    needs_random_access: bool = False
    # It reads sparse rows as they are, so only their dense columns are centred.
    keeps_sparse: bool = False
    # It steps through batches of rows, and so takes the mini-batch settings.
    minibatch: bool = False
    iterates: bool = True


def _solve_minibatch(
    objective: Objective, start: Array, options: Options, monitor: Monitor
) -> Outcome:
    exact = _automatic(objective.problem, Options(), objective.rows, warm=True)
    return solve_minibatch(exact.solve, objective, start, options, monitor)


LEAST_SQUARES = Solver(solve_least_squares, iterates=False)
QUASI_NEWTON = Solver(functools.partial(solve_with_fallback, solve_quasi_newton))
NEWTON = Solver(functools.partial(solve_with_fallback, solve_newton))
WORKING_SET = Solver(functools.partial(solve_with_fallback, solve_working_set))
JOINT_SCALE = Solver(solve_joint_scale, needs_random_access=True)
PIECEWISE = Solver(
    solve_piecewise, needs_smooth_loss=False, needs_random_access=True, keeps_sparse=True
)
MINIBATCH = PIECEWISE._replace(solve=_solve_minibatch, tol=MINIBATCH_TOL, minibatch=True)


def _automatic(problem: Problem, options: Options, rows: Rows | None, warm: bool) -> Solver:
    loss = problem.loss
    if loss.fits_scale:
        return JOINT_SCALE
    if options.early_stopping:
        # It needs a method that takes all outputs along, through models that are each of some use.
        return QUASI_NEWTON if loss.smooth else MINIBATCH
    if not loss.smooth:
        return PIECEWISE
    if problem.penalty.l1:
        return WORKING_SET
    if problem.is_ridge:
        return LEAST_SQUARES
    if loss.dual_box is None or rows is None or not rows.random_access:
        return QUASI_NEWTON
    # On a tiny problem it costs no more to end at the limit of rounding.
    if loss.curvature_jumps and rows.count * (rows.columns + 1) <= FEW_CELLS:
        return PIECEWISE
    if not problem.penalty.l2:
        # With no penalty, the gap of Newton steps needs a Hessian of all the levels.
        return PIECEWISE if is_mostly_levels(rows) else QUASI_NEWTON
    # Dual ascent cannot start from given weights.
    return PIECEWISE if not warm and _is_like_text(problem, rows) else QUASI_NEWTON


def _is_like_text(problem: Problem, rows: Rows) -> bool:
    """Whether a classifier's dual is the smaller and easier problem."""
    wide = rows.columns * min(problem.outputs, _MOST_ROWS_PER_COLUMN) >= rows.count
    return rows.sparse and problem.loss.classifies and wide and affordable_sweeps(rows) > 0


def choose(
    problem: Problem, options: Options, rows: Rows | None, warm: bool = False
) -> tuple[Solver, Options]:
    """The solver for `fit`, and the options with its rule named. Raises if it cannot serve.

    `rows` is None for a Dask collection that has not been read yet.
    """
    asked, loss = options.solver, problem.loss
    if asked == "auto":
        solver = _automatic(problem, options, rows, warm)
    else:
        solver = NEWTON if asked == "newton" else MINIBATCH
    if solver.needs_smooth_loss and not loss.smooth:
        raise ValueError(f"solver={asked!r} needs a smooth loss, and {loss.name} has a kink")
    if solver.needs_random_access and not (rows is not None and rows.random_access):
        raise ValueError(_without_random_access(problem, asked))
    if solver.minibatch:
        if asked in ("auto", "minibatch"):
            local = rows is not None and local_sgd.suits(problem, options, rows)
            options = options._replace(solver=local_sgd.NAME if local else FIT_RULE)
        return solver, options
    _refuse_minibatch_settings(options, f"solver={asked!r} uses all rows at once")
    if not solver.iterates and options.patience != DEFAULT_PATIENCE:
        raise ValueError(
            "n_iter_no_change applies to iterative solvers and to early_stopping=True, but "
            f"solver={asked!r} solves least squares directly"
        )
    return solver, options


def _without_random_access(problem: Problem, asked: object) -> str:
    if problem.loss.fits_scale:
        return "a scale cannot be fitted on Dask; use SGDRegressor('huber', solver='auto')"
    if not problem.loss.smooth:
        return f"the {problem.loss.name} loss has a kink, so it cannot be fitted on Dask"
    return (
        f"solver={asked!r} steps through rows in turn, which Dask cannot do; use "
        "solver='auto' or 'newton', or feed the blocks to partial_fit"
    )


def streams_exactly(problem: Problem, options: Options) -> bool:
    return problem.is_ridge and options.solver in ("auto", "newton")


def stream_options(problem: Problem, options: Options) -> Options:
    """The options for `partial_fit`, with its rule named. Raises if they cannot serve."""
    for name in ("early_stopping", "callback"):
        if getattr(options, name):
            raise ValueError(f"{name} applies to fit; with partial_fit the loop is yours")
    if streams_exactly(problem, options):
        _refuse_minibatch_settings(options, "this stream is solved exactly")
        return options
    if options.solver == "newton":
        raise ValueError("solver='newton' needs all rows at once, so it has no partial_fit")
    automatic = options.solver in ("auto", "minibatch")
    return options._replace(solver=STREAM_RULE) if automatic else options


def refuse_lazy_if_dense(options: Options, rows: Rows) -> None:
    if options.lazy and not rows.sparse:
        raise ValueError("lazy=True applies to sparse X, and this X is dense")


def _refuse_minibatch_settings(options: Options, reason: str) -> None:
    for name in ("batch_size", "schedule", "shuffle", "lazy"):
        if getattr(options, name) != Options._field_defaults[name]:
            raise ValueError(
                f"{name} applies to mini-batch solvers, but {reason}; name one, such as "
                f"solver='adam', or leave {name} at its default"
            )


def solve(
    rows: Rows,
    problem: Problem,
    options: Options,
    warm: tuple[Array, Array] | None,
    monitor: Monitor,
) -> tuple[Objective, Outcome]:
    """`warm` holds weights and intercepts to start from, in the user's units."""
    solver, options = choose(problem, options, rows, warm is not None)
    refuse_lazy_if_dense(options, rows)
    per_output = _BYTES_PER_WEIGHT * (rows.columns + _PADDING) + _TILE_BYTES * options.threads
    require_memory(
        problem.outputs * per_output,
        f"a model of {problem.outputs:,} outputs and {rows.columns:,} columns",
    )
    if options.measures_columns:
        coordinates = measured_coordinates(rows, problem, options.scale, solver.keeps_sparse)
    else:
        coordinates = plain_coordinates(rows, problem)
    objective = Objective(rows, problem, coordinates)
    start = _warm_start(objective, *warm) if warm else np.zeros(objective.shape)
    outcome = solve_with_clipped_targets(solver.solve, objective, start, options, monitor)
    return objective, _judged(objective, outcome, monitor, options.tolerance(solver.tol))


def _judged(objective: Objective, outcome: Outcome, monitor: Monitor, tol: float | None) -> Outcome:
    """With the weights that early stopping chose, and converged just if the gap meets `tol`."""
    model, certificate = monitor.best_model, outcome.certificate
    if model is not None:
        if certificate is not None and not np.array_equal(model, outcome.model):
            certificate = certificate.moved_to(objective, objective.at(model, False).parts)
        outcome = outcome._replace(model=model, certificate=certificate)
    if certificate is None or tol is None:
        return outcome
    if certificate.meets(objective, tol):
        return outcome._replace(converged=True, complaint="")
    if outcome.converged and not monitor.stops_early:
        complaint = f"tol={tol:g} is below what float64 can prove. Raise tol"
        outcome = outcome._replace(complaint=complaint)
    return outcome._replace(converged=False)


def skip_fit(
    rows: Rows,
    problem: Problem,
    options: Options,
    warm: tuple[Array, Array] | None,
    monitor: Monitor,
) -> tuple[Objective, Outcome]:
    """In place of `solve` where the targets leave nothing to fit. It makes the same checks."""
    choose(problem, options, rows)
    rows.refuse_non_finite()
    objective = Objective(rows, problem, plain_coordinates(rows, problem))
    return objective, Outcome(np.zeros(objective.shape), "constant", True)


def _warm_start(objective: Objective, coef: Array, intercept: Array) -> Array:
    loss = objective.loss
    start = objective.coordinates.from_user(
        loss, coef, intercept * objective.problem.fits_intercept
    )
    start[:, objective.frozen] = 0
    if loss.link.exponential and not objective.value(start) < _USELESS_START:
        start[:] = 0
    return start
