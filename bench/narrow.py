"""Narrow types read in place, beside our own time on a float32 copy of the same values."""

import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np

import thalweg as tw

from . import epochs, synthetic
from .harness import Result, count, seconds

JOBS: dict[str, Callable[[np.ndarray, np.ndarray], Callable[[], object]]] = {
    "epoch": lambda X, y: epochs.ours(X, y, 256),
    "fit": lambda X, y: lambda: tw.LogisticRegression().fit(X, y),
}


def run(quick: bool) -> Iterator[Result]:
    for columns in (768,) if quick else (200, 768):
        X = np.rint(20 * synthetic.features(2**27 // columns, columns, np.float32)).clip(-127, 127)
        y = synthetic.labels(X)
        for dtype in (np.float16, np.int8):
            narrow = X.astype(dtype)
            for name, job in JOBS.items():
                peers = {"thalweg, float32": seconds(job(X, y))}
                time = seconds(work := job(narrow, y))
                tracemalloc.start()
                work()
                extra = tracemalloc.get_traced_memory()[1] / narrow.nbytes
                tracemalloc.stop()
                case = f"{name}, {count(len(X))} × {columns}, {dtype.__name__}"
                yield Result(case, time, peers, {"arrays beside X": f"{extra:.1%}"})
