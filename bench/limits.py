"""Memory, growth with size, and behaviour inside a busy process."""

import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import thalweg as tw
from thalweg._base import machine

from . import synthetic
from .harness import Result, count, seconds

EPOCH = {"solver": "adam", "max_iter": 1, "tol": None}


def anonymous_memory() -> int:
    info = psutil.Process().memory_info()
    return info.rss - getattr(info, "shared", 0)


def _peak(path: str, mapped: bool, settings: dict, results: multiprocessing.Queue) -> None:
    X, y = np.load(path, mmap_mode="r" if mapped else None), np.load(path.replace("X.", "y."))
    tw.LogisticRegression(**settings).fit(X[:1000], y[:1000])
    base = peak = anonymous_memory()
    start = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(tw.LogisticRegression(**settings).fit, X, y)
        while not fitting.done():
            peak = max(peak, anonymous_memory())
            time.sleep(0.001)
        fitting.result()
    results.put((time.perf_counter() - start, (peak - base) / X.nbytes))


def extra_memory(columns: int, size: int, mapped: bool) -> Iterator[Result]:
    """Each fit runs in a fresh process, where no freed memory lies ready for reuse."""
    block = synthetic.features(2**26 // 4 // columns, columns, np.float32)
    repeats = size // block.nbytes
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "X.npy")
        X = np.lib.format.open_memmap(path, "w+", np.float32, (repeats * len(block), columns))
        X.reshape(repeats, -1)[:] = block.ravel()
        X.flush()
        np.save(Path(folder) / "y.npy", np.tile(synthetic.labels(block), repeats))
        for name, settings in (("auto", {}), ("one Adam epoch", EPOCH)):
            results = context.Queue()
            process = context.Process(target=_peak, args=(path, mapped, settings, results))
            process.start()
            elapsed, share = results.get(timeout=600)
            process.join()
            case = f"memory, {name}, {count(len(X))} × {columns}{', mapped' * mapped}"
            yield Result(case, elapsed, {}, {"extra memory": f"{share:.1%} of X"})


def time_to_stop(fit: Callable[[], object]) -> float:
    """The longest wait after Ctrl-C, over several moments of a fit."""
    worst = 0.0
    for delay in (0.05, 0.2, 0.45, 0.8, 1.3):
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        try:
            while True:
                fit()
        except KeyboardInterrupt:
            worst = max(worst, time.perf_counter() - start - delay)
    return worst


def run(quick: bool) -> Iterator[Result]:
    if quick:
        return
    for columns in (32, 128, 1024):
        yield from extra_memory(columns, 2**29, mapped=False)
    yield from extra_memory(128, 2**32, mapped=True)

    X = synthetic.features(5_000_000, 50, np.float32)
    y = synthetic.labels(X)
    for name, settings in (("auto", {}), ("one Adam epoch", EPOCH)):
        model = tw.LogisticRegression(**settings)
        small, large = (
            seconds(lambda n=n, model=model: model.fit(X[:n], y[:n])) for n in (500_000, len(y))
        )
        yield Result(
            f"ten times the rows, {name}", large, {}, {"times as long": round(large / small, 1)}
        )
        # n_jobs never exceeds the cores, so the crowd is made by overstating them.
        cores, usual = machine.thread_count(), machine._cores
        machine._cores = lambda process, cores=cores: 4 * cores
        crowded = seconds(lambda model=model: model.fit(X, y))
        machine._cores = usual
        yield Result(
            f"four threads a core, {name}",
            crowded,
            {},
            {"times as long": round(crowded / large, 2)},
        )

    wide = X.reshape(-1, 4000)[:20_000]
    for name, fit in {
        "an epoch of batch 1": lambda: tw.LogisticRegression(batch_size=1, **EPOCH).fit(X, y),
        "Newton on 4,000 columns": lambda: tw.LogisticRegression(solver="newton").fit(
            wide, y[:20_000]
        ),
        "least squares by QR": lambda: tw.LinearRegression().fit(
            wide[:, np.arange(2000) // 2], wide[:, -1]
        ),
    }.items():
        yield Result(f"Ctrl-C, {name}", time_to_stop(fit), {})
