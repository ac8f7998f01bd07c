"""Timing, and the record of one comparison."""

import importlib.util
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

# Other libraries' threads spin for a while after their work, and would take a core from the next.
_SETTLE = 0.12

skipped: set[str] = set()


@dataclass
class Result:
    case: str
    seconds: float
    # Infinite for a peer that does not reach the required accuracy.
    peers: dict[str, float]
    notes: dict[str, float | str] = field(default_factory=dict)

    @property
    def fastest(self) -> str | None:
        name = min(self.peers, key=self.peers.__getitem__, default=None)
        return name if name and self.peers[name] < math.inf else None

    @property
    def ratio(self) -> float | None:
        return self.peers[self.fastest] / self.seconds if self.fastest else None


def installed(*modules: str) -> bool:
    missing = {name for name in modules if importlib.util.find_spec(name) is None}
    skipped.update(missing)
    return not missing


def seconds(run: Callable[[], object], budget: float = 0.4, least: int = 2) -> float:
    """The best time of a call, over at least `least` runs and about `budget` seconds."""
    time.sleep(_SETTLE)
    best, calls, runs, deadline = math.inf, 1, 0, time.perf_counter() + budget
    while runs < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        elapsed = time.perf_counter() - start
        best, runs = min(best, elapsed / calls), runs + 1
        if elapsed < 1e-3:
            calls *= 4
        elif elapsed > 5:
            break
    return best


def compare(
    case: str,
    ours: Callable[[], object],
    peers: Mapping[str, Callable[[], object]],
    budget: float = 0.4,
) -> Result:
    return Result(
        case, seconds(ours, budget), {k: seconds(run, budget) for k, run in peers.items()}
    )


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def duration(value: float) -> str:
    unit, size = (
        ("s", 1) if value >= 0.9995 else ("ms", 1e-3) if value >= 0.9995e-3 else ("µs", 1e-6)
    )
    return f"{value / size:.3g} {unit}"


def count(value: int) -> str:
    if value >= 1_000_000:
        return f"{value / 1e6:.3g}M"
    return f"{value / 1e3:.3g}k" if value >= 10_000 else str(value)
