"""`partial_fit` on chunks of 256 rows: the time of one call."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from sklearn import linear_model

import thalweg as tw

from . import synthetic
from .harness import Result, compare, count

CHUNK = 256


def feeder(model: object, X: object, y: np.ndarray, classes: int) -> Callable[[], object]:
    chunks = [(X[i : i + CHUNK], y[i : i + CHUNK]) for i in range(0, len(y), CHUNK)]
    for chunk in chunks:
        model.partial_fit(*chunk, **({"classes": np.arange(classes)} if classes else {}))
    cycle = itertools.cycle(chunks)
    return lambda: model.partial_fit(*next(cycle))


def streamed(case: str, model: object, X: object, y: np.ndarray, classes: int) -> Result:
    peer = (
        linear_model.SGDClassifier("log_loss") if classes else linear_model.SGDRegressor(eta0=1e-3)
    )
    return compare(
        case, feeder(model, X, y, classes), {"scikit-learn SGD": feeder(peer, X, y, classes)}, 0.15
    )


def run(quick: bool) -> Iterator[Result]:
    for columns, dtype in [(20, np.float64), (100, np.float32), (100, np.float64)][
        : 1 if quick else None
    ]:
        X = synthetic.features(64 * CHUNK, columns, dtype)
        shape = f"{columns} columns, {dtype.__name__}"
        for classes in (2, 10):
            y = synthetic.labels(X, classes)
            yield streamed(
                f"logistic, {classes} classes, {shape}", tw.LogisticRegression(), X, y, classes
            )
        yield streamed(f"SGDRegressor, {shape}", tw.SGDRegressor(), X, synthetic.targets(X), 0)
        yield streamed(f"exact ridge, {shape}", tw.Ridge(), X, synthetic.targets(X), 0)
    for columns in () if quick else (100_000, 2**20):
        X, y = synthetic.zipf(64 * CHUNK, columns)
        yield streamed(
            f"logistic, sparse, {count(columns)} columns", tw.LogisticRegression(), X, y, 2
        )
