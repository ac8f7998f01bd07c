"""Limited-memory BFGS corrections on top of any preconditioner (Nocedal 1980)."""

from collections import deque
from collections.abc import Callable

from .._base.types import Array
from .._core import add_and_dot
from .vectors import dot


class Memory:
    def __init__(self, length: int, threads: int) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=length)
        self._threads = threads

    def __len__(self) -> int:
        return len(self._pairs)

    def clear(self) -> None:
        self._pairs.clear()

    def remember(self, move: Array, change: Array) -> None:
        """Note that the gradient changed by `change` over `move`."""
        curvature = dot(move, change, self._threads)
        if curvature > 0:
            self._pairs.append((move, change, curvature))

    def descent(self, gradient: Array, base: Callable[[Array], Array], rescale: bool) -> Array:
        """The quasi-Newton step. `rescale` fits the size of the inverse `base` to the last move."""
        vector = -gradient
        if not self._pairs:
            return base(vector)
        # Each update of the vector also takes the dot product that the next one needs.
        factor, addend = 0.0, None
        shares = []
        for move, change, curvature in reversed(self._pairs):
            shares.append(add_and_dot(vector, factor, addend, move, self._threads) / curvature)
            factor, addend = -shares[-1], change
        add_and_dot(vector, factor, addend, vector, self._threads)
        vector = base(vector)
        if rescale:
            _, change, curvature = self._pairs[-1]
            vector *= curvature / max(dot(change, base(change), self._threads), 1e-300)
        addend = None
        for move, change, curvature in self._pairs:
            factor = (
                shares.pop()
                - add_and_dot(vector, factor, addend, change, self._threads) / curvature
            )
            addend = move
        add_and_dot(vector, factor, addend, vector, self._threads)
        return vector
