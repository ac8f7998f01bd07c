"""`minimize`, beside SciPy and beside the same loop in NumPy."""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

import thalweg as tw

from .harness import Result, compare, count, seconds
from .standard_problems import PROBLEMS, attempt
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


def standard_problems(exact: bool, rescaled: bool) -> Result:
    """Gradients are compared where both solve a problem, with the fewer of SciPy's two counts."""
    solved, ratios, false, elapsed = np.zeros(3, int), [], 0, 0.0
    for (index, problem), factor in itertools.product(enumerate(PROBLEMS.values()), (1, 10)):
        case = factor, exact, index if rescaled else None
        start = time.perf_counter()
        mine = attempt(problem, tw.minimize, *case, random_state=0)
        elapsed += time.perf_counter() - start
        with warnings.catch_warnings(action="ignore"):
            peers = [
                attempt(problem, optimize.minimize, *case, method=m) for m in ("BFGS", "L-BFGS-B")
            ]
        solved += [outcome.solved for outcome in (mine, *peers)]
        false += mine.success and not mine.solved
        if mine.solved and (counts := [peer.gradients for peer in peers if peer.solved]):
            ratios.append(mine.gradients / min(counts))
    notes: dict[str, float | str] = {
        "solved of 70": "{}, BFGS {}, L-BFGS-B {}".format(*solved),
        "false successes": int(false),
        "median ratio of gradients": round(float(np.median(ratios)), 2),
    }
    name = "standard problems" + ", no jac" * (not exact) + ", rescaled" * rescaled
    return Result(name, elapsed, {}, notes)


def many_variables(name: str, size: int = 100_000) -> Result:
    """Both at their defaults, where ours ends lower and includes the saddle test."""
    rng = np.random.default_rng(0)
    curvature, centre = np.geomspace(1, 100, size), rng.normal(size=size)

    def quadratic(x: np.ndarray) -> tuple[float, np.ndarray]:
        offset = x - centre
        gradient = curvature * offset
        return np.einsum("i,i", gradient, offset) / 2, gradient

    def rosenbrock(x: np.ndarray) -> tuple[float, np.ndarray]:
        a, b = x.reshape(2, -1)
        wall, rest = b - a * a, 1 - a
        value = 100 * np.einsum("i,i", wall, wall) + np.einsum("i,i", rest, rest)
        return value, np.concatenate([-400 * a * wall - 2 * rest, 200 * wall])

    fun, x0 = quadratic, np.zeros(size)
    if name == "Rosenbrock":
        fun, x0 = rosenbrock, np.repeat([-1.2, 1], size // 2) + 0.1 * centre
    settings = {"jac": True, "bounds": optimize.Bounds(-1, 1) if "bounds" in name else None}
    ends = {}
    result = compare(
        f"{name}, {count(size)} variables",
        lambda: ends.update(ours=tw.minimize(fun, x0, **settings)),
        {
            "L-BFGS-B": lambda: ends.update(
                peer=optimize.minimize(fun, x0, method="L-BFGS-B", **settings)
            )
        },
    )
    mine, peer = ends["ours"], ends["peer"]
    result.notes = {
        "calls": f"{mine.nfev} and {peer.nfev}",
        "peer ends above": f"{peer.fun - mine.fun:.1e}",
    }
    result.notes |= target("2×", mine.success and result.ratio >= 2)
    return result


def run(quick: bool) -> Iterator[Result]:
    budget = 0.1 if quick else 0.3
    for name in ["quadratic"] if quick else ["quadratic", "quadratic in bounds", "Rosenbrock"]:
        yield many_variables(name)
    for exact, rescaled in [] if quick else itertools.product((True, False), (False, True)):
        yield standard_problems(exact, rescaled)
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
