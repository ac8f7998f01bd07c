"""The objective as an estimator's parameters state it."""

from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array
from .loss import Loss
from .penalty import Strengths

# Squares of weights times a stronger penalty would overflow.
_STRONGEST = 1e300


class Problem(NamedTuple):
    """unit · (mean loss + penalty), summed over outputs, in the user's units."""

    loss: Loss
    penalty: Strengths
    fits_intercept: bool
    # The loss's parameter, for all outputs or for each. None until `for_targets` has chosen it.
    parameter: Array | float | None = 0.0
    outputs: int = 1
    unit: float = 1.0
    # The penalty stands beside the sum of the losses, until `for_weight` has divided it.
    sums_losses: bool = False
    # The penalty is meant for targets of size one, until `for_targets` has rescaled it.
    relative_penalty: bool = False

    @property
    def follows_targets(self) -> bool:
        return self.parameter is None or self.relative_penalty

    @property
    def is_ridge(self) -> bool:
        return self.loss.quadratic and not self.penalty.l1

    @property
    def may_diverge(self) -> bool:
        """Whether some data leaves it without an optimum."""
        return self.loss.asymptotic and not self.penalty.total

    def with_outputs(self, outputs: int) -> "Problem":
        loss = self.loss.multiclass if outputs > 1 and self.loss.multiclass else self.loss
        return self._replace(loss=loss, outputs=outputs)

    def for_output(self, output: int) -> "Problem":
        def own(values: Any) -> Any:
            return values[output : output + 1] if np.ndim(values) else values

        penalty = Strengths(*map(own, self.penalty))
        return self._replace(penalty=penalty, parameter=own(self.parameter), outputs=1)

    def for_weight(self, weight: float) -> "Problem":
        """The same problem, stated by the mean loss of rows with this total weight."""
        problem = self
        if self.sums_losses:
            penalty = Strengths(self.penalty.l2 / weight, self.penalty.l1 / weight)
            problem = self._replace(penalty=penalty, unit=self.unit * weight, sums_losses=False)
        if not problem.penalty.total < _STRONGEST:
            raise ValueError(
                "the penalty is too strong for float64, beside the total sample weight"
            )
        return problem

    def for_targets(self, deviation: Array, robust_deviation: Array) -> "Problem":
        """Resolve the defaults that follow the targets, so that y's units do not matter.

        The penalty must let the weights span the targets, so it follows their `deviation`. The
        loss's threshold must stay among the usual ones, so it follows the robust deviation.
        """
        parameter, kind, penalty = self.parameter, self.loss.parameter, self.penalty
        if parameter is None and kind is not None:
            parameter = kind.default * robust_deviation
        if self.relative_penalty:
            slope = np.ones(self.outputs)
            if parameter is not None and kind is not None and kind.bounds_slope:
                slope = np.minimum(parameter, deviation)
            penalty = penalty._replace(l2_factor=slope / deviation, l1_factor=slope)
        return self._replace(parameter=parameter, penalty=penalty, relative_penalty=False)
