"""The closed form, and the exact solvers that it checks."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import thalweg as tw
from bench import datasets

from .support import feed, needs_data, sample


def closed_form(X, y, alpha, intercept=True, weights=None):
    return tw.ridge_closed_form(X, y, alpha, fit_intercept=intercept, sample_weight=weights)


def fitted(X, y, alpha, intercept=True, weights=None):
    model = tw.Ridge(alpha, fit_intercept=intercept).fit(X, y, weights)
    return model.coef_, model.intercept_


def streamed(X, y, alpha, intercept=True, weights=None):
    model = feed(tw.Ridge(alpha, fit_intercept=intercept), X, y, 7, weights)
    return model.coef_, model.intercept_


def by_pseudoinverse(X, y, alpha, intercept, weights):
    means = [np.average(array, 0, weights) * intercept for array in (X, y)]
    design = np.vstack(
        [(X - means[0]) * np.sqrt(weights)[:, None], np.sqrt(alpha) * np.eye(X.shape[1])]
    )
    coef = np.linalg.pinv(design, 1e-12)[:, : len(X)] @ ((y - means[1]) * np.sqrt(weights)[:, None])
    return coef.T, means[1] - means[0] @ coef


SOLVERS = [closed_form, fitted, streamed]


@needs_data
@pytest.mark.parametrize("name", datasets.NIST)
@pytest.mark.parametrize("solve", SOLVERS)
def test_nist_certified_digits(target, name, solve):
    X, y, certified, intercept = datasets.nist(name)
    # A stream cannot go back to its rows to refine the answer.
    digits = (5 if name == "Wampler5" else 7) - (solve is streamed)
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(len(y))
        coef, constant = solve(X[order], y[order], 0.0, intercept)
        assert_allclose(
            np.append(constant, coef) if intercept else coef, certified, rtol=10.0**-digits
        )


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("shape", [(200, 6), (20, 50), (30, 150), (1, 3)])
@pytest.mark.parametrize("alpha", [0.0, 2.5])
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_targets_and_dependent_columns(solve, shape, alpha, intercept):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape) + 2, rng.standard_normal((shape[0], 3))
    X = np.column_stack([X, X[:, 0], 10 * X[:, 1], np.full(len(X), 3.0)])
    weights = rng.uniform(0.1, 5, len(X))
    for ours, theirs in zip(
        solve(X, y, alpha, intercept, weights),
        by_pseudoinverse(X, y, alpha, intercept, weights),
        strict=True,
    ):
        assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("solve", SOLVERS)
def test_sparse_input_gives_the_dense_answer(solve):
    X, y = sample(300, 20, density=0.2)
    assert_allclose(solve(X, y, 1.0)[0], closed_form(X.toarray(), y, 1.0)[0], atol=1e-11)


def test_wide_sparse_least_squares_has_the_least_norm():
    X, y = sample(60, 12_000, density=0.01)
    X = X @ scipy.sparse.diags_array(np.random.default_rng(0).uniform(0.5, 3, 12_000))
    assert tw.cross_check(tw.LinearRegression().fit(X, y), X, y).coef_error < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("closeness", [1e-1, 1e-3, 1e-6])
def test_nearly_dependent_columns(dtype, closeness):
    X, y = sample(5000, 8)
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    X = X.astype(dtype)
    assert tw.cross_check(tw.LinearRegression().fit(X, y), X, y).coef_error < 1e-7


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-3), (np.float64, 1e-5)])
def test_many_columns_are_solved_by_iteration(dtype, error):
    X, y = sample(20_000, 900)
    X = (X + X[:, :1]).astype(dtype)
    model = tw.Ridge().fit(X, y)
    distance = tw.cross_check(model, X, y)
    assert distance.coef_error < error
    assert distance.objective_gap < 1e-7


def test_cross_check_measures_a_known_distance():
    X, y = sample()
    model = tw.Ridge(3.0).fit(X, y)
    least = np.sum((model.predict(X) - y) ** 2) + 3 * model.coef_ @ model.coef_
    model.coef_ = 1.1 * model.coef_
    value = np.sum((model.predict(X) - y) ** 2) + 3 * model.coef_ @ model.coef_
    assert_allclose(tw.cross_check(model, X, y), (0.1, value / least - 1))
    with pytest.raises(ValueError, match="closed form"):
        tw.cross_check(tw.SGDRegressor("huber").fit(X, y), X, y)


def test_the_closed_form_does_not_use_the_core(monkeypatch):
    for name in ("Dataset", "sums", "predict"):
        monkeypatch.delattr(tw._core, name)
    assert_allclose(closed_form([[0], [1]], [1, 3], 0.0)[0], [2])


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1, 2.0**40), (1e-3, 0), (1e-15, 0)])
def test_the_small_closed_form_keeps_its_digits(unit, shift):
    rng = np.random.default_rng(0)
    X, y = unit * rng.normal(size=(50, 3)), rng.integers(99, size=50) / 8
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + np.eye(3), centred.T @ (y - y.mean()))
    coef, intercept = tw.ridge_closed_form(X, y + shift)
    assert_allclose(coef, expected, rtol=1e-10)
    assert intercept == pytest.approx(shift + y.mean() - X.mean(axis=0) @ expected, rel=1e-12)
