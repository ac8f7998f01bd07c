"""The core's part of the duality gap, against conjugates that SciPy finds numerically."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import rel_entr, softmax

from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from . import reference
from .support import CLASSIFICATION_LOSSES, sample

SMOOTH = [
    "squared_error",
    "huber",
    "poisson",
    "log_loss",
    "cross_entropy",
    "squared_hinge",
    "modified_huber",
]
EPSILON = 0.7


def row_loss(name, outputs=1, centre=None):
    ones = np.ones(outputs)
    return RowLoss(name, EPSILON * ones, centre, 0 * ones, ones, True, False, barrier=True)


def corrected(name, y, score, move):
    """The excess and the change of the slope, for one row whose score is its intercept."""
    held = np.array([y > 0], np.uint8) if name in CLASSIFICATION_LOSSES else np.array([y])
    rows = LocalRows(np.zeros((1, 1)), held, None, 1)
    model, step = np.array([[0, score]]), np.array([[0, move]])
    excess, product = rows.correction_sums(row_loss(name), model, None, step)
    return excess[0], product[0, 1]


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("score", [-0.5, 0.6, 0.9])
@pytest.mark.parametrize("move", [-0.1, 0.05])
def test_the_excess_is_that_of_the_fenchel_young_inequality(target, name, score, move):
    y = 1.0 if name in CLASSIFICATION_LOSSES else 0.5 if score > 0 else 0.0
    excess, change = corrected(name, y, score, move)
    value, slope = reference.loss(name, y, score, EPSILON)
    a = slope + change
    conjugate = -scipy.optimize.minimize_scalar(
        lambda s: reference.loss(name, y, s, EPSILON)[0] - a * s, (score - 1, score + 1), tol=1e-12
    ).fun
    assert change * move > 0
    assert_allclose(excess, value + conjugate - a * score, rtol=1e-7)


@pytest.mark.parametrize("name", SMOOTH[1:])
def test_a_slope_outside_the_domain_costs_infinity(target, name):
    y, move = (1.0, 50.0) if name in CLASSIFICATION_LOSSES else (0.5, -50.0)
    assert corrected(name, y, 0.3, move)[0] == np.inf


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("classes", [3, 7])
def test_softmax_with_weights_a_centre_and_an_older_hessian(target, form, classes):
    X, y = sample(333, 5, classes)
    rng = np.random.default_rng(1)
    weights, centre = rng.uniform(0, 2, 333), rng.standard_normal(5)
    model, drift, step = (
        rng.standard_normal((3, classes, 6)) * np.array([1, 0.02, 0.01])[:, None, None]
    )
    Z = np.column_stack([X - centre, np.ones(333)])
    now, then, moves = softmax(Z @ model.T, 1), softmax(Z @ (model + drift).T, 1), Z @ step.T
    change = then * (moves - (then * moves).sum(axis=1, keepdims=True))
    rows, loss = (
        LocalRows(form(X), y.astype(np.uint8), weights, 2),
        row_loss("softmax", classes, centre),
    )
    excess, product = rows.correction_sums(loss, model, model + drift, step)
    assert_allclose(excess.sum(), weights @ rel_entr(now + change, now).sum(axis=1))
    assert_allclose(product, (weights[:, None] * change).T @ Z, atol=1e-12)
    expected = np.diag(weights @ now) - now.T @ (weights[:, None] * now)
    assert_allclose(rows.intercept_sums(loss, model)[1], expected)


@pytest.mark.parametrize("name", SMOOTH)
def test_the_product_is_that_of_the_summed_hessian(name):
    X, y = sample(200, 4, 3 * (name in CLASSIFICATION_LOSSES))
    y = y.astype(np.uint8) if name in CLASSIFICATION_LOSSES else np.abs(np.outer(y, [1, 2, 0.5]))
    model, step = 0.3 * np.random.default_rng(0).standard_normal((2, 3, 5))
    rows, loss = LocalRows(X, y, None, 1), row_loss(name, 3)
    blocks = rows.sums(loss, model, False, Curvature.SEPARATE)[2]
    assert_allclose(
        rows.correction_sums(loss, model, None, step)[1], np.einsum("kij,kj->ki", blocks, step)
    )
    assert_allclose(rows.intercept_sums(loss, model)[1], np.diag(blocks[:, -1, -1]))
