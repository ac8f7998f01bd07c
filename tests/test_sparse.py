import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone

import thalweg as tw

from .reference import gap
from .support import ESTIMATORS, RULES, TEXTBOOK, sample, sample_for, weights_of


def untidy(X):
    """The same matrix with unsorted and repeated entries, and 64-bit indices."""
    rng = np.random.default_rng(0)
    rows = np.tile(np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), 2)
    order = np.lexsort((rng.random(len(rows)), rows))
    result = scipy.sparse.csr_array(
        (
            np.append(X.data * 0.25, X.data * 0.75)[order],
            np.tile(X.indices, 2)[order],
            2 * X.indptr,
        ),
        X.shape,
    )
    result.indices, result.indptr = result.indices.astype(np.int64), result.indptr.astype(np.int64)
    return result


SOLVERS = {
    key: getattr(tw.optim, name)(0.01, **settings) for key, (name, settings) in RULES.items()
}


@pytest.mark.parametrize(
    "solver", [*SOLVERS.values(), "adagrad", "sgd"], ids=[*SOLVERS, "named adagrad", "named sgd"]
)
@pytest.mark.parametrize("penalty", [None, "l2", "elasticnet"])
@pytest.mark.parametrize(("batch", "classes"), [(1, 2), (3, 11), (50, 3)])
def test_unscaled_sparse_and_dense_take_the_same_steps(solver, penalty, batch, classes):
    X, y = sample(120, 400, classes, density=0.006)
    assert (np.diff(X.indptr) == 0).any()
    settings = TEXTBOOK | {"schedule": "invscaling", "shuffle": True}
    model = tw.SGDClassifier(
        "log_loss",
        penalty=penalty,
        alpha=0.003,
        solver=solver,
        batch_size=batch,
        max_iter=3,
        random_state=0,
        **settings,
    )
    expected = weights_of(clone(model).fit(X.toarray(), y))
    # A named solver's step comes from statistics that count a repeated entry twice.
    for form in (X,) if isinstance(solver, str) else (X, untidy(X)):
        assert_allclose(weights_of(model.fit(form, y)), expected, atol=1e-9)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    "form",
    [
        untidy,
        scipy.sparse.csc_matrix,
        scipy.sparse.coo_array,
        scipy.sparse.lil_array,
        lambda X: X.astype(np.float32),
    ],
)
def test_the_defaults_reach_the_dense_optimum(target, kind, form):
    model = kind(random_state=0)
    X, y = sample_for(model, 1500, 30, density=0.15)
    X.data += 1
    held = form(X)
    model.fit(held, y)
    assert gap(model, X.toarray(), y) < (1e-6 if model.solver == "auto" else 0.01)
    scores = getattr(model, "decision_function", model.predict)
    assert_allclose(scores(held), scores(X.toarray()), atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_wide_data_is_never_made_dense(classes, intercept):
    X, y = sample(3000, 60_000, classes, density=3e-4)
    X.data = np.abs(X.data)
    model = (tw.LogisticRegression if classes else tw.Ridge)(fit_intercept=intercept)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert gap(model, X, y) < 1e-6
    scores = getattr(model, "decision_function", model.predict)
    for rows in (X[:2], X, scipy.sparse.vstack([X, X])):
        assert_allclose(
            scores(rows), (rows @ model.coef_.T + model.intercept_).squeeze(), atol=1e-12
        )


@pytest.mark.parametrize(
    ("solver", "lazy"), [("adagrad", False), ("sgd", False), ("adam", True), ("momentum", True)]
)
def test_small_batches_on_wide_data_reach_the_optimum(solver, lazy):
    X, y = sample(2000, 1500, 2, density=0.004)
    X = scipy.sparse.hstack([X, np.random.default_rng(0).normal(1e6, 1, (2000, 1))], "csr")
    model = tw.LogisticRegression(solver=solver, lazy=lazy, batch_size=4, random_state=0).fit(X, y)
    assert gap(model, X.toarray(), y) < 0.01


def test_lazy_leaves_untouched_weights_alone():
    X, y = scipy.sparse.eye_array(4, format="csr"), np.ones(4)
    model = tw.LinearRegression(
        solver=tw.optim.SGD(0.1, 0.9), batch_size=1, max_iter=1, fit_intercept=False, **TEXTBOOK
    )
    assert_allclose(model.fit(X, y).coef_, [0.3439, 0.271, 0.19, 0.1])
    assert_allclose(model.set_params(lazy=True).fit(X, y).coef_, 0.1)


def test_a_matrix_with_no_entries():
    y = np.arange(10) < 2
    assert_allclose(
        tw.LogisticRegression().fit(scipy.sparse.csr_array((10, 3)), y).intercept_, np.log(0.25)
    )


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "position", "value"),
    [
        ("indices", 5, 10**6),
        ("indices", 0, -1),
        ("indptr", 3, 10**6),
        ("indptr", -1, 10**6),
        ("indptr", 0, -5),
    ],
)
def test_corrupt_indices_are_refused(form, part, position, value):
    X, y = sample(50, 20, density=0.3)
    model = tw.Ridge().fit(X, y)
    X = X.asformat(form)
    getattr(X, part)[position] = value
    for call in (model.fit, model.partial_fit, tw.ridge_closed_form, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match=r"corrupt|indices|index|indptr"):
            call(X, y)
