"""Checks the parameters that estimators share.

A parameter of our own has its effect or is refused by name. One that scikit-learn's class of the
same name has is ignored where scikit-learn ignores it, so that grid searches work.
"""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

from .._base import checks
from .._base.machine import thread_count
from .._model.penalty import Strengths
from .._solvers import table
from .._solvers.options import DEFAULT_PATIENCE, Options
from .._solvers.stochastic.schedule import SCHEDULES
from ..optim import Lion, Optimizer

# For an estimator that lacks a parameter, or a model stored before the parameter existed.
_DEFAULTS = {
    **Options._field_defaults,
    "batch_size": "auto",
    "n_iter_no_change": DEFAULT_PATIENCE,
    "n_jobs": None,
}
# The SGD estimators' parameters that scikit-learn ignores when they have no use.
IGNORED_BY_SGD = ("validation_fraction", "n_iter_no_change")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def read_options(attributes: Mapping[str, Any], ignorable: Collection[str]) -> Options:
    given = {**_DEFAULTS, **attributes}
    solver, schedule, callback = given["solver"], given["schedule"], given["callback"]
    if not callable(schedule):
        checks.choice("schedule", schedule, SCHEDULES, "a function of the epoch")
    if isinstance(solver, Optimizer):
        _check_optimizer(solver, schedule)
    else:
        checks.choice("solver", solver, table.NAMES, "an optimizer from thalweg.optim")
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be None or a function, got {callback!r}")
    batch_size, tol, verbose = given["batch_size"], given["tol"], given["verbose"]
    if not (isinstance(verbose, Integral) and int(verbose) >= 0):
        checks.flag("verbose", verbose)
    options = Options(
        solver,
        checks.count("max_iter", given["max_iter"]),
        tol if tol is None or is_auto(tol) else checks.number("tol", tol),
        None if is_auto(batch_size) else checks.count("batch_size", batch_size),
        schedule,
        checks.flag("scale", given["scale"]),
        checks.flag("shuffle", given["shuffle"]),
        checks.flag("lazy", given["lazy"]),
        given["random_state"],
        checks.flag("warm_start", given["warm_start"]),
        checks.flag("early_stopping", given["early_stopping"]),
        checks.number("validation_fraction", given["validation_fraction"], 0, 1, "()"),
        checks.count("n_iter_no_change", given["n_iter_no_change"]),
        callback,
        thread_count(given["n_jobs"]),
        bool(verbose),
    )
    _refuse_idle(options, ignorable)
    return options


def _refuse_idle(options: Options, ignorable: Collection[str]) -> None:
    if options.whole_batch and options.batch_size is not None:
        raise ValueError(
            "solver='gd' uses all rows in each step; for a batch_size, use solver='sgd'"
        )
    if options.early_stopping:
        return
    fraction = options.validation_fraction != _DEFAULTS["validation_fraction"]
    if fraction and "validation_fraction" not in ignorable:
        raise ValueError("validation_fraction needs early_stopping=True")
    patience = options.patience != DEFAULT_PATIENCE and options.tol is None
    if patience and "n_iter_no_change" not in ignorable:
        raise ValueError("n_iter_no_change needs a tol, or early_stopping=True")


def _check_optimizer(solver: Optimizer, schedule: Any) -> None:
    if isinstance(solver, Lion):
        raise ValueError(
            "Lion cannot be a solver: the signs of mini-batch gradients do not average to zero at "
            "the optimum. Use Adam or RAdam"
        )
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


def elastic_net(strength: float, l1_ratio: Any) -> Strengths:
    share = checks.number("l1_ratio", l1_ratio, 0, 1, "[]")
    return Strengths(strength * (1 - share), strength * share)


def named_penalty(penalty: Any, alpha: Any, l1_ratio: Any) -> Strengths:
    """The `penalty`, `alpha` and `l1_ratio` of the two SGD estimators."""
    strength = checks.number("alpha", alpha)
    if penalty is not None:
        checks.choice("penalty", penalty, ("l2", "l1", "elasticnet"), "None")
    if penalty == "elasticnet":
        return elastic_net(strength, l1_ratio)
    if l1_ratio is not None:
        elastic_net(strength, l1_ratio)
    return Strengths(strength * (penalty == "l2"), strength * (penalty == "l1"))
