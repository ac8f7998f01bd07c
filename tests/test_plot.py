"""What the pictures hold."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from thalweg._nonconvex.stepping import RULES

pyplot.switch_backend("agg")
SURFACE = tw.problems.Saddle()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_paths_are_drawn_in_view_on_the_given_axes():
    results = {
        name: SURFACE.solve(method=name, return_path=True, random_state=0)
        for name in ("gd", "perturbed_gd")
    }
    ax = pyplot.subplots()[1]
    assert tw.plot.paths(SURFACE.fun, results, ax=ax) is ax
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(results)
    for line, result in zip(ax.lines, results.values(), strict=True):
        assert_array_equal(line.get_xydata(), result.path)
        assert all(ax.viewLim.contains(*point) for point in result.path)
    ax.figure.canvas.draw()


def test_every_optimizer_stays_in_the_picture_at_the_defaults():
    surface = tw.problems.Rosenbrock()
    results = {
        name: surface.solve([-1.5, 2], method=name, maxiter=1500, return_path=True)
        for name in ("auto", *RULES)
    }
    assert all(result.path.shape == (result.nit + 1, 2) for result in results.values())
    assert max(np.abs(result.path).max() for result in results.values()) < 10
    tw.plot.paths(surface.fun, results).figure.canvas.draw()


def test_a_run_that_diverges_leaves_the_picture():
    ravine = tw.problems.Ravine()
    result = ravine.solve(method="gd", lr=1.0, maxiter=100, classify=False, return_path=True)
    ax = tw.plot.paths(ravine.fun, result)
    assert np.abs(result.x).max() > 1e100 > 100 > np.abs(ax.viewLim.extents).max()
    ax.figure.canvas.draw()


def test_a_path_of_one_point_on_a_function_with_a_hole():
    ax = tw.plot.paths(lambda x: np.log(x[0]), np.zeros((1, 2)))
    assert ax.viewLim.contains(0, 0)
    ax.figure.canvas.draw()


def test_history_of_an_estimator():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    model = tw.Ridge(solver="adam", max_iter=5, tol=None).fit(rows, rows.sum(1))
    (line,) = tw.plot.history(model).lines
    assert line.get_label() == "adam"
    assert_array_equal(line.get_xdata(), np.arange(1, 6))
    assert_array_equal(line.get_ydata(), model.history_["objective"])


def test_history_against_seconds_with_validation():
    record = {"objective": [4, 2], "seconds": [0.1, 0.3], "validation_loss": [7, 6]}
    ax = tw.plot.history({"run": record}, x="seconds", best=1)
    assert_allclose(ax.lines[0].get_xydata(), [[0.1, 3], [0.3, 1]])
    assert_array_equal(ax.figure.axes[1].lines[0].get_ydata(), [7, 6])


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="return_path=True"):
        tw.plot.paths(SURFACE.fun, SURFACE.solve(method="gd"))
    with pytest.raises(ValueError, match=r"shape \(steps, 2\)"):
        tw.plot.paths(SURFACE.fun, np.ones((4, 3)))
    with pytest.raises(ValueError, match="limits must be"):
        tw.plot.contours(SURFACE.fun, ((1, 0), (0, 1)))
    with pytest.raises(ValueError, match="pass a fitted estimator"):
        tw.plot.history(tw.Ridge())
