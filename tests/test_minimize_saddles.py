"""Staying at saddles, and leaving them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from examples.saddle_points import steps_to_escape
from thalweg.problems import MonkeySaddle, Saddle


@pytest.mark.parametrize("method", ["lbfgs", "gd", "adam", tw.optim.SGD(0.1)])
@pytest.mark.parametrize(
    ("surface", "kind"), [(Saddle(), "saddle"), (MonkeySaddle(), "degenerate")]
)
def test_plain_descent_stays_and_is_no_success(method, surface, kind):
    result = surface.solve([0, 0], method=method)
    assert_array_equal(result.x, 0)
    assert (result.success, result.status, result.point.kind) == (False, 3, kind)


@pytest.mark.parametrize("surface", [Saddle(), MonkeySaddle()])
def test_descent_along_a_ridge_is_no_success(surface):
    result = surface.solve(method="gd")
    assert_allclose(result.x, 0, atol=1e-6)
    assert not result.success


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "noisy_sgd"])
def test_noise_reaches_a_minimum_for_99_of_100_seeds(method):
    ends = np.array([Saddle().solve([0, 0], method=method, random_state=s).x for s in range(100)])
    assert np.sum(np.abs(np.abs(ends) - [0, 1]).max(1) < 1e-5) >= 99
    assert 30 < np.sum(ends[:, 1] > 0) < 70
    assert_array_equal(Saddle().solve([0, 0], method=method, random_state=7).x, ends[7])


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "noisy_sgd", "newton"])
@pytest.mark.parametrize("surface", [Saddle(), MonkeySaddle()])
@pytest.mark.parametrize(("height", "width"), [(1e-30, 1), (1e30, 1), (1, 1e9), (1, 1e-9)])
def test_escape_at_any_scale(method, surface, height, width):
    result = tw.minimize(
        lambda x: height * surface.fun(x / width),
        [0, 0],
        jac=lambda x: height / width * surface.jac(x / width),
        method=method,
        random_state=0,
    )
    assert result.success
    assert result.fun / height == pytest.approx(-0.25)


@pytest.mark.parametrize("method", ["auto", "perturbed_gd"])
def test_steps_to_escape_grow_no_faster_than_log_d(method):
    sizes = np.array([10, 100, 1000, 10_000, 100_000])
    steps = np.array(
        [np.median([steps_to_escape(d, seed, method) for seed in range(3)]) for d in sizes]
    )
    assert 1 < steps[0] < 30
    assert np.all(steps[1:] <= steps[0] * np.log10(sizes[1:]))


def test_the_noise_has_the_given_norm():
    settings = {"lr": 0.1, "noise": 0.5, "maxiter": 20, "return_path": True, "random_state": 0}
    path = Saddle().solve(method="noisy_sgd", **settings).path
    noise = -np.diff(path, axis=0) / 0.1 - [Saddle().jac(x) for x in path[:-1]]
    assert_allclose(np.linalg.norm(noise, axis=1), 0.5)


def test_the_papers_constants_meet_the_papers_promise():
    ell, rho, epsilon, delta, gap, c = 4, 8, 1e-2, 0.1, 0.25, 0.5
    given = {"ell": ell, "rho": rho, "epsilon": epsilon, "delta": delta, "gap": gap, "c": c}
    result = Saddle().solve([0, 0], constants=given, random_state=0)
    chi = 3 * max(math.log(2 * ell * gap / (c * epsilon**2 * delta)), 4)
    expected = (
        c / ell,
        math.sqrt(c) * epsilon / (chi**2 * ell),
        math.sqrt(c) * epsilon / chi**2,
        c * math.sqrt(epsilon**3 / rho) / chi**3,
        math.ceil(chi * ell / (c**2 * math.sqrt(rho * epsilon))),
    )
    assert_allclose(result.constants, expected)
    assert result.success
    assert result.escapes == 2
    assert np.linalg.norm(result.jac) <= epsilon
    assert_allclose(np.abs(result.x), [0, 1], atol=1e-4)
