"""Integers, booleans and float16 are read in place, as the numbers that they hold."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import thalweg as tw
from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from .reference import gap
from .support import feed, sample, weights_of

TYPES = ["?", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
LAYOUTS = {
    "C": lambda X: X,
    "F": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


def whole_range(dtype, shape):
    """Random bits. As booleans they are mostly bytes other than zero and one."""
    size = np.prod(shape) * np.dtype(dtype).itemsize
    raw = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    X = (raw * (raw % 2) if dtype == "?" else raw).view(dtype).reshape(shape)
    return np.where(np.isfinite(X), X, 0).astype(dtype) if dtype == "f2" else X


def stored(X, dtype):
    kind = np.dtype(dtype).kind
    return (X > 0 if kind == "b" else X if kind == "f" else 10 * X + 60 * (kind == "u")).astype(
        dtype
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_value_is_widened_exactly(target, dtype, layout):
    for columns in (1, 7, 37, 70):
        X = LAYOUTS[layout](whole_range(dtype, (45, columns)))
        model = tw.Ridge()
        model.coef_, model.intercept_ = np.eye(columns), np.zeros(columns)
        assert_array_equal(model.predict(X), X.astype(np.float64))
        assert_array_equal(LocalRows(X, None, None, 2).in_row_order().X, X)


def test_every_finite_float16_is_widened_exactly(target):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = values[np.isfinite(values)].reshape(-1, 16)
    model = tw.Ridge()
    model.coef_, model.intercept_ = np.eye(16), np.zeros(16)
    for held in (X, np.repeat(X, 2, axis=1)[:, ::2]):
        assert_array_equal(model.predict(held), X.astype(np.float64))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", TYPES[:6])
def test_sums_in_float32_are_those_of_a_float32_copy(target, dtype, layout):
    X = LAYOUTS[layout](whole_range(dtype, (150, 37)))
    y, ones = np.arange(150, dtype=np.uint8) % 5, np.ones(5)
    loss = RowLoss("softmax", ones, X.astype(float).mean(axis=0), ones, ones, True, True)
    model = np.random.default_rng(1).normal(size=(5, 38)) / np.abs(X.astype(float)).max()
    found, expected = (
        LocalRows(held, y, None, 1).sums(loss, model, True, Curvature.SHARED)
        for held in (X, X.astype(np.float32))
    )
    for pair in zip(found, expected, strict=True):
        assert_array_equal(*pair)


@pytest.mark.parametrize("dtype", ["?", "f2", "u1", "i8"])
@pytest.mark.parametrize(
    "model",
    [tw.Lasso(0.01), tw.LinearSVC(loss="hinge"), tw.QuantileRegressor(alpha=0.01), tw.Ridge()],
)
@pytest.mark.parametrize("shape", [(300, 9), (40, 300)])
def test_each_solver_gives_the_result_of_a_float64_copy(model, dtype, shape):
    X, y = sample(*shape, classes=2 * isinstance(model, tw.LinearSVC))
    X = stored(X, dtype)
    expected = clone(model).fit(X.astype(np.float64), y)
    assert_allclose(weights_of(model.fit(X, y)), weights_of(expected), atol=1e-6)


@pytest.mark.parametrize("dtype", ["?", "f2", "i1", "u2"])
def test_a_large_fit_reaches_the_optimum_of_the_stored_values(dtype):
    X, y = sample(14_000, 20, classes=3)
    X = stored(X, dtype)
    model = tw.LogisticRegression().fit(X, y)
    assert gap(model, X.astype(np.float64), y) <= model.gap_ <= 1e-6
    streams = [tw.SGDClassifier("log_loss", random_state=0) for _ in range(2)]
    feed(streams[0], X, y, 14_000), feed(streams[1], X.astype(np.float32), y, 14_000)
    assert_allclose(*map(weights_of, streams), atol=1e-4)


@pytest.mark.parametrize("dtype", ["?", "f2", "u1", "i4"])
@pytest.mark.parametrize("form", ["map", "frame"])
def test_nothing_the_size_of_x_is_allocated(dtype, form, tmp_path):
    X, y = sample(100_000, 64, classes=2)
    np.save(tmp_path / "X.npy", stored(X, dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    held = X if form == "map" else pd.DataFrame(X, copy=False)
    model = tw.LogisticRegression().fit(held[:99], y[:99])
    tracemalloc.start()
    model.fit(held, y).partial_fit(held, y).predict(held)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * X.nbytes + 24 * len(X)


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_float16_that_is_not_finite_is_located(target, value, name):
    X, y = sample(100, 19)
    X = X.astype(np.float16)
    model = tw.Ridge().fit(X, y)
    X[61, 18] = value
    for call in (lambda: model.fit(X, y), lambda: model.predict(X)):
        with pytest.raises(ValueError, match=f"{name}, at row 61, column 18"):
            call()


@pytest.mark.parametrize("rows", [2000, 100_000])
@pytest.mark.parametrize("model", [tw.Ridge(), tw.Lasso(0.01), tw.LogisticRegression()])
def test_the_last_bit_of_a_float16_counts(model, rows):
    X, y = sample(rows, 3)
    X[:, 0] = 2022 + np.arange(rows) % 3
    y += 2.5 * (X[:, 0] - 2023)
    X, y = X.astype(np.float16), y > 1 if isinstance(model, tw.LogisticRegression) else y
    expected = clone(model).fit(X.astype(np.float64), y)
    assert expected.coef_.flat[0] > 1
    assert_allclose(model.fit(X, y).coef_, expected.coef_, rtol=1e-2)
