"""Runs the interior point method on a whole program, with ever more accurate linear algebra."""

from collections.abc import Iterator

import numpy as np

from ..._base.machine import has_memory
from ..._base.types import EPSILON, Array
from .design import Design
from .interior import InteriorPoint
from .program import Estimate, Goal, Program
from .systems import BlockNormal, Normal, Orthogonal, SparseNormal, System, Wide

# The side of the largest matrix that is factored, which takes about a minute for a whole fit.
LARGEST_SIDE = 12_000
# Below this many columns, eliminating a diagonal block saves nothing.
_LEAST_BLOCK = 200
# Above this side a sparse factorisation goes first, if it leaves this share of that side dense.
_LEAST_SPARSE, _SPARSE_SHARE = 800, 0.7
# Multiplications for one QR factorisation: a few seconds.
_LARGEST_QR = 3e10
# Copies of a matrix that factoring it makes.
_COPIES = 6
# Beyond these ratios of the terms of a score to the targets, the weights are passed over: for
# float64, whose sums then mean little, and for narrower columns, where QR decides on dependence.
_CANCELLING_DOUBLE, _CANCELLING_NARROW = 1e13, 1e3
# A run also fails if it nears the bounds too soon, so later ones start this much further inside.
_CAUTION = 1e5


def _affords(side: int) -> bool:
    return side <= LARGEST_SIDE and has_memory(8 * _COPIES * side**2)


def _affords_qr(height: int, width: int) -> bool:
    return height * width**2 < _LARGEST_QR and has_memory(8 * _COPIES * height * width)


def _term_sizes(program: Program, system: System) -> Array:
    """Weights whose product with this exceeds one may rest on the rounding of the columns."""
    design, ratios = program.design, np.full(program.design.columns, _CANCELLING_DOUBLE)
    narrow = program.rounding > EPSILON
    normal = narrow.any() and isinstance(system, Normal)
    if normal and _affords_qr(design.rows + design.columns, design.columns):
        ratios[narrow] = _CANCELLING_NARROW
    sizes: Array = design.typical / ratios / (np.abs(program.terms.target).mean() or 1.0)
    return sizes


def factored_side(design: Design) -> int:
    """Of the matrix that a step would factor."""
    disjoint = design.disjoint if design.columns > _LEAST_BLOCK else None
    return int(min(design.rows, design.columns - (0 if disjoint is None else disjoint.sum())))


def _systems(program: Program) -> Iterator[System]:
    design = program.design
    rows, columns, side = design.rows, design.columns, factored_side(design)
    wide = side == rows and (2 * rows < columns or rows < columns > _LEAST_BLOCK)
    sparse = design.sparse_cholesky if side > _LEAST_SPARSE else None
    if sparse and sparse.dense_side < _SPARSE_SHARE * side and _affords(sparse.dense_side):
        yield SparseNormal(design, sparse)
    if not _affords(side):
        return
    if wide:
        yield Wide(program, orthogonal=False)
    elif design.disjoint is not None and 0 < side < columns / 2:
        yield BlockNormal(design, design.disjoint)
    else:
        yield Normal(design)

    penalised = bool(program.penalty.l2.any() or program.penalty.l1.any())
    if wide and penalised and _affords_qr(rows + columns, rows):
        yield Wide(program, orthogonal=True)
    if _affords_qr(rows + columns, columns if penalised else min(rows, columns)):
        yield Orthogonal(program)


def solve_program(program: Program, start: Array, goal: Goal) -> Iterator[Estimate]:
    """Ends once it has met the goal, or has run out of methods."""
    used = program.design.used_columns()
    # The weight of an empty column is zero, but some column must remain.
    used[-1] |= program.has_intercept or not used.any()
    if not used.all():
        yield from solve_on_columns(program, np.flatnonzero(used), start, goal)
        return
    best, caution = None, 1.0
    for system in _systems(program):
        sizes = _term_sizes(program, system)
        for estimate in InteriorPoint(program, system, start, caution).run(goal):
            if np.einsum("i,i", sizes, np.abs(estimate.weights)) > 1:
                continue
            yield estimate
            best = estimate if best is None else best.merged(estimate, goal)
            if best.meets(goal):
                return
        start, caution = np.zeros(len(start)), _CAUTION
    if best is not None:
        yield best._replace(settled=True)


def solve_on_columns(
    program: Program, columns: Array, start: Array, goal: Goal
) -> Iterator[Estimate]:
    """With the other weights at zero. The bounds are those of this smaller problem."""
    for estimate in solve_program(program.with_columns(columns), start[columns], goal):
        weights = np.zeros(len(start))
        weights[columns] = estimate.weights
        yield estimate._replace(weights=weights)


def outcome_of(estimates: Iterator[Estimate], goal: Goal) -> Estimate | None:
    """The last estimate if it meets the goal, and else the best weights with the best bound."""
    seen = None
    for estimate in estimates:
        seen = estimate if seen is None else seen.merged(estimate, goal)
    return seen
