"""The exact solvers for piecewise losses, and their estimators, against linear programming."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import thalweg as tw
from bench.synthetic import zipf
from thalweg import _core
from thalweg._solvers import finish, table
from thalweg._solvers.options import Options
from thalweg._solvers.piecewise import interior

from .hard import optimum
from .hard.objective import objectives, points
from .hard.problems import Case


def sample(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, X[:, :3].sum(axis=1) + rng.standard_t(3, rows)


def assert_proven(model, X, y, weights=None):
    """`gap_` is within the tolerance, and covers the distance from a barrier method's best."""
    model.fit(X, y, sample_weight=weights)
    parts = objectives(Case(type(model).__name__, model.get_params(), X, y, weights, ""))
    value = sum(float(p.value(at)) for p, at in zip(parts, points(parts, model), strict=True))
    least = sum(optimum.minimise(part)[0] for part in parts)
    assert model.converged_
    assert 1 - least / value - 1e-9 <= model.gap_ <= 1e-6
    return model


def pinball(model, X, y):
    r = y - model.predict(X)
    losses = np.maximum(model.quantile * r, (model.quantile - 1) * r)
    return losses.mean() + model.alpha * np.abs(model.coef_).sum()


def least_pinball(X, y, level, alpha=0.0):
    """The optimum of the dual linear program."""
    X = scipy.sparse.csr_array(X)
    limits = np.full(2 * X.shape[1], alpha * len(y))
    sides, ones = scipy.sparse.vstack([X.T, -X.T]), np.ones((1, len(y)))
    return -linprog(-y, sides, limits, ones, [0], (level - 1, level)).fun / len(y)


@pytest.fixture
def programs(monkeypatch):
    """The system and shape of each run of the interior point method."""
    seen, begin = [], interior.InteriorPoint.__init__

    def spy(self, program, system, *rest):
        seen.append((type(system).__name__, *program.design.matrix.shape))
        begin(self, program, system, *rest)

    monkeypatch.setattr(interior.InteriorPoint, "__init__", spy)
    return seen


@pytest.mark.parametrize("shape", [(120, 6), (25, 70)])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize(
    "loss",
    [
        *("hinge", "absolute_error", "quantile", "epsilon_insensitive"),
        *("huber", "squared_hinge", "modified_huber"),
    ],
)
def test_every_loss_and_penalty(loss, penalty, shape, monkeypatch):
    monkeypatch.setattr(table, "_automatic", lambda *_: table.PIECEWISE)
    X, y = sample(*shape)
    weights = np.random.default_rng(1).integers(0, 4, len(y)).astype(float)
    shared = {"penalty": penalty, "alpha": 0.03, "solver": "auto"}
    if "hinge" in loss or loss == "modified_huber":
        model, y = tw.SGDClassifier(loss, **shared), y > 0
    else:
        level = 0.8 if loss == "quantile" else 0.5
        model = tw.SGDRegressor(loss, epsilon=0.5, quantile=level, **shared)
    if loss in ("huber", "epsilon_insensitive"):
        # The reference takes the one parameter that it is given.
        given = model.get_params
        monkeypatch.setattr(
            model, "get_params", lambda: {k: v for k, v in given().items() if k != "quantile"}
        )
    assert assert_proven(model, X, y, weights).solver_ == "interior-point"


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array, np.float32]
)
def test_a_tall_fit_works_on_a_band_of_rows(form, programs):
    X, y = sample(5000, 4)
    X = X.astype(np.float32).astype(float)
    model = tw.QuantileRegressor(quantile=0.9, alpha=0).fit(form(X), y)
    assert max(rows for _, rows, _ in programs) < 2500
    assert -1e-9 < 1 - least_pinball(X, y, 0.9) / pinball(model, X, y) <= model.gap_ + 1e-9 < 1.1e-6


def test_a_tall_fit_with_a_dead_zone_and_rows_left_out():
    X, y = sample(4000, 3)
    model = tw.SGDRegressor("epsilon_insensitive", epsilon=0.5, alpha=1e-3, solver="auto")
    kept = np.arange(len(y)) % 7 > 0
    whole = model.fit(X, y, sample_weight=kept.astype(float)).coef_
    assert_allclose(whole, model.fit(X[kept], y[kept]).coef_, atol=2e-3)
    assert model.gap_ <= 1e-6


