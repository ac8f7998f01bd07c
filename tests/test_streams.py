"""`partial_fit`, and files that are mapped into memory."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import thalweg as tw
from thalweg._solvers.stochastic import descent

from .reference import Problem, gap
from .support import ESTIMATORS, NAMED, RULES, TEXTBOOK, feed, sample, sample_for, weights_of

WIDE = {"columns": 6000, "density": 0.002}
STREAMS = [
    *((kind(random_state=0), {}) for kind in ESTIMATORS),
    (tw.SGDRegressor("huber", solver="nadam", schedule="plateau", random_state=0), {}),
    (
        tw.LogisticRegression(solver=tw.optim.Adam(0.01), l1_ratio=0.5, random_state=0),
        {"classes": 3},
    ),
    (tw.SGDClassifier(solver="momentum", random_state=0), {"columns": 40, "density": 0.1}),
    (tw.LogisticRegression(random_state=0), WIDE),
    (tw.SGDRegressor(penalty="l1", random_state=0), WIDE),
]


@pytest.mark.parametrize("rule", RULES)
def test_chunks_continue_one_textbook_epoch(rule):
    name, settings = RULES[rule]
    X, y = sample(200)
    solver = getattr(tw.optim, name)(tw.schedules.InverseScaling(0.05), **settings)
    model = tw.SGDRegressor(solver=solver, batch_size=10, max_iter=1, **TEXTBOOK)
    assert_allclose(
        weights_of(feed(clone(model), X, y, 40)), weights_of(model.fit(X, y)), atol=1e-14
    )


@pytest.mark.parametrize("kind", [tw.Ridge, tw.LinearRegression])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 64])
def test_least_squares_streams_equal_one_fit(kind, dtype, size):
    X, y = sample(1500, 6)
    X[:, 0] = 1.7e9 + 1000 * np.arange(1500)
    X[700:, 1] *= 1e6
    X[:900, 2] = 0
    y[1000:] *= 1e4
    X, weights = X.astype(dtype), np.arange(1500) % 4
    expected = kind().fit(X, y, weights)
    assert_allclose(weights_of(feed(kind(), X, y, size, weights)), weights_of(expected), rtol=1e-7)


@pytest.mark.parametrize("dependent", [False, True])
def test_least_squares_goes_on_exactly_after_fit(dependent):
    X, y = sample(600)
    X[:, 0] = X[:, 1] if dependent else X[:, 0]
    model = feed(tw.LinearRegression().fit(X[:300], y[:300]), X[300:], y[300:])
    assert tw.cross_check(model, X, y).coef_error < 1e-10


def test_an_exact_stream_that_cannot_go_on_says_so():
    X, y = sample(400, 300)
    with pytest.raises(ValueError, match="summary of all earlier rows"):
        tw.Ridge().fit(X, y).partial_fit(X, y)
    with pytest.raises(ValueError, match="up to 4,096 columns"):
        tw.Ridge().partial_fit(*sample(20, **WIDE))


@pytest.mark.parametrize("solver", ["minibatch", "gd", *NAMED])
@pytest.mark.parametrize("kind", [tw.SGDRegressor, tw.LogisticRegression])
def test_one_pass_over_raw_columns_gets_close(solver, kind):
    X, y = sample_for(kind(), 30_000)
    X = X * [1e-1, 1, 1e3, 1e6, 1] + [0, 50, 0, 0, 1e9]
    assert gap(feed(kind(solver=solver, random_state=0), X, y, 256), X, y) < 0.03


@pytest.mark.parametrize("solver", ["minibatch", "sgd", "adam"])
@pytest.mark.parametrize("signal", [True, False])
@pytest.mark.parametrize("size", [1, 100])
def test_a_later_chunk_with_a_very_different_range(solver, signal, size):
    X, y = sample(12_000 if size > 1 else 6000)
    extra = np.random.default_rng(1).standard_normal(len(y)) * np.where(
        np.arange(len(y)) < 1000, 1e-2, 1e3
    )
    X, y = np.column_stack([X, extra]), y + signal * 2 * extra
    model = feed(tw.SGDRegressor(solver=solver, random_state=0), X, y, size)
    assert model.score(X, y) > tw.Ridge().fit(X, y).score(X, y) - 0.02


@pytest.mark.parametrize("kind", [tw.SGDRegressor, tw.LogisticRegression])
def test_a_wide_sparse_stream_learns_raw_columns(kind):
    X, y = sample_for(kind(), 20_000, 50, density=0.2)
    sizes = np.geomspace(1, 1e4, 50)
    X = scipy.sparse.hstack([X * sizes, scipy.sparse.csr_array((len(y), 10_000))], "csr")
    y = y * 1e5 if kind is tw.SGDRegressor else y
    model = (
        feed(kind(random_state=0), X[:3], y[:3], 1)
        if kind is tw.SGDRegressor
        else kind(random_state=0)
    )
    assert gap(feed(model, X, y, 256), X, y) < 0.05


def test_a_wide_stream_pays_the_penalty_of_columns_that_are_absent():
    X, y = sample(64, 5000, density=0.01)
    model = tw.SGDRegressor(alpha=0.02, penalty="l1", random_state=0)
    assert model.partial_fit(X, y).coef_.any()
    for _ in range(20):
        model.partial_fit(scipy.sparse.csr_array(X.shape), y)
    assert not model.coef_.any()


def test_chunks_that_lack_a_class():
    X, y = sample(6000, classes=3)
    order = np.concatenate([np.flatnonzero(y == 1)[:100], np.arange(len(y))])
    labels = np.array(["a", "b", "c"])[y]
    model = feed(tw.LogisticRegression(random_state=0), X[order], labels[order], 50)
    assert gap(model, X, labels) < 0.02
    with pytest.raises(ValueError, match="label 'd'"):
        model.partial_fit(X[:1], ["d"])
    with pytest.raises(ValueError, match="classes must be passed"):
        tw.LogisticRegression().partial_fit(X, y)


@pytest.mark.parametrize(("model", "shape"), STREAMS)
@pytest.mark.parametrize("save", [lambda model: pickle.loads(pickle.dumps(model)), copy.copy])
def test_a_saved_stream_continues_to_the_same_bits(model, shape, save):
    X, y = sample_for(model, 3000, **shape)
    expected = weights_of(feed(clone(model), X, y))
    for stop in (50, 1550, 1600):
        first = feed(clone(model), X[:stop], y[:stop])
        second = save(first)
        for resumed in (first, second):
            assert_array_equal(weights_of(feed(resumed, X[stop:], y[stop:])), expected)


@pytest.mark.parametrize(("model", "shape"), STREAMS)
def test_weightless_and_bad_chunks_change_nothing(model, shape):
    X, y = sample_for(model, 1000, **shape)
    expected, model = weights_of(feed(clone(model), X, y)), clone(model)
    feed(model, X, y, weights=np.zeros(1000))
    with pytest.raises(NotFittedError):
        model.predict(X)
    feed(model, X[:500], y[:500])
    feed(model, X * 1e9, y, weights=np.zeros(1000))
    for bad in ((X[:9] * np.nan, y[:9]), (X[:9], y[:9] * np.nan), (X[:9, 1:], y[:9])):
        with pytest.raises(ValueError, match=r"NaN|features"):
            model.partial_fit(*bad)
    assert_array_equal(weights_of(feed(model, X[500:], y[500:])), expected)


@pytest.mark.parametrize("shape", [{}, WIDE])
def test_a_stream_goes_on_from_fit_and_from_weights_set_by_hand(shape):
    X, y = sample(2000, classes=2, **shape)
    model = tw.LogisticRegression(random_state=0).fit(X, y)
    problem = Problem(model, X, y)
    fitted = problem.value(model.coef_, model.intercept_)
    assert problem.value(model.partial_fit(X[:50], y[:50]).coef_, model.intercept_) < 1.05 * fitted
    model.coef_ = -model.coef_
    assert model.partial_fit(X[:50], y[:50]).score(X, y) < 0.4


def test_set_params_takes_effect_mid_stream():
    X, y = sample(2000)
    model = feed(tw.SGDRegressor(random_state=0), X, y).set_params(alpha=1e3, solver="adam")
    assert np.abs(feed(model, X, y).coef_).max() < 0.01
    exact = feed(tw.Ridge(), X, y).set_params(alpha=500)
    assert tw.cross_check(feed(exact, X, y), np.vstack([X, X]), np.append(y, y)).coef_error < 1e-10


def test_a_diverging_stream_names_the_learning_rate():
    with pytest.raises(ValueError, match="lr=30"):
        feed(tw.SGDRegressor(solver=tw.optim.SGD(30.0)), *sample(500))


@pytest.mark.parametrize("seed", range(6))
def test_a_poisson_stream_on_heavy_tails_stays_sane(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 2.5, (10_000, 8))
    y = rng.poisson(2 + np.log1p(X[:, 0]))
    assert gap(feed(tw.SGDRegressor("poisson", random_state=0), X, y, 256), X, y) < 0.2


def test_a_stream_gets_over_one_wild_value():
    X, y = sample(30_000, 3, 2)
    clean = tw.LogisticRegression().fit(X, y)
    X[5] = 1e6 * np.sign(clean.coef_) * (2 * y[5] - 1)
    assert_allclose(
        feed(tw.LogisticRegression(random_state=0), X, y, 256).coef_, clean.coef_, atol=0.2
    )


def test_one_chunk_does_not_spoil_a_fit_on_correlated_columns():
    X, _ = sample(10_000, 8)
    X[:, 1:] = X[:, :1] + 0.1 * X[:, 1:]
    y = X.sum(axis=1) + np.random.default_rng(1).standard_normal(len(X))
    assert (
        gap(tw.SGDRegressor(random_state=2).fit(X, y).partial_fit(X[512:768], y[512:768]), X, y)
        < 0.02
    )


def test_a_saved_wide_stream_takes_a_dense_chunk_as_the_live_one_does():
    X, y = sample(400, classes=2, **WIDE)
    live = feed(tw.LogisticRegression(random_state=0), X[:300], y[:300])
    models = [live, copy.deepcopy(live)]
    assert_array_equal(*(model.partial_fit(X[300:].toarray(), y[300:]).coef_ for model in models))


def test_a_large_file_is_shuffled_in_windows_of_blocks(tmp_path, monkeypatch):
    X, y = sample(50_003, 16, 2)
    order = np.argsort(y, kind="stable")
    np.save(tmp_path / "X.npy", X[order])
    for name, value in {"_LARGE_FILE": 2**20, "_BLOCK_BYTES": 2**13, "_WINDOW_BLOCKS": 100}.items():
        monkeypatch.setattr(descent, name, value)
    windows, run = [], descent.Descent.run
    monkeypatch.setattr(
        descent.Descent,
        "run",
        lambda self, rows, *rest: windows.append(rows.index) or run(self, rows, *rest),
    )
    model = tw.LogisticRegression(solver="adam", max_iter=2, tol=None, random_state=0)
    model.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y[order])
    assert_array_equal(np.sort(np.concatenate(windows[-8:])), np.arange(len(y)))
    assert all(np.mean(np.diff(window) == 1) > 0.98 for window in windows[-8:])
    assert gap(model, X, y) < 0.01
