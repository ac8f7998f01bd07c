"""SciPy's `OptimizeResult`, with an inverse Hessian that is computed when first read."""

import contextlib
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse.linalg import LinearOperator, minres

from .._base.types import Array
from .errors import NotFiniteError
from .function import Function
from .hessian import is_small
from .local import Local
from .vectors import norm

# Past this many variables the inverse is an operator, as a matrix would take too many gradients.
_MOST_DENSE = 2000
_SOLVE_TOL = 1e-9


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
    return inverse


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
