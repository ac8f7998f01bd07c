"""With no penalty, separated classes have no optimum."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import thalweg as tw
from bench import datasets

from .support import NAMED, needs_data, sample


def separated(model, X, y, match):
    with pytest.warns(ConvergenceWarning, match=f"separation: {match}"):
        model.fit(X, y)
    assert not model.converged_
    return model


@pytest.mark.parametrize("solver", ["auto", "newton", "gd", *NAMED])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complete_separation(solver, dtype):
    X, _ = sample(200)
    y = X[:, 0] > 0
    X[:, 0] += np.sign(X[:, 0]) / 4
    model = tw.LogisticRegression(C=np.inf, solver=solver, random_state=0)
    assert separated(model, X.astype(dtype), y, "columns? 0").score(X, y) == 1
    assert np.abs(model.coef_).max() < 30


@pytest.mark.parametrize("solver", ["auto", "newton", "adam"])
@pytest.mark.parametrize("form", [np.float64, np.float32, scipy.sparse.csr_array])
def test_the_smallest_case_of_partial_separation(solver, form):
    X = form(np.array([[0.0], [0], [1], [1]]))
    model = tw.LogisticRegression(C=np.inf, solver=solver, random_state=0)
    separated(model, X, [0, 1, 1, 1], "column 0 can")
    assert_allclose(model.predict_proba(X)[:, 1], [0.5, 0.5, 1, 1], atol=0.01)


@pytest.mark.parametrize("rows", [500, 60_000])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_level_with_one_class_is_named_and_the_other_weights_are_fitted(rows, classes):
    X, y = sample(rows, 4, classes)
    rare = np.arange(rows) % (rows // 10) == 0
    y[rare] = 1
    frame = pd.DataFrame(X, columns=list("abcd")).assign(rare=rare)
    model = separated(tw.LogisticRegression(C=np.inf), frame, y, "column 'rare' can")
    expected = LogisticRegression(C=np.inf, tol=1e-10).fit(X[~rare], y[~rare])
    assert_allclose(model.coef_[:, :4], expected.coef_, atol=0.01)
    assert (model.predict(frame[rare]) == 1).all()


def test_a_level_whose_counts_are_all_zero():
    level = np.arange(300) % 3 == 0
    y = np.random.default_rng(0).poisson(3, 300) * ~level
    X = np.column_stack([np.linspace(0, 1, 300), level])
    model = separated(tw.SGDRegressor("poisson", penalty=None, solver="auto"), X, y, "column 1 can")
    assert model.predict(X[level]).max() < 0.01


def test_separable_pixels_generalise_as_well_as_under_a_penalty():
    X, y = load_digits(return_X_y=True)
    model = separated(tw.LogisticRegression(C=np.inf), X[:1000], y[:1000], "columns .* more")
    penalised = LogisticRegression(max_iter=5000).fit(X[:1000], y[:1000])
    assert model.score(X[:1000], y[:1000]) == 1
    assert model.score(X[1000:], y[1000:]) > penalised.score(X[1000:], y[1000:]) - 0.01


@pytest.mark.parametrize("wild", [1e3, 1e9, 1e20])
def test_overlapping_classes_are_not_called_separated(wild):
    X = np.linspace(-1, 1, 400)[:, None]
    y = X[:, 0] > 0
    y[[198, 201]] = y[[201, 198]]
    X[-1] = wild
    assert tw.LogisticRegression(C=np.inf).fit(X, y).converged_


def test_only_the_separating_level_of_a_full_one_hot_block_is_named():
    X, y = sample(600, 2, 2)
    level = np.arange(600) % 12
    y[level == 7] = 1
    separated(tw.LogisticRegression(C=np.inf), np.hstack([X, np.eye(12)[level]]), y, "column 9 can")


@needs_data
@pytest.mark.parametrize("first", [0, 1])
def test_soil_types_that_some_cover_types_lack(first):
    X, y = (values[first::3] for values in datasets.table("covertype"))
    model = separated(tw.LogisticRegression(C=np.inf), X, y, "columns")
    assert np.abs(model.coef_).max() < 50
    assert model.score(X, y) > tw.LogisticRegression().fit(X, y).score(X, y) - 0.005
