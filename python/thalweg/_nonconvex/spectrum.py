"""Eigenvalues of a symmetric operator that is known by its products with vectors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from .._base.machine import require_memory
from .._base.types import Array
from .vectors import dot, norm, on_sphere

Product = Callable[[Array], Array]

_KRYLOV_SIZE = 50
_LANCZOS_RESTARTS = 60


class Modes(NamedTuple):
    # Ascending, with the vectors in rows.
    values: Array
    vectors: Array


class Extreme(NamedTuple):
    value: float
    vector: Array
    # An eigenvalue lies within this distance of `value`.
    residual: float = 0.0


def symmetric_modes(matrix: Array) -> Modes:
    values, vectors = np.linalg.eigh(matrix / 2 + matrix.T / 2)
    return Modes(values, np.ascontiguousarray(vectors.T))


def krylov_modes(product: Product, start: Array, most: int = _KRYLOV_SIZE) -> Modes:
    """The Ritz pairs of a space that grows until it solves the operator's system for `start`."""
    require_memory(16 * most * start.size, "estimating the curvature")
    basis, small = np.empty((most, start.size)), np.zeros((most, most))
    basis[0] = start / norm(start)
    for k in range(1, most + 1):
        image = product(basis[k - 1])
        # The second pass removes what rounding left of the first.
        for _ in range(2):
            overlaps = basis[:k] @ image
            small[k - 1, :k] += overlaps
            image = image - overlaps @ basis[:k]
        values, vectors = np.linalg.eigh(small[:k, :k])
        rest, largest = norm(image), np.abs(values).max()
        if k == most or rest <= 1e-9 * largest:
            break
        if rest * abs(vectors[-1] @ (vectors[0] / values)) < 1e-6:
            break
        basis[k] = image / rest
    return Modes(values, vectors.T @ basis[:k])


def extremes(product: Product, size: int) -> tuple[Extreme, Extreme]:
    """The least and the greatest eigenvalue, by Lanczos."""
    start = on_sphere(np.random.default_rng(2), size)
    rough = krylov_modes(product, start, 10)
    scale = float(np.abs(rough.values).max())
    if scale == 0:
        return Extreme(0.0, start), Extreme(0.0, start)
    least = _end(product, -scale, start, rough.vectors[0], sign_matters=True)
    return least, _end(product, scale, start, rough.vectors[-1], sign_matters=least.value < 0)


def _end(product: Product, scale: float, start: Array, guess: Array, sign_matters: bool) -> Extreme:
    """The end of the spectrum on the side of `scale`."""

    def rayleigh(vector: Array) -> Extreme:
        vector = np.ascontiguousarray(vector / norm(vector))
        image = product(vector)
        value = dot(vector, image)
        return Extreme(value, vector, norm(image - value * vector))

    def shifted(vector: Array) -> Array:
        # ARPACK's tolerance is relative to the eigenvalue, so none may be near zero.
        vector = np.array(vector).reshape(-1)
        length = norm(vector) or 1.0
        image: Array = product(vector / length) * (length / scale) + 2 * vector
        return image

    operator = LinearOperator((start.size, start.size), shifted, dtype=np.float64)
    best = rayleigh(guess)
    # Only an end whose sign is in question can hide an eigenvalue that changes the verdict.
    for tolerance in (1e-3 if sign_matters else 1e-2, 1e-5, 1e-8):
        try:
            found = eigsh(
                operator, 1, which="LA", v0=start, tol=tolerance, maxiter=_LANCZOS_RESTARTS
            )
        except ArpackError:
            break
        best = rayleigh(found[1][:, 0].copy())
        start = best.vector
        # A Rayleigh quotient beyond zero proves the sign; one short of it needs a small residual.
        proven = best.value / scale > 0 or not sign_matters
        if best.residual <= (0.1 if proven else 0.01) * abs(best.value):
            break
    return best
