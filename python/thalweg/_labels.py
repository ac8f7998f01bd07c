"""Class labels as small integer codes, and class weights. Sorting all labels is avoided."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from . import _checks
from ._inputs import refuse_non_finite
from ._types import Array

# Class codes pass through float32, and a larger count is surely a mistake.
MAX_CLASSES = 100_000


def _code_type(classes: int) -> type:
    return np.uint8 if classes <= 256 else np.int32


def encode(labels: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's position among them."""
    if labels.dtype.kind in "biuf":
        return _encode_numbers(labels)
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported in y")
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError("y has missing values")
    listed = labels.tolist()
    distinct = set(listed)
    if labels.dtype.kind in "OT" and not all(isinstance(label, str) for label in distinct):
        odd = next(label for label in distinct if not isinstance(label, str))
        if all(isinstance(label, Real | np.bool_) for label in distinct):
            return _encode_numbers(np.array(listed))
        raise ValueError(f"Unknown label type: y has missing values or mixed types, such as {odd!r}")
    positions = {label: code for code, label in enumerate(sorted(distinct))}
    codes = np.fromiter(map(positions.__getitem__, listed), _code_type(len(positions)), len(listed))
    return np.array(list(positions), labels.dtype), codes


def _encode_numbers(labels: Array) -> tuple[Array, Array]:
    low, high = labels.min(), labels.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        refuse_non_finite("y", labels)
    is_high = labels == high
    if low == high:
        classes, codes = labels[:1].copy(), np.zeros(len(labels), np.uint8)
    elif (labels.dtype.kind != "f" and int(high) - int(low) == 1) or np.count_nonzero(
        is_high
    ) + np.count_nonzero(labels == low) == len(labels):
        classes, codes = np.array([low, high], labels.dtype), is_high.view(np.uint8)
    elif -(2**15) < int(low) < int(high) < 2**15 and _whole(labels):
        offsets = labels.astype(np.intp, copy=False)
        offsets = offsets - int(low) if low else offsets
        present = np.flatnonzero(np.bincount(offsets))
        table: Array = np.zeros(present[-1] + 1, _code_type(len(present)))
        table[present] = np.arange(len(present))
        classes, codes = (present + int(low)).astype(labels.dtype), table.take(offsets)
    else:
        classes, inverse = np.unique(labels, return_inverse=True)
        codes = inverse.astype(_code_type(len(classes)))
    if not _whole(classes):
        raise ValueError("Unknown label type: continuous. y must hold classes, not a regression target")
    return classes, codes


def _whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def encode_as(labels: Array, classes: Array) -> Array:
    """Return each row's position among classes that are already known."""
    if labels.dtype.kind == classes.dtype.kind != "O" and len(labels) < 4096:
        codes = classes.searchsorted(labels)
        if not np.count_nonzero(classes.take(codes, mode="clip") != labels):
            return codes.astype(_code_type(len(classes)))
    found, codes = encode(labels)
    known = {label: code for code, label in enumerate(classes.tolist())}
    unknown = [label for label in found.tolist() if label not in known]
    if unknown:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not among the classes {classes}")
    table: Array = np.array([known[label] for label in found.tolist()], _code_type(len(classes)))
    return table.take(codes)


def drop_weightless_classes(classes: Array, codes: Array, weights: Array) -> tuple[Array, Array]:
    """A row of weight zero is a dropped row, so a class with no other rows does not exist."""
    kept = np.bincount(codes, weights, len(classes)) > 0
    if kept.all() or not kept.any():
        return classes, codes
    table = np.maximum(np.cumsum(kept) - 1, 0).astype(codes.dtype)
    return classes[kept], table.take(codes)


def balanced_weights(totals: Array) -> Array:
    """The weight of each class that evens out `totals`."""
    present = totals > 0
    weights: Array = totals.sum() / np.count_nonzero(present) / np.where(present, totals, np.inf)
    return weights


def listed_weights(class_weight: Any, classes: Array) -> Array:
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}")
    labels = classes.tolist()
    strays = [label for label in class_weight if label not in labels]
    # As in scikit-learn, a fold may lack a class as long as every class that it has is listed.
    if strays and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {strays[0]!r}, which is not among the classes {classes}")
    return np.array([_checks.number("class_weight", class_weight.get(k, 1.0)) for k in labels])
