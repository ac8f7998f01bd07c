"""Coordinate ascent on the dual (Hsieh et al. 2008), for large sparse rows under an L2 penalty."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ... import _core
from ..._base.machine import require_memory
from ..._base.types import Array
from ..._linalg.sparse_cholesky import csr_parts
from ..._problem.objective import Objective
from .design import Design
from .heavy import HeavyColumns, heavy_columns
from .program import Estimate, Goal
from .source import Source
from .terms import Terms

# The intercept and each heavy column act as a column whose square is this share of a row's mean
# squared norm. Under a strong penalty that would be too slow, so the intercept moves by at least
# the mean slope in a sweep.
_COUPLING = 0.03
# Each round aims at this share of the last gap, and at no less than this share of the goal.
_REDUCTION, _LAST_SHARE = 0.003, 0.6
# A round ends after the work of this many sweeps of all rows, to take in those set aside too soon.
_ROUND_SWEEPS, _MOST_ROUNDS = 100, 300
# Rounds after which a slow fit gets a bound, in case it is stopped.
_BOUND_EVERY = 5
# Rounds that show the rate of convergence.
_LEAST_ROUNDS = 6
# The sweeps of a problem that no other method can solve, which are used however slow they are.
MOST_SWEEPS = 1e5
# If the rounds would not suffice, a proximal term adds to the L2 strength, until a typical slope
# moves its own score by this many targets. On text, a third of this or three times it is slower.
_EASY_REACH = 30.0
# Its anchor moves up this often in a round. A few sweeps for each beat solving each one well.
_PROXIMAL_STEPS = 33
_NO_BLOCK = (np.zeros(0),) * 6


class SparseRows(NamedTuple):
    """The rows less their heavy columns, as the core's sweeps take them, and their squares."""

    parts: tuple[Array, Array, Array, int]
    squares: Array
    heavy: Array
    # Those columns less their centre, and then any intercept's. None if there are none.
    dense: Design | None
    centre: Array

    @classmethod
    def of(cls, objective: Objective) -> "SparseRows":
        rows, heavy = objective.rows.in_memory(), heavy_columns(objective)
        absent, intercept = np.append(heavy, objective.frozen), objective.problem.fits_intercept
        if not rows.sparse or rows.index is not None or rows.float32 or len(absent):
            cells = rows.count * (rows.entries_per_row + len(heavy))
            require_memory(32 * cells, "a sparse copy of X in float64")
        X = rows.X if rows.index is None else rows.X[rows.index]
        X = X if rows.sparse else scipy.sparse.csr_array(X.astype(np.float64, copy=False))
        values, centre = np.ones((rows.count, len(heavy) + intercept)), np.zeros(len(heavy))
        if len(absent):
            columns = X[:, heavy].astype(np.float64).toarray()
            centre = np.median(columns, axis=0) if intercept else centre
            values[:, : len(heavy)] = columns - centre
            X = X.copy()
            X.data[np.isin(X.indices, absent)] = 0
            X.eliminate_zeros()
        parts, dense = csr_parts(X), Design(values, 1) if values.size else None
        return cls(parts, _core.sparse_squares(parts), heavy, dense, centre)


def _balanced(source: Source, slopes: Array) -> Array:
    """Shrink the heavier side until the slopes sum to zero, as an intercept requires."""
    excess = slopes.sum()
    heavier = slopes * excess > 0
    # Slopes inside their intervals have residuals near zero, so they cost least.
    inside = heavier & (slopes > source.terms.lower) & (slopes < source.terms.upper)
    for side in (inside, heavier):
        part = slopes * side
        if abs(total := part.sum()) >= abs(excess) > 0:
            balanced: Array = slopes - part * (excess / total)
            return balanced
    return slopes


def _bound(
    source: Source, rows: SparseRows, heavy: HeavyColumns | None, slopes: Array, residuals: Array
) -> float:
    feasible = slopes if heavy is None else heavy.projected(source.terms, slopes, residuals)
    feasible = _balanced(source, feasible) if source.has_intercept else feasible
    sums = source.sums(feasible)[: source.columns]
    if heavy is not None and len(rows.heavy):
        # Centred columns give the same sums with less rounding.
        sums[rows.heavy] = heavy.sums(feasible)
    excess = np.abs(sums) - source.penalty.l1[0]
    np.maximum(excess, 0, out=excess)
    conjugate = float(np.einsum("i,i", excess, excess) / (2 * source.penalty.l2[0]))
    return source.terms.at(feasible, source.terms.target) - conjugate


