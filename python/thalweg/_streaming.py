"""`partial_fit`: choosing a stream, pickling it, and working out `coef_` only when asked."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ._estimator import LinearModel
from ._frame import Goal
from ._inputs import as_weights, is_dask
from ._objective import Objective
from ._rows import LocalRows
from ._saved import opened, sealed
from ._settings import Settings, draw_seed, read_settings
from ._solvers.monitor import Outcome
from ._streams import exact, minibatch, wide
from ._streams.base import Plan, Saved, Stream

_STREAMS: dict[str, type[Stream]] = {
    "exact": exact.ExactStream,
    "minibatch": minibatch.MinibatchStream,
    "wide": wide.WideStream,
}
_DERIVED = ("coef_", "intercept_", "history_")


class _Cache(NamedTuple):
    """What follows from the parameters and the saved stream. Checking them is slow."""

    read: Any
    parameters: tuple[Any, ...]
    threads: int
    stream: Stream


class StreamingModel(LinearModel):
    _stream: Saved | None = None
    _cache: _Cache | None = None
    # The weights as last shown, to notice when the user has set others.
    _shown: Any = None

    def _streams_exactly(self) -> bool:
        return False

    def _begin_targets(self, y: Any, rows: int, classes: Any) -> None:
        """Note what the targets will be, from the first chunk."""
        self._learn_targets(y, None, rows)

    def _after_fit(self, objective: Objective, outcome: Outcome) -> None:
        self._stream = self._cache = self._shown = None
        if outcome.summary is not None and self._streams_exactly():
            rows = objective.rows
            self._stream = exact.saved_from_fit(
                outcome.summary, objective.frame, rows.count, rows.weight
            )
            self._shown = [array.copy() for array in self._model()]
        self._seen = (objective.rows.count, objective.rows.weight)

    def _learn_chunk(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> None:
        attributes = self.__dict__
        before = attributes.copy()
        try:
            with np.errstate(all="ignore"):
                self._learn(X, y, sample_weight, classes)
        except BaseException:
            self.__dict__ = before
            raise

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> None:
        attributes, cache = self.__dict__, self._cache
        settings = None
        if cache is None or not all(map(operator.is_, cache.read(attributes), cache.parameters)):
            settings = self._stream_settings()
        if type(X) is not np.ndarray and is_dask(X):
            raise TypeError("partial_fit takes one chunk in memory; give Dask collections to fit")
        first = "n_features_in_" not in attributes
        X = self._features(X, reset=first)
        if first:
            self._begin_targets(y, X.shape[0], classes)
        y = self._encode_targets(y, X.shape[0])
        weights = self._weigh(y, as_weights(sample_weight, len(y)), None)
        if weights is not None and not weights.any():
            return
        if settings is None:
            assert cache is not None
            rows = LocalRows(X, y, weights, cache.threads)
        else:
            rows = LocalRows(X, y, weights, settings.threads)
            cache = self._open(settings, rows)
        stream = cache.stream
        if "coef_" in attributes:
            model = self._model()
            if self._shown is None or not all(map(np.array_equal, model, self._shown)):
                if model[0].shape != (self._loss()[2], rows.columns):
                    raise ValueError(
                        f"coef_ has shape {model[0].shape}, which does not fit X and y"
                    )
                stream = type(stream)(stream.saved.copy(), stream.plan)
                stream.adopt(*model)
                cache = cache._replace(stream=stream)
        stream.learn(rows)
        if cache is not self._cache:
            exact_stream = stream.saved["kind"] == "exact"
            self._cache, self._stream, self._centre = cache, stream.saved, None
            self.solver_ = "qr" if exact_stream else stream.plan.recipe.name
            self.n_iter_, self.converged_ = 1, exact_stream
        for name in _DERIVED:
            attributes.pop(name, None)

    def _stream_settings(self) -> Settings:
        settings = read_settings(self)
        self._penalty(1.0)
        for name in ("early_stopping", "callback"):
            if getattr(settings, name):
                raise ValueError(f"{name} applies to fit; with partial_fit the loop is yours")
        if self._streams_exactly():
            settings.refuse_minibatch_settings("this stream is solved exactly")
        elif settings.recipe.solver == "newton":
            raise ValueError("solver='newton' needs all rows at once, so it has no partial_fit")
        return settings

    def _plan(self, settings: Settings) -> Plan:
        recipe = settings.recipe
        if recipe.solver in ("auto", "minibatch"):
            recipe = recipe._replace(solver="adagrad")
        # The cache must neither refer back to the model nor follow set_params.
        twin = self._bare()

        def goal_at(weight: float) -> Goal:
            return twin._goal(weight, settings)

        return Plan(recipe, goal_at)

    def _open(self, settings: Settings, rows: LocalRows) -> _Cache:
        plan, saved = self._plan(settings), self._stream
        if settings.recipe.lazy and not rows.sparse:
            raise ValueError("lazy=True applies to sparse X, and this X is dense")
        # A stream keeps its kind whatever form a later chunk has, as long as the settings allow.
        is_wide = wide.is_wide(rows) if saved is None else saved["kind"] == "wide"
        kind = "wide" if is_wide and wide.can_follow(plan) else "minibatch"
        kind = "exact" if self._streams_exactly() else kind
        if saved is None or saved["kind"] != kind:
            count, weight = (
                self.__dict__.get("_seen", (0, 0.0))
                if saved is None
                else (saved["rows"], saved["weight"])
            )
            if saved is not None:
                self._publish()
                self._shown = None
            saved = {"kind": kind, "rows": count, "weight": weight}
            if kind != "exact":
                # Steps start as short as they would be had the earlier rows been streamed.
                saved |= {"chunks": 0, "seed": draw_seed(self.random_state), "head_start": count}
        return self._cache_of(settings, plan, saved)

    def _cache_of(self, settings: Settings, plan: Plan, saved: Saved) -> _Cache:
        read = operator.itemgetter(*self._get_param_names())
        return _Cache(
            read, read(self.__dict__), settings.threads, _STREAMS[saved["kind"]](saved, plan)
        )

    def _publish(self) -> None:
        """Work out the attributes that `partial_fit` left for later."""
        if "coef_" in self.__dict__ or self._stream is None:
            return
        assert self._cache is not None
        with np.errstate(all="ignore"):
            self._set_model(*self._cache.stream.model())
        self._shown = [array.copy() for array in self._model()]
        self.history_ = {"loss": np.array([self._stream["loss"]] if "loss" in self._stream else [])}

    def __getattr__(self, name: str) -> Any:
        if name in _DERIVED and self._cache is not None:
            self._publish()
            if name in self.__dict__:
                return self.__dict__[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in self.__dict__ or self._cache is not None

    def __getstate__(self) -> dict[str, Any]:
        self._publish()
        return sealed({name: value for name, value in self.__dict__.items() if name != "_cache"})

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__dict__.update(opened(saved))
