"""L1 and elastic-net fits by working sets, and the Lasso and ElasticNet estimators."""

import doctest

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import thalweg as tw
from thalweg._estimators import lasso

from .hard import problems, trial


def wide(rows=60, columns=400, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1)) + 1
    X *= rng.random(X.shape) < density
    return X, X[:, :12] @ rng.standard_normal(12) + 0.3 * rng.standard_normal(rows) + 2


def value(model, X, y):
    ratio, coef = model.l1_ratio, model.coef_
    penalty = ratio * np.abs(coef).sum() + (1 - ratio) / 2 * coef @ coef
    return 0.5 * np.mean((X @ coef + model.intercept_ - y) ** 2) + model.alpha * penalty


def exact(X, y, **parameters):
    return linear_model.ElasticNet(tol=1e-11, max_iter=10**6, **parameters).fit(X, y)


def judged(estimator, parameters, X, y, weights=None):
    """The trial of a fit against the reference solver of the hard problems."""
    return trial.run(0, problems.Case(estimator, parameters, X, y, weights, ""))


@parametrize_with_checks([tw.Lasso(), tw.ElasticNet()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_examples_run():
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    for kind in (tw.Lasso, tw.ElasticNet):
        for example in finder.find(kind, module=False, globs=vars(lasso).copy()):
            runner.run(example)
    assert (runner.tries, runner.failures) == (2, 0)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ratio", [1.0, 0.5])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, scipy.sparse.csr_array])
def test_the_weights_and_zeros_are_those_of_scikit_learn(form, ratio, intercept):
    X, y = wide(density=0.15 if form is scipy.sparse.csr_array else 1)
    shared = {"alpha": 0.05, "l1_ratio": ratio, "fit_intercept": intercept}
    ours, theirs = tw.ElasticNet(tol=1e-10, **shared).fit(form(X), y), exact(X, y, **shared)
    assert ours.solver_ == "working-set"
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_an_unfinished_fit_warns_and_its_gap_still_holds(steps):
    X, y = wide()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = tw.Lasso(0.02, max_iter=steps).fit(X, y)
    error = value(model, X, y) - value(exact(X, y, alpha=0.02, l1_ratio=1), X, y)
    assert model.n_iter_ == steps
    assert 0 < error <= model.dual_gap_
    assert model.dual_gap_ == pytest.approx(model.gap_ * value(model, X, y))


def test_several_targets_are_fitted_apart():
    X, y = wide()
    Y = np.column_stack([y, 100 * X[:, 20] + y])
    model = tw.Lasso(0.1).fit(X, Y)
    assert_allclose(model.coef_, exact(X, Y, alpha=0.1, l1_ratio=1).coef_, atol=1e-3)
    assert model.dual_gap_.shape == model.gap_.shape == (2,)
    assert_array_equal(model.sparse_coef_.toarray(), model.coef_)


def test_a_strong_penalty_leaves_only_the_intercept():
    X, y = wide()
    model = tw.Lasso(1e3).fit(X, y)
    assert model.converged_
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(y.mean())


def test_a_warm_start_at_the_optimum_takes_one_iteration():
    X, y = wide()
    model = tw.Lasso(0.02, warm_start=True).fit(X, y)
    assert model.n_iter_ > 2
    assert model.fit(X, y).n_iter_ == 1


def test_weights_are_copies_and_repeated_entries_add_up():
    X, y = wide(density=0.1)
    weights = np.arange(len(y)) % 3
    half = scipy.sparse.csr_array(X / 2)
    twice = scipy.sparse.csr_array(
        (half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape
    )
    ours = tw.ElasticNet(0.02, tol=1e-10).fit(twice, y, sample_weight=weights)
    theirs = exact(X.repeat(weights, axis=0), y.repeat(weights), alpha=0.02)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


@pytest.mark.parametrize("density", [1, 0.1])
def test_the_bits_do_not_depend_on_the_threads(density):
    X, y = wide(400, 1500, density)
    X = X if density == 1 else scipy.sparse.csr_array(X)
    for model, target in (
        (tw.Lasso(0.003), y),
        (tw.LogisticRegression(C=10, l1_ratio=1), y > np.median(y)),
    ):
        one, two = (model.set_params(n_jobs=jobs).fit(X, target).coef_ for jobs in (1, 2))
        assert_array_equal(one, two)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("loss", "classes"),
    [
        ("log_loss", 2),
        ("log_loss", 3),
        ("cross_entropy", 2),
        ("squared_hinge", 3),
        ("modified_huber", 2),
        ("huber", 0),
        ("poisson", 0),
    ],
)
def test_each_smooth_loss_reaches_its_optimum(loss, classes, sparse):
    X, y = wide(20, 24, 0.15 if sparse else 1)
    X = scipy.sparse.csr_array(X) if sparse else X.astype(np.float32)
    ranks = y.argsort().argsort()
    parameters = {"loss": loss, "penalty": "l1", "alpha": 0.01, "solver": "auto"}
    if classes:
        result = judged("SGDClassifier", parameters, X, ranks * classes // len(y))
    else:
        result = judged("SGDRegressor", parameters | {"epsilon": 0.5}, X, ranks // 4.0)
    assert not result.findings, result
    assert result.solver.startswith("working-set")


@pytest.mark.parametrize("columns", [8, 60])
def test_offset_columns_with_no_intercept(columns):
    X, y = wide(40, columns + 12)
    result = judged("Lasso", {"alpha": 0.01, "fit_intercept": False}, X + 1e4, y)
    assert not result.findings, result


@pytest.mark.parametrize("columns", [12, 80])
def test_the_difference_of_two_times_is_found(columns):
    X, _ = wide(60, columns)
    rng = np.random.default_rng(1)
    duration = rng.exponential(60, len(X)).round()
    X[:, 0] = 1.4e9 + rng.integers(3e8, size=len(X))
    X[:, 1] = X[:, 0] + duration
    model = tw.Lasso(1e-3, fit_intercept=False).fit(X, duration)
    assert model.converged_
    assert_allclose(model.coef_[:2], [-1, 1], atol=1e-4)


def test_a_faint_penalty_on_separable_rows_under_the_squared_hinge():
    X, y = wide(30, 120)
    model = tw.SGDClassifier("squared_hinge", penalty="l1", alpha=1e-9, solver="auto")
    assert model.fit(X, y > np.median(y)).converged_
    assert np.count_nonzero(model.coef_) <= len(y)


def test_words_with_no_intercept_take_few_iterations():
    rng = np.random.default_rng(2)
    X = rng.random((1500, 1500)) < 6 / np.arange(1, 1501)
    X = scipy.sparse.csr_matrix(X * rng.uniform(0.1, 0.3, X.shape))
    y = X @ rng.standard_normal(1500) + 0.3 * rng.logistic(size=1500)
    y = y > np.median(y)
    shared = {"C": 10, "l1_ratio": 1, "fit_intercept": False}
    ours = tw.LogisticRegression(**shared).fit(X, y)
    theirs = linear_model.LogisticRegression(solver="liblinear", tol=1e-8, **shared).fit(X, y)
    assert ours.solver_ == "working-set"
    assert ours.n_iter_ <= 10
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-2)


def test_many_classes_with_words_of_their_own_take_few_iterations():
    rng = np.random.default_rng(3)
    y = np.arange(1200) % 60
    X = rng.random((len(y), 300)) < 0.01
    X[np.arange(len(y)), 3 * y + rng.integers(3, size=len(y))] = True
    model = tw.LogisticRegression(l1_ratio=1).fit(scipy.sparse.csr_array(X, dtype=float), y)
    assert model.solver_ == "working-set"
    assert model.n_iter_ <= 10


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("density", [1.0, 0.15])
def test_an_elastic_net_with_far_more_weights_than_rows(density, intercept):
    X, y = wide(40, 1200, density)
    parameters = {"alpha": 1e-3, "l1_ratio": 0.01, "fit_intercept": intercept}
    model = tw.ElasticNet(**parameters).fit(X if density == 1 else scipy.sparse.csr_array(X), y)
    assert np.count_nonzero(model.coef_) > 5 * len(X)
    assert model.solver_ == "working-set"
    # Any residuals give a lower bound. These are the best ones for the fit's signs.
    A, b = (X - X.mean(axis=0), y - y.mean()) if intercept else (X, y)
    free, l1, l2 = model.coef_ != 0, 1e-5 * len(y), 9.9e-4 * len(y)
    B, signs = A[:, free], np.sign(model.coef_[free])
    residuals = np.linalg.solve(B @ B.T + l2 * np.eye(len(y)), l2 * b + l1 * B @ signs)
    excess = np.maximum(np.abs(residuals @ A) - l1, 0)
    bound = residuals @ (b - residuals / 2) - excess @ excess / (2 * l2)
    assert value(model, X, y) <= bound / len(y) * (1 + 2e-6)
