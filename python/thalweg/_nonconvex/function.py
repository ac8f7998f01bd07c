"""The user's callables behind one checked interface on flat float64 vectors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.types import Array
from . import differences
from .box import Box
from .errors import NotFiniteError
from .precision import Precision
from .probing import measure_lengths
from .scales import Scales
from .vectors import norm, real_array

Callback = Callable[..., Any]

# A gradient by differences takes two calls for each parameter.
_MOST_DIFFERENCES = 2000
# SciPy's names for differences. All mean the same here, as the order follows the accuracy needed.
_DIFFERENCE_SCHEMES = ("2-point", "3-point", "cs")
# Even the coarsest values are differenced over well under their length.
_MOST_ROUNDING = 1e-3
_FLOAT64 = np.dtype(np.float64)


class Function:
    def __init__(
        self,
        fun: Callback | None,
        jac: Callback | bool | None,
        start: Any,
        start_name: str,
        args: Any = (),
        hess: Callback | None = None,
        hessp: Callback | None = None,
        project: Callback | None = None,
        bounds: Any = None,
    ) -> None:
        if isinstance(jac, str) and jac in _DIFFERENCE_SCHEMES:
            jac = None
        if isinstance(hess, str) and hess in _DIFFERENCE_SCHEMES:
            hess = None
        for name, given in {"fun": fun, "hess": hess, "hessp": hessp, "project": project}.items():
            if given is not None and not callable(given):
                raise TypeError(f"{name} must be callable, got {given!r}")
        if not (jac is None or isinstance(jac, bool) or callable(jac)):
            raise TypeError(f"jac must be callable, True or None, got {jac!r}")
        if fun is None and not callable(jac):
            raise TypeError(f"fun or jac must be callable, got None and {jac!r}")
        if hess is not None and hessp is not None:
            raise ValueError("give hess or hessp, not both")
        if project is not None and bounds is not None:
            raise ValueError("give bounds or project, not both")
        if project is not None and (hess or hessp):
            raise ValueError(
                "hess and hessp have no effect with project: the curvature along the "
                "constraint comes from differences of jac"
            )
        array = real_array(start_name, start)
        self.shape, self.size, self.start = array.shape, array.size, array.reshape(-1)
        self.args = args if isinstance(args, tuple) else (args,)
        self.fun: Any = fun
        self.jac: Any = jac or None
        self.returns_pair = jac is True
        self.hess, self.hessp, self.projection = hess, hessp, project
        self.box = None if bounds is None else Box(bounds, self.size)
        self.constrained = project is not None or bounds is not None
        self.unit = norm(self.start) or 1.0
        self._precision = Precision()
        self.nfev = self.njev = self.nhev = 0
        self._viewed: Array | None = None
        self._view = array

    @functools.cached_property
    def scales(self) -> Scales:
        return Scales(self.project(self.start), self.box)

    @property
    def rounding(self) -> float:
        """The relative rounding error of what the callables return."""
        return self._precision.rounding

    def shown(self, x: Array) -> Array:
        """What the user's callables see: x in its own shape, and read-only in place of a copy."""
        if x is not self._viewed:
            self._viewed, self._view = x, x.reshape(self.shape)
            self._view.setflags(write=False)
        return self._view

    def vector(self, name: str, result: Any) -> Array:
        """Check and flatten a result. It may share memory with a buffer that the user reuses."""
        if type(result) is not np.ndarray or result.dtype is not _FLOAT64:
            result = self._real(name, result)
        if result.shape != self.shape and not (result.size == self.size == 1):
            raise ValueError(f"{name} returned shape {result.shape}, but x has shape {self.shape}")
        flat: Array = result.ravel()
        # A read-only result may be a view of x.
        return flat if flat.flags.carray else flat.copy()

    def _real(self, name: str, result: Any) -> Array:
        try:
            array = np.asarray(result)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must return real numbers, got {result!r:.80}")
        if array.dtype.kind == "f":
            self._precision.note_type(array.dtype)
        return array.astype(np.float64)

    def _pair(self, x: Array) -> Any:
        result = self.fun(self.shown(x), *self.args)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("with jac=True, fun must return the pair (value, gradient)")
        return result

    def trial(self, x: Array) -> float:
        """The value, finite or not."""
        self.nfev += 1
        result = self._pair(x)[0] if self.returns_pair else self.fun(self.shown(x), *self.args)
        return self._number(result)

    def evaluate(self, x: Array, rough: bool) -> tuple[float, Callable[[], Array]]:
        """`trial`, and a function to call next if the gradient is wanted too, as a new array.

        Differences that may be `rough` are forward ones, at half of the cost.
        """
        if self.jac is True:
            self.nfev += 1
            result, gradient = self._pair(x)
            self.njev += 1
            return self._number(result), lambda: self._checked_gradient(x, gradient)[0].copy()
        value = self.trial(x)
        if self.jac is None and rough:
            return value, lambda: self._forward_differences(x, value)
        return value, lambda: self.gradient(x)[0].copy()

    def _number(self, result: Any) -> float:
        if not isinstance(result, float):
            array = self._real("fun", result)
            if array.size != 1:
                raise ValueError(f"fun must return one number, got shape {array.shape}")
            result = array.item()
        if "fun" not in self._precision.double:
            self._precision.note_digits("fun", np.array([result]))
        return float(result)

    def value(self, x: Array) -> float:
        value = self.trial(x)
        if not math.isfinite(value):
            raise NotFiniteError("fun", value)
        return value

    def slack(self, value: float) -> float:
        """How far rounding alone may move a value."""
        return 8 * self.rounding * abs(value)

    def measured(self, name: str, result: Any) -> tuple[Array, float]:
        """`vector`, with the norm, which also shows in one pass that all of it is finite."""
        vector = self.vector(name, result)
        length = norm(vector)
        if not length < math.inf:
            raise NotFiniteError(name, length)
        if name == "jac" and name not in self._precision.double:
            self._precision.note_digits(name, vector)
        return vector, length

    def gradient(self, x: Array) -> tuple[Array, float]:
        """The gradient and its norm. Copy it to keep it past the next call."""
        if self.jac is None:
            self.njev += 1
            steps = self._difference_steps(x, 1 / 3)
            slopes = differences.central_gradient(self.trial, x, steps, self.box)
            return self.measured("fun", slopes.reshape(self.shape))
        return self._checked_gradient(x, self._call_jac(x))

    def _call_jac(self, x: Array) -> Any:
        self.njev += 1
        self.nfev += self.jac is True
        return self._pair(x)[1] if self.jac is True else self.jac(self.shown(x), *self.args)

    def _checked_gradient(self, x: Array, result: Any) -> tuple[Array, float]:
        """An infinite slope on a bound, as of √x or x log x, gives way to the one just inside."""
        try:
            return self.measured("jac", result)
        except NotFiniteError:
            steep = np.isinf(self.vector("jac", result))
            if self.box is None or not steep.any() or not self.box.touches(x)[steep].all():
                raise
            step = self.box.inward(x, steep * self.rounding * self.scales.known_size(x))
            return self.measured("jac", self._call_jac(self.box.clip(x + step)))

    @property
    def has_gradient(self) -> bool:
        return self.jac is not None or self.size <= _MOST_DIFFERENCES

    @property
    def gradient_error(self) -> float:
        return self.rounding if self.jac is not None else math.pow(self.rounding, 2 / 3)

    def is_random(self, x: Array, gradient: Array) -> bool:
        """Whether another call of jac at x differs from `gradient` by more than rounding."""
        again, length = self.gradient(x)
        return norm(gradient - again) > math.sqrt(self.rounding) * length

    def exact_product(self, x: Array) -> Callable[[Array], Array] | None:
        """The product with the Hessian at x, if the user gave `hess` or `hessp`."""
        if self.hess is not None:
            matrix = self._hessian(self.hess, x)
            return lambda vector: self.measured("hess", (matrix @ vector).reshape(self.shape))[0]
        if (hessp := self.hessp) is None:
            return None

        def product(vector: Array) -> Array:
            self.nhev += 1
            result = hessp(self.shown(x), vector.reshape(self.shape).copy(), *self.args)
            return self.measured("hessp", result)[0].copy()

        return product

    def _hessian(self, hess: Callback, x: Array) -> Any:
        self.nhev += 1
        matrix, size = hess(self.shown(x), *self.args), self.size
        if not hasattr(matrix, "dot") or isinstance(matrix, np.ndarray):
            matrix = np.asarray(matrix)
            if matrix.shape == self.shape * 2 or matrix.size == size == 1:
                matrix = matrix.reshape(size, size)
        if matrix.shape != (size, size):
            raise ValueError(f"hess returned shape {matrix.shape}, but must be {(size, size)}")
        return matrix

    def free(self, x: Array, gradient: Array) -> Array:
        """The indices of the variables that no bound holds."""
        if self.box is None:
            return np.arange(self.size)
        return np.flatnonzero(~self.box.holds(x, gradient))

    def project(self, x: Array) -> Array:
        """The nearest feasible point: a new array, or x itself if there is no constraint."""
        if self.projection is None:
            return x if self.box is None else self.box.clip(x)
        # A copy, since normalising in place is the natural way to write a projection.
        return self.measured("project", self.projection(x.reshape(self.shape).copy()))[0].copy()

    def _difference_steps(self, x: Array, power: float) -> Array:
        if not self.has_gradient:
            raise ValueError(
                f"finite differences are too slow for {self.size:,} parameters: pass an exact jac"
            )
        if len(outdated := self.scales.outdated(x)):
            measure_lengths(self, x, outdated)
        return self.steps(x, self.scales.lengths(x), power)

    def steps(self, x: Array, lengths: Array, power: float) -> Array:
        """Steps for a difference formula whose best step is this power of the rounding."""
        rounding = np.minimum(self.rounding * self.scales.cancellation, _MOST_ROUNDING)
        return differences.axis_steps(x, lengths, rounding**power, self.box)

    def _forward_differences(self, x: Array, value: float) -> Array:
        self.njev += 1
        steps = self._difference_steps(x, 1 / 2)
        slopes = differences.forward_gradient(self.trial, x, value, steps, self.box)
        return slopes if np.isfinite(slopes).all() else self.gradient(x)[0].copy()
