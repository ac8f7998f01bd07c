"""`minimize` on standard problems and likelihoods, in any units, within bounds."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thalweg as tw
from bench.standard_problems import PROBLEMS, attempt
from thalweg._nonconvex.stepping import RULES

# From ten times x0, these can follow a valley without end.
ENDLESS = ("Bard", "Beale", "Meyer", "Osborne 1", "Powell badly scaled")


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_standard_problems_reach_their_published_minima(name):
    problem = PROBLEMS[name]
    result = tw.minimize(problem.fun, problem.x0, jac=problem.jac, random_state=0)
    # The paper gives these local minima too.
    least = {"Freudenstein and Roth": 48.9842, "trigonometric": 2.79506e-5}.get(name, problem.least)
    assert result.success
    assert result.fun == pytest.approx(least, rel=1e-5, abs=1e-10)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("rescaled", [False, True])
def test_no_false_success_on_the_standard_problems(exact, rescaled):
    for index, (name, problem) in enumerate(PROBLEMS.items()):
        for factor in (1, 10):
            seed = index if rescaled else None
            outcome = attempt(
                problem, tw.minimize, factor, exact, seed, random_state=0, maxiter=3000
            )
            assert outcome.solved or not outcome.success, (name, factor)
            assert outcome.solved or (factor == 10 and name in ENDLESS), (name, factor)


def test_few_more_gradients_than_bfgs():
    ratios = [
        attempt(problem, tw.minimize, 1, True, None, random_state=0).gradients
        / attempt(problem, optimize.minimize, 1, True, None, method="BFGS").gradients
        for problem in PROBLEMS.values()
    ]
    assert np.median(ratios) <= 1.5


@pytest.mark.parametrize(
    ("name", "best"),
    [("Brown badly scaled", [1e6, 2e-6]), ("Meyer", [0.00560964, 6181.35, 345.224])],
)
@pytest.mark.parametrize("method", ["newton", "perturbed_gd", "adam"])
def test_named_methods_on_badly_scaled_problems(name, best, method):
    problem = PROBLEMS[name]
    result = tw.minimize(problem.fun, problem.x0, jac=problem.jac, method=method, maxiter=1000)
    assert result.success == np.allclose(result.x, best, rtol=1e-3, atol=0)
    assert method != "newton" or (result.success and problem.is_solved_at(result.x))


@pytest.mark.parametrize("method", ["auto", "newton", "perturbed_gd"])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("informed", [False, True])
def test_a_weibull_likelihood_in_any_units(method, scale, informed):
    sample = np.random.default_rng(0).weibull(1.7, 200)
    logs = np.log(sample)
    shape = optimize.brentq(
        lambda k: sample**k @ logs / np.sum(sample**k) - 1 / k - logs.mean(), 1, 3
    )

    def fun(p):
        ratios = scale * sample / p[1]
        return -np.sum(np.log(p[0] / p[1]) + (p[0] - 1) * np.log(ratios) - ratios ** p[0])

    result = tw.minimize(fun, [1, scale if informed else 1], method=method, maxiter=300)
    best = [shape, scale * np.mean(sample**shape) ** (1 / shape)]
    assert result.success == np.allclose(result.x, best, rtol=1e-5, atol=0)
    assert result.success or method == "perturbed_gd"


def test_a_gamma_likelihood_and_its_covariance():
    prices = np.random.default_rng(0).gamma(3, 1e5, 1000)
    calls = []

    def fun(p):
        calls.append(1)
        return -np.sum(stats.gamma.logpdf(prices, p[0], scale=p[1]))

    result = tw.minimize(fun, [1, prices.mean()])
    shape, _, scale = stats.gamma.fit(prices, floc=0)
    assert result.success
    assert_allclose(result.x, [shape, scale], rtol=1e-5)
    assert len(calls) == result.nfev < 100
    information = [[special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
    for holder in (pickle.loads(pickle.dumps(result)), result):
        assert_allclose(holder.hess_inv, np.linalg.inv(information) / 1000, rtol=1e-4)
    assert len(calls) > result.nfev


@pytest.mark.parametrize("size", [5, 150, 2500])
def test_hess_inv_leaves_out_the_variables_at_bounds(size):
    curvature = np.linspace(1, 9, size)
    bounds = [(2, None)] + [(None, None)] * (size - 1)
    result = tw.minimize(
        lambda x: (curvature @ x**2 / 2, curvature * x), np.full(size, 3.0), jac=True, bounds=bounds
    )
    assert "hess_inv" in result
    assert_allclose(result["hess_inv"] @ np.ones(size), np.r_[0, 1 / curvature[1:]], rtol=1e-5)


@pytest.mark.parametrize(
    "method", ["auto", "lbfgs", "gd", "perturbed_gd", "newton", "noisy_sgd", *RULES]
)
def test_differences_stay_within_the_bounds(method):
    def fun(x):
        assert 0 <= x[0] <= 1
        return x[0] ** 1.5 + x[0]

    result = tw.minimize(fun, [0.5], bounds=[(0, 1)], method=method, random_state=0)
    assert (result.success, result.x[0]) == (True, 0)


@pytest.mark.parametrize(("size", "exact"), [(12, True), (12, False), (120, True), (120, False)])
@pytest.mark.parametrize("decades", [0, 8])
def test_bounded_least_squares_in_any_units(size, exact, decades):
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(2 * size, size)), rng.normal(size=2 * size)
    units = 10 ** rng.uniform(-decades, decades, size)
    low, high = np.zeros(size), np.r_[0, np.full(size - 1, 0.1)] * units

    def residuals(x):
        assert np.all((low <= x) & (x <= high))
        return rows @ (x / units) - target

    result = tw.minimize(
        lambda x: np.sum(residuals(x) ** 2),
        units,
        jac=(lambda x: 2 * residuals(x) @ rows / units) if exact else None,
        bounds=optimize.Bounds(low, high),
    )
    best = optimize.lsq_linear(rows[:, 1:], target, (0, 0.1), method="bvls", tol=1e-14).x
    assert result.success
    assert_allclose(result.x / units, np.r_[0, best], atol=1e-6)


@pytest.mark.parametrize(
    ("fun", "bounds", "least"),
    [
        (lambda x: x[0] * x[1], [(0, 1), (0, 1)], 0),
        (lambda x: x[0] * x[1], [(0, 1), (-1, 0)], -1),
        (lambda x: x[0] ** 3 + x[0] ** 4 + x[1] ** 2, None, -27 / 256),
    ],
)
def test_a_zero_gradient_is_left_only_if_there_is_a_way_down(fun, bounds, least):
    result = tw.minimize(fun, [0, 0], bounds=bounds, random_state=0)
    assert result.success
    assert result.fun == pytest.approx(least)


@pytest.mark.parametrize("start", [0, 1])
def test_many_variables_in_any_units(start):
    units = 10 ** np.random.default_rng(0).uniform(-8, 8, 400)

    def both(x):
        a, b = (x / units).reshape(2, -1)
        wall = b - a * a
        gradient = np.r_[-400 * a * wall - 2 * (1 - a), 200 * wall] / units
        return np.sum(100 * wall**2 + (1 - a) ** 2), gradient

    result = tw.minimize(both, start * np.repeat([-1.2, 1], 200) * units, jac=True)
    assert result.success
    assert_allclose(result.x, units, rtol=1e-4)


@pytest.mark.parametrize("size", [5, 500])
@pytest.mark.parametrize("bend", [-0.2, -1e-4])
def test_a_saddle_at_the_end_of_a_descent_is_found(size, bend):
    curvature = np.r_[bend, np.linspace(1, 20, size - 1)]

    def both(x):
        gradient = curvature * x
        gradient[0] += x[0] ** 3
        return curvature @ x**2 / 2 + x[0] ** 4 / 4, gradient

    x0 = np.r_[0, np.ones(size - 1)]
    stuck = tw.minimize(both, x0, jac=True, method="lbfgs")
    freed = tw.minimize(both, x0, jac=True, random_state=0)
    assert (stuck.status, stuck.point.kind) == (3, "saddle")
    assert freed.success
    assert freed.fun == pytest.approx(-(bend**2) / 4, rel=1e-5)


@pytest.mark.parametrize("shift", [1e3, 1e6])
def test_differences_far_from_the_origin(shift):
    result = tw.minimize(lambda x: optimize.rosen(x - shift) + shift, np.array([-1.2, 1]) + shift)
    assert result.success
    assert_allclose(result.x - shift, 1, atol=1e-4)


@pytest.mark.parametrize("size", [12, 120])
@pytest.mark.parametrize(
    ("method", "exact"), [("auto", True), ("auto", False), ("newton", True), ("gd", True)]
)
@pytest.mark.parametrize("warm", [False, True])
def test_variables_whose_answer_is_zero(size, method, exact, warm):
    rows = np.random.default_rng(0).normal(size=(2 * size, size))
    best = np.r_[1, 2, 3, np.zeros(size - 3)]
    target = rows @ best
    result = tw.minimize(
        lambda x: np.sum((rows @ x - target) ** 2),
        warm * np.linalg.lstsq(rows, target)[0],
        jac=(lambda x: 2 * (rows @ x - target) @ rows) if exact else None,
        method=method,
    )
    assert result.success
    assert result.nit < (30 if warm else 200)
    assert_allclose(result.x, best, atol=1e-5)


@pytest.mark.parametrize("size", [3, 150])
@pytest.mark.parametrize("cubics", [1, 3])
def test_an_inflection_is_no_minimum(size, cubics):
    def both(x):
        a, b = x[:cubics], x[cubics:]
        return np.sum(a**3 + a**4) + b @ b, np.r_[3 * a**2 + 4 * a**3, 2 * b]

    result = tw.minimize(both, np.full(size, 0.01), jac=True, random_state=0)
    assert result.success
    assert_allclose(result.x[:cubics], -0.75, rtol=1e-4)


def test_slopes_finish_a_descent_that_rounding_hides_in_the_values():
    problem = PROBLEMS["Gaussian"]
    outcomes = [attempt(problem, tw.minimize, 1, True, seed) for seed in range(60)]
    assert all(outcome.success and outcome.solved for outcome in outcomes)


@pytest.mark.parametrize("size", [10, 200])
def test_float32_arithmetic_behind_a_cast_to_float64(size):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, size)).astype(np.float32)
    y = (rng.random(400) < special.expit(X[:, 0])).astype(np.float32)

    def both(w, dtype=np.float32):
        w = w.astype(dtype)
        z = X @ w
        value = (np.logaddexp(0, z) - y * z).mean() + w @ w / 200
        return float(value), (X.T @ (special.expit(z) - y) / 400 + w / 100).astype(np.float64)

    x0 = np.zeros(size)
    least = optimize.minimize(both, x0, (np.float64,), "L-BFGS-B", jac=True, tol=1e-12).fun
    result = tw.minimize(both, x0, jac=True, random_state=0)
    assert result.success
    assert result.fun == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("slope", [1e-3, 1.0])
def test_an_endless_diagonal_valley_is_no_success(slope):
    result = tw.minimize(lambda x: (x[0] - x[1]) ** 2 + slope * x[1], [0, 0], random_state=0)
    assert not result.success


def test_a_crease_between_the_axes_is_no_false_success():
    # The penalty is exact, so the least value is that under the constraint.
    result = tw.minimize(lambda x: x**2 @ [1, 2, 3] + 100 * abs(x.sum() - 1), [1 / 3] * 3)
    assert not result.success or result.fun == pytest.approx(6 / 11)
    rng = np.random.default_rng(3)
    A = rng.normal(size=(60, 10))
    b = A @ rng.normal(size=10) + rng.normal(size=60)
    least = -optimize.linprog(-b, A_eq=A.T, b_eq=np.zeros(10), bounds=(-1, 1)).fun
    result = tw.minimize(lambda w: np.abs(A @ w - b).sum(), np.zeros(10), random_state=0)
    assert not result.success or result.fun == pytest.approx(least)


def test_a_kink_in_one_variable_can_be_a_minimum():
    result = tw.minimize(lambda x: abs(x - 3), 0, random_state=0)
    assert result.success
    assert result.x == pytest.approx(3)


@pytest.mark.parametrize("exact", [True, False])
def test_hess_inv_of_a_polynomial_in_raw_years(exact):
    V, y = np.vander(np.arange(1990.0, 2021), 3), np.random.default_rng(0).normal(size=31)
    jac = (lambda w: V.T @ (V @ w - y)) if exact else None
    result = tw.minimize(lambda w: np.sum((V @ w - y) ** 2) / 2, np.zeros(3), jac=jac)
    root = np.linalg.inv(np.linalg.qr(V)[1])
    assert_allclose(result.hess_inv, root @ root.T, rtol=1e-2)


def test_an_infinite_slope_on_a_bound():
    with np.errstate(divide="ignore"):
        root = tw.minimize(
            lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2,
            [1, 0],
            jac=lambda x: np.array([0.5 / np.sqrt(x[0]), 2 * x[1] - 2]),
            bounds=[(0, 4), (None, None)],
        )
        entropy = tw.minimize(
            lambda x: (special.xlogy(x, x).sum(), np.log(x) + 1),
            [0, 0.5],
            jac=True,
            bounds=[(0, 1)] * 2,
        )
    assert root.success
    assert_allclose(root.x, [0, 1], atol=1e-6)
    assert entropy.success
    assert_allclose(entropy.x, np.exp(-1), rtol=1e-5)


def test_bounds_from_an_iterator_and_a_hessian_by_name():
    bounds = zip([0, 0], [0.5, 1], strict=True)
    result = tw.minimize(optimize.rosen, [0, 0], bounds=bounds, hess="2-point")
    assert_allclose(result.x, [0.5, 0.25], rtol=1e-5)
