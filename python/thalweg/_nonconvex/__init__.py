"""Minimising the user's own function, and telling what kind of point came out."""

from .checks import check_convexity, check_gradient
from .interface import minimize
from .stationary import classify_point

__all__ = ["check_convexity", "check_gradient", "classify_point", "minimize"]
