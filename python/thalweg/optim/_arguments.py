"""Explains why the arguments of a step are unfit, or brings gradients and state into line."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array


class Arguments(NamedTuple):
    # The keys of a dict of parameters, or else empty.
    names: tuple[Any, ...]
    # How messages refer to each parameter, as in "params[0]".
    labels: list[str]
    weights: list[Array]
    slopes: list[Array | None]

    def packed(self) -> tuple[Any, Any]:
        """The parameters and the gradients, in the containers that the core takes."""
        if not self.names:
            return self.weights, self.slopes
        weights = dict(zip(self.names, self.weights, strict=True))
        return weights, dict(zip(self.names, self.slopes, strict=True))


def paired(params: Any, grads: Any, known_names: tuple[Any, ...]) -> Arguments:
    """Plain views of the parameters, and gradients of the same type and order."""
    names: tuple[Any, ...] = ()
    if isinstance(params, np.ndarray):
        entries = [("", params, grads)]
    elif isinstance(params, Mapping):
        names = _names(params, grads, known_names)
        entries = [(f"[{name!r}]", params[name], grads[name]) for name in names]
    elif isinstance(params, Sequence) and not isinstance(params, str | bytes):
        if isinstance(grads, np.ndarray) or not isinstance(grads, Sequence):
            raise TypeError("params is a sequence of arrays, so grads must be one too")
        if len(params) != len(grads):
            raise ValueError(f"there are {len(params)} params but {len(grads)} grads")
        entries = [(f"[{i}]", *pair) for i, pair in enumerate(zip(params, grads, strict=True))]
    else:
        raise TypeError(
            f"params must be a NumPy array, or a sequence or dict of them, got {type(params)}"
        )
    if not entries:
        raise ValueError("params is empty")
    weights, arrays = [], []
    slopes: list[Array | None] = []
    for index, param, grad in entries:
        weight = _parameter(f"params{index}", param)
        weights.append(weight)
        if grad is None:
            slopes.append(None)
            continue
        slope = _floats(f"grads{index}", grad)
        if slope.shape != weight.shape:
            raise ValueError(
                f"params{index} has shape {weight.shape} but grads{index} has shape {slope.shape}"
            )
        arrays += [(f"params{index}", weight, True), (f"grads{index}", slope, False)]
        fits = slope.dtype == weight.dtype and slope.flags.aligned and same_order(slope, weight)
        slopes.append(slope if fits else state_like(weight, slope))
    _refuse_overlap(arrays)
    return Arguments(names, [f"params{index}" for index, _, _ in entries], weights, slopes)


def _names(params: Mapping[Any, Any], grads: Any, known: tuple[Any, ...]) -> tuple[Any, ...]:
    """The keys, in the order of the earlier steps if those had the same ones."""
    if not isinstance(grads, Mapping):
        raise TypeError("params is a dict of arrays, so grads must be one too")
    if missing := [name for name in params if name not in grads]:
        raise ValueError(f"grads lacks the keys {missing}; give None to skip a parameter")
    if unknown := [name for name in grads if name not in params]:
        raise ValueError(f"grads has the keys {unknown}, which params lacks")
    return known if set(known) == set(params) else tuple(params)


def state_like(parameter: Array, values: Array | float) -> Array:
    """State in the parameter's order, and at its offset in a cache line, so both load aligned."""
    memory = np.empty(parameter.nbytes + 64, np.uint8)
    offset = (_address(parameter) - _address(memory)) % 64
    strides = parameter.strides if parameter.size else None
    state: Array = np.ndarray(parameter.shape, parameter.dtype, memory, offset, strides)
    state[...] = values
    return state


def same_order(array: Array, parameter: Array) -> bool:
    """For arrays of one shape and dtype."""
    strides = zip(parameter.shape, array.strides, parameter.strides, strict=True)
    return not parameter.size or all(size == 1 or a == b for size, a, b in strides)


def _is_dense(array: Array) -> bool:
    return array.flags.forc or array.transpose(np.argsort(array.strides)).flags.f_contiguous


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _floats(name: str, value: Any) -> Array:
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values")
    array = np.asarray(value)
    if array.dtype.char not in "fd":
        raise TypeError(f"{name} has dtype {array.dtype}, but must be float32 or float64")
    return array


def _parameter(name: str, value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array to be updated in place, got {type(value)}")
    array = _floats(name, value)
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only")
    if not array.dtype.isnative:
        raise TypeError(f"{name} is not in this machine's byte order")
    if not array.flags.aligned:
        raise ValueError(f"{name} is not aligned in memory")
    if not _is_dense(array):
        raise ValueError(f"{name} is a strided view; it must be contiguous, in some order of axes")
    return array


def _refuse_overlap(arrays: list[tuple[str, Array, bool]]) -> None:
    """Each array comes with its name, and with whether the step writes to it."""
    extents = sorted(
        (*np.lib.array_utils.byte_bounds(array), name, written)
        for name, array, written in arrays
        if array.size
    )
    open_extents: list[tuple[int, str, bool]] = []
    for first, end, name, written in extents:
        open_extents = [extent for extent in open_extents if extent[0] > first]
        for _, other, other_written in open_extents:
            if written or other_written:
                raise ValueError(f"{name} and {other} overlap in memory")
        open_extents.append((end, name, written))
