"""A whole `fit` at the defaults, to within 1e-6 of the optimum."""

import warnings
from collections.abc import Iterator

import numpy as np
from sklearn import linear_model

import thalweg as tw

from . import datasets, harness, synthetic
from .harness import Result, count, seconds
from .race import race

# rows, columns, classes, kind, dtype
LOGISTIC = [
    (500_000, 100, 2, "plain", np.float32),
    (500_000, 100, 2, "raw", np.float32),
    (100_000, 100, 10, "correlated", np.float32),
    (500_000, 100, 2, "correlated", np.float64),
    (1_000_000, 10, 2, "plain", np.float64),
    (100_000, 10, 2, "raw", np.float32),
    (200_000, 500, 2, "correlated", np.float32),
    (100_000, 2000, 2, "plain", np.float32),
    (100_000, 2000, 2, "correlated", np.float32),
    (300_000, 10, 5, "raw", np.float64),
    (100_000, 500, 10, "plain", np.float32),
]
RIDGE = [
    (500_000, 100, "plain", np.float32),
    (500_000, 100, "raw", np.float64),
    (1_000_000, 10, "raw", np.float64),
    (200_000, 500, "correlated", np.float32),
    (100_000, 500, "correlated", np.float64),
    (100_000, 2000, "plain", np.float32),
    (100_000, 2000, "correlated", np.float32),
]


def ridge(case: str, X: object, y: np.ndarray, name: str = "Ridge", **settings: object) -> Result:
    model = getattr(tw, name)(**settings)
    ours = seconds(lambda: model.fit(X, y))
    with warnings.catch_warnings(action="ignore"):
        theirs = seconds(lambda: getattr(linear_model, name)().fit(X, y))
    return Result(case, ours, {"scikit-learn": theirs}, {"solver": model.solver_})


def run(quick: bool) -> Iterator[Result]:
    if not datasets.available():
        harness.skipped.add("THALWEG_DATA")
    for name in datasets.CLASSIFICATION[: 3 if quick else None] if datasets.available() else ():
        X, y = datasets.table(name)
        for dtype in (np.float64,) if quick else (np.float64, np.float32):
            yield race(
                f"logistic, {name}, {dtype.__name__}", X.astype(dtype), y.copy(), slow=not quick
            )
    for rows, columns, classes, kind, dtype in LOGISTIC[: 2 if quick else None]:
        X = synthetic.features(rows, columns, dtype, kind)
        case = f"logistic, {count(rows)} × {columns} {kind}, {classes} classes, {dtype.__name__}"
        yield race(
            case,
            X,
            synthetic.labels(X, classes),
            slow=not quick and kind != "raw" and X.size <= 5e7,
        )
    for name in datasets.REGRESSION if datasets.available() else ():
        X, y = datasets.table(name)
        yield ridge(f"ridge, {name}, float64", X, y)
    for rows, columns, kind, dtype in RIDGE[: 1 if quick else None]:
        X = synthetic.features(rows, columns, dtype, kind)
        yield ridge(
            f"ridge, {count(rows)} × {columns} {kind}, {dtype.__name__}", X, synthetic.targets(X)
        )
