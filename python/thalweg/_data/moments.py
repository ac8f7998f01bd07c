"""The statistics of columns that centring and scaling come from."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._base.types import Array


class Moments(NamedTuple):
    weight: float
    mean: Array
    variance: Array
    # Of the order of the largest distance between two values, and zero only for a constant column.
    reach: Array

    @staticmethod
    def pooled(parts: Sequence["Moments"]) -> "Moments":
        weights, means, variances, reaches = (
            np.array(column) for column in zip(*parts, strict=True)
        )
        weight = float(weights.sum())
        shares = (weights / weight)[:, None]
        # Measured from one of them, so that the mean of a constant column stays exact.
        offsets = means - means[np.argmax(weights)]
        shift = (shares * offsets).sum(axis=0)
        variance = (shares * (variances + (offsets - shift) ** 2)).sum(axis=0)
        reach = np.maximum(reaches, np.abs(offsets)).max(axis=0)
        return Moments(weight, means[np.argmax(weights)] + shift, variance, reach)


# Makes the median absolute deviation of normal data equal its standard deviation.
_NORMAL_MAD = 1.4826
# Values this close, relative to their size, differ only by float32's rounding.
_TIED = 1e-6
# Measured values seldom lie this many times further out than a quarter of the distinct ones.
_FAR = 1e3
# With nothing to compare them with, up to three distinct distances this large are fill values.
_MOST_FILLS, _LEAST_FILL = 3, 1e8
# A value is wild if it lies this many times further out than all but a few of the distinct ones: a
# hundredth of them, or as many as there may be fill values.
_WILD, _FEW_SHARE = 10, 100


def weighted_quantiles(values: Array, levels: Array | float, weights: Array | None) -> Array:
    """By column. Weight k acts exactly as k copies."""
    quantiles: Array = np.quantile(values, levels, 0, method="inverted_cdf", weights=weights)
    return quantiles


def robust_deviations(values: Array, weights: Array | None) -> Array:
    """Each column's `median_distance` from its median, scaled like a standard deviation."""
    each = zip(values.T, weighted_quantiles(values, 0.5, weights).tolist(), strict=True)
    return np.array([_NORMAL_MAD * median_distance(column, weights, at) for column, at in each])


def tame_deviations(values: Array, weights: Array | None, plain: Array) -> Array:
    """Each column's standard deviation, which is `plain`, or else that without its wild values.

    A whole cluster of far values is kept, as the model may need large weights to reach it.
    """
    deviations = plain.copy()
    for k, distances in enumerate((values - weighted_quantiles(values, 0.5, weights)).T):
        distinct = np.unique(np.abs(distances[distances != 0]))
        few = max(len(distinct) // _FEW_SHARE, _MOST_FILLS)
        limit = _WILD * distinct[max(len(distinct) - 1 - few, 0)] if len(distinct) else math.inf
        if not (kept := np.abs(distances) <= limit).all():
            shares, scaled = None if weights is None else weights[kept], distances[kept] / limit
            scaled -= np.average(scaled, weights=shares)
            deviations[k] = limit * math.sqrt(np.average(scaled**2, weights=shares))
    return deviations


def median_distance(
    values: Array,
    weights: Array | None,
    middle: float,
    quantiles: Callable[[Array, float, Array | None], Array] = weighted_quantiles,
) -> float:
    """From `middle`, leaving out ties with it and fill values. Zero if all values are ties."""
    distances = np.abs(values - middle)
    # A fill value may outnumber the measured ones, but it is only one of the distinct values.
    distinct = np.unique(distances[distances > 0])
    if not len(distinct):
        return 0.0
    distinct = distinct[distinct >= _TIED * min(abs(middle), distinct[len(distinct) // 2])]

    def median_up_to(limit: float) -> float:
        kept = (distances >= distinct[0]) & (distances <= limit)
        shares = None if weights is None else weights[kept]
        return float(quantiles(distances[kept], 0.5, shares))

    if len(distinct) <= _MOST_FILLS and distinct[0] >= _LEAST_FILL:
        # Such data has no size of its own, so it gets the unit, if that is above its rounding.
        return max(1.0, _TIED * abs(middle))
    median, limit = median_up_to(math.inf), _FAR * float(distinct[(len(distinct) - 1) // 4])
    return median if median <= limit else median_up_to(limit)
