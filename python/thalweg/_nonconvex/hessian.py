"""A small Hessian, measured in full and held in units that give each variable equal curvature."""

import functools
import math
from typing import Any

import numpy as np

from .._base.types import Array
from . import differences
from .errors import NotFiniteError
from .function import Function
from .spectrum import Modes, symmetric_modes

# Past this many variables only products with the Hessian are used, unless `hess` makes it cheap.
_MOST_DENSE, _MOST_DENSE_WITH_HESS = 100, 1000
# Each round halves the logarithm of the imbalance, so these cover the range of float64.
_BALANCING_ROUNDS = 12
# Steps that leave the function's domain are tried again at this share of their length, so often.
_RETREAT, _RETREATS = 1e-3, 8


def is_small(function: Function) -> bool:
    return function.size <= (_MOST_DENSE_WITH_HESS if function.hess else _MOST_DENSE)


class Hessian:
    def __init__(self, matrix: Array, variables: Array, units: Array) -> None:
        """`matrix` and `units` cover only `variables`."""
        self.matrix, self.variables, self.units = matrix, variables, units

    @classmethod
    def measure(
        cls,
        function: Function,
        x: Array,
        variables: Array,
        lengths: Array,
        gradient: Array | None = None,
    ) -> "Hessian":
        """Given the `gradient` at x, the differences are forward, at half of the cost."""
        for retreats in range(_RETREATS + 1):
            try:
                rows = _rows(function, x, variables, lengths, gradient)
                break
            except NotFiniteError:
                # Lengths are found on one side only, and the domain may end on the other.
                if retreats == _RETREATS:
                    raise
                lengths = _RETREAT * lengths
        if not np.isfinite(rows).all():
            raise NotFiniteError("fun", math.inf)
        units = _balanced_units(np.abs(rows / 2 + rows.T / 2), lengths[variables])
        # Each entry was measured twice, and the longer step has less rounding.
        reach = lengths[variables] / units
        share = 1 / (1 + (reach / reach[:, None]) ** 2)
        matrix = share * rows + (share * rows).T
        return cls(matrix, variables, _balanced_units(np.abs(matrix), units))

    def among(self, variables: Array) -> "Hessian":
        if len(variables) == len(self.variables):
            return self
        kept = np.isin(self.variables, variables)
        return Hessian(self.matrix[np.ix_(kept, kept)], variables, self.units[kept])

    def scaled(self, units: Array) -> Array:
        matrix: Array = units * self.matrix * units[:, None]
        return matrix

    @functools.cached_property
    def modes(self) -> Modes:
        return symmetric_modes(self.scaled(self.units))

    def inverse(self, values: Array) -> Array:
        """The inverse in the variables' own units, with these eigenvalues for those of `modes`."""
        vectors = self.modes.vectors * self.units
        inverse: Array = vectors.T / values @ vectors
        return inverse

    def eigenvalue_range(self) -> tuple[float, float]:
        """The least and the greatest eigenvalue, in the variables' own units."""
        least, greatest = np.linalg.eigvalsh(self.matrix)[[0, -1]]
        values = self.modes.values
        # Rounding of the largest eigenvalue can swamp the smallest, which the inverse keeps.
        if values[0] > 0 and np.isfinite(inverse := self.inverse(values)).all():
            least = 1 / np.linalg.eigvalsh(inverse)[-1]
        return float(least), float(greatest)


def _rows(
    function: Function, x: Array, variables: Array, lengths: Array, gradient: Array | None
) -> Any:
    box = function.box
    if product := function.exact_product(x):
        axes = (differences.shifted(np.zeros(x.size), i, 1.0, None) for i in variables)
        return np.array([product(axis)[variables] for axis in axes])
    if function.jac is None:
        steps = function.steps(x, lengths, 1 / (4 if gradient is None else 3))
        return differences.hessian_of_values(
            function.value, x, steps, variables, box, gradient is not None
        )
    steps = function.steps(x, lengths, 1 / (3 if gradient is None else 2))
    return differences.gradient_changes(
        lambda point: function.gradient(point)[0], x, gradient, steps, variables, box
    )


def _balanced_units(sizes: Array, units: Array) -> Array:
    """Units in which the largest entry of each row is about 1, unless all are zero (Ruiz 2001)."""
    units = units / (math.sqrt((units * sizes * units[:, None]).max()) or 1.0)
    for _ in range(_BALANCING_ROUNDS):
        largest = (sizes * units).max(1) * units
        largest[largest == 0] = 1
        if np.abs(np.log(largest)).max() < 0.1:
            break
        units = units / np.sqrt(largest)
    return units
