"""How many threads and how much memory this process may use."""

import functools
import os
import sys
from numbers import Integral
from typing import Any


@functools.cache
def _cores(process: int) -> int:
    # Imported late: it takes longer than all of `thalweg.optim`.
    import joblib

    return int(joblib.cpu_count())


def thread_count(n_jobs: Any = None) -> int:
    """Resolve `n_jobs`. More threads than cores would only take turns, so there never are."""
    cores = _cores(os.getpid())
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(int(limit), cores) if limit.isdecimal() and int(limit) > 0 else cores
    if not isinstance(n_jobs, Integral) or isinstance(n_jobs, bool) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")
    wanted = int(n_jobs)
    return min(wanted, cores) if wanted > 0 else max(cores + 1 + wanted, 1)


def _free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    if sys.platform == "linux":
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
    return free


def has_memory(size: float) -> bool:
    # Asking the system takes longer than a small fit.
    return size < 2**25 or size < _free_memory()


def require_memory(size: float, purpose: str) -> None:
    if not has_memory(size):
        raise MemoryError(
            f"{purpose} needs about {size / 1e9:,.2f} GB of memory, and "
            f"{_free_memory() / 1e9:,.2f} GB is free"
        )
