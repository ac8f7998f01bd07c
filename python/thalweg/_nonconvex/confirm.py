"""Cheap tests that confirm an ordinary minimum. Any other point is left to `Verdict`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from .._base.types import Array
from .balance import eigenvalue_bounds
from .function import Function
from .hessian import Hessian
from .tolerance import span
from .vectors import add_scaled, dot, norm

# The error allowed in the curvature along each eigenvector, as a share of it.
_AGREEMENT = 0.05
# A probe is at least this many of Newton's steps long, so that it covers the stationary point.
_PROBE_STEPS = 5
# Forward differences cannot resolve eigenvalues below this multiple of their relative error.
_LEAST_EIGENVALUE = 10
# About the chance that a random vector hides a direction of negative curvature.
_MISS = 1e-3
# A difference this many times as long must give each entry of that vector to within this much.
_LONGER, _LINEARITY = 100, 0.3
# The relative error allowed in Newton's step.
_STEP_ERROR = 0.5


class Minimum(NamedTuple):
    """A positive definite Hessian's range of eigenvalues, and Newton's step."""

    least: float
    greatest: float
    step: Array


def small_minimum(
    function: Function, x: Array, gradient: Array, hessian: Hessian
) -> Minimum | None:
    """Check a Hessian from at or near x against one more gradient, along all its eigenvectors."""
    values, vectors = hessian.modes
    free, error = hessian.variables, function.gradient_error
    if values[0] <= _LEAST_EIGENVALUE * math.sqrt(function.rounding) * values[-1]:
        return None
    # Along each of these rows the curvature is 1.
    basis = np.zeros((len(free), x.size))
    basis[:, free] = vectors * hessian.units / np.sqrt(values)[:, None]
    slopes = basis @ gradient
    direction = np.random.default_rng(6).choice([-1.0, 1.0], len(free)) @ basis
    size = math.cbrt(error) / span(direction, function.scales.lengths(x))
    size = max(size, _PROBE_STEPS * np.abs(slopes).max())
    point = function.project(x + size * direction)
    if function.box is not None and function.box.touches(point)[free].any():
        return None
    change = function.gradient(point)[0] - gradient
    change[free] -= hessian.matrix @ (point - x)[free]
    if np.abs(basis @ change).max() > _AGREEMENT * size:
        return None
    return Minimum(*hessian.eigenvalue_range(), -slopes @ basis)


class LargeTest:
    """Conjugate gradients, which converge from a random vector only if all curvature is positive.

    `weights` is each variable's unit, or zero if it is held. None stands for all ones.
    """

    def __init__(self, function: Function, weights: Array | None, budget: int) -> None:
        self._function, self._weights, self._budget = function, weights, budget

    def minimum(self, x: Array, gradient: Array) -> Minimum | None:
        function, weights = self._function, self._weights
        product = self._product(x, gradient)
        start = np.random.default_rng(2).standard_normal(x.size)
        slope = gradient if weights is None else weights * gradient
        if weights is not None:
            start *= weights > 0
        # A component of `start` with no positive curvature cannot shrink, and is rarely this small.
        solved = self._solve(product, start, lambda residual, _: residual <= _MISS)
        if solved is None:
            return None
        # At a flat point, a longer difference in the other sense finds another curvature.
        again = product(solved[0], -norm(solved[0]) / _LONGER)
        if np.abs(again - start).max() > _LINEARITY:
            return None
        least, greatest = solved[1]
        if least <= _LEAST_EIGENVALUE * math.sqrt(function.gradient_error) * greatest:
            return None
        if slope.any():
            solved = self._solve(
                product, -slope, lambda residual, step: residual <= _STEP_ERROR * least * norm(step)
            )
            if solved is None:
                return None
        step = solved[0] if slope.any() else np.zeros(x.size)
        if weights is None:
            return Minimum(least, greatest, step)
        return Minimum(*eigenvalue_bounds(least, greatest, weights[weights > 0]), weights * step)

    def _product(self, x: Array, gradient: Array) -> Callable[[Array, float], Array]:
        """The scaled Hessian times a vector, by a difference whose step suits the given norm."""
        function, weights = self._function, self._weights
        exact = function.exact_product(x)
        lengths = np.maximum(function.scales.lengths(x), function.scales.extent)
        lengths = lengths if weights is None else np.where(weights > 0, lengths / weights, 0.0)
        spacing = math.sqrt(function.gradient_error) * norm(lengths)

        def product(vector: Array, length: float) -> Array:
            direction = vector if weights is None else weights * vector
            if exact is not None:
                image = exact(direction)
            else:
                point = function.project(add_scaled(x.copy(), spacing / length, direction))
                image = function.gradient(point)[0] - gradient
                image *= length / spacing
            return image if weights is None else weights * image

        return product

    def _solve(
        self,
        product: Callable[[Array, float], Array],
        target: Array,
        is_done: Callable[[float, Array], bool],
    ) -> tuple[Array, tuple[float, float]] | None:
        """The solution and the range of the Ritz values, or None if the curvature is in doubt."""
        size = norm(target)
        residual = target / size
        solution, direction, square = np.zeros(target.size), residual.copy(), 1.0
        rates, ratios = [], []
        for _ in range(self._budget):
            image = product(direction, norm(direction))
            curvature = dot(direction, image)
            if not curvature > 0:
                return None
            rates.append(square / curvature)
            add_scaled(solution, size * rates[-1], direction)
            add_scaled(residual, -rates[-1], image)
            ratios.append(dot(residual, residual) / square)
            square *= ratios[-1]
            if is_done(size * math.sqrt(square), solution):
                return solution, _ritz_range(np.array(rates), np.array(ratios))
            direction *= ratios[-1]
            direction += residual
        return None


def _ritz_range(rates: Array, ratios: Array) -> tuple[float, float]:
    """From the Lanczos matrix that the coefficients of conjugate gradients define."""
    scale = rates[0]
    diagonal = scale / rates
    beside = np.sqrt(ratios[:-1]) * diagonal[:-1]
    diagonal[1:] += ratios[:-1] * diagonal[:-1]
    values = eigvalsh_tridiagonal(diagonal, beside) / scale
    return float(values[0]), float(values[-1])
