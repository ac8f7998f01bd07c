"""The robust losses' default `alpha` and `epsilon` follow the targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import HuberRegressor

import thalweg as tw
from bench import datasets

from .reference import ROBUST, Problem
from .support import feed, needs_data, sample


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("route", ["fit", "stream", "wide stream"])
def test_the_units_of_y_do_not_matter(loss, penalty, route):
    X, y = sample(1000, 5000, density=0.002) if route == "wide stream" else sample(1000)
    model = tw.SGDRegressor(loss, penalty=penalty, random_state=0)
    learn = tw.SGDRegressor.fit if route == "fit" else feed
    # A power of two leaves every rounding, and so every step, as it was.
    plain, scaled = (learn(clone(model), X, y * factor).predict(X) for factor in (1, 1024))
    assert_allclose(scaled, 1024 * plain, rtol=1e-9)


@pytest.mark.parametrize("loss", ROBUST)
def test_the_values_used_are_reported_and_state_the_same_problem(loss):
    X, y = sample(500)
    y, weights = 1e4 * y, np.arange(500) % 3
    model = tw.SGDRegressor(loss, penalty="elasticnet", random_state=0).fit(X, y, weights)
    stated = clone(model).set_params(alpha=model.alpha_, l1_ratio=model.l1_ratio_)
    stated.set_params(epsilon=model.epsilon_ or 0.1)
    automatic, given = Problem(model, X, y, weights), Problem(stated, X, y, weights)
    assert_allclose([given.l2, given.l1], [automatic.l2, automatic.l1])
    assert_allclose(given.value(model.coef_, 0), automatic.value(model.coef_, 0))


def test_each_target_has_its_own_defaults():
    X, y = sample(500)
    model = tw.SGDRegressor("huber", solver="auto").fit(X, np.column_stack([y, 1e6 * y]))
    assert_allclose(model.coef_[1], 1e6 * model.coef_[0], rtol=1e-6)
    assert_allclose(model.epsilon_[1], 1e6 * model.epsilon_[0])


@needs_data
def test_default_huber_on_house_prices_matches_scikit_learns_huber_regressor():
    X, y = datasets.table("housing")
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    theirs = HuberRegressor(max_iter=1000).fit(standard, y).score(standard, y)
    assert tw.SGDRegressor("huber", random_state=0).fit(X, y).score(X, y) > theirs - 0.02


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("factor", [1e-3, 1e6])
def test_a_stream_that_begins_with_constant_targets(loss, factor):
    X, y = sample(3000)
    y[:100] = 0
    model = feed(tw.SGDRegressor(loss, random_state=0), X, factor * y, 100)
    assert model.score(X, factor * y) > tw.Ridge().fit(X, y).score(X, y) - 0.05


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
@pytest.mark.parametrize(("fill", "rows"), [(-9999, 1), (1e6, 1), (-9999, 20), (1e36, 1)])
def test_fill_values_do_not_weaken_the_penalty(loss, fill, rows):
    X, y = sample(4000, 1000, density=0.008)
    clean = tw.SGDRegressor(loss, random_state=0).fit(X[rows:], y[rows:])
    y[:rows] = fill
    model = clone(clean).fit(X, y)
    assert model.alpha_ == pytest.approx(clean.alpha_, rel=0.05)
    assert np.median(np.abs(model.coef_ - clean.coef_)) < 0.1 * np.median(np.abs(clean.coef_))


def test_a_far_cluster_that_a_column_explains_is_reached():
    X, y = sample(2000)
    X[:, 0] = np.arange(2000) % 5 == 0
    model = tw.SGDRegressor("huber", solver="auto").fit(X, y + 1e4 * X[:, 0])
    assert model.coef_[0] == pytest.approx(1e4, rel=1e-3)
