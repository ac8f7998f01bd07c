"""Seeded random shapes, layouts and settings on every target, and arrays at a page's edge."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import thalweg as tw

from .reference import Problem, Rule, gap
from .support import CLASSIFICATION_LOSSES, RULES, TEXTBOOK, sample, weights_of


def shifted(array, offset):
    """A copy whose first byte lies `offset` past an aligned address."""
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + offset, np.uint8), offset)
    copy[...] = array
    return copy


LAYOUTS = [
    np.asarray,
    np.asfortranarray,
    scipy.sparse.csr_array,
    lambda X: np.repeat(X, 2, 0)[::2],
    lambda X: np.repeat(X, 2, 1)[:, ::2],
    lambda X: X[::-1].copy()[::-1],
    lambda X: X.astype(X.dtype.newbyteorder()),
    lambda X: shifted(X, 1),
    lambda X: shifted(X, X.itemsize),
]


@st.composite
def problems(draw):
    classes = draw(st.sampled_from([0, 2, 3, 5, 19]))
    rows, columns, seed = (
        draw(st.integers(max(classes, 1), 150)),
        draw(st.integers(1, 140)),
        draw(st.integers(0, 99)),
    )
    X, y = sample(rows, columns, classes, seed)
    weights = np.random.default_rng(seed).uniform(0.1, 3, rows) if draw(st.booleans()) else None
    return (
        X.astype(draw(st.sampled_from([np.float32, np.float64]))),
        y,
        weights,
        classes,
        draw(st.sampled_from(LAYOUTS)),
    )


@settings(max_examples=150)
@given(
    problems(),
    st.sampled_from(list(RULES)),
    st.sampled_from(CLASSIFICATION_LOSSES[1:]),
    st.integers(1, 160),
    st.booleans(),
)
def test_an_epoch_follows_the_reference(target, problem, rule, loss, batch, intercept):
    X, y, weights, classes, layout = problem
    name, options = RULES[rule]
    # A larger eps keeps a gradient near zero from turning rounding into a full step.
    options = options if name == "SGD" else options | {"eps": 1e-2}
    solver = getattr(tw.optim, name)(1e-3, **options)
    shared = {
        "alpha": 0.1,
        "solver": solver,
        "batch_size": batch,
        "max_iter": 1,
        "fit_intercept": intercept,
        **TEXTBOOK,
    }
    model = tw.SGDClassifier(loss, **shared) if classes else tw.SGDRegressor(**shared)
    expected = Problem(model, X, y, weights).descend(Rule(name, 1e-3, **options), batch, 1)
    if loss == "log_loss" and classes > 2:
        expected -= expected.mean(axis=0)
    model.fit(layout(X), y, weights)
    assert_allclose(
        weights_of(model), expected, rtol=0, atol=1e-5 if X.dtype == np.float32 else 1e-11
    )


@settings(max_examples=50)
@given(problems(), st.booleans(), st.sampled_from(["auto", "newton"]))
def test_a_fit_reaches_the_optimum_and_predicts_by_its_weights(target, problem, intercept, solver):
    X, y, weights, classes, layout = problem
    model = (tw.LogisticRegression if classes else tw.Ridge)(
        fit_intercept=intercept, solver=solver if classes < 9 else "auto"
    )
    model.fit(layout(X), y, weights)
    assert len(y) == 1 or gap(model, X, y, weights) < 1e-6
    scores = getattr(model, "decision_function", model.predict)(layout(X))
    assert_allclose(scores.ravel(), (X @ model.coef_.T + model.intercept_).ravel(), atol=2e-5)


@given(
    st.sampled_from(list(RULES)),
    st.integers(0, 1200),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 15),
    st.sampled_from(LAYOUTS[3:]),
)
def test_a_step_follows_the_reference_at_any_alignment(target, rule, size, dtype, offset, layout):
    name, options = RULES[rule]
    start, gradient = np.random.default_rng(size).standard_normal((2, size, 1)).astype(dtype)
    weights = shifted(start, offset * start.itemsize)
    getattr(tw.optim, name)(0.01, **options).step(weights, layout(gradient))
    assert_allclose(
        weights, Rule(name, 0.01, **options).step(start, gradient.astype(float)), atol=1e-6
    )


def fenced(array, order="C"):
    """A copy that ends where an unreadable page begins."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, size + mmap.PAGESIZE)
    fence = ctypes.addressof(ctypes.c_char.from_buffer(memory, size))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), mmap.PAGESIZE, 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, size - array.nbytes, order=order)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns"), [(32, 1), (33, 3), (47, 17), (64, 67)])
@pytest.mark.parametrize("classes", [0, 2, 5])
def test_nothing_is_read_past_the_end_of_an_array(target, dtype, rows, columns, classes):
    X, y = sample(rows, columns, classes)
    X, weights = X.astype(dtype), np.linspace(1, 2, rows)
    sparse = scipy.sparse.csr_array(X)
    sparse.data, sparse.indices, sparse.indptr = map(
        fenced, (sparse.data, sparse.indices, sparse.indptr)
    )
    for options in (
        {},
        {"solver": "adam", "tol": None, "max_iter": 2, "batch_size": 5, "shuffle": False},
    ):
        for held in (fenced(X), fenced(X, "F"), sparse):
            model = (tw.LogisticRegression if classes else tw.Ridge)(**options)
            expected = model.fit(held.copy(), y, weights).predict(held.copy())
            model.fit(held, fenced(y), fenced(weights))
            model.coef_ = fenced(model.coef_)
            assert_allclose(model.predict(held), expected, atol=1e-4)
    flat = fenced(X.ravel())
    tw.optim.SGD(1.0, 0.5).step(flat, fenced(X.ravel()))
    assert not tw.losses.value("squared_error", flat, fenced(flat)).any()
    assert not flat.any()
