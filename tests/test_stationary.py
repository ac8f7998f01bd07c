"""`classify_point`, `check_gradient` and `check_convexity`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.special import logsumexp, softmax
from scipy.stats import ortho_group

import thalweg as tw

SCALES = [(1, 1), (1e-12, 1e8), (1e12, 1e-8)]


def scaled(fun, jac, height, width):
    return lambda x: height * fun(x / width), lambda x: height / width * jac(x / width)


@pytest.mark.parametrize("size", [4, 150])
@pytest.mark.parametrize("height", [1e-20, 1, 1e20])
@pytest.mark.parametrize(
    ("first", "sign", "kind", "case"),
    [
        (0.5, 1, "minimum", "near_minimum"),
        (0.5, -1, "maximum", "negative_curvature"),
        (-1e-3, 1, "saddle", "negative_curvature"),
        (0, 1, "degenerate", None),
    ],
)
def test_quadratics(size, height, first, sign, kind, case):
    values = sign * height * np.r_[first, np.linspace(1, 3, size - 1)]
    axes = ortho_group.rvs(size, random_state=0)
    hessian = axes * values @ axes.T
    for source in ({}, {"hess": lambda x: hessian}, {"hessp": lambda x, v: hessian @ v}):
        point = tw.classify_point(lambda x: hessian @ (x - 2), np.full(size, 2.0), **source)
        assert (point.kind, point.strict_saddle_case) == (kind, case)
        ends = [point.min_eigenvalue, point.max_eigenvalue]
        assert_allclose(ends, [values.min(), values.max()], rtol=1e-2, atol=1e-7 * height)
        if kind == "saddle":
            assert abs(point.escape_direction @ axes[:, 0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("height", "width"), SCALES)
def test_rosenbrock_at_any_scale(height, width):
    jac = scaled(rosen, rosen_der, height, width)[1]
    assert tw.classify_point(jac, np.full(2, width * (1 + 1e-8))).kind == "minimum"
    x = np.array([0.99, 0.9801])
    point = tw.classify_point(jac, width * x)
    assert (point.kind, point.strict_saddle_case) == ("not_stationary", "large_gradient")
    assert point.gradient_norm == pytest.approx(np.linalg.norm(jac(width * x)), abs=0)
    ends = np.array([point.min_eigenvalue, point.max_eigenvalue]) * width**2 / height
    assert_allclose(ends, np.linalg.eigvalsh(rosen_hess(x)), rtol=1e-5)


@pytest.mark.parametrize("power", [3, 4])
@pytest.mark.parametrize("offset", [0, 1e-8])
def test_flat_points_are_degenerate(power, offset):
    assert tw.classify_point(lambda x: (x - 1) ** (power - 1), [1 + offset]).kind == "degenerate"


def test_a_minimum_at_zero_and_the_scale_setting():
    assert tw.classify_point(lambda x: x, [1e-9, 0]).kind == "minimum"
    assert tw.classify_point(lambda x: x, [1e-9, 0], scale=1e-9).kind == "not_stationary"


@pytest.mark.parametrize(("axis", "kind"), [(0, "minimum"), (1, "saddle"), (3, "maximum")])
def test_eigenvectors_on_the_sphere(axis, kind):
    values = np.array([1.0, 2, 4, 7])
    point = tw.classify_point(
        lambda x: values * x, np.eye(4)[axis], project=lambda x: x / np.linalg.norm(x)
    )
    tangent = np.delete(values - values[axis], axis)
    assert point.kind == kind
    assert_allclose([point.min_eigenvalue, point.max_eigenvalue], tangent[[0, -1]], rtol=1e-3)


def test_classify_refuses_bad_input():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="jac returned NaN"):
        tw.classify_point(lambda x: x * np.nan, [1.0])
    with pytest.raises(ValueError, match="different results"):
        tw.classify_point(lambda x: x + rng.normal(), [1.0])
    with pytest.raises(ValueError, match="does not satisfy the constraint"):
        tw.classify_point(lambda x: x, [2.0], project=np.sign)


@pytest.mark.parametrize(("height", "width"), SCALES)
@pytest.mark.parametrize(("fun", "jac"), [(rosen, rosen_der), (logsumexp, softmax)])
@pytest.mark.parametrize("seed", range(3))
def test_check_gradient(height, width, fun, jac, seed):
    fun, jac = scaled(fun, jac, height, width)
    x = width * np.random.default_rng(seed).normal(size=6)
    right, wrong = (tw.check_gradient(fun, g, x) for g in (jac, lambda x: 1.001 * jac(x)))
    assert right
    assert not wrong
    assert_allclose([right.order, wrong.order], [2, 1], atol=0.3)


def test_check_gradient_on_a_plane_and_at_a_minimum():
    assert tw.check_gradient(np.sum, np.ones_like, [1, 2])
    assert not tw.check_gradient(np.sum, np.zeros_like, [1, 2])
    assert tw.check_gradient(rosen, rosen_der, [1, 1])


@pytest.mark.parametrize(
    "fun",
    [
        np.sum,
        logsumexp,
        lambda x: np.abs(x).sum(),
        lambda x: 1e9 + np.sum(x**4),
        lambda x: (1e6 + x.sum()) - 1e6,
        lambda x: -np.log(x).sum(),
    ],
)
def test_convex_functions_have_no_counterexample(fun):
    assert tw.check_convexity(fun, [1, 2, 3]).counterexample is None


@pytest.mark.parametrize(("height", "width"), SCALES)
def test_a_chord_is_a_true_counterexample(height, width):
    fun = scaled(rosen, rosen_der, height, width)[0]
    a, b = tw.check_convexity(fun, np.full(2, width)).chord
    assert fun((a + b) / 2) > (fun(a) + fun(b)) / 2


def test_one_negative_eigenvalue_among_many():
    values = np.r_[-0.01, np.linspace(1, 2, 499)]
    found = tw.check_convexity(lambda x: values @ x**2 / 2, np.ones(500), jac=lambda x: values * x)
    assert found.counterexample == "eigenvalue"
    assert found.eigenvalue == pytest.approx(-0.01, rel=1e-2)
