"""The default mini-batch method on wide sparse rows gets near the optimum by itself, and soon."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone

import thalweg as tw

from .reference import Problem
from .support import classifies, weights_of


def text(rows=6000, columns=5000, classes=2, extra=None):
    """Rows of words by Zipf's law, with noisy labels or targets, and perhaps one more column."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, columns + 1)
    starts = np.r_[0, np.cumsum(rng.integers(1, 30, rows))]
    words = rng.choice(columns, starts[-1], p=odds / odds.sum())
    X = scipy.sparse.csr_array((np.full(len(words), 0.25), words, starts), (rows, columns))
    scores = 2 * X @ rng.normal(size=(columns, max(classes, 1)))
    if extra is not None:
        X = scipy.sparse.hstack([X, extra(scores[:, :1] + rng.normal(size=(rows, 1)))], "csr")
    if classes:
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X, 50 + 9 * (scores[:, 0] + rng.normal(size=rows))


def excess(model, X, y, weights=None, epochs=10):
    """Over the objective of the exact solver, which other tests check."""
    quick = clone(model).set_params(max_iter=epochs, tol=None, random_state=0).fit(X, y, weights)
    exact = clone(model).set_params(solver="auto", max_iter=1000, tol="auto").fit(X, y, weights)
    assert quick.solver_ == "local-sgd"
    assert exact.converged_
    value = Problem(exact, X, y, weights).value
    return value(quick.coef_, quick.intercept_) / value(exact.coef_, exact.intercept_) - 1


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("model", "classes", "most"),
    [
        (tw.SGDClassifier("log_loss"), 2, 1e-3),
        (tw.SGDClassifier("log_loss"), 11, 2e-3),
        (tw.SGDClassifier("log_loss", penalty="elasticnet"), 2, 2e-3),
        (tw.SGDClassifier("log_loss", penalty="l1"), 2, 1e-2),
        (tw.SGDClassifier("hinge", alpha=1e-3), 3, 1e-2),
        (tw.SGDClassifier("squared_hinge", alpha=1e-3), 2, 2e-3),
        (tw.SGDRegressor(alpha=1e-3), 0, 2e-3),
        (tw.SGDRegressor("huber", alpha=1e-3, epsilon=5), 0, 2e-3),
    ],
)
def test_ten_epochs_are_enough(target, model, classes, most, intercept):
    X, y = text(classes=classes)
    y = y if intercept or classifies(model) else y - 50
    # With no intercept, the last steps' noise stays in the mean score.
    most = most if intercept else max(most, 5e-3)
    assert excess(clone(model).set_params(fit_intercept=intercept), X, y) < most


@pytest.mark.parametrize("model", [tw.SGDClassifier("log_loss"), tw.SGDRegressor(alpha=1e-3)])
@pytest.mark.parametrize(
    "extra",
    [lambda v: 1.7e9 + 1e3 * v, lambda v: 1e4 * v * (v > 1), lambda v: np.exp(2 * v), np.ones_like],
    ids=["time", "amount", "heavy tail", "constant"],
)
def test_a_raw_column_and_weights_do_no_harm(model, extra):
    X, y = text(classes=2 * classifies(model), extra=extra)
    assert excess(model, X, y, np.arange(len(y)) % 3) < 1e-2


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("alpha", [1e-5, 1e-3])
def test_workers_reach_the_optimum_with_the_same_bits_on_any_threads(alpha):
    X, y = text(60_000, 4000)
    model = tw.SGDClassifier("log_loss", alpha=alpha, max_iter=3, tol=None, random_state=0)
    assert excess(model, X, y, epochs=5) < 5e-3
    alone = weights_of(model.set_params(n_jobs=1).fit(X, y))
    for jobs in (2, 5):
        assert_array_equal(weights_of(model.set_params(n_jobs=jobs).fit(X, y)), alone)


def test_a_warm_start_is_improved_on():
    X, y = text()
    model = tw.SGDClassifier("log_loss", max_iter=1, tol=None, warm_start=True, random_state=0)
    value = Problem(model.fit(X, y), X, y).value
    first = value(model.coef_, model.intercept_)
    assert value(model.fit(X, y).coef_, model.intercept_) < first


@pytest.mark.parametrize(
    "settings", [{"batch_size": 64}, {"schedule": "step"}, {"scale": False}, {"lazy": True}]
)
def test_settings_for_an_update_rule_keep_that_rule(settings):
    model = tw.SGDClassifier(max_iter=1, tol=None, **settings)
    assert model.fit(*text(500)).solver_ == "nadam"
