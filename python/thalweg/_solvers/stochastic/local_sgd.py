"""SGD for wide sparse rows, with a step for each column. See `local_sgd.hpp` in the core.

A rule with state must update every weight at each step, which leaves time for only a few large
batches. This one takes a step for every few rows, and touches only their columns.
"""

import math

import numpy as np

from ... import _core
from ..._base.types import Array
from ..._data.local import LocalRows
from ..._data.rows import Rows
from ..._model.problem import Problem
from ..._problem.objective import Objective
from ..options import Options
from .descent import Rate
from .epoch import epoch_seed

NAME = "local-sgd"

# From this many columns for each entry of a row, updating them all costs more than a batch's rows.
_LEAST_COLUMNS_PER_ENTRY = 128
# In Newton steps of a typical row. Most rows are flatter than the loss's bound.
_PEAK_RATE = 6.0
# A common column's step is at most this many times that of a running mean, which averages its noise
# away. The limit stops falling after some epochs, so that correlated columns can still converge.
_MEAN_STEPS, _MOST_SETTLING_EPOCHS = 32, 4
# The rows of a step in the core.
_BATCH = 8
# Weights to go on from count as this many epochs, or the first round would forget them.
_WARM_EPOCHS = 2
# Each worker's round has this many entries for each column, to repay the merge.
_ENTRIES_PER_MERGED = 8
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 8
# Fewer entries are not worth a second thread. Beyond two workers, steps must be longer in
# proportion, which is safe while the penalty keeps them below this share of a Newton step.
_LEAST_SHARED_ENTRIES, _MOST_WORKERS, _SAFE_STEP = 2**18, 32, 0.25
# The intercepts' last move is within the range in which the curvature hardly changes.
_LONGEST_SHIFT = 0.5


def suits(problem: Problem, options: Options, rows: Rows) -> bool:
    """Whether it should stand for "minibatch". All outputs must share each column's step."""
    loss = problem.loss
    chosen_by_us = options.batch_size is None and options.schedule == "auto" and not options.lazy
    alike = problem.outputs == 1 or loss.classifies or loss.quadratic
    wide = rows.sparse and rows.columns >= _LEAST_COLUMNS_PER_ENTRY * rows.entries_per_row
    return wide and chosen_by_us and alike and options.scale and not loss.link.exponential


class LocalSgd:
    automatic = True
    rate_limit = math.inf

    def __init__(self, objective: Objective, options: Options, baseline: float) -> None:
        """`baseline` is about the objective at zero weights."""
        self._objective, self._options, self._baseline = objective, options, baseline
        self._seed, self._epochs = options.draw_seed(), 0
        self.rate: float | None = _PEAK_RATE
        self.last_rate = math.nan
        rows, (outputs, side) = objective.rows.in_memory(), objective.shape
        self._curvature = float(objective.curvature.max())

        counts, spread = rows.native.entry_counts(rows.threads), objective.spread()
        entries = float(counts.sum())
        # The entries that two rows share, which the rows of one step push in the same direction.
        self._overlap = 1 + objective.dot(counts, counts) / rows.count**2
        # At rate one, each entry of a row moves its score by an equal share of a Newton step.
        damping = np.empty(side)
        np.divide(spread[:-1], np.maximum(counts, 1, out=counts), out=damping[:-1])
        damping[-1] = 1 / rows.count if objective.problem.fits_intercept else math.inf
        damping *= self._curvature * (entries + rows.count)
        damping[objective.frozen] = math.inf
        (l2, l1), mean = objective.penalty, objective.coordinates.offset
        self._columns = l2[0], l1, np.zeros(side - 1) if mean is None else mean, spread, damping

        merges = entries / (_ENTRIES_PER_MERGED * side)
        safe = 2 * _SAFE_STEP * l2[0, 0] * rows.count / (self._curvature * spread.sum())
        workers = int(min(max(min(safe, merges / _LEAST_ROUNDS), 2), _MOST_WORKERS))
        workers = 1 << workers.bit_length() - 1 if entries >= _LEAST_SHARED_ENTRIES else 1
        self._rounds = int(min(max(merges / workers, _LEAST_ROUNDS), _MOST_ROUNDS))
        self._scratch = np.empty((workers, side, outputs + 1))

    def restart(self, model: Array) -> None:
        self.model, self._loss_share = model.copy(), 1.0
        self._epochs_seen = _WARM_EPOCHS if model.any() else 0

    def steps_in(self, rows: LocalRows) -> int:
        return -(-rows.count // _BATCH)

    def epoch(self, rows: LocalRows, rate: Rate | None) -> Array:
        """Run an epoch, and return each output's mean loss along the way."""
        assert rate is not None
        assert self.rate is not None
        objective, typical = self._objective, self._curvature * self._loss_share
        rounds = []
        for share in (np.arange(self._rounds) + 0.5) / self._rounds:
            epochs = self._epochs_seen + share
            settling = rows.count * min(epochs, _MOST_SETTLING_EPOCHS) / _MEAN_STEPS
            settling += _BATCH * self._overlap
            # A cosine's root ends in a straight line, so the last rows still count.
            caution = 1 / math.sqrt(self.rate * rate(share))
            rounds.append((rows.count * epochs, typical * settling, caution))
        self._epochs += 1
        self._epochs_seen += 1
        self.last_rate = 1 / rounds[0][2]
        loss = _core.local_sgd(
            rows.native,
            objective.row_loss,
            self._columns,
            rounds,
            (self._curvature, typical),
            epoch_seed(self._seed, self._epochs) if self._options.shuffle else None,
            self._scratch,
            self.model,
            rows.threads,
        )
        loss /= rows.count
        if objective.loss.classifies and loss.sum() < self._baseline:
            # A classifier's mean curvature falls with its loss.
            self._loss_share = float(loss.sum()) / self._baseline
        return loss


def centre_mean_scores(objective: Objective, model: Array) -> None:
    """A Newton step for the intercepts, in place. Most of the last steps' noise lies there."""
    if not (objective.problem.fits_intercept and objective.loss.exact_curvature):
        return
    slope, hessian = objective.rows.in_memory().intercept_sums(objective.row_loss, model)
    shift = np.linalg.lstsq(hessian, slope)[0]
    model[:, -1] -= shift / max(np.abs(shift).max() / _LONGEST_SHIFT, 1)
