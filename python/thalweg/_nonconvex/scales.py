"""What is known of each variable's length scale. No two variables need share their units."""

import numpy as np

from .._base.types import Array
from .box import Box

# A variable that falls to this share of its size may be passing zero, so its length stops there.
_LEAST_SHARE = 0.03


class Scales:
    def __init__(self, start: Array, box: Box | None) -> None:
        self.start, self._box = start, box
        # The furthest that each variable has been from its start.
        self.extent = np.zeros(start.size)
        # For a variable at zero, the size at which it affects its slope as much as the rest do.
        self.coupled = np.zeros(start.size)
        # For a variable that gives no hint of its size.
        self.unit = 1.0
        # No variable is taken to be smaller than this.
        self.least = 0.0
        # The value over its change across each length. It multiplies the rounding of differences.
        self.cancellation = np.ones(start.size)
        # Each length, or zero if unknown, and the variable's size when that was found.
        self._lengths, self._sizes = np.abs(start), np.abs(start)

    def visit(self, x: Array) -> None:
        np.maximum(self.extent, np.abs(x - self.start), out=self.extent)

    def known_size(self, x: Array) -> Array:
        """The largest size that each variable has shown, or that the others imply for it."""
        size: Array = np.maximum(np.maximum(np.abs(x), np.abs(self.start)), self.extent)
        np.maximum(size, self.coupled, out=size)
        size[size == 0] = self.unit
        return np.maximum(size, self.least, out=size)

    def lengths(self, x: Array) -> Array:
        """About how far each variable can move before the function is no longer quadratic."""
        ratio = np.abs(x) / np.maximum(self._sizes, self._lengths)
        lengths = self._lengths * np.maximum(ratio, np.where(self._relative, _LEAST_SHARE, 1.0))
        if not self._lengths.all():
            lengths = np.where(self._lengths > 0, lengths, self.known_size(x))
        return lengths if self._box is None else np.minimum(lengths, self._box.width)

    @property
    def _relative(self) -> Array:
        """Where the length may be in proportion to the variable, as for a scale parameter."""
        relative: Array = self._lengths <= 2 * self._sizes
        return relative

    def outdated(self, x: Array) -> Array:
        """The variables whose lengths are unknown, or were found at a far larger size."""
        shrunk = self._relative & (np.abs(x) < _LEAST_SHARE * self._sizes)
        return np.flatnonzero(shrunk | (self._lengths == 0))

    def record(self, x: Array, variables: Array, lengths: Array) -> None:
        self._lengths[variables], self._sizes[variables] = lengths, np.abs(x[variables])
