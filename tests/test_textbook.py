"""The mini-batch loop, step for step against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import thalweg as tw
from thalweg import _core

from .reference import Problem, Rule
from .support import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    RULES,
    TEXTBOOK,
    sample,
    sample_for,
    weights_of,
)


@pytest.mark.parametrize("columns", [1, 7, 17, 100])
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_follows_the_reference(target, rule, columns):
    name, settings = RULES[rule]
    for kind in (tw.LinearRegression, tw.Ridge, tw.LogisticRegression):
        model = kind(
            solver=getattr(tw.optim, name)(0.003, **settings), batch_size=16, max_iter=3, **TEXTBOOK
        )
        X, y = sample_for(model, 101, columns)
        expected = Problem(model, X, y).descend(Rule(name, 0.003, **settings), 16, 3)
        assert_allclose(weights_of(model.fit(X, y)), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("batch", [1, 2, 5, 64, 333, 1000, 5000])
@pytest.mark.parametrize("classes", [2, 3, 11])
def test_any_batch_size_with_weights(target, batch, classes):
    X, y = sample(1000, 70, classes)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y))
    model = tw.LogisticRegression(
        solver=tw.optim.SGD(0.01, 0.5), batch_size=batch, max_iter=2, **TEXTBOOK
    )
    expected = Problem(model, X, y, weights).descend(Rule("SGD", 0.01, momentum=0.5), batch, 2)
    assert_allclose(weights_of(model.fit(X, y, weights)), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("loss", CLASSIFICATION_LOSSES + REGRESSION_LOSSES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-5)])
def test_each_loss_follows_the_reference(target, loss, dtype, tolerance):
    kind = tw.SGDClassifier if loss in CLASSIFICATION_LOSSES else tw.SGDRegressor
    model = kind(loss, alpha=0.01, solver=tw.optim.SGD(0.02), batch_size=9, max_iter=2, **TEXTBOOK)
    X, y = sample_for(model, 60, 19, **({"classes": 5} if kind is tw.SGDClassifier else {}))
    expected = Problem(model, X.astype(dtype), y).descend(Rule("SGD", 0.02), 9, 2)
    assert_allclose(weights_of(model.fit(X.astype(dtype), y)), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        ("invscaling", lambda t: (1 + t) ** -0.5),
        ("step", lambda t: 0.5 ** (t // 10)),
        ("cosine", lambda t: (1 + np.cos(np.pi * t / 25)) / 2),
        (tw.schedules.Step(every=3, factor=0.7), lambda t: 0.7 ** (t // 3)),
    ],
)
def test_schedules_scale_the_step(schedule, factor):
    X, y = sample(40)
    model = tw.Ridge(
        solver=tw.optim.SGD(0.05), batch_size=10, max_iter=25, **TEXTBOOK | {"schedule": schedule}
    )
    expected = Problem(model, X, y).descend(
        Rule("SGD", lambda step: 0.05 * factor(step / 4)), 10, 25
    )
    assert_allclose(weights_of(model.fit(X, y)), expected, atol=1e-12)
    assert_allclose(model.history_["step"], 0.05 * factor(np.arange(25)))


def test_an_optimizers_own_schedule_is_asked_at_every_step():
    X, y = sample(300)
    model = tw.Ridge(
        solver=tw.optim.SGD(tw.schedules.InverseScaling(0.1)), batch_size=3, max_iter=2, **TEXTBOOK
    )
    expected = Problem(model, X, y).descend(Rule("SGD", lambda step: 0.1 / np.sqrt(1 + step)), 3, 2)
    assert_allclose(weights_of(model.fit(X, y)), expected, atol=1e-12)
    assert model.solver.steps == 0


def test_plateau_halves_a_step_that_only_rattles():
    X, y = sample(400)
    model = tw.Ridge(
        solver=tw.optim.SGD(0.1), batch_size=2, schedule="plateau", random_state=0
    ).fit(X, y)
    halvings = np.log2(0.1 / model.history_["step"])
    assert_allclose(halvings, halvings.round())
    assert halvings[-1] >= 2
    assert tw.cross_check(model, X, y).objective_gap < 0.01


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        (
            {"solver": "adam", "max_iter": 2, "tol": None, "batch_size": 1000},
            {"rows": 9001, "columns": 130},
        ),
        (
            {"solver": "sgd", "max_iter": 2, "tol": None, "batch_size": 33},
            {"rows": 3001, "columns": 300},
        ),
        ({"solver": "gd", "max_iter": 3, "tol": None}, {"rows": 20_000, "columns": 20}),
        ({"solver": "newton"}, {"rows": 1500, "columns": 300}),
        ({}, {"rows": 40_000, "columns": 90, "classes": 5}),
        ({}, {"rows": 8000, "columns": 20_000, "density": 0.002}),
    ],
)
def test_any_number_of_threads_gives_the_same_bits(settings, shape, dtype):
    X, y = sample(**{"classes": 2, **shape})
    fits = [
        weights_of(
            tw.LogisticRegression(random_state=3, n_jobs=jobs, **settings).fit(X.astype(dtype), y)
        )
        for jobs in (1, 2, 3, 8)
    ]
    for other in fits[1:]:
        assert_array_equal(other, fits[0])


@pytest.mark.parametrize("rows", [1, 2, 63, 64, 65, 1000, 65_537, 1_000_003])
def test_the_shuffle_is_a_permutation(target, rows):
    assert_array_equal(np.sort(_core.permutation(rows, 5)), np.arange(rows))


@pytest.mark.parametrize("rows", [5, 40, 300])
def test_the_shuffle_is_even_and_mixes_neighbours(rows):
    orders = np.array([_core.permutation(rows, seed) for seed in range(6000)], np.int64)
    for values in (orders[:, 0], orders[:, -1], (orders[:, 1] - orders[:, 0]) % rows - 1):
        assert chisquare(np.bincount(values)).pvalue > 1e-4


def test_each_epoch_visits_every_row_once_in_a_fresh_order():
    # Each row has a column of its own, and the step tells when it was visited.
    rows, steps = 37, []
    rate = lambda step: (step % rows + 1) / 100  # noqa: E731
    tw.LinearRegression(
        solver=tw.optim.SGD(rate),
        batch_size=1,
        max_iter=2,
        fit_intercept=False,
        random_state=0,
        callback=lambda report: steps.append(1 - report.coef[0]),
        **TEXTBOOK | {"shuffle": True},
    ).fit(np.eye(rows), np.ones(rows))
    first, second = (np.rint(100 * (1 - left)) for left in (steps[0], steps[1] / steps[0]))
    assert sorted(first) == sorted(second) == list(range(1, rows + 1))
    assert (first != second).mean() > 0.8
