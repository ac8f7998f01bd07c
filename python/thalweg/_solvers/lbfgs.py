"""Limited-memory BFGS corrections on top of any preconditioner (Nocedal 1980)."""

from collections import deque
from collections.abc import Callable

from .._objective import dot
from .._types import Array


class Memory:
    def __init__(self, length: int) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=length)

    def clear(self) -> None:
        self._pairs.clear()

    def remember(self, move: Array, change: Array) -> None:
        """Note that the gradient changed by `change` over `move`."""
        curvature = dot(move, change)
        if curvature > 0:
            self._pairs.append((move, change, curvature))

    def solve(self, gradient: Array, base: Callable[[Array], Array], rescale: bool) -> Array:
        """Apply the estimated inverse Hessian. `rescale` fits the size of `base` to the last move."""
        if not self._pairs:
            return base(gradient)
        rest = gradient.copy()
        shares = []
        for move, change, curvature in reversed(self._pairs):
            shares.append(dot(move, rest) / curvature)
            rest -= shares[-1] * change
        result = base(rest)
        if rescale:
            _, change, curvature = self._pairs[-1]
            result *= curvature / max(dot(change, base(change)), 1e-300)
        for move, change, curvature in self._pairs:
            result += (shares.pop() - dot(change, result) / curvature) * move
        return result
