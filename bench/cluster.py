"""Logistic regression on a cluster of two workers, to within 1e-6 of the optimum."""

import math
import time
from collections.abc import Iterator

import numpy as np

import thalweg as tw

from . import synthetic
from .harness import Result, count, installed, seconds
from .race import objective, silenced


def run(quick: bool) -> Iterator[Result]:
    if quick or not installed("distributed"):
        return
    import dask.array
    import distributed

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    X = synthetic.features(1_000_000, 50, np.float64, "correlated")
    y = synthetic.labels(X)
    # With no intercept, which dask-ml penalises, both solve the same problem.
    model = tw.LogisticRegression(fit_intercept=False)
    least = objective(model.fit(X, y), X, y, 1.0)
    with (
        distributed.LocalCluster(**options, silence_logs=50) as cluster,
        distributed.Client(cluster) as client,
    ):
        with silenced():
            blocks = client.persist([dask.array.from_array(array, len(y) // 8) for array in (X, y)])
            distributed.wait(blocks)
        ours = seconds(lambda: model.fit(*blocks), 0, 3)
        peers = {}
        if installed("dask_ml"):
            from dask_ml.linear_model import LogisticRegression

            for solver in ("lbfgs", "newton"):
                peers[f"dask-ml {solver}"] = math.inf
                for tol in (
                    (1e3, 1e2, 10, 1, 0.1, 1e-2, 1e-3)
                    if solver == "lbfgs"
                    else (1, 0.1, 1e-2, 1e-3)
                ):
                    start = time.perf_counter()
                    with silenced():
                        peer = LogisticRegression(solver=solver, tol=tol, fit_intercept=False).fit(
                            *blocks
                        )
                    elapsed = time.perf_counter() - start
                    if objective(peer, X, y, 1.0) / least - 1 <= 1e-6:
                        peers[f"dask-ml {solver}"] = elapsed
                        break
    gap = objective(model, X, y, 1.0) / least - 1
    yield Result(f"{count(len(y))} × 50 in 8 blocks", ours, peers, {"gap": f"{gap:.0e}"})
