"""Data and tables that several test modules share."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import is_classifier

import thalweg as tw

needs_data = pytest.mark.skipif(
    "THALWEG_DATA" not in os.environ, reason="THALWEG_DATA does not name the public data"
)

ESTIMATORS = [
    tw.LinearRegression,
    tw.Ridge,
    tw.LogisticRegression,
    tw.SGDRegressor,
    tw.SGDClassifier,
]
NAMED = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "adamax", "nadam"]
CLASSIFICATION_LOSSES = ["hinge", "squared_hinge", "modified_huber", "log_loss", "cross_entropy"]
REGRESSION_LOSSES = [
    "squared_error",
    "absolute_error",
    "epsilon_insensitive",
    "huber",
    "quantile",
    "poisson",
]

# Every estimator's kernel: a class of `thalweg.optim` and `torch.optim`, with its settings.
RULES = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "dampened": ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "adagrad": ("Adagrad", {}),
    "adagrad_decayed": ("Adagrad", {"lr_decay": 0.01, "initial_accumulator_value": 0.1}),
    "rmsprop": ("RMSprop", {}),
    "rmsprop_centered": ("RMSprop", {"centered": True}),
    "rmsprop_momentum": ("RMSprop", {"momentum": 0.5}),
    "rmsprop_both": ("RMSprop", {"momentum": 0.5, "centered": True, "alpha": 0.95}),
    "adadelta": ("Adadelta", {}),
    "adam": ("Adam", {}),
    "amsgrad": ("Adam", {"amsgrad": True, "betas": (0.8, 0.9)}),
    "adamax": ("Adamax", {}),
    "nadam": ("NAdam", {}),
    "radam": ("RAdam", {}),
}
TEXTBOOK = {"scale": False, "shuffle": False, "schedule": "constant", "tol": None}


def classifies(model):
    return is_classifier(model)


def sample(rows=200, columns=5, classes=0, seed=0, density=None):
    """Standard columns, with noisy linear targets or, given `classes`, labels."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    if density:
        X = scipy.sparse.random_array(
            (rows, columns), density=density, format="csr", random_state=rng
        )
        X.data = rng.standard_normal(X.nnz)
    scores = X @ rng.standard_normal((columns, max(classes, 1))) / np.sqrt(columns * (density or 1))
    if not classes:
        return X, scores[:, 0] + 0.3 * rng.standard_normal(rows) + 1
    y = (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def sample_for(model, rows=200, columns=5, **options):
    X, y = sample(rows, columns, options.pop("classes", 2) if classifies(model) else 0, **options)
    return X, np.exp(y / 2) if getattr(model, "loss", "") == "poisson" else y


def weights_of(model):
    return np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])


def feed(model, X, y, size=50, weights=None):
    options = {"classes": np.unique(y)} if classifies(model) else {}
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        model.partial_fit(
            X[rows], y[rows], sample_weight=None if weights is None else weights[rows], **options
        )
    return model


def run_python(code, timeout=120, **environment):
    """Run a program in a fresh interpreter, and return what it prints."""
    program = "import numpy as np, thalweg as tw\n" + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
