"""`partial_fit`: one call on 256 rows, predicting a row and then learning it, and heavy tails."""

import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np
from sklearn import linear_model, preprocessing

import thalweg as tw

from . import synthetic
from .harness import Result, compare, count

CHUNK, WARM_UP = 256, 64


def feeder(
    model: object, X: object, y: np.ndarray, classes: int, size: int, method: str | None
) -> Callable[[], object]:
    """Each call takes the next chunk. It is first given to `method`, if there is one."""
    chunks = [(X[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]
    for chunk in chunks[:WARM_UP]:
        model.partial_fit(*chunk, **({"classes": np.arange(classes)} if classes else {}))
    cycle = itertools.cycle(chunks[WARM_UP:] + chunks[:WARM_UP])

    def step() -> None:
        rows, targets = next(cycle)
        if method:
            getattr(model, method)(rows)
        model.partial_fit(rows, targets)

    return step


def streamed(
    case: str, model: object, X: object, y: np.ndarray, classes: int, method: str | None = None
) -> Result:
    peer = (
        linear_model.SGDClassifier("log_loss") if classes else linear_model.SGDRegressor(eta0=1e-3)
    )
    ours, theirs = (feeder(m, X, y, classes, 1 if method else CHUNK, method) for m in (model, peer))
    return compare(case, ours, {"scikit-learn SGD": theirs}, 0.15)


def online() -> Iterator[Result]:
    X, y = synthetic.zipf(4096, 2**20)
    shape = f"then learn one row, {count(X.shape[1])} columns"
    for method in ("predict", "predict_proba", "decision_function"):
        yield streamed(f"{method}, {shape}", tw.SGDClassifier("log_loss"), X, y, 2, method)
    many = 5 * y + np.arange(len(y)) % 5
    yield streamed(f"10 classes, {shape}", tw.SGDClassifier("log_loss"), X, many, 10, "predict")
    noisy = y + np.random.default_rng(0).standard_normal(len(y))
    yield streamed(f"SGDRegressor, {shape}", tw.SGDRegressor(), X, noisy, 0, "predict")


def heavy_tails(seeds: int) -> Result:
    """Whole streams in chunks of 100. The peer's scaler has seen all rows beforehand."""
    times, errors = np.empty((2, seeds, 2))
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        X = np.exp(2 * rng.standard_normal((30_000, 10)))
        y = X[:, :3].sum(axis=1) + 5 * rng.standard_normal(len(X))
        for i, (library, rows) in enumerate([(tw, X), (linear_model, preprocessing.scale(X))]):
            model, start = library.SGDRegressor(random_state=0), time.perf_counter()
            for first in range(0, len(y), 100):
                model.partial_fit(rows[first : first + 100], y[first : first + 100])
            times[seed, i] = time.perf_counter() - start
            errors[seed, i] = np.mean((model.predict(rows) - y) ** 2)
    ours, theirs = np.median(times, axis=0)
    notes = {
        "worst MSE": f"{errors[:, 0].max():.3g}",
        "worst ratio to the peer's": f"{(errors[:, 0] / errors[:, 1]).max():.2f}",
    }
    return Result(f"30k × 10 log-normal, {seeds} seeds", ours, {"scikit-learn SGD": theirs}, notes)


def run(quick: bool) -> Iterator[Result]:
    for columns, dtype in [(20, np.float64), (100, np.float32), (100, np.float64)][
        : 1 if quick else None
    ]:
        X = synthetic.features(WARM_UP * CHUNK, columns, dtype)
        shape = f"{columns} columns, {dtype.__name__}"
        for classes in (2, 10):
            y = synthetic.labels(X, classes)
            yield streamed(
                f"logistic, {classes} classes, {shape}", tw.LogisticRegression(), X, y, classes
            )
        yield streamed(f"SGDRegressor, {shape}", tw.SGDRegressor(), X, synthetic.targets(X), 0)
        yield streamed(f"exact ridge, {shape}", tw.Ridge(), X, synthetic.targets(X), 0)
    for columns in () if quick else (100_000, 2**20):
        X, y = synthetic.zipf(WARM_UP * CHUNK, columns)
        yield streamed(
            f"logistic, sparse, {count(columns)} columns", tw.LogisticRegression(), X, y, 2
        )
    if not quick:
        yield from online()
    yield heavy_tails(3 if quick else 50)
