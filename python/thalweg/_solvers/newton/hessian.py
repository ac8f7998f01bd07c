"""A factored Hessian of the objective, on all its rows or on a sample."""

import functools
from collections.abc import Callable

import numpy as np

from ..._base.types import EPSILON, Array
from ..._data.rows import Curvature, RowLoss, Rows
from ..._linalg.cholesky import Factored
from ..._linalg.deflation import Deflated
from ..._linalg.vectors import diagonals, reciprocal
from ..._problem.duality import Correction, correction_means
from ..._problem.objective import Objective, Point

# Added to the unit diagonal: a little above the rounding of a Hessian's entries.
_SINGLE_JITTER, _DOUBLE_JITTER = 1e-7, 1e-13
# Above these eigenvalues, neither that rounding nor the jitter hides a direction.
_SINGLE_RESOLVED, _DOUBLE_RESOLVED = 1e-5, 1e-10
# Each weak direction costs a pass, and they are diagonalised together.
_MOST_WEAK_DIRECTIONS = 500
# Slopes are at most about this many times the root of the objective, in units of their curvature.
_SLOPE_SIZE = 4.0

Solve = Callable[[Array], Array]


def jitter_of(loss: RowLoss) -> float:
    return _SINGLE_JITTER if loss.single else _DOUBLE_JITTER


def least_resolved(loss: RowLoss) -> float:
    return _SINGLE_RESOLVED if loss.single else _DOUBLE_RESOLVED


def missed_squares(objective: Objective, sample: Rows) -> Array:
    """What a sample lacks of each column's mean square, where it has missed most of it."""
    centre, spread = objective.coordinates.centre, objective.spread()
    _, mean, variance, _ = sample.moments()
    seen = np.append(variance + (mean if centre is None else mean - centre) ** 2, 1)
    return np.where(2 * seen < spread, spread - seen, 0)


class Hessian:
    def __init__(
        self,
        objective: Objective,
        point: Point,
        kind: Curvature,
        size: int,
        loss: RowLoss | None = None,
        typical: Array | None = None,
    ) -> None:
        """From `size` rows, and by the objective's own loss unless another is given.

        With `typical`, each output's curvature on an average row, the diagonal makes up for the
        columns whose rare values a sample has missed.
        """
        self.objective, self.point, self.kind, self.size = objective, point, kind, size
        self.loss = loss or objective.row_loss
        self.complete = size >= objective.rows.count
        self.rows = objective.rows if self.complete else objective.rows.in_memory().sample(size)
        if point.hessian.size and self.complete and self.loss is objective.row_loss:
            blocks = point.hessian.copy()
        else:
            blocks = self.rows.means(self.loss, point.model, False, kind).hessian
        matrices = assemble(objective, kind, blocks)
        self._unpadded = None if self.complete or typical is None else self._pad(matrices, typical)
        self.factored = self._factor(matrices)

    def _factor(self, matrices: Array) -> Factored:
        return Factored(matrices, jitter_of(self.loss), self.objective.threads)

    def unpadded(self) -> "Hessian":
        """The sample's own Hessian, which is what a duality gap needs."""
        if self._unpadded is None:
            return self
        # The cached properties belong to the padded factor.
        own = object.__new__(Hessian)
        own.__dict__.update({k: v for k, v in self.__dict__.items() if not hasattr(Hessian, k)})
        own._unpadded, own.factored = None, self._factor(self._unpadded.copy())
        return own

    def _pad(self, matrices: Array, typical: Array) -> Array | None:
        """Returns the matrices as they were, if they change."""
        missed = typical * missed_squares(self.objective, self.rows)
        if not missed.any():
            return None
        unpadded = matrices.copy()
        diagonals(matrices)[...] += missed.reshape(-1, matrices.shape[1])[: len(matrices)]
        return unpadded

    @functools.cached_property
    def least_eigenvalue(self) -> float:
        return self.factored.least_eigenvalue()

    @functools.cached_property
    def resolved(self) -> bool:
        """Whether the factor is accurate in every direction."""
        return self._resolves(self.least_eigenvalue)

    def _resolves(self, eigenvalue: float) -> bool:
        least = least_resolved(self.loss)
        if not (eigenvalue > least and self.objective.may_fit_rounding):
            return eigenvalue > least
        return eigenvalue > float(np.sum(self._noise**2))

    def weighted_squares(self, uncentred: bool) -> Array:
        """About each column's mean square times the curvature, with a row for each block."""
        centre = self.objective.coordinates.centre
        squares = reciprocal(self.factored.scale.reshape(-1, self.objective.shape[1]) ** 2)
        if uncentred and centre is not None:
            squares[:, :-1] += centre * centre * squares[:, -1:]
        return squares

    @functools.cached_property
    def _noise(self) -> Array:
        """The rounding of each column relative to its size, both weighted by the curvature."""
        objective, squares = self.objective, self.weighted_squares(uncentred=True)
        # An L1 term has a slope along dependent columns, which is not their rounding.
        squares[:, :-1] *= (objective.rows.rounding if objective.penalty.smooth else EPSILON) ** 2
        squares[:, -1] = 0
        # A penalty above a column's rounding already keeps that from being fitted.
        squares[squares < objective.penalty.l2[: len(squares)]] = 0
        noise: Array = np.sqrt(squares) * self.factored.scale.reshape(squares.shape)
        return noise

    @functools.cached_property
    def curved(self) -> Array:
        """Which weights have any curvature."""
        scale = self.factored.scale.reshape(-1, self.objective.shape[1])
        return np.broadcast_to(scale > 0, self.objective.shape)

    @functools.cached_property
    def accurate_solve(self) -> Solve | None:
        """None if some directions cannot be resolved."""
        return self.factored.solve if self.resolved else self._deflated_solve(self.curved)

    def accurate_solve_for(self, free: Array) -> Solve | None:
        """The same for the Hessian of the `free` weights alone."""
        factored, shape = self.factored, self.objective.shape
        masks = free.reshape(-1, factored.scale.shape[1])
        count = len(factored.matrices)
        # Outputs that share a matrix may have different free weights.
        parts = [
            (
                mask,
                factored.scale[k % count][mask],
                factored.matrices[k % count][np.ix_(mask, mask)],
            )
            for k, mask in enumerate(masks)
        ]
        factors = [
            Factored(part[None], 0.0, factored.threads) if len(part) else None for *_, part in parts
        ]
        if not all(
            factor is None or self._resolves(factor.least_eigenvalue()) for factor in factors
        ):
            return self._deflated_solve(free)

        def solve(gradient: Array) -> Array:
            step = np.zeros(masks.shape)
            lines = zip(step, gradient.reshape(masks.shape), parts, factors, strict=True)
            for line, slope, (mask, scale, _), factor in lines:
                if factor is not None:
                    line[mask] = scale * factor.solve(scale * slope[mask])
            return step.reshape(shape)

        return solve

    def product(self, step: Array) -> Array:
        """Taken row by row, which keeps the digits that the matrix has lost."""
        change = correction_means(self.rows, self.loss, self.point.model, None, step)[1]
        self.objective.clear_rounding(change)
        product: Array = change + self.objective.penalty.l2 * step
        return product

    def _deflated_solve(self, free: Array) -> Solve | None:
        objective, factored = self.objective, self.factored
        # A direction that is flat on a sample may not be so on the other rows.
        if self.loss.single or not self.complete or factored.scale.size != free.size:
            return None
        if len(factored.matrices) > 1:
            return None
        mask = free.ravel()
        scale = factored.scale[0][mask]

        def expand(vector: Array) -> Array:
            step = np.zeros(objective.shape)
            step[free] = scale * vector
            return step

        def product(vector: Array) -> Array:
            scaled: Array = scale * self.product(expand(vector))[free]
            return scaled

        matrix = factored.matrices[0][np.ix_(mask, mask)]
        np.fill_diagonal(matrix, 1)
        size = _SLOPE_SIZE * np.sqrt(self.point.value)
        deflated = Deflated(matrix, product, self._noise.ravel()[mask], size)
        if deflated.weak_directions > _MOST_WEAK_DIRECTIONS:
            return None
        deflated.measure()
        return lambda gradient: expand(deflated.solve(scale * gradient[free]))

    def correction(self, point: Point, signs: Array | None = None) -> Correction | None:
        """How this Hessian corrects the slopes at a point. None if it is not accurate enough."""
        free, l1 = self.curved, self.objective.penalty.l1
        if l1 is None:
            solve = self.accurate_solve
        else:
            free = free & (((point.model if signs is None else signs) != 0) | (l1 == 0))
            solve = self.accurate_solve_for(free)
        if solve is None:
            return None
        anchor = None if point.model is self.point.model else self.point.model
        return Correction(self.rows, self.loss._replace(single=False), anchor, solve, free, signs)


