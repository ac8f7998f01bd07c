"""`partial_fit`: opening a stream, pickling it, and working out `coef_` only when asked."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .._data.frames import column_rounding
from .._data.inputs import as_weights, is_dask
from .._data.local import LocalRows
from .._data.targets import Targets
from .._model.problem import Problem
from .._problem.objective import Objective
from .._solvers.monitor import Outcome
from .._solvers.options import Options
from .._solvers.table import stream_options, streams_exactly
from .._streams.base import State, Stream
from .._streams.exact import ExactState
from .._streams.table import open_stream, state_from_dict
from .._streams.wide import WideState, WideStream
from .base import LinearModel, centred
from .prediction import Operands, operands_of
from .rollback import Rollback
from .saved import opened, sealed

# The attributes that `partial_fit` leaves to be worked out when one of them is read.
_DEFERRED = ("coef_", "intercept_", "history_", "alpha_", "l1_ratio_", "epsilon_")


class _OpenStream(NamedTuple):
    """What follows from the parameters. Checking them at each chunk would be slow."""

    read_parameters: Any
    parameters: tuple[Any, ...]
    threads: int
    targets: Targets
    problem: Problem
    stream: Stream


class StreamingMixin(LinearModel):
    _stream: State | None = None
    _open_stream: _OpenStream | None = None
    # The stream's own weights as last shown, to notice when the user has set others.
    _shown: Any = None

    def _begin_targets(self, y: Any, rows: int, classes: Any) -> None:
        """Note what the targets will be, from the first chunk."""
        self._learn_targets(y, None, rows)

    def _known_targets(self) -> Targets:
        """The targets as they have been noted."""
        raise NotImplementedError

    def _after_fit(self, objective: Objective, options: Options, outcome: Outcome) -> None:
        self._stream = self._open_stream = self._shown = None
        if outcome.summary is not None and streams_exactly(objective.problem, options):
            self._stream = ExactState.from_fit(objective, outcome.summary)
            self._shown = [array.copy() for array in self._model()]
        self._seen = (objective.rows.count, objective.rows.weight)

    def _learn_chunk(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> None:
        with Rollback(self, {"X": X, "y": y}):
            attributes, current = self.__dict__, self._open_stream
            if current is not None and all(
                map(operator.is_, current.read_parameters(attributes), current.parameters)
            ):
                threads, targets = current.threads, current.targets
            else:
                options = stream_options(self._problem(), self._options())
                current, threads, targets = None, options.threads, None
            rows = self._read_chunk(X, y, sample_weight, classes, threads, targets)
            if rows is None:
                return
            state = self._stream
            if current is None:
                current, state = self._open(options, rows)
            shown = "coef_" in attributes or "intercept_" in attributes
            if shown:
                state = self._with_users_weights(current.stream, state, rows)
            self._stream, self._open_stream = current.stream.learn(state, rows), current
            for name in _DEFERRED if shown or "history_" in attributes else ():
                attributes.pop(name, None)

    def _read_chunk(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        classes: Any,
        threads: int,
        targets: Targets | None,
    ) -> LocalRows | None:
        """None if the chunk has no weight."""
        if type(X) is not np.ndarray and is_dask(X):
            raise TypeError("partial_fit takes one chunk in memory; give Dask collections to fit")
        first = "n_features_in_" not in self.__dict__
        matrix = self._features(X, reset=first)
        if first:
            self._begin_targets(y, matrix.shape[0], classes)
        targets = targets or self._known_targets()
        y = targets.encode(y, matrix.shape[0])
        y, weights = targets.weigh(y, as_weights(sample_weight, len(y)))
        if weights is not None and not weights.any():
            return None
        return LocalRows(matrix, y, weights, threads, column_rounding(X))

    def _open(self, options: Options, rows: LocalRows) -> tuple[_OpenStream, State]:
        targets = self._known_targets()
        problem = self._problem().with_outputs(targets.outputs)
        old = self._stream or State(*self.__dict__.get("_seen", ()))
        stream, state = open_stream(problem, options, rows, old)
        if state is not old:
            # The new kind of stream goes on from the old one's weights.
            self._publish()
            self._shown = None
        exact = isinstance(state, ExactState)
        self.solver_ = "qr" if exact else options.rule_name
        self.n_iter_, self.converged_, self._centre = 1, exact, None
        self.gap_ = (
            np.nan
            if problem.outputs == 1 or problem.loss.classifies
            else np.full(problem.outputs, np.nan)
        )
        # A subclass may have fewer parameters, but still has the attributes.
        names = (name for name in self.__dict__ if name[0] != "_" and name[-1] != "_")
        read = operator.itemgetter(*names)
        parameters = read(self.__dict__)
        return _OpenStream(read, parameters, options.threads, targets, problem, stream), state

    def _with_users_weights(self, stream: Stream, state: State | None, rows: LocalRows) -> Any:
        self._publish()
        model = self._model()
        if self._shown is not None and all(map(np.array_equal, model, self._shown)):
            return state
        if model[0].shape != (self._known_targets().outputs, rows.columns):
            raise ValueError(f"coef_ has shape {model[0].shape}, which does not fit X and y")
        model = self._starting_model()
        self.__dict__.pop("_restart_shift", None)
        return stream.adopt(state, *model)

    def _operands(self, X: Any) -> Operands:
        """In a wide stream, only the weights that sparse rows need are worked out."""
        current, state, attributes = self._open_stream, self._stream, self.__dict__
        shown = "coef_" in attributes or "intercept_" in attributes
        if shown or current is None or not isinstance(state, WideState):
            return super()._operands(X)
        matrix = self._features(X, reset=False)
        if type(matrix) is np.ndarray or len(matrix.data) >= len(state.records):
            return operands_of(matrix, *self._model())
        assert isinstance(current.stream, WideStream)
        # Each entry gets a column of its own, and rows with no entries need one too.
        indices = matrix.indices[: matrix.indptr[-1]]
        columns = indices if len(indices) else np.zeros(1, indices.dtype)
        renumbered = np.arange(len(indices), dtype=indices.dtype)
        source = (matrix.data[: len(indices)], renumbered, matrix.indptr, len(columns))
        return matrix, source, *centred(current.problem, *current.stream.model(state, columns))

    def _publish(self) -> None:
        """Work out the deferred attributes, except those that the user has set since."""
        current, state, attributes = self._open_stream, self._stream, self.__dict__
        if current is None or state is None or "history_" in attributes:
            return
        stream, targets = current.stream, current.targets
        with np.errstate(all="ignore"):
            fitted = self._fitted_attributes(stream.problem(state), targets, *stream.model(state))
        self._shown = [np.array(fitted["coef_"], ndmin=2), np.array(fitted["intercept_"], ndmin=1)]
        fitted["history_"] = {"loss": np.array([] if state.loss is None else [state.loss])}
        for name, value in fitted.items():
            attributes.setdefault(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in _DEFERRED:
            self._publish()
            if name in self.__dict__:
                return self.__dict__[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in self.__dict__ or self._open_stream is not None

    def __getstate__(self) -> dict[str, Any]:
        self._publish()
        attributes = {k: v for k, v in self.__dict__.items() if k != "_open_stream"}
        return sealed({**attributes, "_stream": self._stream and self._stream.to_dict()})

    def __setstate__(self, saved: dict[str, Any]) -> None:
        attributes = opened(saved)
        stored = attributes["_stream"]
        self.__dict__.update(attributes, _stream=stored and state_from_dict(stored))
