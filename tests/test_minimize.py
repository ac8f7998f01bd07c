"""`minimize`: its methods, its conventions and its refusals."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod

import thalweg as tw
from thalweg._nonconvex.stepping import RULES

METHODS = ["auto", "lbfgs", "gd", "perturbed_gd", "newton", "noisy_sgd", *RULES]
START = np.array([-1.2, 1.0])


def bowl(x):
    return float(np.sum((x - 1) ** 2))


def bowl_jac(x):
    return 2 * (x - 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("height", "width"), [(1, 1), (1e-12, 1e9), (1e12, 1e-9)])
def test_defaults_find_the_minimum_at_any_scale(method, height, width):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(40, 5)), rng.choice([-1, 1], 40)

    def fun(w):
        return np.logaddexp(0, -labels * (rows @ w)).sum()

    def jac(w):
        return -(labels * (1 - np.tanh(labels * (rows @ w) / 2)) / 2) @ rows

    result = tw.minimize(
        lambda x: height * fun(x / width),
        np.zeros(5),
        jac=lambda x: height / width * jac(x / width),
        method=method,
        random_state=0,
    )
    assert result.success
    assert_allclose(result.x / width, optimize.root(jac, np.zeros(5)).x, atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton", "adam"])
@pytest.mark.parametrize("shift", [0, 1e6])
def test_rosenbrock_far_from_the_origin(method, shift):
    result = tw.minimize(
        lambda x: rosen(x - shift) + shift,
        START + shift,
        jac=lambda x: rosen_der(x - shift),
        method=method,
    )
    assert result.success
    assert_allclose(result.x - shift, 1, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"jac": None},
        {"jac": rosen_der, "hess": rosen_hess},
        {"jac": rosen_der, "hess": lambda x: sparse.csr_array(rosen_hess(x))},
        {"jac": rosen_der, "hessp": rosen_hess_prod},
    ],
)
def test_newton_with_each_source_of_derivatives(settings):
    result = tw.minimize(rosen, START, method="newton", return_path=True, **settings)
    assert result.success
    assert result.nit < 50
    assert (result.nhev > 0) == (len(settings) > 1)
    assert_allclose(result.x, 1, atol=1e-5)
    assert np.all(np.diff([rosen(x) for x in result.path]) <= 0)


def test_newton_on_a_large_problem():
    result = tw.minimize(rosen, np.full(150, 1.3), jac=rosen_der, method="newton")
    assert result.nit < 60
    assert_allclose(result.x, 1, atol=1e-5)


def test_a_fixed_step_is_the_textbook_loop():
    result = tw.minimize(
        rosen, START, jac=rosen_der, method="gd", lr=1e-3, maxiter=30, return_path=True
    )
    path = [START]
    for _ in range(30):
        path.append(path[-1] - 1e-3 * rosen_der(path[-1]))
    assert_allclose(result.path, path, rtol=1e-12)
    assert (result.nit, result.status, result.success) == (30, 1, False)
    assert result.fun == rosen(result.x)
    assert_array_equal(result.jac, rosen_der(result.x))


def test_an_optimizer_object_starts_afresh_and_is_not_changed():
    used, fresh, x = tw.optim.Adam(0.05), tw.optim.Adam(0.05), START.copy()
    used.step(np.ones(7), np.ones(7))
    for _ in range(20):
        fresh.step(x, rosen_der(x))
    assert_array_equal(tw.minimize(rosen, START, jac=rosen_der, method=used, maxiter=20).x, x)
    assert used.steps == 1


@pytest.mark.parametrize("shape", [(), (1,), (3, 4), (2, 1, 3)])
@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton", "adam"])
def test_any_shape_with_args_and_a_joint_gradient(shape, method):
    target = np.random.default_rng(0).normal(size=shape)
    x0 = np.zeros(shape, order="F")

    def both(x, centre):
        return np.sum((x - centre) ** 2), 2 * (x - centre)

    result = tw.minimize(both, x0, (target,), method, True, return_path=True)
    assert result.x.shape == result.jac.shape == shape
    assert result.path.shape == (result.nit + 1, *shape)
    assert_allclose(result.x, target, atol=1e-5)
    assert not x0.any()


@pytest.mark.parametrize("method", ["auto", "gd", "newton", "adam"])
def test_the_gradient_may_be_x_itself_or_a_reused_buffer(method):
    buffer = np.empty(2)
    for jac in (lambda x: x, lambda x: np.positive(x, out=buffer)):
        result = tw.minimize(lambda x: x @ x / 2, [3, 4], jac=jac, method=method)
        assert result.success
        assert_allclose(result.x, 0, atol=1e-7)


def test_as_a_method_of_scipy():
    seen = []
    result = optimize.minimize(
        lambda x: (rosen(x), rosen_der(x)),
        START,
        jac=True,
        method=tw.minimize,
        tol=1e-10,
        callback=lambda intermediate_result: seen.append(intermediate_result.fun),
        options={"method": "newton"},
    )
    assert_allclose(result.x, 1, atol=1e-9)
    assert (len(seen), seen[-1]) == (result.nit, result.fun)


@pytest.mark.parametrize("disp", [False, True])
def test_scipys_habits(disp, capsys):
    settings = {"jac": "2-point", "options": {"disp": disp, "maxiter": 1e3}}
    assert tw.minimize(rosen, START, **settings).success
    assert optimize.minimize(rosen, START, method=tw.minimize, **settings).success
    assert capsys.readouterr().out.count("Converged") == 2 * disp


def test_a_callback_can_stop_the_run():
    def stop(x):
        raise StopIteration

    result = tw.minimize(rosen, START, jac=rosen_der, callback=stop)
    assert (result.nit, result.status, result.success) == (1, 99, False)


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton", "noisy_sgd", "adam"])
def test_constraints(method):
    rng = np.random.default_rng(1)
    rows, target = rng.normal(size=(20, 6)), rng.normal(size=20)

    def fun(x):
        assert np.all(x >= 0)
        return np.sum((rows @ x - target) ** 2) / 2

    settings = {"method": method, "random_state": 0}
    result = tw.minimize(
        fun, np.ones(6), jac=lambda x: (rows @ x - target) @ rows, bounds=[(0, None)], **settings
    )
    assert result.success
    assert_allclose(result.x, optimize.nnls(rows, target)[0], atol=1e-5)

    gram = rows.T @ rows
    result = tw.minimize(
        lambda x: x @ gram @ x,
        np.ones(6),
        jac=lambda x: 2 * gram @ x,
        project=lambda x: x / np.linalg.norm(x),
        **settings,
    )
    assert result.success
    assert result.fun == pytest.approx(np.linalg.eigvalsh(gram)[0])


@pytest.mark.parametrize("method", ["noisy_sgd", "momentum", "adam"])
@pytest.mark.parametrize("declared", [True, False])
def test_stochastic_gradients(method, declared):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 4))
    target = 1e3 * (rows @ [1, 2, 3, 4] + rng.normal(size=300))

    def sample(w, rng=rng):
        batch = rng.integers(300, size=16)
        return (rows[batch] @ w - target[batch]) @ rows[batch] / 16

    result = tw.minimize(
        lambda w: np.mean((rows @ w - target) ** 2) / 2,
        np.zeros(4),
        method=method,
        maxiter=4000,
        random_state=0,
        **{"stochastic_jac" if declared else "jac": sample},
    )
    assert result.success
    assert_allclose(result.x, np.linalg.lstsq(rows, target)[0], atol=40)


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton", "adam"])
def test_failures_are_not_successes(method):
    assert tw.minimize(np.sum, [1.0], jac=np.ones_like, method=method).status == 4
    assert tw.minimize(bowl, [3.0], jac=lambda x: -bowl_jac(x), method=method).status == 2
    assert tw.minimize(bowl, [3.0], jac=bowl_jac, method=method, classify=False).status == 5


@pytest.mark.parametrize("method", METHODS)
def test_bad_results_from_the_users_functions(method):
    def fail(x):
        raise KeyError("mine")

    def spoiled(x):
        return bowl_jac(x) if x[0] > 2 else x * math.nan

    x0 = np.array([5.0, 5.0])
    for fun, jac, error, message in [
        (lambda x: math.nan, bowl_jac, ValueError, "fun returned NaN"),
        (bowl, spoiled, ValueError, "jac returned NaN"),
        (bowl, lambda x: x[:, None], ValueError, r"jac returned shape \(2, 1\), but x has"),
        (bowl, lambda x: None, TypeError, "jac must return real numbers"),
        (bowl_jac, bowl_jac, ValueError, "fun must return one number"),
        (bowl, True, TypeError, "must return the pair"),
        (bowl, fail, KeyError, "mine"),
    ]:
        with pytest.raises(error, match=message):
            tw.minimize(fun, x0, jac=jac, method=method, random_state=0)
    assert_array_equal(x0, 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"x0": [math.nan]}, "x0 contains NaN"),
        ({"x0": []}, "x0 is empty"),
        ({"x0": [1j]}, "x0 must be a dense array of real numbers"),
        ({"x0": np.ones(5000), "jac": None}, "finite differences are too slow"),
        ({"method": "bfgs"}, "method must be one of"),
        ({"max_iter": 5}, "no setting 'max_iter'"),
        ({"maxiter": 5, "options": {"maxiter": 6}}, "maxiter is given both"),
        ({"lr": -1}, "lr must be"),
        ({"lr": 5.0}, "step size is too large"),
        ({"method": "newton", "lr": 1}, "lr has no effect"),
        ({"method": tw.optim.Adam(), "lr": 1}, "lr has no effect"),
        ({"method": tw.optim.Adam(maximize=True)}, "maximize"),
        ({"noise": 1}, "noise has no effect"),
        ({"method": "lbfgs", "lr": 1}, "lr has no effect"),
        ({"method": "lbfgs", "project": np.abs}, "takes bounds, but not project"),
        ({"maxiter": 2.5}, "maxiter must be an integer"),
        ({"jac": "4-point"}, "jac must be callable"),
        ({"constants": {"ell": 2, "rho": 9, "epsilon": 1, "delta": 0.1}}, "at most ell²/rho"),
        ({"constants": {"ell": 1, "rho": 1, "epsilon": 0.1, "delta": 0.1}}, "bound the curvature"),
        ({"constants": {"ell": 2, "rho": 1, "epsilon": 0.1, "delta": 0.1, "gap": 1}}, "fell by 13"),
        ({"constants": {"ell": 1}}, "constants must be a dict"),
        ({"constants": {"ell": 9, "rho": 1, "epsilon": 1e-9, "delta": 0.1}}, "raise maxiter"),
        ({"method": "gd", "stochastic_jac": bowl_jac}, "needs exact gradients"),
        ({"constraints": [{"type": "eq"}]}, "constraints are not supported"),
        ({"bounds": [(1, 0), (0, 1)]}, "above its upper bound"),
        ({"bounds": [(0, 1)] * 3}, "bounds must be"),
        ({"project": lambda x: x[:1]}, "project returned shape"),
        ({"hess": lambda x: np.eye(3)}, "hess returned shape"),
        ({"random_state": "a"}, "random_state must be"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tw.minimize(**{"fun": bowl, "x0": [3, 4], "jac": bowl_jac, **settings})


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton", "adam"])
@pytest.mark.parametrize("size", [2, 150])
@pytest.mark.parametrize("ratio", [1e12, 1e16, 1e20])
@pytest.mark.parametrize("far", [False, True])
def test_a_soft_direction_does_not_pass_for_flat(method, size, ratio, far):
    curvature = np.r_[1 / ratio, np.linspace(1, 2, size - 1)]
    best = curvature**-0.5 if far else np.ones(size)
    result = tw.minimize(
        lambda x: curvature @ (x - best) ** 2 / 2,
        np.zeros(size),
        jac=lambda x: curvature * (x - best),
        method=method,
        maxiter=3000,
        random_state=0,
    )
    assert result.success or method == "adam"
    assert result.success == np.allclose(result.x, best, rtol=1e-3)


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton", "adam"])
def test_degenerate_minima_are_successes(method):
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 6)), rng.normal(size=30)
    for fun, jac, x0 in [
        (lambda x: np.sum(x**4), lambda x: 4 * x**3, [1.0, -2.0]),
        (
            lambda x: np.sum((rows @ x - target) ** 2) / 2,
            lambda x: (rows @ x - target) @ rows,
            np.zeros(6),
        ),
    ]:
        assert tw.minimize(fun, x0, jac=jac, method=method, random_state=0).success
    problem = tw.problems.MatrixFactorization(rows, 3)
    assert problem.solve(rng.normal(size=problem.start().shape), method=method).success


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "gd", "newton"])
@pytest.mark.parametrize("power", [4, 6, 8])
def test_a_high_power_beside_a_square(method, power):
    powers = np.array([power, 2])
    result = tw.minimize(
        lambda x: np.sum((x - 1) ** powers),
        [0.3, 1.8],
        jac=lambda x: powers * (x - 1) ** (powers - 1),
        method=method,
        random_state=0,
    )
    assert result.success
    assert_allclose(result.x, 1, atol=0.02)
