"""Formulas whose faults ordinary data hides: the penalty's units, catch-up, refinement, strata."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import thalweg as tw

from .reference import gap
from .support import REGRESSION_LOSSES, sample, sample_for


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("size", [0.01, 100])
def test_the_penalty_is_in_the_users_units_whatever_the_size_of_the_targets(loss, penalty, size):
    smooth = loss not in ("absolute_error", "epsilon_insensitive", "quantile")
    # A strength that shrinks the weights without clearing them, so that any factor on it shows.
    loss_unit = size**2 if loss in ("squared_error", "huber") else size
    weight_unit = 1 if loss == "poisson" else size
    alpha = 0.05 * loss_unit / weight_unit ** (2 if penalty == "l2" else 1)
    model = tw.SGDRegressor(loss, penalty=penalty, alpha=alpha, solver="auto", random_state=0)
    if loss == "huber":
        model.set_params(epsilon=size)
    X, y = sample_for(model, 500)
    assert gap(model.fit(X, size * y), X, size * y) < (1e-6 if smooth else 0.01)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_wide_stream_charges_an_absent_column_for_every_step(penalty):
    X, y = sample(64, 5000, 2, density=0.01)
    alpha = 0.01 if penalty == "l2" else 1e-5
    model = tw.SGDClassifier("log_loss", penalty=penalty, alpha=alpha, batch_size=8, random_state=0)
    start = model.partial_fit(X, y, classes=[0, 1]).coef_.copy()
    after_one, after_six = (
        model.partial_fit(scipy.sparse.csr_array((rows, 5000)), y[:rows]).coef_.copy()
        for rows in (8, 40)
    )
    alive = np.abs(after_six) > 1e-9
    assert alive.sum() > 100
    start, after_one, after_six = start[alive], after_one[alive], after_six[alive]
    assert (np.abs(after_one) < np.abs(start)).all()
    # With no gradient, each step takes off the same share under L2 and the same amount under L1.
    expected = (
        start * (after_one / start) ** 6 if penalty == "l2" else start + 6 * (after_one - start)
    )
    assert_allclose(after_six, expected, rtol=1e-8, atol=1e-15)


def exact_least_squares(X, y):
    """The normal equations in rational numbers. The intercept comes last."""
    rows = np.vectorize(Fraction)(np.column_stack([X, np.ones(len(y)), y]))
    system = rows[:, :-1].T @ rows
    for index in range(len(system)):
        pivot = system[index] / system[index, index]
        system -= np.outer(system[:, index], pivot)
        system[index] = pivot
    return system[:, -1].astype(float)


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs extended precision")
@pytest.mark.parametrize("closed_form", [True, False])
def test_refinement_wins_back_the_digits_that_nearly_dependent_columns_cost(closed_form):
    X, y = sample(40, 4)
    X[:, 1:] = X[:, :1] + 1e-7 * X[:, 1:]
    # A large residual squares the condition number, which leaves QR alone about three digits.
    basis = np.linalg.qr(np.column_stack([X, np.ones(len(X))]))[0]
    y = X.sum(axis=1) + y - basis @ (basis.T @ y)
    if closed_form:
        coef, _ = tw.ridge_closed_form(X, y, 0.0)
    else:
        coef = tw.LinearRegression().fit(X, y).coef_
    assert_allclose(coef, exact_least_squares(X, y)[:-1], rtol=3e-5)


@pytest.mark.parametrize("seed", range(4))
def test_early_stopping_holds_out_the_same_share_of_each_class(seed):
    # Each row has a column of its own, whose weights move only if the row is trained on.
    y = np.repeat([0, 1, 2], [150, 40, 10])
    model = tw.LogisticRegression(
        fit_intercept=False, early_stopping=True, validation_fraction=0.2, random_state=seed
    )
    held_out = ~model.fit(np.eye(len(y)), y).coef_.any(axis=0)
    assert np.bincount(y[held_out]).tolist() == [30, 8, 2]
