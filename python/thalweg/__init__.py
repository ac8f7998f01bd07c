"""Linear, ridge and logistic models by gradient methods, on a SIMD core."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _core

__version__: str = _core.VERSION

if TYPE_CHECKING:
    from . import losses, optim, schedules
    from ._classifiers import LogisticRegression, SGDClassifier
    from ._closed_form import cross_check, ridge_closed_form
    from ._config import show_config
    from ._regressors import LinearRegression, Ridge, SGDRegressor

__all__ = [
    "LinearRegression",
    "LogisticRegression",
    "Ridge",
    "SGDClassifier",
    "SGDRegressor",
    "cross_check",
    "losses",
    "optim",
    "ridge_closed_form",
    "schedules",
    "show_config",
]

# Names load on first use, so that `thalweg.optim` does not wait for SciPy and scikit-learn.
_HOMES = {
    "LinearRegression": "_regressors",
    "LogisticRegression": "_classifiers",
    "Ridge": "_regressors",
    "SGDClassifier": "_classifiers",
    "SGDRegressor": "_regressors",
    "cross_check": "_closed_form",
    "ridge_closed_form": "_closed_form",
    "show_config": "_config",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            value = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
            globals()[name] = value
            return value
        if name in __all__:
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
