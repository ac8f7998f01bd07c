"""What the solvers need to know of each loss."""

from dataclasses import dataclass
from typing import Any

from . import _checks


@dataclass(frozen=True)
class Loss:
    name: str
    # Its bound, or for a loss that has none, the value that sizes steps.
    curvature: float = 1.0
    classifies: bool = False
    smooth: bool = True
    # Multiplying the targets by c multiplies the loss by c to this power.
    degree: int = 0
    # Outliers may make up most of the objective without moving the fit.
    robust: bool = False


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("hinge", 0.5, classifies=True, smooth=False),
        Loss("squared_hinge", 2.0, classifies=True),
        Loss("log_loss", 0.25, classifies=True),
        Loss("cross_entropy", classifies=True),
        Loss("squared_error", degree=2),
        Loss("absolute_error", smooth=False, degree=1, robust=True),
        Loss("huber", degree=2, robust=True),
        Loss("quantile", 0.5, smooth=False, degree=1, robust=True),
        Loss("poisson", degree=1),
    )
}
SOFTMAX = Loss("softmax", 0.25, classifies=True)

DEFAULT_EPSILON = 0.1
DEFAULT_QUANTILE = 0.5


def loss_parameter(loss: str, epsilon: Any, quantile: Any) -> float:
    """The one number that a loss takes. A value that it would ignore is refused."""
    epsilon = _checks.positive("epsilon", DEFAULT_EPSILON if epsilon is None else epsilon)
    quantile = _checks.number(
        "quantile", DEFAULT_QUANTILE if quantile is None else quantile, 0, 1, "()"
    )
    if epsilon != DEFAULT_EPSILON and loss != "huber":
        raise ValueError(f"epsilon applies to the huber loss, not to {loss}")
    if quantile != DEFAULT_QUANTILE and loss != "quantile":
        raise ValueError(f"quantile applies to the quantile loss, not to {loss}")
    return float(epsilon if loss == "huber" else quantile)
