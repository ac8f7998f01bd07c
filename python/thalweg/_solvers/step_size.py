"""Finds a learning rate from the data."""

import math

import numpy as np

from .._rows import LocalRows
from ..optim import SGD
from .descent import Descent

_PILOT_STEPS = 48
_LADDER = 3.0


def first_guess(descent: Descent, start_value: float) -> float:
    """A rate from the columns' sizes alone, right to within a factor of ten or so."""
    objective, scale = descent.objective, descent.penalty[2]
    sizes = (
        objective.spread() if scale is None else (objective.spread() * scale * scale).max(axis=0)
    )
    trace, curvature = float(sizes.sum()), float(objective.curvature.max())
    # The top eigenvalue lies between the largest column and the trace; a batch adds its noise.
    steepness = curvature * (math.sqrt(trace * sizes.max()) + trace / descent.batch)
    if isinstance(descent.optimizer, SGD) or descent.recipe.name == "adadelta":
        momentum = getattr(descent.optimizer, "momentum", 0.0)
        return min(math.sqrt(1 - momentum) / steepness, descent.rate_limit)
    distance = math.sqrt(max(start_value, 1e-12) / curvature / trace)
    return distance * (1.0 if descent.recipe.name == "adagrad" else 0.1)


def piloted_rate(descent: Descent, rows: LocalRows, start_value: float) -> float:
    """Climb a ladder of rates, judging each by the loss along a short run on a sample."""
    batch = descent.batch
    sample = rows.sample(min(_PILOT_STEPS * batch, max(rows.count // 24, 4096)))
    descent.batch = min(batch, sample.count)
    epochs = max(1, min(_PILOT_STEPS // descent.steps_in(sample), 8))
    zeros = np.zeros(descent.objective.shape)

    def score(rate: float) -> float:
        descent.restart(zeros)
        for _ in range(epochs):
            loss = descent.run(sample, [rate], 1.0)
        value = float(loss.sum() / sample.count + descent.objective.penalty(descent.model).sum())
        return math.inf if math.isnan(value) else value

    rate = first_guess(descent, start_value)
    best = score(rate)
    for factor in (1 / _LADDER, _LADDER):
        start = rate
        for _ in range(12):
            trial = score(rate * factor)
            if not (trial < best or (best == math.inf and factor < 1)):
                break
            rate, best = rate * factor, trial
        if rate != start:
            break
    descent.batch = batch
    return min(rate, descent.rate_limit)
