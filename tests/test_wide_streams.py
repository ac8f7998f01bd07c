"""Streams of wide sparse chunks, and predictions between the chunks."""

import pickle
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone

import thalweg as tw

from .support import classifies, feed, sample, sample_for, weights_of

WIDE = {"columns": 6000, "density": 0.002}
MODELS = [
    (tw.LogisticRegression(C=0.1, random_state=0), 2),
    (tw.LogisticRegression(random_state=0), 4),
    (tw.SGDClassifier("log_loss", penalty="elasticnet", alpha=1e-3, random_state=0), 3),
    (tw.SGDClassifier("modified_huber", random_state=0), 3),
    (tw.SGDRegressor(penalty="l1", random_state=0), 0),
    (tw.SGDRegressor("huber", random_state=0), 0),
    (tw.SGDRegressor("poisson", random_state=0), 0),
]


def data_for(model, classes, rows, **shape):
    return sample_for(model, rows, **shape, **({"classes": classes} if classes else {}))


def answers(model, X):
    methods = ("predict", "decision_function", "predict_proba", "predict_log_proba")
    return [getattr(model, name)(X) for name in methods if hasattr(model, name)]


def adagrad(X, y, outputs, l2, l1, batch):
    """The log loss on columns of range one, with a proximal step on every weight each time."""
    X = np.column_stack([X, np.ones(len(X))])
    weights, sums = np.zeros((X.shape[1], outputs)), np.full((X.shape[1], outputs), 1e-6)
    for start in range(0, len(X), batch):
        rows, labels = X[start : start + batch], y[start : start + batch, None]
        scores = rows @ weights
        if outputs == 1:
            slopes = expit(scores) - labels
        else:
            slopes = softmax(scores, axis=1) - (labels == np.arange(outputs))
        gradient = rows.T @ slopes / batch
        sums += gradient**2
        weights -= 0.3 * gradient / np.sqrt(sums)
        rates = 0.3 / np.sqrt(sums[:-1])
        size = np.maximum(np.abs(weights[:-1]) - l1 * rates, 0) / (1 + l2 * rates)
        weights[:-1] = np.copysign(size, weights[:-1])
    return weights.T


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("batch", "size"), [(1, 1), (8, 40), (40, 120)])
@pytest.mark.parametrize(("values", "positions"), [(np.float64, np.int32), (np.float32, np.int64)])
def test_steps_equal_dense_adagrad(classes, batch, size, values, positions):
    X, y = sample(240, 100, classes, density=0.04)
    X.data = np.sign(X.data)
    expected = adagrad(X.toarray(), y, 1 if classes == 2 else classes, 0.015, 0.005, batch)
    model = tw.SGDClassifier(
        "log_loss", penalty="elasticnet", alpha=0.02, l1_ratio=0.25, batch_size=batch, shuffle=False
    )
    for start in range(0, len(y), size):
        chunk = X[start : start + size].astype(values)
        chunk.resize(size, 5000)
        chunk.indices, chunk.indptr = (
            chunk.indices.astype(positions),
            chunk.indptr.astype(positions),
        )
        model.partial_fit(chunk, y[start : start + size], classes=range(classes))
    assert expected[:, :-1].any()
    assert_allclose(model.coef_[:, :100], expected[:, :-1], atol=1e-10)
    shift = expected[:, -1].mean() if classes > 2 else 0
    assert_allclose(model.intercept_, expected[:, -1] - shift, atol=1e-10)


@pytest.mark.parametrize(("model", "classes"), MODELS)
def test_predictions_equal_those_of_coef_and_change_nothing(model, classes):
    X, y = data_for(model, classes, 300, **WIDE)
    models = quiet, asked, read = [feed(clone(model), X[:260], y[:260]) for _ in range(3)]
    for row in range(260, 300):
        rows = X[row - 2 * (row % 2) : row + 1] if row % 10 else scipy.sparse.csr_array((2, 6000))
        weights_of(read)
        for ours, expected in zip(answers(asked, rows), answers(read, rows), strict=True):
            assert ours.shape == expected.shape
            assert_allclose(ours, expected, rtol=1e-12, atol=1e-14)
        for each in models:
            each.partial_fit(X[[row]], y[[row]])
    for each in (asked, read):
        assert_array_equal(weights_of(each), weights_of(quiet))


@pytest.mark.parametrize("kind", [tw.SGDRegressor, tw.LinearRegression])
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_predictions_have_the_shape_of_the_targets(kind, shape):
    X, y = sample(100, **WIDE)
    y = np.multiply.outer(y, 10.0 ** np.arange(np.prod(shape)).reshape(shape))
    model = feed(kind(solver="minibatch"), X, y)
    predictions = model.predict(X[:4])
    assert_allclose(predictions, X[:4] @ model.coef_.T + model.intercept_, strict=True)


