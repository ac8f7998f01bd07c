"""The statistics of a stream's columns, which tell when its coordinates must change."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from .._base.types import Array
from .._data.local import LocalRows
from .._data.moments import Moments
from .base import SURPRISE, StepState

# Chunks' moments are pooled in groups, which is faster, of up to this many chunks and values.
_MOST_PENDING, _MOST_PENDING_VALUES = 32, 2**16
# A wild value is forgotten once this many rows since have had a variance this many times smaller,
# and a mean within a fifth of the old deviation.
_CALM_ROWS, _CALM_VARIANCE, _CALM_MEAN = 1000, 1e4, 25


@dataclasses.dataclass
class ColumnState(StepState):
    TUPLES: ClassVar[dict[str, Any]] = {**StepState.TUPLES, "settled": Moments}

    # The moments up to the last surprise, and the weights and moment lines of the chunks since.
    settled: Moments | None = None
    pending: list[tuple[float, Array]] = dataclasses.field(default_factory=list)
    # Each column's middle, and the distance from it at which a value is a surprise.
    bounds: list[Array] | None = None

    def observe(self, rows: LocalRows) -> bool:
        """Note the chunk's statistics, and tell whether it holds a surprise."""
        lines = rows.moment_lines()
        self.pending = [*self.pending, (rows.weight, lines)]
        if len(self.pending) > min(_MOST_PENDING, _MOST_PENDING_VALUES // rows.columns):
            self._pool_pending()
        if self.bounds is None:
            return True
        middle, limit = self.bounds
        return bool(np.count_nonzero(np.abs(lines[0] - middle) + lines[2] <= limit) < rows.columns)

    def _pool_pending(self) -> Moments:
        pooled = Moments.pooled([Moments(weight, *lines) for weight, lines in self.pending])
        self.pending = [(pooled.weight, np.array(pooled[1:]))]
        return pooled

    def column_moments(self, surprised: bool) -> Moments:
        """The moments of all chunks, less any wild value that has not recurred for long."""
        parts = [] if self.settled is None else [self.settled]
        if self.pending:
            parts.append(self._pool_pending())
        long_since = parts[-1].weight * self.rows >= _CALM_ROWS * self.weight
        if len(parts) == 2 and long_since and not surprised:
            old, recent = parts
            wild = (recent.variance > 0) & (_CALM_VARIANCE * recent.variance < old.variance)
            wild &= _CALM_MEAN * (recent.mean - old.mean) ** 2 < old.variance
            self.settled = parts[0] = Moments(old.weight, *np.where(wild, recent[1:], old[1:]))
        moments = Moments.pooled(parts)
        if surprised:
            self.settled, self.pending = moments, []
        self.bounds = [moments.mean, SURPRISE * moments.reach]
        return moments
