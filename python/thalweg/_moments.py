"""The statistics of columns that centring and scaling come from."""

from typing import NamedTuple

import numpy as np

from ._types import Array


class Moments(NamedTuple):
    weight: float
    mean: Array
    variance: Array
    # Of the order of the largest distance between two values, and zero only for a constant column.
    reach: Array

    def merged(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = other.weight / weight
        gap = other.mean - self.mean
        move = share * gap
        variance = (self.weight / weight) * (self.variance + move * gap) + share * other.variance
        reach = np.maximum(np.maximum(self.reach, other.reach), np.abs(gap))
        return Moments(weight, self.mean + move, variance, reach)
