"""Epochs of one update rule: its batch size, preconditioner, state and order of rows."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._objective import Objective
from .._rows import LocalRows
from .._types import Array
from ..optim import SGD, Optimizer
from ..optim._optimizer import new_clock
from ..optim._rules import NAMED
from .diagonal import reciprocal

# The learning rate changes at most this often in an epoch.
_STAGES = 16

# A large file is shuffled as blocks, and then row by row within windows of many blocks.
_LARGE_FILE = 2**30
_BLOCK_BYTES = 2**18
_WINDOW_BLOCKS = 1024

Rate = Callable[[float], float]


class Recipe(NamedTuple):
    """The user's settings for a mini-batch solver."""

    solver: str | Optimizer
    batch_size: int | None
    schedule: Any
    scale: bool
    shuffle: bool
    lazy: bool
    seed: int

    @property
    def name(self) -> str:
        return self.solver if isinstance(self.solver, str) else self.solver._kernel()[0]


def mapped_from_file(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return isinstance(array, np.memmap)


def shuffles_well(rows: LocalRows) -> bool:
    """Whether dense rows can be read in any order at little cost, as they lie."""
    return not rows.sparse and rows.X.strides[1] == rows.X.itemsize and not mapped_from_file(rows.X)


def automatic_batch(rows: LocalRows) -> int:
    """Large enough for the kernels' speed, and small enough for many steps in an epoch."""
    batch = min(max(rows.count / 64, 8), 256)
    if rows.sparse:
        # Spread the cost of updating every weight over about as many non-zeros.
        spread = rows.columns / max(rows.entries_per_row, 1)
        batch = max(batch, min(spread, rows.count / 16))
    return int(2 ** round(math.log2(batch)))


def named_optimizer(name: str, gradient_size: float) -> Optimizer:
    kind, fixed = NAMED["sgd" if name == "gd" else name]
    tuned: dict[str, Any] = {}
    if name == "adadelta":
        tuned = {"rho": 0.99, "eps": 1e-3 * gradient_size**2}
    elif name == "adagrad":
        tuned = {"initial_accumulator_value": 1e-4 * gradient_size**2, "eps": 0.0}
    elif kind is not SGD:
        # A floor under the divisor keeps a weight that is seldom touched from jumping when it is.
        tuned = {"eps": 1e-3 * gradient_size}
        if name == "rmsprop":
            tuned["alpha"] = 0.999
    optimizer: Optimizer = kind(**fixed, **tuned)
    return optimizer


def preconditioner(objective: Objective, batch: int) -> Array:
    """The unit in which the update rule sees each weight."""
    curvature = objective.spread() + objective.l2 / objective.curvature
    if objective.frame.reach is not None and objective.loss.name in UNBOUNDED:
        # A rare large value acts on its batch as a whole steep column would.
        curvature[:, :-1] += objective.frame.reach**2 / (8 * batch)
    scale: Array = np.sqrt(reciprocal(curvature))
    scale[:, objective.frozen] = 0
    return scale


UNBOUNDED = ("squared_error", "squared_hinge", "poisson")


class Descent:
    def __init__(
        self, objective: Objective, recipe: Recipe, batch: int, gradient_size: float = 1.0
    ) -> None:
        self.objective, self.recipe, self.batch = objective, recipe, batch
        self.gradient_size = gradient_size
        self.automatic = isinstance(recipe.solver, str)
        solver = recipe.solver
        self.optimizer = (
            named_optimizer(solver, gradient_size) if isinstance(solver, str) else solver
        )
        # With no eps at all, a column of zeros would divide zero by zero.
        self.rule = self.optimizer._rule(least_eps=1e-30)
        scale = preconditioner(objective, batch) if recipe.scale else None
        proximal = recipe.lazy or recipe.solver == "adagrad"
        self.penalty = (objective.l2, objective.l1, scale, proximal)
        self.rate_limit = math.inf
        if isinstance(self.optimizer, SGD) and not proximal:
            # A longer step would carry a weight past zero by its penalty alone.
            steepest = (objective.l2[:, 0] if scale is None else objective.l2 * scale * scale).max()
            self.rate_limit = 1 / steepest if steepest > 0 else math.inf
        self.epochs = 0
        self.last_rate = math.nan
        # The peak learning rate, unless the optimizer has its own.
        self.rate: float | None = None
        # Bounds on the weights, which a stream may set and enforce.
        self.limits: Array | None = None
        self.restart(np.zeros(objective.shape))

    def restart(self, model: Array) -> None:
        self.model = model.copy()
        self.state = np.full((self.rule.slots, *model.shape), self.optimizer._initial_state())
        self.clock = new_clock()

    def steps_in(self, rows: LocalRows) -> int:
        return -(-rows.count // self.batch)

    def epoch(self, rows: LocalRows, rate: Rate | None, mean_weight: float = 1.0) -> Array:
        """Run an epoch, and return each output's mean loss along the way.

        `rate` maps the share of the epoch that has passed to a learning rate. Without it, the
        optimizer's own schedule is asked at every step.
        """
        total = np.zeros(len(self.model))
        done = 0
        for window in self._windows(rows):
            steps = self.steps_in(window)
            if rate is None:
                first = int(self.clock[0])
                rates = [self.optimizer._rate_at(first + step) for step in range(steps)]
            else:
                stages = min(steps, _STAGES)
                rates = [
                    rate((done + window.count * i / stages) / rows.count) for i in range(stages)
                ]
            self.last_rate = min(rates[0], self.rate_limit)
            total += self.run(window, rates, mean_weight)
            done += window.count
        return total / rows.count

    def run(self, rows: LocalRows, rates: list[float], mean_weight: float) -> Array:
        self.epochs += 1
        shuffled = self.recipe.shuffle and self.batch < rows.count
        return _core.epoch(
            rows.native,
            self.objective.task,
            self.rule,
            self.penalty,
            self.model,
            self.state,
            self.clock,
            rates
            if self.rate_limit == math.inf
            else [min(rate, self.rate_limit) for rate in rates],
            self.batch,
            self.automatic,
            mean_weight,
            self._seed() if shuffled else None,
            self.recipe.lazy,
            self.objective.single,
            rows.threads,
        )

    def _seed(self) -> int:
        return (self.recipe.seed << 32) + self.epochs

    def _windows(self, rows: LocalRows) -> Iterator[LocalRows]:
        size = 0 if rows.sparse else rows.count * rows.columns * rows.X.itemsize
        block = max(1, min(_BLOCK_BYTES * rows.count // max(size, 1), 2048))
        if (
            size < _LARGE_FILE
            or not (self.recipe.shuffle and mapped_from_file(rows.X))
            or self.batch * 16 > block * _WINDOW_BLOCKS
        ):
            yield rows
            return
        order = _core.permutation(-(-rows.count // block), self._seed())
        for blocks in np.array_split(order, -(-len(order) // _WINDOW_BLOCKS)):
            positions = (np.sort(blocks)[:, None] * np.int64(block) + np.arange(block)).ravel()
            yield rows.subset(positions[positions < rows.count])
