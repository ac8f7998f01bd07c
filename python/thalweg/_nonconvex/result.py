"""SciPy's `OptimizeResult`, with an inverse Hessian that is computed when first read."""

import contextlib
import math
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse.linalg import LinearOperator, minres

from .._base.types import Array
from .errors import NotFiniteError
from .function import Function
from .hessian import Hessian, is_small
from .local import Local
from .vectors import norm

# Past this many variables the inverse is an operator, as a matrix would take too many gradients.
_MOST_DENSE = 2000
_SOLVE_TOL = 1e-9
# Each change of basis resolves curvatures about 1e6 times smaller. More would find only rounding.
_WHITENINGS = 2
# Unlike rounding or a curved valley's wall, true curvature keeps to this share over longer steps.
_AGREEMENT, _LONGER = 0.02, 3


class Result(OptimizeResult):  # type: ignore[misc]
    def offer_hess_inv(self, function: Function, x: Array) -> None:
        # An ordinary attribute would become a key.
        object.__setattr__(self, "_source", (function, x))

    def __missing__(self, key: str) -> Any:
        if key != "hess_inv" or "_source" not in vars(self):
            raise KeyError(key)
        with np.errstate(all="ignore"):
            self[key] = _inverse_hessian(*vars(self)["_source"])
        return self[key]

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or (key == "hess_inv" and "_source" in vars(self))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds none of the user's functions, so a small inverse is computed for it."""
        if "_source" in vars(self) and is_small(vars(self)["_source"][0]):
            with contextlib.suppress(NotFiniteError):
                self.get("hess_inv")
        return OptimizeResult, (dict(self),)


def _inverse_hessian(function: Function, x: Array) -> Any:
    local = Local.refined(function, x, dense=x.size <= _MOST_DENSE)
    if not local.dense:
        return _inverse_operator(local)
    inverse = np.zeros((x.size, x.size))
    if len(local.free):
        values = local.modes.values
        resolved = np.abs(values) > local.resolution * local.stiffness
        inverse[np.ix_(local.free, local.free)] = local.hessian.inverse(
            np.where(resolved, values, np.inf)
        )
        if np.abs(values).min() < math.sqrt(local.resolution) * local.stiffness:
            # The long steps along a flat direction may leave the function's domain.
            with contextlib.suppress(ArithmeticError, ValueError):
                if (whitened := _whitened_inverse(local)) is not None:
                    return whitened
    return inverse


def _whitened_inverse(local: Local) -> Array | None:
    """The inverse from steps along the eigenvectors, or None if some direction is flat.

    Steps along the axes lose a soft direction, as of correlated columns, in the stiff ones' error.
    """
    function, x, size = local.function, local.x, len(local.free)
    reach = float(local.scaled(local.reaches).min())
    # A step of 1 along each row of the basis raises the value by about this much.
    rise = max(abs(function.value(x)), local.stiffness * reach * reach)
    basis, hessian = np.eye(x.size)[local.free], local.hessian

    def point(z: Array) -> Array:
        moved: Array = x + z @ basis
        if not np.array_equal(function.project(moved), moved):
            raise NotFiniteError("fun", math.nan)
        return moved

    def gradient(z: Array) -> Array:
        return basis @ function.gradient(point(z))[0]

    origin, axes = np.zeros(size), np.arange(size)
    inner = Function(lambda z: function.value(point(z)), function.jac and gradient, origin, "x")
    # Its steps are in proportion to the lengths, and must suit the outer function's rounding.
    length = (function.rounding / inner.rounding) ** (1 / 3 if function.jac else 1 / 4)
    for _ in range(_WHITENINGS):
        values, vectors = hessian.modes
        sizes = np.maximum(np.abs(values), local.resolution * np.abs(values).max())
        basis = (vectors * hessian.units * np.sqrt(rise / sizes)[:, None]) @ basis
        hessian, longer = (
            Hessian.measure(inner, origin, axes, np.full(size, factor * length))
            for factor in (1, _LONGER)
        )
        least = hessian.modes.values[0]
        error = np.linalg.norm(longer.scaled(hessian.units) - hessian.scaled(hessian.units), 2)
        if error < _AGREEMENT * least and least > math.sqrt(local.resolution):
            inverse: Array = basis.T @ hessian.inverse(hessian.modes.values) @ basis
            return inverse
    return None


def _inverse_operator(local: Local) -> LinearOperator:
    def product(vector: Array) -> Array:
        length = norm(vector := np.array(vector, float).ravel()) or 1.0
        return length * local.product(vector / length)

    def solve(vector: Array) -> Array:
        size = len(local.free)
        if not size:
            return np.zeros(local.x.size)
        with np.errstate(all="ignore"):
            target = local.lower(np.array(vector, float).ravel())
            operator = LinearOperator((size, size), product, dtype=np.float64)
            return local.lift(minres(operator, target, rtol=_SOLVE_TOL)[0])

    return LinearOperator((local.x.size,) * 2, solve, rmatvec=solve, dtype=np.float64)
