"""Methods that descend, and start again when they come to rest at a saddle."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.types import Array
from ..optim import SGD
from .function import Function
from .run import Run
from .vectors import in_ball, norm

# Attempts in a row that may end no lower than the saddle that they left.
_ATTEMPTS = 20
_SOFT_STEPS = 20
# A perturbation's radius, as a share of the distance over which the function is quadratic.
_RADIUS = 0.1

Perturbation = Callable[[Run], Array]


def _take_soft_step(run: Run) -> bool:
    """Follow a slope that is too gentle for the descent to see, if there is one."""
    step, function = run.soft_step, run.function
    if step is None:
        return False
    value = function.value(run.x)
    for share in 0.5 ** np.arange(20):
        point = function.project(run.x + share * step)
        if function.trial(point) <= value + function.slack(value):
            run.jump(point, escapes=False)
            return True
    return False


def past_soft_slopes(run: Run, descend: Callable[[Run], None]) -> None:
    descend(run)
    for _ in range(_SOFT_STEPS):
        if not _take_soft_step(run):
            return
        descend(run)


def past_saddles(run: Run, descend: Callable[[Run], None], perturb: Perturbation | None) -> None:
    """Leave each saddle by `perturb`, or else along its direction of escape."""
    lowest, failures = math.inf, 0
    while failures < _ATTEMPTS:
        past_soft_slopes(run, descend)
        if not run.is_trapped():
            return
        value = run.function.value(run.x)
        failures = 0 if value < lowest - run.function.slack(value) else failures + 1
        lowest = min(lowest, value)
        # Gradients cannot carry a small perturbation away where the curvature is zero.
        curved = run.verdict.point.escape_direction is not None
        point = None if perturb and curved and failures < 3 else run.verdict.lower_point()
        run.jump(run.x + (perturb or scaled_ball)(run) if point is None else point)


def round_ball(run: Run) -> Array:
    return in_ball(run.rng, run.x.size, _RADIUS * run.local.reach)


def scaled_ball(run: Run) -> Array:
    """A ball in the units that even out the curvature."""
    local = run.local
    radius = _RADIUS * float(local.scaled(local.reaches).min())
    return local.lift(in_ball(run.rng, len(local.free), radius))


class Constants(NamedTuple):
    """The settings of perturbed gradient descent in Jin et al. (2017)."""

    lr: float
    radius: float
    gradient_threshold: float
    value_threshold: float
    wait: int


def paper_constants(given: Any, size: int, value: float) -> Constants:
    required, optional = {"ell", "rho", "epsilon", "delta"}, {"gap", "c"}
    if not isinstance(given, Mapping) or not required <= set(given) <= required | optional:
        raise ValueError(
            "constants must be a dict with the keys 'ell', 'rho', 'epsilon' and 'delta', and "
            f"optionally 'gap' and 'c', got {given!r}"
        )
    checked = {key: checks.positive(f"constants[{key!r}]", given[key]) for key in given}
    ell, rho, epsilon = checked["ell"], checked["rho"], checked["epsilon"]
    delta = checks.number("constants['delta']", checked["delta"], 0, 1, "()")
    c = checks.number("constants['c']", checked.get("c", 1.0), 0, 1, "(]")
    gap = checked.get("gap", abs(value) or 1.0)
    if epsilon * rho > ell * ell:
        raise ValueError(
            f"the theorem needs constants['epsilon'] to be at most ell²/rho, which is "
            f"{ell * ell / rho:g}, got {epsilon:g}"
        )
    above = sum(map(math.log, (size, ell, gap)))
    chi = 3 * max(above - sum(map(math.log, (c, epsilon, epsilon, delta))), 4)
    threshold = math.sqrt(c) * epsilon / chi**2
    return Constants(
        lr=c / ell,
        radius=threshold / ell,
        gradient_threshold=threshold,
        value_threshold=c * epsilon * math.sqrt(epsilon / rho) / chi**3,
        wait=math.ceil(min(chi * ell / c / c / math.sqrt(rho) / math.sqrt(epsilon), 1e30)),
    )


def _require_smoothness(
    function: Function, ell: float, x: Array, moved: Array, gradient: Array, before: Array
) -> None:
    change, distance = norm(gradient - before), norm(moved)
    # A generous allowance, as the terms of a gradient may be far larger than their sum.
    rounding = math.sqrt(function.gradient_error) * (
        ell * max(norm(x), function.unit) + norm(gradient)
    )
    if change > ell * distance + rounding:
        raise ValueError(
            f"the theorem needs constants['ell'] to bound the curvature, but it is {ell:g} and "
            f"the gradient changed at a rate of {change / (distance or math.nan):.3g}"
        )


def paper_descent(run: Run, constants: Constants, ell: float, gap: float | None) -> None:
    """Returns to the point before a perturbation that gains too little in `wait` steps."""
    function, sgd = run.function, SGD(constants.lr)
    first, last = function.value(run.x), None
    saved, saved_value, perturbed_at = run.x, math.inf, -constants.wait - 1
    while True:
        waited = run.nit - perturbed_at
        if waited == constants.wait and (
            saved_value - function.value(run.x) < constants.value_threshold
        ):
            run.x = saved
            run.stepped()
            return
        run.require_step()
        gradient = function.gradient(run.x)[0].copy()
        if last is not None:
            _require_smoothness(function, ell, run.x, run.x - last[0], gradient, last[1])
        last = run.x.copy(), gradient
        if waited > constants.wait and norm(gradient) <= constants.gradient_threshold:
            saved, saved_value = run.x, function.value(run.x)
            run.jump(saved + in_ball(run.rng, saved.size, constants.radius))
            perturbed_at = run.nit
            if gap is not None and first - saved_value > gap + function.slack(abs(first) + gap):
                raise ValueError(
                    f"the theorem needs constants['gap'] to bound the fall in fun, but it is "
                    f"{gap:g} and fun fell by {first - saved_value:g}"
                )
        else:
            sgd.step(run.x, gradient)
            run.stepped()
