"""The problems' formulas, and what they recover."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, rosen
from scipy.stats import ortho_group

from thalweg import problems
from thalweg.problems import (
    DictionaryLearning,
    MatrixCompletion,
    MatrixFactorization,
    TensorDecomposition,
)

SQUARE = np.random.default_rng(0).normal(size=(5, 5))
HOLED = np.where(np.eye(5, k=1), np.nan, SQUARE)
AXES = ortho_group.rvs(4, random_state=0)


def worst_cosine(found, planted):
    return np.abs(found @ planted.T).max(0).min()


@pytest.mark.parametrize(
    "problem",
    [
        problems.Saddle(),
        problems.MonkeySaddle(),
        problems.Ravine(),
        problems.Rosenbrock(),
        MatrixFactorization(SQUARE[:4], 2),
        MatrixFactorization(SQUARE, 2, symmetric=True),
        MatrixCompletion(HOLED, 2),
        MatrixCompletion(HOLED, 2, symmetric=True, row_limit=0.5, penalty=3),
        DictionaryLearning(SQUARE),
        TensorDecomposition.from_components(AXES),
        TensorDecomposition.from_components(AXES, "reconstruction"),
    ],
)
def test_gradients_match_finite_differences(problem):
    x = np.random.default_rng(1).normal(size=problem.shape)
    expected = approx_fprime(x.ravel(), lambda x: problem.fun(x.reshape(problem.shape)))
    assert_allclose(problem.jac(x).ravel(), expected, atol=1e-5 * np.abs(expected).max())


def test_objectives_match_their_definitions():
    x = np.random.default_rng(1).normal(size=(4, 4))
    tensor, fitted = (np.einsum("ni,nj,nk,nl->ijkl", a, a, a, a) for a in (AXES, x))
    pairs = np.einsum("ijkl,ai,aj,bk,bl->ab", tensor, x, x, x, x)
    squares = np.sum((tensor - fitted) ** 2)
    assert TensorDecomposition(tensor).fun(x) == pytest.approx(pairs.sum() - pairs.trace())
    assert TensorDecomposition(tensor, "reconstruction").fun(x) == pytest.approx(squares)
    assert TensorDecomposition(tensor).error(x) == pytest.approx(squares / 4)
    assert problems.Rosenbrock().fun(x[0, :2]) == pytest.approx(rosen(x[0, :2]))


@pytest.mark.parametrize("objective", ["pairwise", "reconstruction"])
@pytest.mark.parametrize("kind", ["components", "ica"])
def test_samplers_are_unbiased(objective, kind):
    problem = TensorDecomposition.from_components(AXES, objective)
    x = problem.start(0)
    sample = problem.sampler(kind, 200_000)(x, np.random.default_rng(0))
    assert_allclose(sample, problem.jac(x), atol=0.1)


def tensor_errors(objective, kind, seeds):
    for seed in range(seeds):
        components = ortho_group.rvs(10, random_state=seed)
        problem = TensorDecomposition.from_components(components, objective)
        result = problem.solve(stochastic_jac=problem.sampler(kind), random_state=seed)
        assert result.nit == 10_000
        yield problem.error(result.x)


@pytest.mark.parametrize(("kind", "seeds"), [("components", 20), ("ica", 4)])
def test_the_pairwise_objective_always_decomposes_the_tensor(kind, seeds):
    assert max(tensor_errors("pairwise", kind, seeds)) < 0.01


def test_the_reconstruction_objective_does_not():
    assert any(error > 0.1 for error in tensor_errors("reconstruction", "components", 20))


@pytest.mark.parametrize("tails", ["light", "heavy"])
def test_independent_components_from_signals(tails):
    rng, shape = np.random.default_rng(0), (20_000, 4)
    sources = rng.uniform(-1, 1, shape) if tails == "light" else rng.laplace(size=shape)
    problem = TensorDecomposition.from_signals(sources / sources.std() @ AXES)
    result = problem.solve(random_state=0)
    assert result.success
    assert worst_cosine(result.x, AXES) > 0.995
    sample = problem.sampler("ica", 500_000)(result.x, rng)
    assert_allclose(sample, problem.jac(result.x), atol=0.3)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("method", ["auto", "perturbed_gd"])
def test_completion_from_zero(scale, symmetric, method):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 200, 5))
    matrix = scale * left @ (left if symmetric else right).T
    seen = np.where(rng.random(matrix.shape) < 0.3, matrix, np.nan)
    problem = MatrixCompletion(seen, 5, symmetric=symmetric)
    assert not problem.start().any()
    result = problem.solve(method=method, random_state=0)
    assert result.success
    assert np.linalg.norm(problem.reconstruct(result.x) - matrix) < 1e-4 * np.linalg.norm(matrix)


@pytest.mark.parametrize("method", ["auto", "perturbed_gd", "newton"])
@pytest.mark.parametrize("shape", [(12, 8), (60, 40)])
def test_factorization_matches_the_svd(method, shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    problem = MatrixFactorization(matrix, 3)
    result = problem.solve(method=method, random_state=0)
    left, values, right = np.linalg.svd(matrix)
    assert (result.success, result.point.kind) == (True, "degenerate")
    assert_allclose(problem.reconstruct(result.x), left[:, :3] * values[:3] @ right[:3], atol=1e-4)


@pytest.mark.parametrize(("size", "scale"), [(8, 1e-6), (12, 1e6)])
def test_dictionary_learning_recovers_the_planted_atoms(size, scale):
    rng, atoms = np.random.default_rng(0), ortho_group.rvs(size, random_state=0)
    codes = scale * rng.normal(size=(1500, size)) * (rng.random((1500, size)) < 0.2)
    result = DictionaryLearning(codes @ atoms).solve(random_state=0)
    assert result.success
    assert worst_cosine(result.x, atoms) > 0.9999


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MatrixFactorization(HOLED, 2), "matrix contains NaN"),
        (lambda: MatrixFactorization(SQUARE, 6), "rank 6 is too large"),
        (lambda: MatrixFactorization(SQUARE, 2).solve(np.ones(3)), "x0 must have shape"),
        (lambda: MatrixCompletion([[1, np.nan], [2, np.nan]], 1), "column 1 of matrix has no"),
        (lambda: MatrixCompletion(HOLED, 1, penalty=2), "penalty has no effect"),
        (lambda: DictionaryLearning(np.ones(3)), "must have 2 dimensions"),
        (lambda: TensorDecomposition(np.arange(16).reshape(2, 2, 2, 2)), "must be symmetric"),
        (lambda: TensorDecomposition(np.ones((2,) * 4)).sampler(), "made by from_components"),
        (lambda: TensorDecomposition.from_components(SQUARE), "orthogonal matrix"),
        (lambda: TensorDecomposition.from_signals(9 * SQUARE), "must be whitened"),
    ],
)
def test_bad_data_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
