"""Full-batch solvers get there in few steps.

A line search forgives a wrong direction, so a fault in a model of the curvature seldom shows in the
answer. It shows in the number and length of the steps. The limits are about twice what is needed.
"""

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

import thalweg as tw
from thalweg._solvers import table

from .reference import Problem, gap
from .support import sample, sample_for


def steps_to_the_optimum(model, X, y):
    """Fit, and count the steps that it took to get within 1e-6, wherever the solver stopped."""
    problem, values = Problem(model, X, y), []
    model.set_params(callback=lambda at: values.append(problem.value(at.coef, at.intercept)))
    model.fit(X, y)
    close = np.array(values) < (1 + 1e-6) * problem.optimum()
    assert model.converged_
    assert close[-1]
    return close.argmax() + 1


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (tw.LogisticRegression(C=0.01), {}),
        (tw.LogisticRegression(C=0.01), {"classes": 4}),
        (tw.LogisticRegression(C=0.1, l1_ratio=0.5), {"classes": 3}),
        (tw.SGDClassifier("cross_entropy", alpha=0.1), {"classes": 3}),
        (tw.SGDRegressor("poisson", alpha=1.0), {}),
    ],
)
def test_newton_converges_quadratically(model, shape, intercept):
    X, y = sample_for(model, 300, 6, **shape)
    model = clone(model).set_params(solver="newton", fit_intercept=intercept)
    assert steps_to_the_optimum(model, X + 0.5 * X[:, :1], y) <= 6


def test_the_line_search_keeps_newton_from_overshooting():
    X, y = sample(400)
    model = tw.SGDRegressor("poisson", solver="newton", fit_intercept=False)
    assert steps_to_the_optimum(model, X + 1, np.exp(2 * y)) <= 20
    assert model.history_["step"].min() < 1
    assert (np.diff(model.history_["objective"]) < 1e-9).all()


def test_quasi_newton_steps_learn_their_own_length():
    # Copies of a column make the objective far steeper than the Hessian's diagonal suggests.
    X, y = sample(300, 30, 2, density=0.2)
    model = tw.LogisticRegression()
    assert steps_to_the_optimum(model, scipy.sparse.hstack([X] * 400, "csr"), y) <= 45
    assert model.solver_ == "lbfgs"
    assert (model.history_["step"] == 1).mean() > 0.5


@pytest.mark.parametrize(
    "model",
    [tw.LogisticRegression(C=0.001), tw.SGDRegressor("huber", epsilon=100, alpha=10)],
)
def test_large_means_with_no_intercept_cost_few_steps(model):
    X, y = sample_for(model, 150, 3000)
    model = clone(model).set_params(solver="auto", fit_intercept=False)
    # Turning the columns changes nothing under an L2 penalty, and leaves the reference only 150.
    X = X + 30
    least = Problem(model, np.linalg.qr(X.T, "r").T, y).optimum()
    model.fit(X, y)
    assert model.solver_ == "lbfgs"
    assert Problem(model, X, y).value(model.coef_, model.intercept_) / least - 1 < 1e-6
    assert model.n_iter_ <= 16


def test_quasi_newton_steps_stop_at_zero_under_an_l1_penalty(monkeypatch):
    # As on Dask, whose rows cannot be copied into a working set.
    monkeypatch.setattr(table, "WORKING_SET", table.QUASI_NEWTON)
    X, y = sample(1000, 12_000, 2, density=0.002)
    model = tw.LogisticRegression(l1_ratio=1.0)
    assert steps_to_the_optimum(model, X, y) <= 150
    assert model.solver_ == "lbfgs"


@pytest.mark.parametrize("seed", [1, 2])
def test_a_sampled_hessian_allows_for_the_rare_columns_that_it_missed(seed):
    X, y = sample(20_000, 100, seed=seed)
    X[:, :50] += 2 * X[:, :1]
    X[:, 50:] = 0
    X[np.random.default_rng(0).integers(len(X), size=(3, 50)), np.arange(50, 100)] = 1
    model = tw.SGDRegressor("huber", epsilon=3, penalty=None, solver="auto").fit(X, y)
    assert model.solver_ == "newton-lbfgs"
    assert gap(model, X, y) < 1e-6
    # A column that looked flat would call for a huge step, which the line search must cut down.
    assert model.history_["step"].min() > 1e-4


def test_many_classes_in_clusters_take_few_steps():
    rng = np.random.default_rng(0)
    y = rng.choice(40, 6000, p=np.arange(1, 41) / 820)
    X = rng.normal(size=(6000, 300)) + 0.3 * rng.normal(size=(40, 300))[y] + 1
    X = X / np.arange(1, 301) ** 0.5 @ np.linalg.qr(rng.normal(size=(300, 300)))[0]
    model = tw.SGDClassifier("log_loss", alpha=1e-3, solver="auto").fit(X, y)
    assert model.converged_
    # The columns' variances alone would take about 80.
    assert model.n_iter_ <= 20
