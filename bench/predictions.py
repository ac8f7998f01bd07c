"""Prediction, against scikit-learn with the same weights."""

from collections.abc import Iterator

import numpy as np
from sklearn import linear_model

import thalweg as tw

from . import synthetic
from .harness import Result, compare, count


def predictions(label: str, X: object, classes: int, quick: bool = False) -> Iterator[Result]:
    head = X[:2000]
    plain = np.asarray(head) if not hasattr(X, "tocsr") else head.toarray()
    name = "LogisticRegression" if classes else "Ridge"
    y = np.arange(len(plain)) % classes if classes else synthetic.targets(plain)
    ours = getattr(tw, name)().fit(head, y)
    theirs = getattr(linear_model, name)(**({"tol": 1e9} if classes else {})).fit(head, y)
    theirs.coef_[...], theirs.intercept_ = (
        ours.coef_,
        np.asarray(ours.intercept_, theirs.coef_.dtype),
    )
    for method in ("predict", "predict_proba") if classes and not quick else ("predict",):
        rows = X[:1] if label.startswith("one row") else X
        calls = [
            lambda model=model, method=method, rows=rows: getattr(model, method)(rows)
            for model in (ours, theirs)
        ]
        what = f"{classes} classes" if classes else "regression"
        yield compare(f"{method}, {label}, {what}", calls[0], {"scikit-learn": calls[1]}, 0.15)


def run(quick: bool) -> Iterator[Result]:
    for dtype in (np.float32,) if quick else (np.float32, np.float64):
        X = synthetic.features(1_000_000, 100, dtype)
        for classes in (0, 2, 10):
            yield from predictions(f"{count(len(X))} × 100, {dtype.__name__}", X, classes, quick)
    for classes in (0, 2, 10):
        yield from predictions("one row of 100", X, classes, quick)
