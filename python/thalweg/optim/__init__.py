"""Fused optimizer steps for NumPy arrays, with PyTorch's names, formulas and defaults.

>>> import numpy as np
>>> weights, optimizer = np.ones(3), Adam(lr=0.1)
>>> optimizer.step(weights, 2 * weights)
>>> weights.round(3)
array([0.9, 0.9, 0.9])
"""

from ._optimizer import Optimizer
from ._rules import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lion, NAdam, RAdam, RMSprop

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
]

# Pickles name a class by its module, and this one will stay where it is.
for _name in __all__:
    globals()[_name].__module__ = __name__
