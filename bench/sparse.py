"""Sparse logistic regression: time to within 1e-4 of the optimum, and epochs of SGD."""

import tempfile
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import SGDClassifier

import thalweg as tw

from . import synthetic
from .harness import Result, count, installed, seconds
from .race import objective, race, silenced


def vowpal_wabbit(X: object, y: np.ndarray) -> float:
    """One pass of plain SGD, read from the binary cache that a first pass writes."""
    from vowpalwabbit import Workspace

    with tempfile.TemporaryDirectory() as folder:
        dump_svmlight_file(X, 2 * y - 1, f"{folder}/rows.svm")
        with open(f"{folder}/rows.svm") as source, open(f"{folder}/rows.vw", "w") as target:
            target.writelines(line.replace(" ", " | ", 1) for line in source)
        bits = (X.shape[1] - 1).bit_length()
        options = f"-d {folder}/rows.vw --cache_file {folder}/cache --quiet"
        options += f" --sgd --loss_function logistic -b {bits}"

        def one_pass() -> None:
            workspace = Workspace(options)
            workspace.run_parser()
            workspace.finish()

        with silenced():
            one_pass()
            return seconds(one_pass, 0)


def default_epochs(shape: str, X: object, y: np.ndarray, one_pass: dict[str, float]) -> Result:
    """Five epochs at the defaults. Other peers count as five times their `one_pass`."""
    shared = {"loss": "log_loss", "max_iter": 5, "tol": None, "random_state": 0}
    ours, theirs = tw.SGDClassifier(**shared), SGDClassifier(**shared)
    peers = {name: 5 * time for name, time in one_pass.items()}
    peers["scikit-learn SGD"] = seconds(lambda: theirs.fit(X, y))
    time, C = seconds(lambda: ours.fit(X, y), 0.4, 4), 1 / (ours.alpha * len(y))
    least = objective(tw.LogisticRegression(C=C, tol=1e-8).fit(X, y), X, y, C)
    notes = {f"vs {name}": round(peer / time, 1) for name, peer in peers.items()}
    for name, model in (("our excess", ours), ("scikit-learn's", theirs)):
        notes[name] = f"{objective(model, X, y, C) / least - 1:.0e}"
    return Result(f"five default epochs, {shape}", time, peers, notes)


def epochs(shape: str, X: object, y: np.ndarray, quick: bool) -> Iterator[Result]:
    shared = {"loss": "log_loss", "alpha": 1e-6, "max_iter": 1, "tol": None}
    theirs = SGDClassifier(learning_rate="constant", eta0=0.1, **shared)
    with warnings.catch_warnings(action="ignore"):
        peers = {"scikit-learn SGD": seconds(lambda: theirs.fit(X, y))}
    if not quick and installed("vowpalwabbit"):
        peers["Vowpal Wabbit"] = vowpal_wabbit(X, y)
    yield default_epochs(shape, X, y, peers)
    for batch in (1, "auto"):
        model = tw.SGDClassifier(solver=tw.optim.SGD(0.1), scale=False, batch_size=batch, **shared)
        time = seconds(lambda model=model: model.fit(X, y))
        notes = {f"vs {name}": round(peer / time, 1) for name, peer in peers.items()}
        yield Result(f"SGD epoch, {shape}, batch {batch}", time, peers, notes)


def run(quick: bool) -> Iterator[Result]:
    for columns in (100_000,) if quick else (100_000, 1_000_000):
        X, y = synthetic.zipf(100_000 if quick else 300_000, columns)
        shape = f"{count(len(y))} × {count(columns)}"
        # With no intercept, which some peers penalise, all solve the same problem.
        yield race(f"fit, {shape}", X, y, accuracy=1e-4, intercept=False, slow=not quick)
        yield from epochs(shape, X, y, quick)
