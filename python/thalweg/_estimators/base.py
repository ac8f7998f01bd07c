"""The course of a fit. An estimator adds its problem, its targets and its parameters' names."""

import contextlib
import time
import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._base import checks
from .._base.types import Array
from .._data.errors import column_labels
from .._data.targets import Targets
from .._model.problem import Problem
from .._problem.objective import Objective
from .._problem.target_scale import resolved
from .._solvers import table
from .._solvers.monitor import Monitor, Outcome
from .._solvers.options import Options
from .parameters import read_options
from .rollback import Rollback
from .saved import opened, sealed
from .training_data import Arguments, DataReader, TrainingData

# With more outputs than this, scores are a matrix product, which is twice as fast in float32.
_FEW_OUTPUTS = 3
# Columns that a warning lists.
_LISTED = 5


class _LastFit(NamedTuple):
    coef: Array
    intercept: Array
    classes: Any


def _relative_gap(objective: Objective, outcome: Outcome) -> Any:
    """A number, or an array for several targets."""
    if outcome.certificate is None:
        gaps = np.full(1 if objective.loss.classifies else objective.shape[0], np.nan)
    else:
        gaps = outcome.certificate.relative(objective)
    return float(gaps[0]) if len(gaps) == 1 else gaps


def centred(problem: Problem, coef: Array, intercept: Array) -> tuple[Array, Array]:
    """If the loss ignores a shift of all scores, the centred one of the equal models."""
    if not problem.loss.coupled:
        return coef, intercept
    return coef if problem.penalty.l1 else coef - coef.mean(axis=0), intercept - intercept.mean()


class LinearModel(DataReader):
    # Parameters that are ignored, and not refused, when they have no use.
    _IGNORABLE: ClassVar[tuple[str, ...]] = ()

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, as scikit-learn requires."""
        self.__dict__.update((k, v) for k, v in arguments.items() if k not in ("self", "__class__"))

    def _problem(self) -> Problem:
        """The objective that the parameters state, checked."""
        raise NotImplementedError

    def _fitted_attributes(
        self, problem: Problem, targets: Targets, coef: Array, intercept: Array
    ) -> dict[str, Any]:
        """`coef_`, `intercept_` and any others, from weights with a row for each output."""
        raise NotImplementedError

    def _after_fit(self, objective: Objective, options: Options, outcome: Outcome) -> None:
        """For a subclass to keep more of a fit."""

    def _starting_model(self) -> tuple[Array, Array]:
        """The weights and intercepts that further training goes on from."""
        coef, intercept = self._model()
        shift = self.__dict__.get("_restart_shift")
        return coef, intercept if shift is None else intercept + shift

    def _fits_intercept(self) -> bool:
        return checks.flag("fit_intercept", self.fit_intercept)

    def _options(self) -> Options:
        return read_options(self.__dict__, self._IGNORABLE)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model. If this raises, the model is as it was before.

        `X_val` and `y_val` are scored after each epoch into `history_["validation_loss"]`, and
        with `early_stopping` they take the place of a held-out share.
        """
        started = time.perf_counter()
        options, problem = self._options(), self._problem()
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together")
        held_out = None if X_val is None else Arguments(X_val, y_val, sample_weight_val)
        with Rollback(self, {"X": X, "y": y, "X_val": X_val, "y_val": y_val}):
            last = None
            if options.warm_start and hasattr(self, "coef_"):
                last = _LastFit(*self._starting_model(), getattr(self, "classes_", ()))
            data = self._read(problem, options, Arguments(X, y, sample_weight), held_out)
            problem = resolved(problem.with_outputs(data.targets.outputs), data.rows)
            outcome = self._solve(data, problem, options, last, started)
            # Inside the rollback, since a warning may be turned into an error.
            if message := self._complaint(outcome, problem, X):
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _solve(
        self,
        data: TrainingData,
        problem: Problem,
        options: Options,
        last: _LastFit | None,
        started: float,
    ) -> Outcome:
        warm = last and self._warm_start(last, data)
        patience = options.patience if options.early_stopping else None
        monitor = Monitor(
            options.max_iter, started, data.validation, patience, options.callback, options.verbose
        )
        with contextlib.closing(monitor):
            solve = table.skip_fit if data.targets.constant else table.solve
            objective, outcome = solve(data.rows, problem, options, warm, monitor)
        coef, intercept = objective.to_user(outcome.model)
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            data.rows.refuse_non_finite()
            raise ValueError("the coefficients are too large for float64; rescale X or y")
        self.__dict__.update(self._fitted_attributes(problem, data.targets, coef, intercept))
        coordinates = objective.coordinates
        in_single = coordinates.single and len(coef) > _FEW_OUTPUTS and problem.loss.classifies
        self._centre = coordinates.centre if in_single else None
        self.n_iter_, self.converged_, self.solver_ = (
            monitor.epochs,
            outcome.converged,
            outcome.solver,
        )
        self.gap_ = _relative_gap(objective, outcome)
        self.history_ = {name: np.array(values) for name, values in monitor.history.items()}
        self._after_fit(objective, options, outcome)
        return outcome

    def _warm_start(self, last: _LastFit, data: TrainingData) -> tuple[Array, Array] | None:
        same_classes = np.array_equal(last.classes, getattr(self, "classes_", ()))
        if same_classes and last.coef.shape == (data.targets.outputs, data.rows.columns):
            return last.coef, last.intercept
        if same_classes and len(last.classes) and last.coef.shape[1] == data.rows.columns:
            # Some classes have no weight now, so the other classes' weights mean something else.
            return None
        raise ValueError("warm_start needs the same columns, targets and classes as the last fit")

    def _complaint(self, outcome: Outcome, problem: Problem, X: Any) -> str:
        name = type(self).__name__
        if outcome.separating is None:
            return outcome.complaint and (
                f"{name} with solver {outcome.solver!r} did not converge: {outcome.complaint}. "
                f"The best weights found are kept, with gap_={np.max(self.gap_):.2g}; see history_."
            )
        labels = column_labels(X, outcome.separating.tolist())
        more = f" and {len(labels) - _LISTED:,} more" if len(labels) > _LISTED else ""
        listed = f"column{'s' * (len(labels) > 1)} {', '.join(labels[:_LISTED])}{more}"
        what = "the classes" if problem.loss.classifies else "the targets of zero from the others"
        return (
            f"{name} has no optimum because of separation: {listed if labels else 'the intercept'} "
            f"can separate {what}, wholly or in part, so the weights would grow without end. A "
            "faint penalty holds them at usable values, whose size means little. Set a penalty "
            "to get a defined optimum."
        )

    def __getstate__(self) -> dict[str, Any]:
        return sealed(self.__dict__)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__dict__.update(opened(saved))