def test_a_poor_warm_start_is_mended():
    X, y = sample(5000, 4)
    model = tw.QuantileRegressor(alpha=0, warm_start=True).fit(X, -50 * y).fit(X, y)
    assert pinball(model, X, y) == pytest.approx(least_pinball(X, y, 0.5), rel=1e-6)


def test_zeros_are_exact():
    X, y = sample(200, 30)
    ours = tw.QuantileRegressor(alpha=0.05).fit(X, y)
    theirs = linear_model.QuantileRegressor(alpha=0.05).fit(X, y)
    assert 0 < np.count_nonzero(ours.coef_) < 15
    assert_array_equal(ours.coef_ != 0, theirs.coef_ != 0)


def test_a_large_l1_fit_works_on_some_columns(programs):
    X, y = zipf(700, 3000, 10)
    y = y + X @ np.arange(3000.0) / 1000
    model = tw.QuantileRegressor(alpha=6e-4).fit(X, y)
    assert max(columns for *_, columns in programs) < 600
    assert pinball(model, X, y) == pytest.approx(least_pinball(X, y, 0.5, 6e-4), rel=1e-6)


def test_the_levels_of_a_category_are_eliminated(programs):
    X, y = sample(900, 3)
    levels = scipy.sparse.eye_array(300, format="csr")[np.arange(900) % 300]
    X = scipy.sparse.hstack([levels, scipy.sparse.csr_array(X)], format="csr")
    model = tw.QuantileRegressor(alpha=0).fit(X, y)
    assert programs[0][0] == "BlockNormal"
    assert pinball(model, X, y) == pytest.approx(least_pinball(X, y, 0.5), rel=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
def test_text_is_fitted_by_coordinate_ascent(penalty, intercept):
    X, y = zipf(260, 2500, 10)
    model = tw.SGDClassifier(penalty=penalty, alpha=3e-3, fit_intercept=intercept, solver="auto")
    assert assert_proven(model, scipy.sparse.csr_array(X), y).solver_ == "dual-ascent"


def test_repeated_entries_are_added():
    X, y = zipf(260, 2500, 10)
    parts = np.repeat(X.data / 4, 4), np.repeat(X.indices, 4), 4 * X.indptr
    model = tw.LinearSVC(loss="hinge")
    split = model.fit(scipy.sparse.csr_array(parts, X.shape), y).coef_
    assert model.solver_ == "dual-ascent"
    assert_allclose(split, model.fit(X, y).coef_, atol=1e-4)


@pytest.mark.parametrize("sparse", [True, False])
def test_threads_do_not_change_the_bits(sparse, many_cores):
    X = zipf(600, 2500, 10)[0] if sparse else sample(20_000, 10)[0]
    y = np.arange(X.shape[0]) % 3 if sparse else X[:, :3].argmax(axis=1)
    one, many = (tw.LinearSVC(loss="hinge", n_jobs=n).fit(X, y).coef_ for n in (1, 4))
    assert_array_equal(one, many)


@pytest.mark.parametrize("hazard", ["wild", "times", "dependent", "weights"])
def test_hard_columns(hazard):
    X, y = sample(300, 5)
    rng, weights = np.random.default_rng(3), None
    if hazard == "wild":
        X[[3, 50], 0] = 1e15, -1e12
    elif hazard == "times":
        start = 1.4e9 + np.round(3e8 * rng.random(300))
        X[:, 0], X[:, 4] = start + np.round(60 * X[:, 0]), start
    elif hazard == "dependent":
        X[:, 4] = 2.0**27 * X[:, 0]
    else:
        weights = 10 ** rng.uniform(-6, 6, 300)
    assert_proven(tw.LinearSVC(loss="hinge", C=1e4), X, y > 0, weights)
    assert_proven(tw.QuantileRegressor(alpha=0, quantile=0.9), X, y, weights)
    assert_proven(tw.HuberRegressor(), X, y, weights)


def test_columns_that_are_dependent_but_for_float32s_rounding():
    X, y = sample(300, 4)
    X = X.astype(np.float32)
    X[:, 3] = X[:, 0] + X[:, 1]
    model = tw.QuantileRegressor(alpha=0).fit(X, y)
    assert np.abs(model.coef_).max() < 10
    assert pinball(model, X, y) == pytest.approx(least_pinball(X[:, :3], y, 0.5), rel=1e-5)


@pytest.mark.parametrize("kind", [tw.QuantileRegressor, tw.HuberRegressor])
def test_the_size_of_an_outlier_does_not_matter(kind):
    X, y = sample(400, 3)
    fits = []
    for size in (1e2, 1e9):
        y[7] = size
        fits.append(kind(alpha=0).fit(X, y).coef_)
    assert_allclose(*fits, atol=5e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_linear_svc_is_scikit_learns(loss):
    X, y = sample(200, 5)
    y = np.digitize(y, [-1, 1])
    shared = {"loss": loss, "C": 0.1, "fit_intercept": False}
    theirs = svm.LinearSVC(tol=1e-9, max_iter=10**6, **shared).fit(X, y)
    assert_allclose(tw.LinearSVC(**shared).fit(X, y).coef_, theirs.coef_, atol=2e-3)


def test_huber_is_scikit_learns():
    X, y = sample(300, 4)
    ours, theirs = (m.HuberRegressor(alpha=5.0).fit(X, 7 * y) for m in (tw, linear_model))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-2)
    assert ours.scale_ == pytest.approx(theirs.scale_, rel=3e-3)
    assert np.count_nonzero(ours.outliers_ != theirs.outliers_) <= 1


def test_hubers_scale_may_vanish():
    X, y = sample(40, 25)
    assert assert_proven(tw.HuberRegressor(epsilon=1.05), X, y).scale_ < 1e-5


def test_a_fit_that_is_cut_short_says_so():
    X, y = sample(200, 4)
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = tw.QuantileRegressor(alpha=0, max_iter=3).fit(X, y)
    assert model.n_iter_ == 3
    assert model.gap_ >= 1 - least_pinball(X, y, 0.5) / pinball(model, X, y) > 1e-6


def test_products(target):
    X, slopes = sample(5003, 13)
    data, centre, weights = _core.Dataset(X, None, 1), X[0].copy(), X[1].copy()
    assert_allclose(_core.row_products(data, centre, weights, 2), (X - centre) @ weights)
    assert_allclose(_core.column_products(data, centre, slopes, 2), slopes @ (X - centre))
    assert_allclose(_core.row_squares(data, centre, weights, 2), (X - centre) ** 2 @ weights)


@parametrize_with_checks(
    [tw.LinearSVC(), tw.LinearSVC(loss="hinge"), tw.QuantileRegressor(), tw.HuberRegressor()]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_problem_too_large_to_factor_gets_useful_weights(monkeypatch):
    monkeypatch.setattr("thalweg._solvers.piecewise.direct.LARGEST_SIDE", 3)
    X, y = sample(500, 6)
    with pytest.warns(ConvergenceWarning):
        model = tw.QuantileRegressor(alpha=0).fit(X, y)
    assert pinball(model, X, y) == pytest.approx(least_pinball(X, y, 0.5), rel=0.02)


def test_huber_on_constant_targets():
    model = tw.HuberRegressor().fit(sample(50, 3)[0], np.full(50, 3.0))
    assert model.converged_
    assert model.intercept_ == 3


def test_squared_hinge_on_text_is_fitted_by_coordinate_ascent():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((1500, 4000), density=0.004, rng=rng, format="csr")
    model = tw.LinearSVC().fit(X, (X @ rng.normal(size=(4000, 3))).argmax(axis=1))
    assert model.converged_
    assert model.solver_ == "dual-ascent"


@pytest.mark.parametrize(
    "model",
    [
        tw.LinearSVC(),
        tw.LinearSVC(loss="hinge", fit_intercept=False),
        tw.SGDClassifier(penalty="elasticnet", alpha=3e-3, solver="auto"),
        tw.SGDRegressor("absolute_error", alpha=1e-2, solver="auto"),
    ],
)
def test_coordinate_ascent_takes_raw_columns_beside_text(model):
    (X, y), rng = zipf(260, 600, 10), np.random.default_rng(1)
    start = rng.uniform(1e6, 2e6, 260)
    raw = [rng.normal(2000, 10, 260), start, start + 1e3 * (y + 3 * rng.random(260))]
    X = scipy.sparse.hstack([X, np.column_stack([*raw, rng.normal(size=260)])], format="csr")
    assert assert_proven(model, X, y).solver_ == "dual-ascent"


def test_rare_words_are_eliminated_sparsely(programs):
    X = zipf(1100, 4000, 6)[0]
    X = scipy.sparse.vstack([X, X[:100]], format="csr")
    y = np.random.default_rng(0).normal(size=1200)
    model = tw.QuantileRegressor(alpha=0).fit(X, y)
    assert [name for name, *_ in programs] == ["SparseNormal"]
    assert pinball(model, X, y) == pytest.approx(least_pinball(X, y, 0.5), rel=1e-6)


def test_unpenalised_huber_on_many_levels_fits_each_level_by_itself(programs):
    level, y = np.arange(3600) // 3, np.random.default_rng(0).standard_t(2, 3600)
    X = scipy.sparse.csr_array((np.ones(3600), level, np.arange(3601)))
    model = tw.SGDRegressor("huber", penalty=None, epsilon=0.5, solver="auto").fit(X, y)
    assert programs[0][0] == "BlockNormal"
    means = np.median(y.reshape(-1, 3), axis=1)
    for _ in range(200):
        means += (y.reshape(-1, 3) - means[:, None]).clip(-0.5, 0.5).mean(axis=1)
    assert_allclose(model.predict(X), means[level], atol=0.02)


def test_times_in_nanoseconds_beside_text_fit_as_they_do_in_seconds():
    X, y = zipf(260, 600, 10)
    seconds = 1.6e9 + 1e7 * (y + 3 * np.random.default_rng(1).random(260))[:, None]
    tables = [scipy.sparse.hstack([X, seconds * unit], format="csr") for unit in (1, 1e9)]
    coarse, fine = (tw.LinearSVC(loss="hinge").fit(table, y) for table in tables)
    assert fine.solver_ == "dual-ascent"
    assert fine.n_iter_ <= coarse.n_iter_ + 1
    assert_allclose(fine.coef_[0, :-1], coarse.coef_[0, :-1], atol=1e-2)


@pytest.fixture
def no_factoring(monkeypatch):
    for module in ("direct", "solver"):
        monkeypatch.setattr(f"thalweg._solvers.piecewise.{module}.LARGEST_SIDE", 3)


@pytest.mark.usefixtures("no_factoring")
@pytest.mark.parametrize("size", [1e4, 999999])
@pytest.mark.parametrize("seed", range(3))
def test_coordinate_ascent_takes_wild_cells_in_text(size, seed):
    X, y = zipf(260, 600, 10)
    X = scipy.sparse.csr_array(X, dtype=float)
    X.data[np.random.default_rng(seed).integers(X.nnz, size=5)] = size
    model = tw.LinearSVC(loss="hinge", max_iter=40)
    assert assert_proven(model, X, y).solver_ == "dual-ascent"


@pytest.mark.usefixtures("no_factoring")
def test_coordinate_ascent_takes_a_faint_penalty():
    X, y = zipf(260, 300, 10)[0], np.random.default_rng(0).normal(size=260)
    model = tw.SGDRegressor("absolute_error", alpha=1e-7, solver="auto", tol=1e-3).fit(X, y)
    assert model.solver_ == "dual-ascent"
    assert model.converged_
    Z = np.column_stack([X.toarray(), np.ones(260)])
    equal = np.hstack([Z, np.eye(260), -np.eye(260)])
    costs, free = np.r_[np.zeros(301), np.full(520, 1 / 260)], [(None, None)] * 301
    least = linprog(costs, A_eq=equal, b_eq=y, bounds=free + [(0, None)] * 520)
    value = np.abs(y - model.predict(X)).mean() + 0.5e-7 * np.sum(model.coef_**2)
    assert least.fun <= value <= 1.001 * (least.fun + 0.5e-7 * np.sum(least.x[:300] ** 2))


def test_the_warning_names_the_limit_of_the_exact_method(monkeypatch):
    class Short(Options):
        def __new__(cls, max_iter=1, **settings):
            return Options(max_iter=min(max_iter, 1), **settings)

    monkeypatch.setattr(finish, "Options", Short)
    with pytest.warns(ConvergenceWarning, match="exact method .* all 1 of its own"):
        tw.SGDRegressor("absolute_error", solver="minibatch", random_state=0).fit(*sample(300, 4))
