"""What passes and Hessians cost. Times depend on the shape alone, so all machines take one path."""

import math
from typing import NamedTuple

from ..._base.machine import has_memory
from ..._data.rows import Curvature
from ..._problem.objective import Objective

# The side of the largest matrix that is ever factored.
MAX_SIDE = 10_000
# Bytes for each entry of a Hessian: the chunks' sums, the matrix, its factor and working copies.
_HESSIAN_BYTES = 40.0
# A Hessian may always take this many bytes, and otherwise as many as the data in float64.
_SMALL_HESSIAN = 2**30

# Nanoseconds, measured on two AVX-512 cores. Only their ratios matter.
_SPARSE_ENTRY, _SPARSE_ENTRY_PER_OUTPUT, _SPARSE_ROW = 0.4, 0.1, 5
_FLOAT32_VALUE, _FLOAT32_VALUE_PER_OUTPUT, _DENSE_ROW = 0.08, 0.012, 1
_WEIGHT = 10
_FLOAT32_GRAM_ENTRY, _GRAM_PADDING = 0.003, 16
# The core has these too, and sums the pairs of a sparse row's entries where that is faster.
_SPARSE_GRAM_ENTRY, _SPARSE_GRAM_PADDING = 0.2, 6
_FACTOR_CALL, _FACTOR_SQUARE, _FACTOR_CUBE = 4e4, 10, 0.004
_SOLVE_ENTRY, _SOLVED_ABREAST = 0.25, 8

# A step cuts the error by about the sampled rows for each column over this, by no more than the
# second number, and by no more than the third if the Hessian is of a rougher kind than the loss's.
_ROWS_PER_FACTOR, _BEST_CONTRACTION, _ROUGH_CONTRACTION = 1.5, 1000, 4
# A shared Hessian needs this many rows to find each output's mean.
_ROWS_PER_OUTPUT = 200
# The usual ratio of the first error to the last.
_REDUCTION = 1e6
# A sample has between 4 and 32,768 rows for each column, and saves at least a third of the rows.
_SAMPLE_SHIFTS, _LEAST_SAVING = range(2, 16), 1.5


def exact_curvature(objective: Objective) -> Curvature:
    if objective.loss.coupled:
        return Curvature.PAIRS
    return Curvature.SHARED if objective.loss.quadratic else Curvature.SEPARATE


class SampleCost(NamedTuple):
    rows: int
    # In passes: the cost of the Hessian, and of the steps that follow it.
    passes: float
    steps: float


class Costs:
    """Rough times in seconds."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        rows, (outputs, side) = objective.rows, objective.shape
        self._width = 1 if objective.single else 2
        if rows.sparse:
            per_entry = _SPARSE_ENTRY + _SPARSE_ENTRY_PER_OUTPUT * outputs
            per_row = rows.entries_per_row * per_entry + _SPARSE_ROW
        else:
            per_value = _FLOAT32_VALUE + _FLOAT32_VALUE_PER_OUTPUT * outputs
            per_row = side * self._width * per_value + _DENSE_ROW
        self.one_pass = rows.latency + 1e-9 * (
            rows.count * (per_row + outputs) + _WEIGHT * outputs * side
        )

    def _layout(self, curvature: Curvature) -> tuple[int, int, int]:
        """The blocks summed, the matrices factored, and the side of each."""
        outputs, side = self._objective.shape
        if curvature == Curvature.PAIRS:
            return outputs * (outputs - 1) // 2, 1, outputs * side
        blocks = 1 if curvature == Curvature.SHARED else outputs
        return blocks, blocks, side

    def side(self, curvature: Curvature) -> int:
        return self._layout(curvature)[2]

    def memory(self, curvature: Curvature) -> float:
        _, matrices, side = self._layout(curvature)
        return _HESSIAN_BYTES * matrices * side**2

    def affordable(self, curvature: Curvature) -> bool:
        _, matrices, side = self._layout(curvature)
        return self.fits(matrices * side**2, side)

    def fits(self, entries: int, side: int) -> bool:
        """Whether this many entries may be held, and a matrix of this side factored."""
        rows, memory = self._objective.rows, _HESSIAN_BYTES * entries
        allowed = max(_SMALL_HESSIAN, 8 * rows.count * rows.entries_per_row)
        return side <= MAX_SIDE and memory <= allowed and has_memory(memory)

    @staticmethod
    def factorisation(side: int) -> float:
        return 1e-9 * (_FACTOR_CALL + _FACTOR_SQUARE * side**2 + _FACTOR_CUBE * side**3)

    def hessian(self, curvature: Curvature, rows: float) -> float:
        blocks, matrices, side = self._layout(curvature)
        data = self._objective.rows
        per_row = (data.columns + 1 + _GRAM_PADDING) ** 2 * _FLOAT32_GRAM_ENTRY * self._width
        if data.sparse:
            pairs = (data.entries_per_row + _SPARSE_GRAM_PADDING) ** 2
            per_row = min(per_row, pairs * _SPARSE_GRAM_ENTRY)
        return 1e-9 * rows * blocks * per_row + matrices * self.factorisation(side)

    def solve_passes(self, kind: Curvature) -> float:
        """What each step pays to solve with the factors. On wide sparse data it is many passes."""
        outputs, side = self._objective.shape
        # Outputs that share a factor are solved a vector at a time.
        lines = -(-outputs // _SOLVED_ABREAST) if kind == Curvature.SHARED else outputs
        entries = lines * side * self.side(kind)
        return 1e-9 * _SOLVE_ENTRY * entries / self.one_pass

    def best_sample(self, kind: Curvature, least: float) -> SampleCost:
        """The number of rows, from `least` up, whose Hessian ends the fit soonest."""
        rows, side = self._objective.rows, self._objective.shape[1]
        sizes = [rows.count]
        if kind == Curvature.SHARED != exact_curvature(self._objective):
            least = max(least, _ROWS_PER_OUTPUT * self._objective.shape[0])
        if rows.random_access:
            most = rows.count / _LEAST_SAVING
            sizes += [side << k for k in _SAMPLE_SHIFTS if least <= side << k < most]
        exact = kind == exact_curvature(self._objective)
        best = _BEST_CONTRACTION if exact else _ROUGH_CONTRACTION
        step_passes = 1 + self.solve_passes(kind)
        choices = []
        for size in sizes:
            passes = self.hessian(kind, size) / self.one_pass + size / rows.count
            contraction = best if size == rows.count else min(size / side / _ROWS_PER_FACTOR, best)
            steps = math.log(_REDUCTION) / math.log(contraction) * step_passes
            choices.append((passes + steps, SampleCost(size, passes, steps)))
        return min(choices)[1]
