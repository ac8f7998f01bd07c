"""Each loss's curvature, and the Hessian blocks that the core sums from it."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from thalweg import _core
from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss
from thalweg._linalg.cholesky import Factored

from . import reference
from .support import CLASSIFICATION_LOSSES, REGRESSION_LOSSES

LOSSES = [*CLASSIFICATION_LOSSES, *REGRESSION_LOSSES]
PARAMETERS = {"epsilon_insensitive": 0.4, "huber": 0.7, "quantile": 0.3}
PRECISIONS = [(np.float64, 1e-12), (np.float32, 2e-5)]


def core_sums(loss, X, y, model, kind, weights=None, centre=None, single=False, threads=1):
    """The weighted sums of loss, gradient and Hessian blocks."""
    source = (X.data, X.indices, X.indptr, X.shape[1]) if scipy.sparse.issparse(X) else X
    data = _core.Dataset(source, y, threads).select(None, weights)
    ones = np.ones(len(model))
    task = (loss, PARAMETERS.get(loss, 0.0) * ones, centre, 0 * ones, ones, True, single, False)
    return _core.sums(data, task, model, True, Curvature[kind], 1.0, threads)


def curvature(loss, y, s):
    """The second derivative in the score, or what stands in for it where that is zero."""
    if loss == "squared_error":
        return np.ones_like(s)
    if loss == "poisson":
        return np.exp(s)
    if loss == "log_loss":
        return expit(s) * expit(-s)
    if loss == "cross_entropy":
        return 1 / np.cosh(s) ** 2
    if loss == "squared_hinge":
        return 2.0 * (y * s < 1)
    if loss == "huber":
        # That of the parabola around the target which touches the loss at this score.
        return reference.loss(loss, y, s, PARAMETERS[loss])[1] / (s - y)
    if loss == "modified_huber":
        return np.where(y * s < -1, 4 / (1 - y * s), 2.0 * (y * s < 1))
    return np.zeros_like(s)


def curvature_of_one_row(loss, y, score, dtype=np.float64):
    y = np.array([y > 0], np.uint8) if loss in CLASSIFICATION_LOSSES else np.array([y], dtype)
    X, model = np.zeros((1, 1), dtype), np.array([[0.0, score]])
    return core_sums(loss, X, y, model, "SEPARATE", single=dtype == np.float32)[2][0, -1, -1]


def targets_and_scores(loss):
    """Both sides of every kink, and tails, in numbers that float32 holds exactly."""
    targets = [-1.0, 1.0] if loss in CLASSIFICATION_LOSSES else [0.0, 0.5, 3.0]
    scores = [-30, -6, -1.25, -0.75, -0.125, 0.25, 0.875, 1.125, 2.75, 3.5, 8, 30]
    return (grid.ravel() for grid in np.meshgrid(targets, scores))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_each_loss_has_the_stated_curvature(target, loss, dtype, tolerance):
    y, s = targets_and_scores(loss)
    found = [curvature_of_one_row(loss, *row, dtype) for row in zip(y, s, strict=True)]
    assert_allclose(found, curvature(loss, y, s), rtol=tolerance)


@pytest.mark.parametrize(
    "loss", ["squared_error", "poisson", "log_loss", "cross_entropy", "squared_hinge"]
)
def test_smooth_curvature_is_the_slope_of_the_derivative(loss):
    y, s = targets_and_scores(loss)
    above, below = (reference.loss(loss, y, s + step)[1] for step in (1e-5, -1e-5))
    found = [curvature_of_one_row(loss, *row) for row in zip(y, s, strict=True)]
    assert_allclose(found, (above - below) / 2e-5, rtol=1e-7, atol=1e-9)


def problem(loss, rows, columns, outputs, dtype=np.float64):
    """X with many zeros, targets as the core and as the reference take them, and a model."""
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((rows, columns)) + 0.5) * (rng.random((rows, columns)) < 0.6)
    model = rng.standard_normal((outputs, columns + 1)) / np.sqrt(columns + 1)
    if loss in REGRESSION_LOSSES:
        y = rng.exponential(size=(rows, outputs)).astype(dtype)
        return X.astype(dtype), y, y.astype(np.float64), model
    y = rng.integers(max(outputs, 2), size=rows).astype(np.uint8)
    signs = np.where(y[:, None] == (np.arange(outputs) if outputs > 1 else 1), 1.0, -1.0)
    return X.astype(dtype), y, signs, model


def numpy_sums(loss, X, y, model, kind, weights=None, centre=None):
    design = np.column_stack([X - (0 if centre is None else centre), np.ones(len(X))])
    weights = (np.ones(len(X)) if weights is None else weights)[:, None]
    scores = design @ model.T
    values, slopes = reference.loss(loss, y, scores, PARAMETERS.get(loss))
    p = softmax(scores, axis=1)
    lines = p * (1 - p) if loss == "softmax" else curvature(loss, y, scores)
    if kind == "SHARED":
        lines = lines.mean(axis=1, keepdims=True)
    elif kind == "PAIRS":
        first, second = np.tril_indices(len(model), -1)
        lines = p[:, first] * p[:, second]
    blocks = np.array([(design.T * line) @ design for line in (weights * lines).T])
    return (weights * values).sum(), (weights * slopes).T @ design, blocks


def assert_same_sums(found, expected, tolerance):
    assert_allclose(found[0].sum(), expected[0], rtol=tolerance)
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), strict=True)
    assert_array_equal(found[2], found[2].swapaxes(1, 2))


@pytest.mark.parametrize(
    ("loss", "outputs", "kind"),
    [
        *((loss, 1, "SEPARATE") for loss in LOSSES),
        *((loss, 3, kind) for loss in ("poisson", "log_loss") for kind in ("SHARED", "SEPARATE")),
        ("squared_error", 1, "SHARED"),
        ("squared_error", 3, "SHARED"),
        *(("softmax", 4, kind) for kind in ("SHARED", "SEPARATE", "PAIRS")),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_the_summed_hessian_matches_numpy(target, loss, outputs, kind, dtype, tolerance):
    X, y, signs, model = problem(loss, 301, 11, outputs, dtype)
    rng = np.random.default_rng(1)
    weights = rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.9)
    centre = X.mean(axis=0).astype(np.float64)
    for options in itertools.product((None, weights), (None, centre)):
        expected = numpy_sums(loss, X, signs, model, kind, *options)
        for form in (np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array):
            found = core_sums(loss, form(X), y, model, kind, *options, single=dtype == np.float32)
            assert_same_sums(found, expected, tolerance)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_float32_rows_can_be_summed_to_double_precision(target, form):
    X, y, signs, model = problem("log_loss", 301, 11, 1, np.float32)
    expected = numpy_sums("log_loss", X, signs, model, "SEPARATE")
    assert_same_sums(core_sums("log_loss", form(X), y, model, "SEPARATE"), expected, 1e-12)


# Around the widths of the vectors, with many chunks of rows, and with threads sharing a chunk.
@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 1), (7, 3), (33, 15), (64, 16), (65, 17), (40_000, 6), (150, 300)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_any_shape_and_number_of_threads(target, rows, columns, dtype, tolerance):
    X, y, signs, model = problem("softmax", rows, columns, 3, dtype)
    alone, shared = (
        core_sums("softmax", X, y, model, "PAIRS", single=dtype == np.float32, threads=threads)
        for threads in (1, 3)
    )
    assert_same_sums(alone, numpy_sums("softmax", X, signs, model, "PAIRS"), tolerance)
    assert_array_equal(shared[2], alone[2])


def test_the_pairs_are_minus_the_cross_derivatives_between_classes():
    X, y, signs, model = problem("softmax", 100, 3, 4)
    blocks = core_sums("softmax", X, y, model, "PAIRS")[2]
    for block, first, second in zip(blocks, *np.tril_indices(4, -1), strict=True):
        for column, line in enumerate(block):
            step = np.zeros(model.shape)
            step[second, column] = 1e-5
            above, below = (
                numpy_sums("softmax", X, signs, point, "PAIRS")[1][first]
                for point in (model + step, model - step)
            )
            assert_allclose(-line, (above - below) / 2e-5, atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_rows_are_summed_by_the_curvature_of_each_class(target, form):
    X, y, _, model = problem("softmax", 150, 21, 5)
    weights, ones, centre = np.arange(150) % 4 / 2, np.ones(5), np.full(21, 0.25)
    loss = RowLoss("softmax", ones, centre, ones, ones, True, False)
    sums, gram = LocalRows(form(X), y, weights, 2).curvature_sums(loss, model)
    design = np.column_stack([X - centre, np.ones(150)])
    p = softmax(design @ model.T, axis=1)
    lines = weights[:, None] * p * (1 - p)
    assert_allclose(sums, lines.T @ design, atol=1e-12)
    assert_allclose(gram, (design.T * lines.mean(axis=1)) @ design, atol=1e-12)


@pytest.mark.parametrize(("side", "lines"), [(1, 4), (5, 2), (49, 3), (130, 19), (75, 140)])
def test_many_lines_are_solved_at_once(target, side, lines):
    rng = np.random.default_rng(0)
    root, vectors = rng.normal(size=(2 * side, side)), rng.normal(size=(lines, side))
    expected = np.linalg.solve(root.T @ root, vectors.T).T
    assert_allclose(Factored((root.T @ root)[None], 0.0, 2).solve(vectors), expected, atol=1e-10)
