"""What keeps AdaGrad's steps in bounds when columns have heavy tails.

Under a squared loss, a step that suits most rows overshoots on a row that lies far out, and a step
that suits such a row leaves the rest unlearnt. So each row's gradient is damped to the size that
would just fit the row, as in normalised least mean squares; see `_core.damped`. Damping fades as
the steps shorten, so the stream still tends to the optimum.
"""

import numpy as np

from .._base.types import Array
from .._data.moments import Moments
from .._model.loss import Loss

# AdaGrad's sum of squares grows at least as if a row's squared slope were this share of that of
# zero weights. Far values inflate the targets' size, and steps sized by it would stay too noisy.
LEAST_SQUARED_SLOPE = 0.1
# A column is heavy-tailed if its largest square is this many times its mean square.
HEAVY_TAIL = 100.0


def is_damped(loss: Loss) -> bool:
    """Whether the loss is a parabola around each target, so that a step can overshoot it."""
    return loss.degree == 2


def largest_scores(targets: Moments, target_size: Array) -> Array:
    """Under a log link, the most that a heavy-tailed column may add to each output's score."""
    scores: Array = np.log(2 + targets.reach / target_size)
    return scores
