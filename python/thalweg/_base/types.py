"""Type aliases, and float64's precision."""

import sys
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# An array of floats, integers or booleans, or a SciPy CSR matrix of float32 or float64.
Matrix: TypeAlias = Any

EPSILON = sys.float_info.epsilon