@pytest.mark.parametrize(("model", "classes"), MODELS)
def test_an_online_step_allocates_nothing_for_each_column(model, classes):
    X, y = data_for(model, classes, 60, columns=50, density=0.03)
    X.resize(60, 2**17)
    # The targets' units change on the way.
    y = y if classifies(model) else y * 1.2 ** np.arange(60)
    model = clone(model)
    model.partial_fit(X[:1], y[:1], *[np.unique(y)] * classifies(model))
    tracemalloc.start()
    for row in range(1, 60):
        answers(model, X[[row]])
        model.partial_fit(X[[row]], y[[row]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.shape[1]


@pytest.mark.parametrize("change", ["edit", "coef_", "intercept_"])
def test_weights_set_between_online_steps_are_used(change):
    X, y = sample(200, **WIDE)
    model, row = feed(tw.SGDRegressor(random_state=0), X, y), X[[0]]
    model.predict(row)
    if change == "edit":
        model.coef_[row.indices] = 30 * row.data
    else:
        setattr(model, change, 30 * row.toarray()[0] if change == "coef_" else np.array([300.0]))
    predicted = model.predict(row)
    assert predicted > 100
    assert_allclose(predicted, row @ model.coef_ + model.intercept_)
    assert_allclose(model.partial_fit(X[[1]], y[[1]]).predict(row), predicted, rtol=0.02)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, bool])
def test_a_dense_chunk_of_a_narrow_type(dtype):
    X, y = sample(100, **WIDE)
    X.data[:] = 1
    dense, sparse = (feed(tw.SGDRegressor(random_state=0), X, y) for _ in range(2))
    dense.partial_fit(X.toarray().astype(dtype), y)
    assert_allclose(dense.predict(X.toarray().astype(dtype)), sparse.partial_fit(X, y).predict(X))


def test_a_fitted_weight_stays_until_its_column_appears():
    model = tw.SGDRegressor()
    model.coef_, model.intercept_ = np.ones(5000), np.zeros(1)
    row = scipy.sparse.csr_array(([0.0, 1.0], [3, 7], [0, 2]), (1, 5000))
    assert_array_equal(np.delete(model.partial_fit(row, [2.0]).coef_, 7), 1)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("data", np.nan, "NaN, at row 0"),
        ("data", np.inf, "infinity, at row 0"),
        ("indices", -1, "corrupt"),
        ("indices", 6000, "corrupt"),
        ("indptr", 10**6, "corrupt"),
    ],
)
def test_bad_rows_are_refused_in_mid_stream(part, value, message):
    X, y = sample(400, **WIDE)
    model, twin = (feed(tw.SGDRegressor(random_state=0), X, y) for _ in range(2))
    bad = X[:3]
    getattr(bad, part)[1] = value
    for call in (model.predict, lambda rows: model.partial_fit(rows, y[:3])):
        with pytest.raises(ValueError, match=message):
            call(bad)
    with pytest.raises(ValueError, match="features"):
        model.predict(X[:1, 1:])
    with pytest.raises(ValueError, match=r"beyond 1e\+100"):
        model.partial_fit(X[:3] * 1e120, y[:3])
    with pytest.raises(ValueError, match="y contains NaN, at row 1"):
        model.partial_fit(X[:2], [1, np.nan])
    assert pickle.dumps(model) == pickle.dumps(twin)
    assert_array_equal(*(weights_of(feed(each, X, y)) for each in (model, twin)))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_a_stream_stored_without_tallies_goes_on(loss):
    X, y = sample(4000, 20, density=0.3)
    X.resize(4000, 5000)
    y = 1000 * y + 1e5
    model = feed(tw.SGDRegressor(loss, random_state=0), X, y)
    stored = model.__getstate__()["_stream"]
    records = stored["records"][:, 3:]
    records[-1, 2] -= stored["target_shift"][0]
    records[:, 2] /= stored["target_size"][0]
    keys = ("kind", "rows", "weight", "seed", "chunks", "targets", "target_shift", "target_size")
    old = {key: stored[key] for key in (*keys, "owed")} | {"records": records}
    opened = pickle.loads(pickle.dumps(model))
    opened._stream = type(model._stream).from_dict(old)
    opened = pickle.loads(pickle.dumps(opened))
    ours, expected = (each.partial_fit(X[:50], y[:50]).predict(X) for each in (opened, model))
    assert_allclose(ours, expected, atol=0.05 * y.std())


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_an_interrupted_chunk_leaves_the_stream_as_it_was():
    X, y = sample(2000, 5000, 20, density=0.02)
    model = feed(tw.LogisticRegression(batch_size=1, random_state=0), X[:100], y[:100])
    X, y, before = scipy.sparse.vstack([X] * 25), np.tile(y, 25), pickle.dumps(model)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert pickle.dumps(model) == before


def test_threads_that_share_a_stream_do_not_crash():
    X, y = sample(4000, classes=2, **WIDE)
    model = feed(tw.SGDClassifier(), X[:100], y[:100])

    def learn(size):
        for start in range(0, len(y), size):
            model.partial_fit(X[start : start + size], y[start : start + size]).predict(X[:3])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(learn, [50, 200, 1000]))
    assert model.score(X, y) > 0.6
