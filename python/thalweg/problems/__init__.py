"""Non-convex problems whose local minima are all good, and surfaces to draw paths on.

Each has `fun`, `jac`, `project` (or None), `start(random_state)` and `solve(**settings)`.
"""

from ._dictionary import DictionaryLearning
from ._matrices import MatrixCompletion, MatrixFactorization
from ._problem import Problem
from ._surfaces import MonkeySaddle, Ravine, Rosenbrock, Saddle, Surface
from ._tensor import TensorDecomposition

__all__ = [
    "DictionaryLearning",
    "MatrixCompletion",
    "MatrixFactorization",
    "MonkeySaddle",
    "Problem",
    "Ravine",
    "Rosenbrock",
    "Saddle",
    "Surface",
    "TensorDecomposition",
]
