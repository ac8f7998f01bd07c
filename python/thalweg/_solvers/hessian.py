"""Hessians: what they cost, and how their blocks fit together."""

import math

import numpy as np

from .._machine import has_memory
from .._objective import Objective
from .._rows import Curvature, LocalRows
from .._types import Array
from .cholesky import diagonals

# The side of the largest matrix that is ever factored.
MAX_SIDE = 10_000


def exact_curvature(objective: Objective) -> Curvature:
    if objective.loss.name == "softmax":
        return Curvature.PAIRS
    return Curvature.SHARED if objective.loss.name == "squared_error" else Curvature.SEPARATE


class Costs:
    """Rough times in seconds. They depend on the shape alone, so every machine takes one path."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        rows, (outputs, side) = objective.rows, objective.shape
        if rows.sparse:
            per_row = rows.entries_per_row * (0.4 + 0.1 * outputs) + 5
        else:
            per_row = side * (1 if objective.single else 2) * (0.08 + 0.012 * outputs) + 1
        self.one_pass = rows.latency + 1e-9 * (
            rows.count * (per_row + outputs) + 10 * outputs * side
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
        return 40.0 * matrices * side**2

    def affordable(self, curvature: Curvature) -> bool:
        """Small in itself, or no larger than the data."""
        rows, memory = self._objective.rows, self.memory(curvature)
        allowed = max(2**30, 8 * rows.count * rows.entries_per_row)
        return self.side(curvature) <= MAX_SIDE and memory <= allowed and has_memory(memory)

    def hessian(self, curvature: Curvature, rows: float) -> float:
        blocks, matrices, side = self._layout(curvature)
        width = self._objective.shape[1]
        per_row = blocks * (width + 16) ** 2 * (0.003 if self._objective.single else 0.006)
        return 1e-9 * (rows * per_row + matrices * (4e4 + 10 * side**2 + 0.004 * side**3))

    def best_sample(self, kind: Curvature, least: float) -> tuple[int, float, float]:
        """The best number of rows for a Hessian, its cost in passes, and the steps that follow."""
        rows, side = self._objective.rows, self._objective.shape[1]
        sizes = [rows.count]
        if isinstance(rows, LocalRows):
            sizes += [side << k for k in range(2, 16) if least <= side << k < rows.count / 1.5]
        options = []
        for size in sizes:
            passes = self.hessian(kind, size) / self.one_pass + size / rows.count
            # Each step cuts the gap by about the ratio of sampled rows to columns.
            ratio = 1000 if size == rows.count else min(size / side / 1.5, 1000)
            steps = math.log(1e6) / math.log(
                ratio if kind == exact_curvature(self._objective) else min(ratio, 4)
            )
            options.append((passes + steps, size, passes, steps))
        return min(options)[1:]


def hessian_at(
    objective: Objective, model: Array, kind: Curvature, size: int, typical: Array
) -> Array:
    """The Hessian from `size` rows. `typical` is each output's curvature on an average row."""
    rows, centre = objective.rows, objective.frame.centre
    if size >= rows.count or not isinstance(rows, LocalRows):
        return assemble(objective, kind, objective.at(model, False, kind).hessian)
    sample = rows.sample(size)
    matrices = assemble(objective, kind, objective.on(sample).at(model, False, kind).hessian)
    # A column whose rare values the sample has missed would look flat.
    _, mean, variance, _ = sample.moments()
    seen = np.append(variance + (mean if centre is None else mean - centre) ** 2, 1)
    spread = objective.spread()
    missed = typical * np.where(2 * seen < spread, spread - seen, 0)
    diagonals(matrices)[...] += missed.reshape(-1, matrices.shape[1])[: len(matrices)]
    return matrices


def assemble(objective: Objective, curvature: Curvature, blocks: Array) -> Array:
    """The matrices of the whole objective, penalty included. `blocks` may be overwritten."""
    outputs, side = objective.shape
    l2 = objective.l2
    if curvature == Curvature.PAIRS:
        whole = np.zeros((outputs, side, outputs, side))
        first, second = np.tril_indices(outputs, -1)
        whole[first, :, second] = whole[second, :, first] = -blocks
        # Adding one vector to every class changes nothing, so each row of blocks sums to zero.
        classes = np.arange(outputs)
        whole[classes, :, classes] = -whole.sum(axis=2)
        blocks, l2 = whole.reshape(1, outputs * side, -1), l2.reshape(1, -1)
        if objective.l1 is None:
            # The gradient is zero along those directions; curvature there only makes it solvable.
            columns = np.arange(side)
            whole[:, columns, :, columns] += (
                diagonals(blocks).reshape(outputs, side).min(axis=0) / outputs
            )[:, None, None]
    diagonals(blocks)[...] += l2[: len(blocks)]
    if not objective.goal.fits_intercept:
        intercepts = slice(side - 1, None, side)
        blocks[:, intercepts], blocks[:, :, intercepts] = 0, 0
    return blocks
