"""The parameters that all estimators share, checked and resolved."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

from sklearn.utils import check_random_state

from . import _checks
from ._machine import thread_count
from ._solvers.descent import Recipe
from ._solvers.minibatch import SCHEDULES
from .optim import Optimizer
from .optim._rules import NAMED

SOLVERS = ("auto", "newton", "minibatch", "gd", *NAMED)


class Settings(NamedTuple):
    recipe: Recipe
    fit_intercept: bool
    max_iter: int
    tol: Any
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    patience: int
    callback: Callable[..., Any] | None
    threads: int
    verbose: bool

    def tolerance(self, automatic: float) -> float | None:
        return automatic if self.tol == "auto" else self.tol

    def refuse_minibatch_settings(self, reason: str) -> None:
        recipe = self.recipe
        for name, changed in (
            ("batch_size", recipe.batch_size is not None),
            ("schedule", recipe.schedule != "auto"),
            ("shuffle", not recipe.shuffle),
            ("lazy", recipe.lazy),
        ):
            if changed:
                raise ValueError(
                    f"{name} applies to mini-batch solvers, but {reason}; name one, such as "
                    f"solver='adam', or leave {name} at its default"
                )


def read_settings(model: Any) -> Settings:
    solver, schedule = model.solver, model.schedule
    if not callable(schedule):
        _checks.choice("schedule", schedule, SCHEDULES, "a function of the epoch")
    if isinstance(solver, Optimizer):
        _check_optimizer(solver, schedule)
    else:
        _checks.choice("solver", solver, SOLVERS, "an optimizer from thalweg.optim")
    batch_size = (
        None if _is(model.batch_size, "auto") else _checks.count("batch_size", model.batch_size)
    )
    if solver == "gd" and batch_size is not None:
        raise ValueError(
            "solver='gd' uses all rows in each step; for a batch_size, use solver='sgd'"
        )
    if model.callback is not None and not callable(model.callback):
        raise ValueError(f"callback must be None or a function, got {model.callback!r}")
    early_stopping = _checks.flag("early_stopping", model.early_stopping)
    fraction = _checks.number("validation_fraction", model.validation_fraction, 0, 1, "()")
    if fraction != 0.1 and not early_stopping:
        raise ValueError("validation_fraction needs early_stopping=True")
    if not (isinstance(model.verbose, Integral) and int(model.verbose) >= 0):
        _checks.flag("verbose", model.verbose)
    scale, shuffle = _checks.flag("scale", model.scale), _checks.flag("shuffle", model.shuffle)
    return Settings(
        Recipe(solver, batch_size, schedule, scale, shuffle, _checks.flag("lazy", model.lazy), 0),
        _checks.flag("fit_intercept", model.fit_intercept),
        _checks.count("max_iter", model.max_iter),
        model.tol
        if model.tol is None or _is(model.tol, "auto")
        else _checks.number("tol", model.tol),
        _checks.flag("warm_start", model.warm_start),
        early_stopping,
        fraction,
        _checks.count("n_iter_no_change", model.n_iter_no_change),
        model.callback,
        thread_count(model.n_jobs),
        bool(model.verbose),
    )


def _is(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _check_optimizer(solver: Optimizer, schedule: Any) -> None:
    if solver.weight_decay:
        raise ValueError(
            "the solver's weight_decay would change the objective; set it to 0 and use the "
            "estimator's own penalty"
        )
    if solver.maximize:
        raise ValueError("the solver's maximize must be False: an estimator minimises its loss")
    if callable(solver.lr) and schedule not in ("auto", "constant"):
        raise ValueError("the solver's lr is already a schedule, so leave schedule at 'auto'")
    if getattr(solver, "momentum", 0) >= 1:
        raise ValueError("the solver's momentum must be below 1")


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        # Seeding a generator would take longer than a small fit.
        return _checks.count("random_state", random_state, 0) % 2**32
    if hasattr(random_state, "integers"):
        return int(random_state.integers(2**32))
    try:
        return int(check_random_state(random_state).randint(2**32, dtype="uint32"))
    except ValueError as error:
        raise ValueError(f"random_state: {error}") from None
