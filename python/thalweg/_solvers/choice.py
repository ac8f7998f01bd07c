"""Chooses the coordinates and the solver for a problem, and runs it."""

from collections.abc import Callable

import numpy as np

from .._frame import Goal, measured_frame, plain_frame
from .._machine import require_memory
from .._objective import Objective
from .._rows import Rows
from .._settings import Settings
from .._types import Array
from .least_squares import fit_least_squares
from .minibatch import fit_minibatch
from .monitor import Monitor, Outcome
from .newton import fit_newton
from .second_opinion import second_opinion


def solve(
    rows: Rows,
    goal: Goal,
    settings: Settings,
    warm: tuple[Array, Array] | None,
    monitor: Monitor,
    draw_seed: Callable[[], int],
) -> tuple[Objective, Outcome]:
    """`warm` holds weights and intercepts to start from, in the user's units."""
    recipe = settings.recipe
    require_memory(
        goal.outputs * (200.0 * (rows.columns + 16) + 2048 * settings.threads),
        f"a model of {goal.outputs:,} outputs and {rows.columns:,} columns",
    )
    if recipe.solver == "newton" and not goal.loss.smooth:
        raise ValueError(f"solver='newton' needs a smooth loss, and {goal.loss.name} has a kink")
    if recipe.solver == "minibatch" or (recipe.solver == "auto" and not goal.loss.smooth):
        recipe = recipe._replace(solver="nadam")
    full_batch = recipe.solver in ("auto", "newton")
    if full_batch:
        settings.refuse_minibatch_settings(f"solver={recipe.solver!r} uses all rows at once")
    elif recipe.lazy and not rows.sparse:
        raise ValueError("lazy=True applies to sparse X, and this X is dense")

    if recipe.scale or isinstance(recipe.solver, str):
        frame = measured_frame(rows, goal, recipe.scale, keep_sparse=not full_batch)
    else:
        frame = plain_frame(rows, goal)
    objective = monitor.watch(Objective(rows, goal, frame))
    start = np.zeros(objective.shape)
    if warm:
        start = frame.from_user(goal.loss, warm[0], warm[1] * goal.fits_intercept)
        start[:, objective.frozen] = 0
        if goal.loss.name == "poisson" and not objective.at(start, gradient=False).value < 1e6:
            start[:] = 0

    if not full_batch:
        recipe, tol = recipe._replace(seed=draw_seed()), settings.tolerance(2e-3)
        outcome = fit_minibatch(objective, start, recipe, tol, settings.patience, monitor)
        if outcome.converged and tol and isinstance(recipe.solver, str) and not monitor.stops_early:
            outcome = second_opinion(objective, outcome, tol, monitor)
        return objective, outcome
    if (
        recipe.solver == "auto"
        and goal.loss.name == "squared_error"
        and not (goal.l1 or settings.early_stopping)
    ):
        return objective, fit_least_squares(objective, start, settings.tol, monitor)
    return objective, fit_newton(
        objective, start, settings.tolerance(1e-6), monitor, recipe.solver == "newton"
    )
