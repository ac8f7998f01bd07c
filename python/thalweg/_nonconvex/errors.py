"""The error for a result that is not finite."""

import math


class NotFiniteError(ValueError):
    """One of the user's functions returned NaN or infinity."""

    def __init__(self, name: str, value: float) -> None:
        super().__init__(name, value)

    def __str__(self) -> str:
        name, value = self.args
        return (
            f"{name} returned {'NaN' if math.isnan(value) else 'infinity'}: the point is outside "
            "its domain, the function is unbounded below, or a given step size is too large"
        )
