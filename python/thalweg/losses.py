"""The losses, evaluated on arrays by the kernels that train with them.

Each is a function of a target y and a score s. Classification targets are −1 or +1.

>>> value("hinge", [1, -1], [0.25, -3.0])
array([0.75, 0.  ])
"""

from typing import Any

import numpy as np

from . import _checks, _core
from ._inputs import as_floats
from ._loss_table import LOSSES, loss_parameter
from ._machine import thread_count
from ._types import Array

__all__ = ["NAMES", "derivative", "value"]

NAMES = tuple(LOSSES)


def value(
    loss: str, y: Any, score: Any, *, epsilon: float | None = None, quantile: float | None = None
) -> Array:
    """Return the loss of each pair. `epsilon` is Huber's threshold, `quantile` the level."""
    return _evaluate(loss, y, score, epsilon, quantile, slope=False)


def derivative(
    loss: str, y: Any, score: Any, *, epsilon: float | None = None, quantile: float | None = None
) -> Array:
    """Return the derivative in the score, or at a kink the subgradient zero."""
    return _evaluate(loss, y, score, epsilon, quantile, slope=True)


def _evaluate(
    name: str, y: Any, score: Any, epsilon: float | None, quantile: float | None, slope: bool
) -> Array:
    loss = LOSSES[_checks.choice("loss", name, NAMES)]
    parameter = loss_parameter(name, epsilon, quantile)
    scores = as_floats("score", score)
    targets = as_floats("y", y)
    if loss.classifies and np.count_nonzero(np.abs(targets) != 1):
        raise ValueError(f"the {name} loss takes targets y of -1 and +1")
    if name == "poisson" and np.count_nonzero(targets < 0):
        raise ValueError("the poisson loss takes targets y that are not negative")
    dtype = scores.dtype if loss.classifies else np.result_type(scores, targets)
    if targets.shape != scores.shape:
        targets, scores = np.broadcast_arrays(targets, scores)
    flat = (np.ascontiguousarray(array, dtype) for array in (targets, scores))
    result = _core.evaluate_loss(name, next(flat), next(flat), parameter, slope, thread_count())
    if result is None:
        raise ValueError("y or score contains NaN or infinity")
    return result.reshape(scores.shape)
