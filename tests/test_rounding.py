"""Columns that differ only by their rounding count as dependent."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone

import thalweg as tw

from .support import feed, weights_of

R = np.random.default_rng


def shares(dtype, parts=3):
    exact = R(3).dirichlet(np.ones(parts), 500)
    return exact, exact.astype(dtype)


def two_units(dtype):
    celsius = R(3).normal(15, 8, 500)
    exact = np.column_stack([celsius, 1.8 * celsius + 32, R(4).standard_normal(500)])
    return exact, exact.astype(dtype)


def shifted():
    x = R(3).standard_normal(500)
    return np.column_stack([x, x]), np.column_stack([x, x + 1e5])


def mixed_frame(library):
    exact, _ = two_units("f8")
    return exact, library.DataFrame(
        {"c": exact[:, 0], "f": exact[:, 1].astype("f4"), "z": exact[:, 2]}
    )


def summed_in_float32():
    exact, X = shares("f4", 40)
    return exact, X / X.sum(axis=1, keepdims=True)


CASES = {
    "shares": lambda: shares("f4"),
    "sparse shares": lambda: (shares("f4")[0], scipy.sparse.csr_array(shares("f4")[1])),
    "forty shares": summed_in_float32,
    "two units": lambda: two_units("f4"),
    "shifted": shifted,
    "pandas": lambda: mixed_frame(pd),
    "polars": lambda: mixed_frame(pl),
}


def least_norm(X, y):
    return np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (y - y.mean())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("route", ["fit", "closed form", "stream", "fit and stream"])
def test_least_squares_gives_the_least_norm_of_the_exact_columns(case, route):
    exact, X = CASES[case]()
    y = exact @ np.arange(1.0, exact.shape[1] + 1) + 0.1 * R(5).standard_normal(500)
    model = tw.LinearRegression()
    coef = {
        "fit": lambda: model.fit(X, y).coef_,
        "closed form": lambda: tw.ridge_closed_form(X, y, 0.0)[0],
        "stream": lambda: feed(model, X, y).coef_,
        "fit and stream": lambda: feed(model.fit(X[:200], y[:200]), X[200:], y[200:]).coef_,
    }[route]()
    assert_allclose(coef, least_norm(exact, y), atol=1e-3)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "model",
    [
        tw.LogisticRegression(C=np.inf),
        tw.LogisticRegression(C=np.inf, solver="newton"),
        tw.LinearRegression(solver="newton"),
        tw.SGDRegressor("poisson", penalty=None, solver="auto"),
        tw.SGDRegressor("huber", penalty=None, solver="auto"),
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_iterative_fits_do_not_fit_rounding(case, model, classes):
    exact, X = CASES[case]()
    signal = exact[:, 0] / exact[:, 0].std()
    y = np.digitize(signal - signal.mean() + R(5).logistic(size=500), [0, 1][: classes - 1])
    model = clone(model).fit(X, y)
    # The exact columns, with one left out, have the same fit and nothing to round.
    expected = clone(model).fit(exact[:, 1:], y)
    scores = (exact - exact.mean(axis=0)) @ np.atleast_2d(model.coef_).T
    wanted = (exact - exact.mean(axis=0))[:, 1:] @ np.atleast_2d(expected.coef_).T
    assert_allclose(scores, wanted, atol=0.02)
    assert np.abs(model.coef_ * exact.std(axis=0)).max() < 5


@pytest.mark.parametrize("solver", ["auto", "newton", "adam"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_column_that_is_constant_but_for_rounding_gets_no_weight(solver, streamed):
    _, parts = shares("f4", 7)
    X = np.column_stack([parts[:, 0], parts.sum(axis=1)])
    assert np.ptp(X[:, 1]) > 0
    y = X[:, 0] + 0.1 * R(5).standard_normal(500)
    model = tw.LinearRegression(solver=solver, random_state=0)
    assert abs((feed(model, X, y) if streamed else model.fit(X, y)).coef_[1]) < 1e-3


def test_the_rounding_of_large_columns_does_not_stand_in_for_a_small_one():
    a, z = R(0).standard_normal((2, 500))
    X = np.column_stack([1e9 * a, 3e9 * a, z]).astype("f4")
    model = tw.LinearRegression().fit(X, a + z)
    assert_allclose(weights_of(model) * [1e9, 1e9, 1, 1], [[0.1, 0.3, 1, 0]], atol=1e-5)


def test_a_difference_well_above_rounding_is_still_fitted():
    a, b = R(0).standard_normal((2, 2000))
    X = np.column_stack([a, a + 2e-6 * b]).astype("f4")
    assert tw.LinearRegression().fit(X, b).score(X, b) > 0.99


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_float32_probabilities_can_be_sampled_from(target, classes):
    X = R(0).standard_normal((400, 6)).astype("f4")
    model = tw.LogisticRegression().fit(X, np.arange(400) % classes)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-14)


def test_signal_a_few_times_the_rounding_is_still_fitted():
    years = R(0).integers(2018, 2023, 500)
    assert_allclose(tw.Ridge().fit(years[:, None].astype("f2"), years).coef_, 1, atol=0.01)
    start, duration = 1.7e9 + R(0).integers(30_000_000, size=500), R(1).integers(60, 1200, 500)
    X = np.column_stack([start, start + duration]).astype("f4")
    assert tw.LinearRegression().fit(X, duration).score(X, duration) > 0.95
