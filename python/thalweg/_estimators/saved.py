"""The pickled form of an estimator: its attributes, a format version and a checksum."""

import copy
import math
import zlib
from typing import Any

import numpy as np

from .._base import checks
from .._data.inputs import aligned

FORMAT = 3
_GUARDED = ("coef_", "intercept_", "n_features_in_", "_centre", "_stream")


def _checksum(value: Any, running: int = 0) -> int:
    """Of the numbers, shapes and keys, so that it holds across machines and NumPy releases."""
    if isinstance(value, dict):
        value = [[key, value[key]] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            running = _checksum(item, running)
        return running
    if isinstance(value, np.ndarray | np.number | int | float):
        numbers = np.asarray(value, "<f8", order="C")
        return zlib.crc32(
            numbers.reshape(-1).data, zlib.crc32(str(numbers.shape).encode(), running)
        )
    return zlib.crc32(value.encode() if isinstance(value, str) else b"", running)


def sealed(attributes: dict[str, Any]) -> dict[str, Any]:
    guarded = {name: attributes.get(name) for name in _GUARDED}
    # A shallow copy of the model must not share a stream that changes in place.
    stream = copy.deepcopy(attributes.get("_stream"))
    return {**attributes, "_stream": stream, "_format": FORMAT, "_checksum": _checksum(guarded)}


def opened(saved: dict[str, Any]) -> dict[str, Any]:
    attributes = {k: aligned(v) if isinstance(v, np.ndarray) else v for k, v in saved.items()}
    checks.saved_format("model", attributes.pop("_format", None), FORMAT)
    if attributes.pop("_checksum", None) != _checksum({k: attributes.get(k) for k in _GUARDED}):
        raise ValueError("the saved model is corrupt: its weights or stream fail their checksum")
    if "n_iter_" in attributes:
        # Format 1 had no gap.
        attributes.setdefault("gap_", math.nan)
    # The arrays may have been loaded as read-only maps.
    return {**attributes, "_stream": copy.deepcopy(attributes["_stream"])}
