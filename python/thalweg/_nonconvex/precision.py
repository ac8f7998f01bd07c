"""The rounding of what the user's callables return, from its type or else from its digits."""

import numpy as np

from .._base.types import Array
from .vectors import EPS

_SINGLE_EPS = float(np.finfo(np.float32).eps)
# Numbers with no more bits than this are taken to be round, which says nothing of the arithmetic.
_ROUND_BITS = 16
# One float64 entry settles the matter, so a long vector need not be read in full.
_SAMPLE = 64


class Precision:
    """Sees through a cast to float64, as in `loss.item()`, which leaves the last bits zero."""

    def __init__(self) -> None:
        self.rounding = self._typed = EPS
        # The callables that have returned a number beyond float32, and those that seem to use it.
        self.double: set[str] = set()
        self._single: set[str] = set()

    def note_type(self, dtype: np.dtype[np.floating]) -> None:
        self._typed = max(self._typed, float(np.finfo(dtype).eps))
        self.rounding = max(self.rounding, self._typed)

    def note_digits(self, name: str, numbers: Array) -> None:
        """For a callable that is not yet in `double`."""
        sample = numbers[:: numbers.size // _SAMPLE + 1]
        fractions = np.frexp(sample[np.isfinite(sample)])[0]
        if (fractions.astype(np.float32) != fractions).any():
            self.double.add(name)
            self._single.discard(name)
        elif (np.ldexp(fractions, _ROUND_BITS) % 1).any():
            self._single.add(name)
        self.rounding = max(self._typed, _SINGLE_EPS if self._single else EPS)
