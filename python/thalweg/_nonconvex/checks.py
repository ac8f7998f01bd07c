"""Tests of the user's own claims: that a gradient is right, and that a function is convex."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array
from .errors import NotFiniteError
from .function import Callback, Function
from .local import Local
from .probing import overall_reach
from .stationary import extreme_modes, steepest_bend
from .vectors import dot, generator, norm, on_sphere


@dataclass(frozen=True)
class GradientCheck:
    """The result of `check_gradient`, for its worst direction. True if the gradient passed."""

    ok: bool
    #: The power of the step at which the remainder falls; infinite if it is all rounding.
    order: float
    steps: Array = field(repr=False)
    remainders: Array = field(repr=False)

    def __bool__(self) -> bool:
        return self.ok


def check_gradient(
    fun: Callback, jac: Callback | bool, x: Any, args: Any = (), *, random_state: Any = 0
) -> GradientCheck:
    """Test `jac` at x by the Taylor remainder |f(x + hv) − f(x) − h⟨g, v⟩| along random v.

    It falls as h² or faster if the gradient g is right, and as h if it is wrong.

    >>> check_gradient(lambda x: x @ x, lambda x: 2 * x, [1, 2]).ok
    True
    """
    if not callable(fun) or not jac:
        raise TypeError("fun must be callable, and jac callable or True")
    function, rng = Function(fun, jac, x, "x", args), generator(random_state)
    with np.errstate(all="ignore"):
        point = function.start
        gradient = function.gradient(point)[0].copy()
        steps = overall_reach(function, point, by_values=True) * 0.5 ** np.arange(2, 40)
        tests = [_taylor(function, gradient, on_sphere(rng, point.size), steps) for _ in range(5)]
    return min(tests, key=lambda test: test.order)


def _taylor(function: Function, gradient: Array, direction: Array, steps: Array) -> GradientCheck:
    x = function.start
    here = function.value(x)
    points = (x + step * direction for step in steps)
    signed = np.array([function.trial(p) - here - dot(gradient, p - x) for p in points])
    if not np.isfinite(signed[-8:]).all():
        raise NotFiniteError("fun", signed[-1])
    # Rounding shows as what is left of the last remainders once their linear part is removed.
    jitter = np.abs(signed[-9:-1] - 2 * signed[-8:]).max()
    inherent = function.slack(abs(here) + dot(np.abs(gradient), np.abs(x)))
    remainders = np.abs(signed)
    # An error of this share of the slope is the rounding of the gradient itself.
    floor = 30 * max(jitter, inherent) + 1e3 * function.slack(norm(gradient)) * steps
    clear = np.flatnonzero(remainders > floor)[-5:]
    order = math.inf
    if len(clear) > 1:
        order = float(np.median(-np.diff(np.log2(remainders[clear])) / np.diff(clear)))
    return GradientCheck(order > 1.5, order, steps, remainders)


@dataclass(frozen=True)
class ConvexityCheck:
    """The result of `check_convexity`. To find no counterexample proves nothing."""

    #: "chord", "eigenvalue", or None if none was found.
    counterexample: str | None
    message: str
    #: The chord's midpoint, or where the Hessian has a negative eigenvalue.
    x: Array | None = field(default=None, repr=False)
    #: The two ends of a chord that passes below the function.
    chord: tuple[Array, Array] | None = field(default=None, repr=False)
    eigenvalue: float | None = None
    direction: Array | None = field(default=None, repr=False)


def check_convexity(
    fun: Callback,
    x: Any,
    args: Any = (),
    *,
    jac: Callback | bool | None = None,
    radius: float | None = None,
    trials: int = 200,
    random_state: Any = 0,
) -> ConvexityCheck:
    """Look for proof that `fun` is not convex within `radius` of x, by default 4·max(‖x‖, 1).

    Tries `trials` random chords of all lengths, and the Hessian at up to 10 points, which needs
    `jac` past 100 parameters. Points where `fun` is not finite are outside its domain.

    >>> check_convexity(lambda x: np.sin(x).sum(), [0.0]).counterexample
    'chord'
    """
    if not callable(fun):
        raise TypeError(f"fun must be callable, got {fun!r}")
    function, rng = Function(fun, jac, x, "x", args), generator(random_state)
    trials, centre = checks.count("trials", trials), function.start
    with np.errstate(all="ignore"):
        function.value(centre)
        widest = 4 * max(norm(centre), 1) if radius is None else checks.positive("radius", radius)
        reach = overall_reach(function, centre, by_values=True)
        widest = max(widest, 4 * reach) if radius is None else widest
        narrowest = min(widest, reach) / 30

        def draw(span: float) -> Array:
            return centre + on_sphere(rng, centre.size, span * rng.random())

        # Half of the chords span the whole region, and the rest all smaller scales.
        spans = widest * (narrowest / widest) ** np.maximum(rng.uniform(-1, 1, trials), 0)
        for span in spans:
            if found := _chord(function, draw(span), draw(span)):
                return found
        points = min(trials, 10) if function.jac or centre.size <= 100 else 0
        for i in range(points):
            if found := _negative_curvature(function, draw(spans[i]) if i else centre):
                return found
    return ConvexityCheck(
        None,
        f"Found no counterexample in {trials} chords and at {points} Hessians within {widest:.3g} "
        "of x. That does not prove convexity.",
    )


def _chord(function: Function, a: Array, b: Array) -> ConvexityCheck | None:
    middle = a / 2 + b / 2
    left, centre, right = (function.trial(point) for point in (a, middle, b))
    excess = centre - (left / 2 + right / 2)
    if not 0 < excess < math.inf:
        return None
    # Terms that cancel leave more rounding than the values show, so it is measured.
    # Even spacing could fall in step with it.
    offsets = np.sin(np.arange(12))
    near = np.array([function.trial(middle + k * 1e-3 * (b - a)) for k in offsets]) - centre
    offsets -= offsets.mean()
    scatter = np.ptp(near - offsets * (offsets @ near) / (offsets @ offsets))
    shift = abs(right - left) * norm(middle) / norm(b - a)
    noise = scatter + function.slack(abs(left) + abs(right) + shift)
    # Values that do not move at all may be too coarse to show their rounding.
    if not (excess > 100 * noise and np.ptp(near) > 0):
        return None
    return ConvexityCheck(
        "chord",
        f"Not convex: at the middle of a chord, fun lies {excess:.3g} above it.",
        middle.reshape(function.shape),
        (a.reshape(function.shape), b.reshape(function.shape)),
    )


def _negative_curvature(function: Function, x: Array) -> ConvexityCheck | None:
    try:
        local = Local(function, x)
        values, vectors = extreme_modes(local)[0]
        vector, value = steepest_bend(local, vectors[0], float(values[0]))
    except NotFiniteError:
        return None
    # Differences across a kink can mislead, so the values must bear the eigenvalue out.
    for step in local.reach * 0.25 ** np.arange(6 * (value < 0)):
        if chord := _chord(function, x - step * vector, x + step * vector):
            return ConvexityCheck(
                "eigenvalue",
                f"Not convex: the Hessian has the eigenvalue {value:.3g}.",
                chord.x,
                chord.chord,
                value,
                vector.reshape(function.shape),
            )
    return None
