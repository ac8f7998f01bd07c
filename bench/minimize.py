"""`minimize`, beside the same loop in NumPy."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

import thalweg as tw

from .harness import Result, compare, count, seconds
from .steps import numpy_step

# method: its name in `numpy_step`
METHODS = {"adam": "Adam", "gd": "SGD", "momentum": "momentum", "rmsprop": "RMSprop"}
LR = 1e-3

Gradient = Callable[[np.ndarray], np.ndarray]


def ours(method: str, x0: np.ndarray, jac: Gradient, steps: int, classify: bool) -> Callable:
    settings = {"lr": LR, "maxiter": steps, "tol": 0, "classify": classify}
    return lambda: tw.minimize(lambda x: 0.0, x0, jac=jac, method=method, **settings)


def numpy_loop(method: str, x0: np.ndarray, jac: Gradient, steps: int) -> Callable[[], None]:
    """In place, with the gradient norm that a stopping test and a check for NaN need."""

    def loop() -> None:
        x = x0.copy()
        # `jac` fills one buffer, so the update can be bound to it.
        update = numpy_step(METHODS[method], x, jac(x))
        for _ in range(steps):
            gradient = jac(x)
            if not math.isfinite(gradient.dot(gradient)):
                raise FloatingPointError
            update()

    return loop


def target(name: str, met: bool) -> dict[str, float | str]:
    return {"target": f"{name}, {'met' if met else 'missed'}"}


def small_target(cost: float) -> dict[str, float | str]:
    return target("under 5 µs", cost < 5e-6)


def own_cost_without_lr(method: str, budget: float) -> Result:
    """The step is searched for, so the time of a real function and gradient is taken off."""
    x0, curvature = np.ones(10), np.geomspace(1e-7, 1, 10)

    def fun(x: np.ndarray) -> float:
        return (curvature * x).dot(x) / 2

    def jac(x: np.ndarray) -> np.ndarray:
        return curvature * x

    def call() -> dict:
        return tw.minimize(fun, x0, jac=jac, method=method, maxiter=2000, tol=0, classify=False)

    counts = call()
    theirs = counts["nfev"] * seconds(lambda: fun(x0), budget / 3)
    theirs += counts["njev"] * seconds(lambda: jac(x0), budget / 3)
    mine = (seconds(call, budget) - theirs) / counts["nit"]
    return Result(f"own cost of a step, {method} without lr, 10", mine, {}, small_target(mine))


def own_cost(method: str, size: int, budget: float) -> Result:
    """The gradient is a stored array, so all the time is the loop's."""
    x0, stored = np.random.default_rng(0).random((2, size)) + 0.5
    steps = 5000 if size < 10_000 else 300
    mine = seconds(ours(method, x0, lambda x: stored, steps, classify=False), budget) / steps
    peer = seconds(numpy_loop(method, x0, lambda x: stored, steps), budget) / steps
    notes = small_target(mine) if size < 10_000 else target("2× NumPy", mine <= peer / 2)
    return Result(f"own cost of a step, {method}, {count(size)}", mine, {"NumPy": peer}, notes)


def whole_call(method: str, size: int, classify: bool, budget: float) -> Result:
    rng = np.random.default_rng(0)
    x0, curvature, buffer = rng.normal(size=size), rng.uniform(1, 2, size), np.empty(size)

    def jac(x: np.ndarray) -> np.ndarray:
        return np.multiply(curvature, x, out=buffer)

    return compare(
        f"1,000 steps on a quadratic, {method}, {count(size)}"
        + ", end point classified" * classify,
        ours(method, x0, jac, 1000, classify),
        {"NumPy": numpy_loop(method, x0, jac, 1000)},
        budget,
    )


def run(quick: bool) -> Iterator[Result]:
    budget = 0.1 if quick else 0.3
    # BLAS threads gain little on one dot product, and lose much when a core is busy.
    with threadpool_limits(1, "blas"):
        for method in ["adam"] if quick else METHODS:
            for size in (10, 100_000):
                yield own_cost(method, size, budget)
        for method in ["adam"] if quick else ["adam", "gd"]:
            yield own_cost_without_lr(method, budget)
            for size in [1000] if quick else [10, 1000, 100_000]:
                for classify in (False, True):
                    yield whole_call(method, size, classify, budget)
