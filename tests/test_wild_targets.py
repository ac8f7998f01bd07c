"""Robust fits beside fill values. Past its bend, a row's target cannot move the optimum."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model

import thalweg as tw

FILL_VALUES = [1e14, -1e20, 9.97e36, 1e300]


def table(zero_share=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = X @ [1, 2, 3, 4] + 0.3 * rng.normal(size=300)
    kept = rng.random(300) >= zero_share
    return X * kept[:, None], y * kept


def with_outliers(y, value):
    return np.r_[np.full(3, value), y[3:]]


@pytest.mark.parametrize("fill", FILL_VALUES)
@pytest.mark.parametrize("zero_share", [0, 0.9])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_quantile_fit_ignores_how_far_an_outlier_is(fill, zero_share, form):
    X, y = table(zero_share)
    weights = np.arange(300) % 5
    tame = with_outliers(y, np.sign(fill) * 1e3)
    reference = linear_model.QuantileRegressor(alpha=0).fit(X, tame, weights)
    model = tw.QuantileRegressor(alpha=0).fit(form(X), with_outliers(y, fill), weights)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-4)


@pytest.mark.parametrize("fill", FILL_VALUES)
def test_huber_fit_ignores_how_far_an_outlier_is(fill):
    X, y = table()
    reference = linear_model.HuberRegressor(tol=1e-9).fit(X, with_outliers(y, np.sign(fill) * 100))
    model = tw.HuberRegressor().fit(X, with_outliers(y, fill))
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-3)
    assert model.scale_ == pytest.approx(reference.scale_, rel=1e-2)
    assert model.history_["objective"][-1] == pytest.approx(3 * 2 * 1.35 * abs(fill), rel=1e-6)


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_minibatch_fit_learns_beside_fill_values(loss):
    X, y = table()
    model = tw.SGDRegressor(loss, random_state=0).fit(X, with_outliers(y, 9.97e36))
    np.testing.assert_allclose(model.coef_, [1, 2, 3, 4], atol=0.15)


def test_huge_targets_that_the_columns_explain_are_fitted():
    X, y = table()
    X = np.c_[X, np.arange(300) < 3]
    model = tw.QuantileRegressor(alpha=0).fit(X, with_outliers(y, 1e9))
    assert model.coef_[-1] == pytest.approx(1e9, rel=1e-6)
    np.testing.assert_allclose(model.coef_[:4], [1, 2, 3, 4], atol=0.1)


def test_a_perfect_fit_has_no_outliers():
    X = np.random.default_rng(0).normal(size=(60, 3))
    assert not tw.HuberRegressor(alpha=0).fit(X, X @ [0.1, 0.7, 3.3] + 100).outliers_.any()


def test_quantile_fit_leaves_float32_rounding_alone():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([1, 1, 1], 500).astype(np.float32)
    model = tw.QuantileRegressor(alpha=0).fit(shares, shares @ [1, 2, 3] + rng.normal(0, 0.1, 500))
    assert model.predict([[0.333] * 3]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("fills", "weight", "zero_share"), [(100, 1, 0), (180, 1e-3, 0), (15, 1, 0.97)]
)
def test_many_fill_values_do_not_set_the_size_of_the_targets(fills, weight, zero_share):
    X, y = table(zero_share)
    filled = np.arange(300) < fills
    weights = np.where(filled, weight, 1)
    reference = linear_model.QuantileRegressor(alpha=0).fit(X, np.where(filled, 1e3, y), weights)
    model = tw.QuantileRegressor(alpha=0).fit(X, np.where(filled, 1e30, y), weights)
    np.testing.assert_allclose(model.predict(X), reference.predict(X), atol=1e-3)


ROBUST_MODELS = [
    tw.QuantileRegressor(alpha=0),
    tw.HuberRegressor(alpha=0),
    tw.SGDRegressor("huber", random_state=0),
]


@pytest.mark.parametrize("model", ROBUST_MODELS)
@pytest.mark.parametrize("fills", [[1e9], [1e30], [999999999, -1e20, 9.97e36]])
@pytest.mark.parametrize("measured", [0, 10])
def test_fill_values_among_equal_targets_leave_the_fit_at_those(model, fills, measured):
    X, y = table()
    y[measured:] = 0
    y[-15:] = np.resize(fills, 15)
    assert np.abs(model.fit(X, y).predict(X)).max() < 0.3


@pytest.mark.parametrize("rows", [300, 60_000])
def test_default_epsilon_comes_from_the_measured_targets(rows):
    X, y = np.random.default_rng(0).normal(size=(rows, 2)), np.zeros(rows)
    y[7:12], y[-rows // 10 :] = [2e3, 3e3, 4e3, 5e3, 6e3], 1e9
    model = tw.SGDRegressor("huber", solver="auto").fit(X, y)
    assert model.epsilon_ == pytest.approx(0.14826 * 4e3)


@pytest.mark.parametrize("model", ROBUST_MODELS)
def test_large_measured_targets_among_zeros_are_fitted(model):
    X, y = table(zero_share=0.7)
    y[np.flatnonzero(y)[0]] = 1e-9
    np.testing.assert_allclose(model.fit(X, 1e12 * y).coef_ / 1e12, [1, 2, 3, 4], atol=0.2)


def test_a_small_spread_around_a_large_target_is_not_taken_for_ties():
    X, y = table()
    model = tw.SGDRegressor("huber", solver="auto").fit(X, with_outliers(y + 1e9, 1e30))
    assert model.epsilon_ == pytest.approx(0.1 * y.std(), rel=0.2)


def test_huber_fit_leaves_out_a_row_of_no_weight_whatever_it_holds():
    X, y = table()
    expected = tw.HuberRegressor().fit(X[1:], y[1:])
    X[0] = 1e308
    model = tw.HuberRegressor().fit(X, y, np.arange(300) > 0)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-6)
    np.testing.assert_array_equal(model.outliers_[1:], expected.outliers_)
