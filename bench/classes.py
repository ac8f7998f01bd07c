"""Softmax regression with many classes, as in a linear probe on embeddings, to within 1e-6."""

import math
from collections.abc import Iterator

import numpy as np

from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from . import datasets, synthetic
from .harness import Result, count, seconds
from .race import CORES, race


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


def probe(name: str, X: np.ndarray, y: np.ndarray, C: float) -> Result:
    shape = f"{count(len(X))} × {X.shape[1]}, {y.max() + 1} classes"
    result = race(f"{name}, {shape}, C = {C:,g}", X, y, C=C, limit=math.ceil(1000 + C))
    result.notes["pass beside BLAS"] = f"{share_of_blas(X, y):.0%}"
    return result


def run(quick: bool) -> Iterator[Result]:
    for C in ((1,) if quick else (1, 100, 10_000)) if datasets.available() else ():
        yield probe("banking77", *datasets.embeddings(), C)
    for classes in () if quick else (100, 1000):
        yield probe("synthetic", *synthetic.embeddings(100_000, 768, classes), 1)