def assemble(objective: Objective, curvature: Curvature, blocks: Array) -> Array:
    """The matrices of the whole objective, penalty included. `blocks` may be overwritten."""
    outputs, side = objective.shape
    l2 = objective.penalty.l2
    if curvature == Curvature.PAIRS:
        whole, own = np.empty((outputs, side, outputs, side)), np.zeros((outputs, side, side))
        for k in range(1, outputs):
            pairs = blocks[k * (k - 1) // 2 :][:k]
            # Adding one vector to every class changes nothing, so each row of blocks sums to zero.
            own[:k] += pairs
            own[k] += pairs.sum(axis=0)
            np.negative(pairs, out=whole[:k, :, k])
            np.negative(pairs, out=whole[k, :, :k].swapaxes(0, 1))
        classes = np.arange(outputs)
        whole[classes, :, classes] = own
        blocks, l2 = whole.reshape(1, outputs * side, -1), l2.reshape(1, -1)
        # The gradient is zero along those directions, unless an L1 term acts on them. Curvature
        # there only makes the matrix solvable.
        columns = np.arange(0 if objective.ignores_shift else side - 1, side)
        least = diagonals(blocks).reshape(outputs, side).min(axis=0)[columns]
        whole[:, columns, :, columns] += (least / outputs)[:, None, None]
    diagonals(blocks)[...] += l2[: len(blocks)]
    clear_fixed(objective, blocks)
    return blocks


def clear_fixed(objective: Objective, blocks: Array) -> None:
    """Zero the lines and columns of the weights that stay at zero."""
    side = objective.shape[1]
    fixed = objective.frozen.tolist() + [side - 1] * (not objective.problem.fits_intercept)
    if fixed:
        entries = (np.arange(0, blocks.shape[1], side)[:, None] + fixed).ravel()
        blocks[:, entries], blocks[:, :, entries] = 0, 0
