"""A projection for 16 cores, not a measurement: each job is timed alone, as planned for 16 threads.

The time is that of the serial work plus the busiest core's jobs. It leaves out the limits of memory
and the cost of waking threads. The peer is our measured time on one thread.
"""

import time
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

import thalweg as tw
from thalweg import _core
from thalweg._data.local import LocalRows
from thalweg._data.rows import Curvature, RowLoss

from . import synthetic
from .harness import Result, seconds

CORES = 16


def projected(case: str, work: Callable[[int], object]) -> Result:
    one, runs = seconds(lambda: work(1), 0), []
    with mock.patch("thalweg._base.machine._cores", return_value=CORES):
        for _ in range(2):
            start = time.perf_counter()
            alone, shared, weighted_jobs = _core.project(lambda: work(CORES))
            serial = time.perf_counter() - start - alone
            runs.append((serial + shared, serial / (serial + alone), weighted_jobs / alone))
    total, serial, jobs = min(runs)
    notes = {"jobs": round(jobs), "serial share": f"{serial:.0%}"}
    return Result(f"{case} (projected)", total, {"thalweg, one thread": one}, notes)


def cases(name: str, X: object, y: np.ndarray, hessian: bool = False) -> Iterator[Result]:
    outputs = int(y.max()) + 1 if y.max() > 1 else 1
    ones, model = np.ones(outputs), np.zeros((outputs, X.shape[1] + 1))
    loss = RowLoss("softmax" if outputs > 1 else "log_loss", ones, None, ones, ones, True, True)
    rows = {threads: LocalRows(X, y.astype(np.int32), None, threads) for threads in (1, CORES)}
    for kind in (Curvature.NONE, Curvature.SEPARATE)[: 1 + hessian]:
        yield projected(
            f"{'Hessian' if kind else 'pass'}, {name}",
            lambda threads, kind=kind: rows[threads].sums(loss, model, True, kind),
        )
    yield projected(f"fit, {name}", lambda threads: tw.LogisticRegression(n_jobs=threads).fit(X, y))


def run(quick: bool) -> Iterator[Result]:
    yield from cases("sparse 300k × 100k", *synthetic.zipf(300_000, 100_000))
    if quick:
        return
    X = synthetic.features(100_000, 600, np.float32, "correlated")
    yield from cases("100k × 600", X, synthetic.labels(X), hessian=True)
    X = synthetic.features(200, 200_000, np.float32)
    yield from cases("200 × 200k", X, synthetic.labels(X))
    yield from cases("20k × 768, 300 classes", *synthetic.embeddings(20_000, 768, 300))
