"""Softmax regression with many classes, as in a linear probe on embeddings, to within 1e-6."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

import thalweg as tw
from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from . import datasets, synthetic
from .harness import Result, count, seconds
from .race import CORES, objective, peers, race, silenced

LEAD = 6


def share_of_blas(X: np.ndarray, y: np.ndarray) -> float:
    """The time of the two matrix products in BLAS, over that of our whole pass."""
    X, y, classes = X[:20_000], y[:20_000].astype(np.int32), int(y.max()) + 1
    model, ones = np.zeros((classes, X.shape[1] + 1)), np.ones(classes)
    rows, loss = (
        LocalRows(X, y, None, CORES),
        RowLoss("softmax", ones, None, ones, ones, True, True),
    )
    ours = seconds(lambda: rows.sums(loss, model, True, Curvature.NONE), 0.2)
    weights = np.ones((classes, X.shape[1]), np.float32)
    scores, gradient = X @ weights.T, np.empty_like(weights)

    def products() -> None:
        np.matmul(np.matmul(X, weights.T, out=scores).T, X, out=gradient)

    return seconds(products, 0.2) / ours


def peer_time(
    make: Callable[[int], object], X: np.ndarray, y: np.ndarray, enough: float, limit: float
) -> tuple[float, bool]:
    """The time to an objective, and True; or a time past `limit` that was too short, and False."""

    def attempt(steps: int) -> tuple[float, bool]:
        start = time.perf_counter()
        model = make(steps).fit(X, y)
        return time.perf_counter() - start, objective(model, X, y, 1.0) <= enough

    steps = 4
    while not (found := attempt(steps))[1] and found[0] < limit:
        steps = math.ceil(steps * min(1.2 * limit / found[0], 8) ** 0.9)
    while found[1] and (fewer := attempt(steps := int(0.8 * steps)))[1]:
        found = fewer
    return found


def bounded_race(case: str, X: np.ndarray, y: np.ndarray) -> Result:
    """A peer could take many minutes, so it is stopped once it is `LEAD` times behind."""
    model = tw.LogisticRegression()
    ours = seconds(lambda: model.fit(X, y))
    enough, times, notes = objective(model, X, y, 1.0) * (1 + 1e-6), {}, {"steps": model.n_iter_}
    for name, make in peers(X, y, 1.0, 0.0, True, False).items():
        with silenced():
            times[name], arrived = peer_time(
                lambda steps, make=make: make(1e-12).set_params(max_iter=steps),
                X,
                y,
                enough,
                LEAD * ours,
            )
        notes[name] = f"{'arrived' if arrived else 'stopped short'} after {times[name]:.3g} s"
    return Result(case, ours, times, notes)


def run(quick: bool) -> Iterator[Result]:
    if datasets.available():
        X, y = datasets.embeddings()
        for C in (1,) if quick else (1, 100, 10_000):
            result = race(f"banking77, {count(len(X))} × 384, 77 classes, C = {C:,}", X, y, C=C)
            result.notes["pass beside BLAS"] = f"{share_of_blas(X, y):.0%}"
            yield result
    for classes in () if quick else (100, 1000):
        yield synthetic_probe(classes)


def synthetic_probe(classes: int) -> Result:
    X, y = synthetic.embeddings(100_000, 768, classes)
    result = bounded_race(f"synthetic, 100k × 768, {classes} classes, C = 1", X, y)
    result.notes["pass beside BLAS"] = f"{share_of_blas(X, y):.0%}"
    return result
