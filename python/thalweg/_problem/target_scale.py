"""The location and size of regression targets."""

import functools

import numpy as np

from .._base.types import Array
from .._data.local import LocalRows
from .._data.moments import (
    Moments,
    median_distance,
    robust_deviations,
    tame_deviations,
    weighted_quantiles,
)
from .._data.rows import Rows
from .._model.problem import Problem

# Squares of values beyond this factor of one would overflow or vanish in a sum.
SQUARABLE = 1e140
# Exponents of two whose powers, and their reciprocals, are normal numbers.
_LARGEST_EXPONENT = 1000
# Rows that give a robust size to within a few percent.
_SAMPLE = 4096
# About the ratio of the standard deviation of normal data to its median absolute deviation.
_MAD_TO_DEVIATION = 1.5


def scaling_from(moments: Moments, problem: Problem) -> tuple[Array, Array]:
    """The shift and size of targets that have these moments."""
    link = problem.loss.link
    shift, size = link.standardisation(moments.mean, moments.variance, problem.fits_intercept)
    return shift, np.where(size > 0, size, 1.0)


def _moment_scaling(rows: Rows, problem: Problem) -> tuple[Array, Array]:
    moments = rows.target_moments()
    gain: Array = np.ones(problem.outputs)
    magnitude = np.abs(moments.mean) + moments.reach
    if not all(1 / SQUARABLE < size < SQUARABLE or size == 0 for size in magnitude.tolist()):
        largest = rows.reduce(LocalRows.largest_targets, np.maximum.reduce)
        if not np.isfinite(largest).all():
            rows.refuse_non_finite()
        gain = np.ldexp(1.0, -np.frexp(largest)[1].clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        moments = rows.target_moments(gain)
    shift, size = scaling_from(moments, problem)
    return shift / gain, size / gain


def target_scaling(rows: Rows, problem: Problem) -> tuple[Array, Array]:
    """The shift and size that standardise the targets. For a robust loss they ignore outliers."""
    shift, size = _moment_scaling(rows, problem)
    if not problem.loss.robust:
        return shift, size
    if problem.fits_intercept:
        kind = problem.loss.parameter
        level = problem.parameter if kind is not None and kind.is_level else None
        targets, weights = _sample(rows, None)
        shift = _quantiles(targets, level or 0.5, weights)
    targets, weights = _sample(rows, shift)
    each = zip(targets.T, shift.tolist(), strict=True)
    distances = np.array([median_distance(column, weights, at, _quantiles) for column, at in each])
    return shift, np.where(distances > 0, _MAD_TO_DEVIATION * distances, size)


def _quantiles(values: Array, level: Array | float, weights: Array | None) -> Array:
    """Interpolated where the weights allow, which steadies those of a stream's small chunks."""
    if weights is None:
        return np.asarray(np.quantile(values, level, 0))
    return weighted_quantiles(values, level, weights)


def _sample(rows: Rows, middle: Array | None) -> tuple[Array, Array | None]:
    """Targets and their weights."""
    work = functools.partial(_sampled_targets, share=_SAMPLE / rows.count, middle=middle)
    sample = rows.reduce(work, np.concatenate)
    weights = sample[:, -1]
    return sample[:, :-1], None if weights.min() == weights.max() else weights


def _sampled_targets(rows: LocalRows, share: float, middle: Array | None) -> Array:
    """With the rows' weights as a last column."""
    size = max(round(share * rows.count), 1)
    pool, sample = rows.count, rows.sample(size)
    if middle is not None and (sample.present_targets() == middle).mean(axis=0).max() > 0.5:
        # Ties say nothing of the size, and could crowd the other targets out of the sample.
        untied = np.flatnonzero((rows.present_targets() != middle).any(axis=1))
        if len(untied):
            pool, sample = len(untied), rows.subset(untied).sample(size)
    targets, weights = sample.present_targets(), sample.present_weights()
    weights = np.ones(len(targets)) if weights is None else weights
    return np.column_stack([targets, weights * (pool / sample.count)])


def resolved(problem: Problem, rows: Rows) -> Problem:
    """The problem on these rows: stated by their mean loss, with defaults from their targets."""
    problem = problem.for_weight(rows.weight)
    if not problem.follows_targets:
        return problem
    deviation, distribution = _moment_scaling(rows, problem)[1], rows.target_distribution()
    if problem.relative_penalty:
        deviation = tame_deviations(*distribution, deviation)
    robust = robust_deviations(*distribution) if problem.parameter is None else deviation
    return problem.for_targets(deviation, np.where(robust > 0, robust, deviation))