def _rounds_left(gaps: list[float]) -> float:
    """Until these gaps fall to one, at the rate of the later half of the rounds."""
    if len(gaps) < _LEAST_ROUNDS or gaps[-1] <= 1:
        return 0.0
    half = len(gaps) // 2
    fall = math.log(gaps[-1 - half] / gaps[-1])
    return half * math.log(gaps[-1]) / fall if fall > 0 else math.inf


def _coupling(square: float, l2: float) -> float:
    return max(_COUPLING * square / l2, 1.0)


def _easy_strength(terms: Terms, slopes: Array, square: float) -> float:
    """An L2 strength under which the sweeps are quick, for rows of this mean squared norm."""
    return float(np.abs(slopes).sum() * square / (_EASY_REACH * np.abs(terms.target).sum()))


def ascend(source: Source, rows: SparseRows, goal: Goal, sweeps: float) -> Iterator[Estimate]:
    """`source` is not centred. Ends short of the goal if it needs more than this many sweeps."""
    terms, columns, penalty = source.terms, source.columns, source.penalty
    l2, l1 = float(penalty.l2[0]), float(penalty.l1[0])
    square = float(rows.squares.mean())
    coupling = _coupling(square, l2)
    heavy = HeavyColumns(rows.dense, len(rows.heavy), l2, l1, coupling) if rows.dense else None
    slopes, sums = np.zeros(source.count), np.zeros(columns)
    sweep = len(rows.parts[0]) + 8 * source.count
    awake, residuals, left = np.ones(source.count, bool), terms.target, sweeps * sweep
    value = gap = terms.value(terms.target)
    gaps: list[float] = []
    slow, pull, weights = False, np.zeros(columns), np.zeros(source.side)
    for turn in range(1, _MOST_ROUNDS + 1):
        aim = min(max(_REDUCTION * gap, _LAST_SHARE * goal.gap(value)), gap / 2)
        slow = slow or _rounds_left(gaps) > _MOST_ROUNDS - turn
        strength = max(_easy_strength(terms, slopes, square), l2) if slow else l2
        held = strength > l2
        awake |= held
        if heavy:
            awake |= heavy.rescale(slopes, residuals, _coupling(square, strength))
        active, steps = np.flatnonzero(awake), _PROXIMAL_STEPS if held else 1
        for _ in range(steps):
            # The proximal term holds the weights near their last values.
            if slow:
                sums -= pull
                pull = (strength - l2) * weights[:columns]
                pull[rows.heavy] = 0
                sums += pull
            state = active, slopes, sums, heavy.block(active, slopes) if heavy else _NO_BLOCK
            limits = 0 if held else aim, _ROUND_SWEEPS * sweep // steps, max(int(left), 0)
            left -= sweep // steps + _core.ascend_dual(
                rows.parts, rows.squares, terms, (strength, l1), *state, *limits
            )
            weights = np.empty(source.side)
            np.divide(sums - sums.clip(-l1, l1) if l1 else sums, strength, out=weights[:columns])
        if heavy:
            own, rest = np.split(heavy.weights, [len(rows.heavy)])
            weights[rows.heavy], weights[columns:] = own, rest - own @ rows.centre
        residuals = source.residuals(weights)
        value = source.value(weights, residuals)
        if not np.isfinite(value):
            return
        # A bound takes one more pass, so it is left until the terms' own gap is small enough.
        found = value - terms.at(slopes, residuals) - penalty.value(weights)
        gap = min(gap, found)
        gaps.append(gap / goal.gap(value))
        last = left <= 0 or (
            sweeps < MOST_SWEEPS and _rounds_left(gaps) * _ROUND_SWEEPS * sweep > left
        )
        bound = (
            _bound(source, rows, heavy, slopes, residuals)
            if found <= goal.gap(value) or last or turn % _BOUND_EVERY == 0
            else 0.0
        )
        yield Estimate(weights, value, bound)
        if last:
            return
        # A slope at a bound rests while its residual holds it there by more than the others' error.
        rise = residuals if terms.gamma is None else residuals - terms.gamma * slopes
        moving = slopes != np.where(rise > 0, terms.upper, terms.lower)
        sizes = np.abs(rise)
        awake = moving | (sizes <= np.max(sizes * moving))
