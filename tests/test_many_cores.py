"""Work divides among many threads, and no bit depends on how many there are."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from thalweg import _core
from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from .support import sample, weights_of


def sparse(rows, columns, entries):
    """With unsorted and repeated columns."""
    rng = np.random.default_rng(0)
    indices = (columns * rng.random(rows * entries) ** 3).astype(np.int32)
    starts = np.arange(0, rows * entries + 1, entries, dtype=np.int32)
    return scipy.sparse.csr_array((rng.normal(size=len(indices)), indices, starts), (rows, columns))


def dense(rows, columns, dtype=np.float64, order="C"):
    return (9 * np.random.default_rng(0).normal(size=(rows, columns))).astype(dtype, order)


# Each has too many weights for sixteen chunks of rows. With the number of outputs.
WIDE = {
    "sparse": (lambda: sparse(30_011, 150_000, 40), 1),
    "sparse, many classes": (lambda: sparse(20_011, 20_000, 30), 11),
    "dense": (lambda: dense(131, 60_003), 1),
    "dense, by columns": (lambda: dense(203, 70_003, np.float32, "F"), 2),
    "dense, many classes": (lambda: dense(1_003, 1_101, np.float32), 201),
    "bytes, many classes": (lambda: dense(1_003, 1_101, np.int8), 201),
}


def problem(X, outputs):
    rng = np.random.default_rng(1)
    y = rng.integers(max(outputs, 2), size=X.shape[0]).astype(np.int32)
    weights, ones = rng.integers(9, size=len(y)) / 3, np.ones(outputs)
    name = "softmax" if outputs > 2 else "log_loss"
    loss = RowLoss(name, ones, rng.normal(size=X.shape[1]) / 99, ones, ones, True, True)
    model = rng.normal(size=(outputs, X.shape[1] + 1)) / X.shape[1] / 9
    return (lambda threads: LocalRows(X, y, weights, threads)), loss, model


def flat(results):
    return np.concatenate([np.ravel(result) for result in results])


def mean_tasks(work):
    alone, _, weighted = _core.project(work)
    return weighted / alone


@pytest.mark.parametrize("case", WIDE)
def test_passes_split_by_columns_keep_their_bits(target, case):
    make, outputs = WIDE[case]
    rows_on, loss, model = problem(make(), outputs)

    def passes(threads):
        rows = rows_on(threads)
        slopes = np.sin(np.arange(rows.count))
        return [
            *rows.sums(loss, model, True, Curvature.NONE),
            *rows.correction_sums(loss, model, None, model / 999),
            rows.moment_lines(),
            _core.column_products(rows.native, loss.centre, slopes, threads),
        ]

    alone = flat(passes(1))
    assert np.isfinite(alone).all()
    for threads in (13, 32):
        assert_array_equal(flat(passes(threads)), alone)


@pytest.mark.parametrize("case", WIDE)
def test_a_wide_pass_has_more_jobs_than_chunks(case):
    make, outputs = WIDE[case]
    rows_on, loss, model = problem(make(), outputs)
    rows = rows_on(32)
    assert mean_tasks(lambda: rows.sums(loss, model, True, Curvature.NONE)) > 10


@pytest.mark.parametrize(
    ("make", "outputs", "kind"),
    [
        (lambda: dense(700, 611, np.float32), 1, Curvature.SEPARATE),
        (lambda: dense(700, 303), 3, Curvature.SEPARATE),
        (lambda: dense(700, 101), 9, Curvature.PAIRS),
        (lambda: sparse(9_000, 700, 12), 4, Curvature.PAIRS),
    ],
)
def test_hessians_split_by_blocks_keep_their_bits(target, make, outputs, kind):
    rows_on, loss, model = problem(make(), outputs)
    alone = flat(rows_on(1).sums(loss, model, True, kind))
    for threads in (5, 32):
        assert_array_equal(flat(rows_on(threads).sums(loss, model, True, kind)), alone)


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize(("batch", "classes"), [(1, 2), (7, 3), (100, 2)])
def test_threads_that_take_turns_take_the_steps_of_one(batch, classes):
    X, y = sample(40_011, 21, classes)
    weights = np.arange(len(y)) % 4
    settings = {"scale": False, "schedule": "constant", "max_iter": 2, "tol": None}
    model = tw.SGDClassifier(
        "log_loss", solver=tw.optim.Adam(), batch_size=batch, random_state=0, **settings
    )
    alone = weights_of(model.set_params(n_jobs=1).fit(X, y, weights))
    for jobs in (2, 3, 8):
        assert_array_equal(weights_of(model.set_params(n_jobs=jobs).fit(X, y, weights)), alone)
    # Sparse rows take the same steps in the ordinary epoch.
    model.fit(scipy.sparse.csr_array(X), y, weights)
    assert_allclose(weights_of(model), alone, atol=1e-10)
