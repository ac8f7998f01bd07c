"""What all optimizers share: stepping, state and saving."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import _core
from .._base import checks
from .._base.machine import thread_count
from .._base.types import Array
from ._arguments import Arguments, paired, same_order, state_like

LearningRate: TypeAlias = float | Callable[[int], float]
Parameters: TypeAlias = Array | Sequence[Array] | Mapping[Any, Array]
Gradients: TypeAlias = Array | Sequence[Array | None] | Mapping[Any, Array | None] | None

# Format 2 gave each parameter its own clock, and added the names of a dict of parameters.
_FORMAT = 2


def new_clock() -> Array:
    """The step count, and the running products that bias corrections need."""
    return np.array([0.0, 1.0, 1.0, 1.0, 1.0])


_CLOCK_SIZE = len(new_clock())


def _unprepared(params: Any, grads: Any, lr: float, max_norm: float | None) -> bool:
    return False


class Optimizer:
    """The base of all optimizers. Only `lr` can be changed after construction."""

    _native_step: Callable[[Any, Any, float, float | None], Any]
    # The number of steps, in an array so that the core can count them.
    _steps: Array
    _clocks: Array
    _names: tuple[Any, ...]
    _history: _core.History
    _shapes: list[tuple[int, ...]]
    _state: list[Array]

    def __init__(self, lr: LearningRate, **settings: Any) -> None:
        checked = {name: _checked(name, value) for name, value in settings.items()}
        self.__dict__.update(checked, _settings=checked)
        self._native_rule = self._rule()
        self.lr = lr
        self.reset()

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        """The kernel's name, and its arguments other than those that all kernels share."""
        raise NotImplementedError

    def _rule(self, least_eps: float = 0.0) -> _core.Rule:
        name, arguments = self._kernel()
        shared: dict[str, Any] = {
            "eps": max(self._settings.get("eps", 0.0), least_eps),
            "weight_decay": self.weight_decay,
            "decoupled": self._settings.get("decoupled_weight_decay", False),
            "maximize": self.maximize,
        }
        return _core.Rule(name, **shared | arguments)

    def _initial_state(self) -> float:
        return float(self._settings.get("initial_accumulator_value", 0.0))

    @property
    def lr(self) -> LearningRate:
        """A number, or a function of the number of steps taken so far."""
        return self._lr

    @lr.setter
    def lr(self, value: LearningRate) -> None:
        self._lr = value if callable(value) else checks.number("lr", value)

    @property
    def steps(self) -> int:
        """The number of steps taken."""
        return int(self._steps[0])

    def step(
        self, params: Parameters, grads: Gradients, max_norm: float | None = None
    ) -> float | None:
        """Update an array, or a sequence or dict of arrays, in place. An error changes nothing.

        State goes by position or by key, so pass all the parameters in one call. One whose
        gradient is None is skipped, and its state stays as it is.

        With `max_norm`, the gradients count as if scaled down to at most that norm, taken over all
        of them, and the norm that they had is returned. The arrays in `grads` are not changed.
        """
        lr = self._lr
        if not isinstance(lr, float):
            lr = self._rate_at(self.steps)
        if max_norm is not None:
            max_norm = checks.number("max_norm", max_norm, ends="(]")
        norm: float | None = self._native_step(params, grads, lr, max_norm)
        if norm is False:
            norm = self._step_with_checks(paired(params, grads, self._names), lr, max_norm)
        return norm

    def _step_with_checks(
        self, arguments: Arguments, lr: float, max_norm: float | None
    ) -> float | None:
        first = not self._shapes
        self._prepare(arguments)
        params, grads = arguments.packed()
        try:
            norm: float | None = self._native_step(params, grads, lr, max_norm)
        except ValueError:
            # A refused first step must not tie the optimizer to these arrays.
            if first:
                self.reset()
            raise
        if norm is False:
            raise RuntimeError("another thread changed this optimizer during its step")
        return norm

    def _rate_at(self, step: int) -> float:
        return checks.number("the scheduled lr", self._lr(step)) if callable(self._lr) else self._lr

    def _prepare(self, arguments: Arguments) -> None:
        names, weights = arguments.names, arguments.weights
        shapes = [weight.shape for weight in weights]
        if self._shapes and names != self._names:
            now, last = (f"the keys {list(k)}" if k else "no keys" for k in (names, self._names))
            raise ValueError(
                f"params have {now}, but the last step's had {last}; call reset() to start on "
                "other arrays"
            )
        if self._shapes and shapes != self._shapes:
            raise ValueError(
                f"params have shapes {shapes}, but the last step's had shapes {self._shapes}; "
                "call reset() to start on other arrays"
            )
        slots = self._native_rule.slots
        owners = [weight for weight in weights for _ in range(slots)]
        state = self._state or [state_like(weight, self._initial_state()) for weight in owners]
        for old, weight in zip(state, owners, strict=True):
            if old.dtype != weight.dtype:
                raise TypeError(
                    f"params have dtype {weight.dtype}, but the last step's had {old.dtype}"
                )
        for i, weight in enumerate(weights):
            if self._history.conflicts(i, weight):
                raise ValueError(
                    f"{arguments.labels[i]} was stepped before, but the "
                    "state at its position is now another array's. Pass all the parameters "
                    "together as a list, always in the same order, or use one optimizer for each. "
                    "If the arrays are one parameter, keep it in one of them: w[...] = new_values"
                )
        if self._native_step is not _unprepared and all(map(same_order, state, owners)):
            return
        if self._state:
            state = list(map(state_like, owners, state))
        large = sum(weight.size for weight in weights) >= _core.LEAST_THREADED_STEP
        threads = thread_count() if large else 1
        clocks = self._clocks if self._shapes else np.tile(new_clock(), (len(shapes), 1))
        step = _core.bind_step(
            self._native_rule,
            self._steps,
            clocks,
            self._history,
            tuple(state),
            shapes,
            names,
            threads,
        )
        self._clocks, self._names = clocks, names
        self._shapes, self._state, self._native_step = shapes, state, step

    def reset(self) -> None:
        """Forget the state, the step count and the arrays."""
        self._native_step = _unprepared
        self._steps = np.zeros(1)
        self._clocks = np.empty((0, _CLOCK_SIZE))
        self._names = ()
        self._history = _core.History()
        self._shapes = []
        self._state = []

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of everything, as plain values and arrays. A schedule is saved as None."""
        return {
            "format": _FORMAT,
            "optimizer": type(self).__name__,
            "lr": None if callable(self._lr) else self._lr,
            "settings": dict(self._settings),
            "steps": self.steps,
            "clocks": self._clocks.copy(),
            "names": list(self._names),
            "shapes": list(self._shapes),
            "state": [np.array(array) for array in self._state],
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Take over the settings and state from `state_dict`. On an error nothing has changed."""
        lr = saved.get("lr") if isinstance(saved, Mapping) else None
        self.__dict__.update(self._restored(saved, self._lr if lr is None else lr).__dict__)

    @classmethod
    def _restored(cls, saved: Any, lr: LearningRate) -> "Optimizer":
        version = saved.get("format") if isinstance(saved, Mapping) else None
        checks.saved_format("optimizer state", version, _FORMAT)
        if saved.get("optimizer") != cls.__name__:
            raise ValueError(f"the saved state is of {saved.get('optimizer')}, not {cls.__name__}")
        try:
            restored = cls(lr, **saved["settings"])
            saved = _from_format_1(saved) if version == 1 else saved
            steps = checks.count("steps", saved["steps"], 0)
            clocks, names = np.array(saved["clocks"], np.float64, order="C"), tuple(saved["names"])
            name_count = len(set(names))
            shapes = [tuple(map(int, shape)) for shape in saved["shapes"]]
            state = [np.array(array, array.dtype.newbyteorder("=")) for array in saved["state"]]
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the saved optimizer state is corrupt: {error!r}") from error
        expected = [shape for shape in shapes for _ in range(restored._native_rule.slots)]
        if (
            clocks.shape != (len(shapes), _CLOCK_SIZE)
            or not (
                np.all(clocks >= 0) and np.all(clocks[:, 0] <= steps) and np.all(clocks[:, 1:] <= 1)
            )
            or (names and not len(names) == name_count == len(shapes))
            or [array.shape for array in state] != expected
            or any(array.dtype.char not in "fd" for array in state)
        ):
            raise ValueError("the saved optimizer state is corrupt: its arrays do not fit together")
        restored._steps[0], restored._clocks, restored._names = steps, clocks, names
        restored._shapes, restored._state = shapes, state
        return restored

    def __getstate__(self) -> dict[str, Any]:
        return {**self.state_dict(), "lr": self._lr}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__dict__.update(self._restored(saved, saved.get("lr", math.nan)).__dict__)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_settings", ()):
            raise AttributeError(f"{name} is fixed when the optimizer is made; only lr can change")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        listed = ", ".join(f"{k}={v!r}" for k, v in {"lr": self._lr, **self._settings}.items())
        return f"{type(self).__name__}({listed})"


def _from_format_1(saved: Mapping[str, Any]) -> dict[str, Any]:
    clocks = np.tile(saved["clock"], (len(saved["shapes"]), 1))
    return {**saved, "steps": int(saved["clock"][0]), "clocks": clocks, "names": []}


def _checked(name: str, value: Any) -> Any:
    if name in ("amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov"):
        return checks.flag(name, value)
    if name == "betas":
        if np.shape(value) != (2,):
            raise ValueError(f"betas must be a pair of numbers, got {value!r}")
        return tuple(checks.number(f"betas[{i}]", beta, 0, 1) for i, beta in enumerate(value))
    if name in ("alpha", "dampening", "rho"):
        return checks.number(name, value, 0, 1, "[]")
    return checks.number(name, value)
