"""The user's callables behind one checked interface on flat float64 vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.types import Array
from . import differences
from .box import Box
from .reach import linear_reach, outward, quick_reach
from .scales import Scales
from .vectors import EPS, norm, real_array

Callback = Callable[..., Any]

# A gradient by differences takes two calls for each parameter.
_MOST_DIFFERENCES = 2000
# SciPy's names for differences. All mean the same here, as the order follows the accuracy needed.
_DIFFERENCE_SCHEMES = ("2-point", "3-point", "cs")
# The share of a length down to which the slope must be linear, for gradients and for values. It is
# below that of the differences' steps.
_NEAR_WITH_JAC, _NEAR = 1e-7, 1e-5
# Even the coarsest values are differenced over well under their length.
_MOST_ROUNDING = 1e-3
_FLOAT64 = np.dtype(np.float64)


class NotFiniteError(ValueError):
    """One of the user's functions returned NaN or infinity."""

    def __init__(self, name: str, value: float) -> None:
        super().__init__(name, value)

    def __str__(self) -> str:
        name, value = self.args
        return (
            f"{name} returned {'NaN' if math.isnan(value) else 'infinity'}: the point is outside "
            "its domain, the function is unbounded below, or a given step size is too large"
        )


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
        self.scales = Scales(
            self.start if self.box is None else self.box.clip(self.start), self.box
        )
        self.unit = norm(self.start) or 1.0
        # The relative rounding error of what the callables return.
        self.rounding = EPS
        self.nfev = self.njev = self.nhev = 0
        self._viewed: Array | None = None
        self._view = array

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
            self.rounding = max(self.rounding, float(np.finfo(array.dtype).eps))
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
        return float(result) if isinstance(result, float) else self._number(result)

    def evaluate(self, x: Array, rough: bool) -> tuple[float, Callable[[], Array]]:
        """`trial`, and a function to call next if the gradient is wanted too, as a new array.

        Differences that may be `rough` are forward ones, at half of the cost.
        """
        if self.jac is True:
            self.nfev += 1
            result, gradient = self._pair(x)
            self.njev += 1
            return self._number(result), lambda: self.measured("jac", gradient)[0].copy()
        value = self.trial(x)
        if self.jac is None and rough:
            return value, lambda: self._forward_differences(x, value)
        return value, lambda: self.gradient(x)[0].copy()

    def _number(self, result: Any) -> float:
        if isinstance(result, float):
            return float(result)
        array = self._real("fun", result)
        if array.size != 1:
            raise ValueError(f"fun must return one number, got shape {array.shape}")
        return float(array.item())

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
        return vector, length

    def gradient(self, x: Array) -> tuple[Array, float]:
        """The gradient and its norm. Copy it to keep it past the next call."""
        self.njev += 1
        if self.jac is None:
            steps = self._difference_steps(x, 1 / 3)
            slopes = differences.central_gradient(self.trial, x, steps, self.box)
            return self.measured("fun", slopes.reshape(self.shape))
        self.nfev += self.jac is True
        result = self._pair(x)[1] if self.jac is True else self.jac(self.shown(x), *self.args)
        return self.measured("jac", result)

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

    def probe(self, x: Array, units: Array | float = 1.0) -> Callable[[float], Array]:
        """Feasible points at about a given distance in `units` from x, all in one direction."""
        direction, project = outward(x) * units, self.project
        if self.constrained:
            # Where a bound blocks one way, this goes the other.
            step = 1e-6 * (norm(x) or self.unit) / norm(direction)
            allowed = 2 * (project(x + step * direction) - x) + project(x - step * direction) - x
            direction = allowed * (norm(direction) / (norm(allowed) or 1.0))
        return lambda distance: project(x + distance * direction)

    def reach(self, x: Array, units: Array | None = None) -> float:
        """About how far from x the function stays close to a quadratic, in `units` if given."""
        if self.jac is None:
            return self.reach_of_values(x, units)
        weights = 1.0 if units is None else units
        probe, here = self.probe(x, weights), self.gradient(x)[0].copy()
        return linear_reach(self._slope_change(probe, here, weights), *self._sizes(x, units))

    def reach_of_values(self, x: Array, units: Array | None = None) -> float:
        probe = self.probe(x, 1.0 if units is None else units)
        return linear_reach(self._value_bend(probe, self.value(x)), *self._sizes(x, units))

    def _sizes(self, x: Array, units: Array | None) -> tuple[float, float]:
        """The norms of x and of the start."""
        if units is None:
            return norm(x), self.unit
        size, start = (norm(np.where(units > 0, each / units, 0)) for each in (x, self.start))
        return size, start or self.unit

    def _slope_change(
        self, probe: Callable[[float], Array], here: Array, weights: Array | float
    ) -> Callable[[float], Array | None]:
        rounding = 100 * self.slack(norm(weights * here))

        def change(distance: float) -> Array | None:
            try:
                difference = weights * (self.gradient(probe(distance))[0] - here)
            except NotFiniteError:
                return None
            return difference if norm(difference) > rounding else np.zeros(self.size)

        return change

    def _value_bend(
        self, probe: Callable[[float], Array], here: float
    ) -> Callable[[float], Array | None]:
        def change(distance: float) -> Array | None:
            near, far = self.trial(probe(distance / 2)), self.trial(probe(distance))
            bend = far - 2 * near + here
            if not math.isfinite(bend):
                return None
            return np.array([bend / distance * (abs(bend) > 100 * self.slack(far))])

        return change

    def measure_lengths(self, x: Array, variables: Array) -> None:
        """Find the reach along each of these variables' axes, and keep it in `scales`."""
        guesses, sizes = self.scales.lengths(x), self.scales.known_size(x)
        if self.box is not None:
            sizes = np.where(self.box.width > 0, np.minimum(sizes, self.box.width), sizes)
        here = self.value(x) if self.jac is None else self.gradient(x)[0].copy()
        directions = np.copysign(sizes, x)
        directions = np.sign(directions if self.box is None else self.box.inward(x, directions))
        found = [
            self._axis_reach(x, here, i, directions[i], guesses[i], sizes[i]) for i in variables
        ]
        self.scales.record(x, variables, np.array(found))
        for i, length in zip(variables, found, strict=True) if self.jac is None else ():
            bend = self._value_bend(self._along_axis(x, i, directions[i]), here)(length)
            change = 0.0 if bend is None else 4 * abs(bend[0]) * length
            self.scales.cancellation[i] = max(abs(here) / change, 1.0) if change else 1.0

    def _along_axis(self, x: Array, variable: int, sign: float) -> Callable[[float], Array]:
        return lambda distance: differences.shifted(x, variable, sign * distance, self.box)

    def _axis_reach(
        self, x: Array, here: Any, variable: int, sign: float, guess: float, size: float
    ) -> float:
        probe = self._along_axis(x, variable, sign)
        if self.jac is None:
            change, near = self._value_bend(probe, here), _NEAR
        else:
            axis = differences.shifted(np.zeros(self.size), variable, 1.0, None)
            change, near = self._slope_change(probe, here, axis), _NEAR_WITH_JAC
        near *= math.sqrt(self.rounding / EPS)
        # Only rounding justifies a length beyond the size, as the other variables may not bear it.
        for length in (size, guess) if 0 < guess < size else (size,):
            if reach := quick_reach(change, near, length):
                return reach
        # A slope that stays exactly zero has no rounding for a longer step to overcome.
        if self.jac is not None and here[variable] == 0 and np.array_equal(change(size), axis * 0):
            return size
        return linear_reach(change, abs(x[variable]), size)

    def _difference_steps(self, x: Array, power: float) -> Array:
        if not self.has_gradient:
            raise ValueError(
                f"finite differences are too slow for {self.size:,} parameters: pass an exact jac"
            )
        if len(outdated := self.scales.outdated(x)):
            self.measure_lengths(x, outdated)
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
