"""Streams whose columns have heavy tails."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import thalweg as tw
from thalweg import _core
from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from .support import feed, sample

SHAPE = (30_000, 10)
TAILS = {
    "log-normal": lambda rng: np.exp(2 * rng.standard_normal(SHAPE)),
    "pareto": lambda rng: 3 * rng.pareto(1.5, SHAPE),
    "student": lambda rng: 3 * rng.standard_t(2, SHAPE),
    "mostly zero": lambda rng: 5 * rng.lognormal(0, 2, SHAPE) * (rng.random(SHAPE) < 0.1),
}
FORMS = {
    "dense": np.asarray,
    "sparse": scipy.sparse.csr_array,
    "wide": lambda X: scipy.sparse.hstack(
        [scipy.sparse.csr_array(X), scipy.sparse.csr_array((len(X), 5000))], "csr"
    ),
}


def heavy(tail, seed):
    rng = np.random.default_rng(seed)
    X = TAILS[tail](rng)
    return X, X[:, :3].sum(axis=1), rng


def excess(model, form, tail, seed, size=100):
    """The stream's mean squared error over that of least squares."""
    X, signal, rng = heavy(tail, seed)
    y = signal + 5 * rng.standard_normal(len(X))
    least = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[1][0]
    X = FORMS[form](X)
    return np.sum((feed(model, X, y, size).predict(X) - y) ** 2) / least


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("seed", [1, 5, 9])
def test_a_stream_ends_near_least_squares(form, tail, seed):
    assert excess(tw.SGDRegressor(random_state=0), form, tail, seed) < 1.15


@pytest.mark.parametrize("form", ["dense", "wide"])
@pytest.mark.parametrize("size", [10, 30_000])
@pytest.mark.parametrize("tail", ["log-normal", "mostly zero"])
def test_small_and_large_chunks(form, size, tail):
    assert excess(tw.SGDRegressor(random_state=0), form, tail, 5, size) < 1.25


@pytest.mark.parametrize("form", ["dense", "wide"])
@pytest.mark.parametrize("epsilon", ["auto", 5, 100, 1e4])
def test_the_huber_loss_at_any_threshold(form, epsilon):
    model = tw.SGDRegressor("huber", epsilon=epsilon, random_state=0)
    assert excess(model, form, "log-normal", 1) < 1.15


@pytest.mark.parametrize("form", ["dense", "wide"])
def test_a_classifier_ends_near_the_true_model(form):
    X, signal, rng = heavy("log-normal", 1)
    logits = (signal - np.median(signal)) / 3
    signs = np.sign(logits + rng.logistic(size=len(X)))
    X = FORMS[form](X)
    scores = feed(tw.SGDClassifier("log_loss", random_state=0), X, signs, 100).decision_function(X)
    assert np.logaddexp(0, -signs * scores).sum() < 1.1 * np.logaddexp(0, -signs * logits).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_poisson_stream_beats_the_mean(seed):
    X, _, rng = heavy("log-normal", seed)
    y = rng.poisson(2 + np.log1p(X[:, 0]))
    X = FORMS["wide"](X)
    means = feed(tw.SGDRegressor("poisson", random_state=0), X, y, 256).predict(X)
    assert np.mean(means - y * np.log(means)) < y.mean() * (1 - np.log(y.mean()))


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, np.float32, np.float16, scipy.sparse.csr_array]
)
def test_rows_are_damped_by_their_leverage(form, centred):
    X, y = sample(60, 19, density=0.4)
    X, rng = X.toarray().astype(np.float16).astype(float), np.random.default_rng(0)
    weights, rates = np.arange(60) % 3 * 1.5, rng.random(20) / 5
    centre = rng.random(19) * (np.arange(19) % 2) * centred
    rows = LocalRows(form(X), y, weights, 1)
    weights = weights / weights[weights > 0].mean()
    expected = weights / np.maximum(weights * ((X - centre) ** 2 @ rates[:-1] + rates[-1]), 1)
    # A sum of squares of 16 and a rate of 4 leave each weight a step of its scale's square.
    adagrad = np.sqrt(rates), np.zeros(20), 16.0, np.ones(1), 4.0
    rows.native, kept = _core.damped(rows.native, centre if centred else None, *adagrad)
    assert_allclose(kept, expected.sum() / weights.sum())
    loss = RowLoss("squared_error", np.zeros(1), None, np.zeros(1), np.ones(1), True, False)
    value = rows.means(loss, np.zeros((1, 20)), False, Curvature.NONE)[0]
    assert_allclose(value, expected @ y**2 / 2 / weights.sum())
