import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import thalweg as tw

from .reference import gap
from .support import sample, sample_for, weights_of

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.mark.parametrize(
    "model",
    [
        tw.Ridge(),
        tw.LinearRegression(fit_intercept=False),
        tw.LogisticRegression(class_weight="balanced"),
        tw.LogisticRegression(l1_ratio=1, solver="newton"),
        tw.SGDRegressor("poisson", solver="auto"),
    ],
)
def test_arrays_give_the_single_machine_model(model):
    X, y = sample_for(model, 2000, 6)
    X = X * [1, 1e4, 1, 1, 1, 0] + [0, 0, 1e3, 0, 0, 7]
    weights = np.arange(2000) % 3.0 * (np.arange(2000) > 150)
    blocks = da.from_array(X, ((0, *[100] * 20), (4, 2)))
    local, model = (
        clone(model).fit(X, y, weights),
        clone(model).fit(blocks, da.from_array(y, 333), weights),
    )
    assert_allclose(model.predict(X), local.predict(X), rtol=1e-3, atol=1e-3)
    assert_allclose(weights_of(model)[:, :-1], weights_of(local)[:, :-1], atol=1e-3)
    predicted = model.predict(blocks)
    assert isinstance(predicted, da.Array)
    assert_array_equal(predicted.compute(), model.predict(X))


def test_dataframes_with_text_labels_sorted_by_class():
    X, y = sample(900, 3, 3)
    frame = (
        pd.DataFrame(X, columns=list("abc"))
        .assign(label=np.array(["x", "y", "z"])[y])
        .sort_values("label", ignore_index=True)
    )
    parts = dd.from_pandas(frame, npartitions=5)
    parts, frame = parts[parts.a < 2], frame[frame.a < 2]
    features = list("abc")
    model = tw.LogisticRegression().fit(parts[features], parts.label)
    assert_array_equal(model.feature_names_in_, features)
    assert gap(model, frame[features].to_numpy(), frame.label.to_numpy()) < 1e-6
    assert_allclose(
        model.predict_proba(parts[features]).compute(), model.predict_proba(frame[features])
    )
    assert_allclose(clone(model).fit(parts[features], frame.label.to_numpy()).coef_, model.coef_)
    assert model.score(parts[features], parts.label) == model.score(frame[features], frame.label)
    ridge = tw.Ridge().fit(parts[["a", "b"]], parts.c)
    assert ridge.coef_.shape == (2,)
    assert_allclose(
        ridge.score(parts[["a", "b"]], parts.c), ridge.score(frame[["a", "b"]], frame.c)
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(parts[list("cba")])


def test_dependent_columns_and_sparse_blocks():
    X, y = sample(600, 8, density=0.3)
    X = scipy.sparse.hstack([X, X[:, :1]], "csr")
    blocks = da.from_array(X.toarray(), (100, -1)).map_blocks(scipy.sparse.csr_matrix)
    assert tw.cross_check(tw.LinearRegression().fit(blocks, y), X, y).coef_error < 1e-9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tw.Ridge(solver="adam"), "solver='adam'"),
        (tw.SGDRegressor(), "solver='minibatch'"),
        (tw.SGDRegressor("quantile", solver="auto"), "quantile"),
        (tw.Ridge(early_stopping=True), "X_val"),
        (tw.Ridge(), "X contains NaN"),
    ],
)
def test_what_cannot_run_is_refused_by_name(model, message):
    X, y = sample()
    X[150, 0] = np.nan
    with pytest.raises(ValueError, match=message):
        model.fit(da.from_array(X, (50, -1)), y)


def test_a_cluster_that_loses_a_worker_gives_the_same_answer():
    X, y = sample(4000, 10, 2)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        blocks = da.from_array(X, (500, -1)).map_blocks(np.copy).persist()
        distributed.wait(blocks)
        whole = tw.LogisticRegression(tol=1e-12).fit(blocks, y)
        victim = max(client.has_what().items(), key=lambda item: len(item[1]))[0]

        def kill(report):
            if report.epoch == 1:
                client.run(os._exit, 1, workers=[victim], on_error="ignore")

        survivor = tw.LogisticRegression(tol=1e-12, callback=kill).fit(blocks, y)
        assert survivor.n_iter_ > 1
        assert victim not in client.has_what()
    assert_array_equal(weights_of(survivor), weights_of(whole))
    assert gap(whole, X, y) < 1e-6
