"""The statistics of columns that centring and scaling come from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._types import Array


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
