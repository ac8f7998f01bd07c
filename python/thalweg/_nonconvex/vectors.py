"""Arithmetic on flat float64 vectors, and the check that makes one from the user's input."""

import math
from typing import Any

import numpy as np

from .. import _core
from .._base.machine import thread_count
from .._base.types import Array

EPS = float(np.finfo(np.float64).eps)
# Threads do not pay on vectors shorter than this.
_SHORT = 8192


def real_array(name: str, value: Any, allow_nan: bool = False) -> Array:
    """A float64 copy in C order."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be a dense array of real numbers, got dtype {array.dtype}")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    if np.isinf(array).any() or (not allow_nan and np.isnan(array).any()):
        raise ValueError(f"{name} contains {'infinity' if np.isinf(array).any() else 'NaN'}")
    return np.array(array, np.float64, order="C")


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state must be None, a seed or a generator, got {random_state!r}"
        ) from error


def threads_for(size: int) -> int:
    return 1 if size < _SHORT else thread_count()


def dot(a: Array, b: Array) -> float:
    # BLAS is slower to call, and would thread a long sum and spin against the optimizer's threads.
    return _core.add_and_dot(a, 0.0, None, b, threads_for(len(a)))


def add_scaled(target: Array, factor: float, addend: Array) -> Array:
    """`target`, after `factor * addend` is added to it in place."""
    _core.add_and_dot(target, factor, addend, addend, threads_for(len(target)))
    return target


def norm(a: Array) -> float:
    square = dot(a, a)
    if 1e-280 < square < math.inf:
        return math.sqrt(square)
    largest = float(np.abs(a).max())
    if not 0 < largest < math.inf:
        return largest
    scaled = a / largest
    return largest * math.sqrt(dot(scaled, scaled))


def on_sphere(rng: np.random.Generator, size: int, radius: float = 1.0) -> Array:
    vector = rng.standard_normal(size)
    vector *= radius / norm(vector)
    return vector


def in_ball(rng: np.random.Generator, size: int, radius: float) -> Array:
    return on_sphere(rng, size, radius * rng.random() ** (1 / size))
