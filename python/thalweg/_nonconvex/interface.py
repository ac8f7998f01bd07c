"""`minimize`: checks the settings, picks the method and reports the result."""

import copy
import math
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import checks
from .._base.types import Array
from ..optim import Optimizer
from ..optim._optimizer import LearningRate
from .descent import backtracking_descent, newton_descent
from .errors import NotFiniteError
from .escape import (
    paper_constants,
    paper_descent,
    past_saddles,
    past_soft_slopes,
    round_ball,
    scaled_ball,
)
from .function import Callback, Function
from .quasi_newton import QuasiNewton
from .report import report
from .run import Run, Status, Stop
from .stepping import RULES, Gradient, Stepper, named
from .tolerance import Tolerance
from .vectors import generator
from .wolfe import Iterate

_METHODS = ("auto", "lbfgs", "perturbed_gd", "gd", "newton", "noisy_sgd", *RULES)


def minimize(
    fun: Callback,
    x0: Any,
    args: Any = (),
    method: str | Optimizer | None = None,
    jac: Callback | bool | None = None,
    hess: Callback | None = None,
    hessp: Callback | None = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callback | None = None,
    options: dict[str, Any] | None = None,
    **settings: Any,
) -> OptimizeResult:
    """Minimise `fun(x, *args)` from `x0`, of any shape, in the conventions of SciPy's `minimize`.

    `method` is "auto" by default: L-BFGS within the bounds, then a test of the curvature, and a
    perturbation wherever that finds a saddle. It is "noisy_sgd" with stochastic gradients, and
    "perturbed_gd" with `lr`, `project` or `constants`. The others are "lbfgs", which stays at a
    saddle, "gd", "newton", an optimizer's name, or an `optim` object, which is left unchanged.

    A run has converged when Newton's step is below `tol` times each variable's length scale: 1e-6
    by default, 1e-2 under noise that does not fade, and 0 to take every step.

    Settings, as keywords or in `options`:

    maxiter: the most steps; 50,000, or 10,000 under lasting noise, or 1,000 for "newton".
    lr: a step size or a schedule. Without it, the step is found from the function.
    stochastic_jac: `stochastic_jac(x, rng, *args)`, an unbiased estimate of the gradient.
    project: `project(x)`, the nearest feasible point.
    noise: for "noisy_sgd", the norm of the noise that is added to each gradient.
    constants: for "perturbed_gd", a dict of "ell", "rho", "epsilon", "delta" and optionally
        "gap" and "c", which selects the algorithm and the constants of Jin et al. (2017).
    return_path: keep every iterate, in `result.path`.
    classify: False skips the test of the end point, which then never counts as a success.
    random_state: the seed of all noise.
    disp: print the outcome.

    `result.point` is what `classify_point` says of the end point. A saddle is never a success.
    `result.hess_inv` is the inverse Hessian there, which is computed when first read.
    The function also serves as `scipy.optimize.minimize(..., method=thalweg.minimize)`.

    >>> result = minimize(lambda x: (x[0] ** 2 - 1) ** 2, [0.0], random_state=0)
    >>> result.point.kind, abs(result.x).round(4)
    ('minimum', array([1.]))
    """
    if not callable(fun):
        raise TypeError(f"fun must be callable, got {fun!r}")
    if constraints:
        raise ValueError("constraints are not supported: pass project, or bounds")
    given = _merged({"method": method, "tol": tol, **settings}, options)
    for name, value in (("callback", callback), ("stochastic_jac", given.get("stochastic_jac"))):
        if value is not None and not callable(value):
            raise TypeError(f"{name} must be callable, got {value!r}")
    function = Function(fun, jac, x0, "x0", args, hess, hessp, given.get("project"), bounds)
    displays = bool(given.get("disp"))
    # Trial points may overflow; whatever matters is checked and reported by name.
    with np.errstate(all="ignore"):
        result = _solve(function, given, callback)
    if displays:
        print(
            f"{result.message}\nfun = {result.fun:.10g} after {result.nit} steps, {result.nfev} "
            f"values and {result.njev} gradients."
        )
    return result


_SETTINGS = (
    *("method", "tol", "maxiter", "lr", "stochastic_jac", "project", "noise", "constants"),
    *("return_path", "classify", "random_state", "disp"),
)


def _merged(keywords: dict[str, Any], options: Any) -> dict[str, Any]:
    if options is not None and not isinstance(options, dict):
        raise TypeError(f"options must be a dict, got {options!r}")
    merged: dict[str, Any] = {}
    for name, value in (*keywords.items(), *(options or {}).items()):
        if name not in _SETTINGS:
            raise TypeError(f"minimize has no setting {name!r}; it has {', '.join(_SETTINGS)}")
        if value is not None:
            if name in merged:
                raise TypeError(f"{name} is given both as a keyword and in options")
            merged[name] = value
    return merged


def _step_limit(value: Any) -> int:
    # SciPy's users often write 1e3.
    whole = isinstance(value, float) and value.is_integer()
    return checks.count("maxiter", int(value) if whole else value, 0)


def _resolved(method: Any, given: dict[str, Any], random: bool) -> str | Optimizer:
    """The method that "auto" stands for where quasi-Newton steps do not apply."""
    if isinstance(method, Optimizer):
        return method
    name = checks.choice("method", method, _METHODS, "an optimizer object")
    if name != "auto":
        return name
    if random:
        return "noisy_sgd"
    return "perturbed_gd" if given.keys() & {"lr", "constants", "project"} else name


def _sampler(
    function: Function,
    start: Iterate | None,
    stochastic_jac: Callback | None,
    rng: np.random.Generator,
) -> Gradient | None:
    """The source of stochastic gradients: `stochastic_jac`, or a `jac` that proves random."""
    if start and function.is_random(start.x, start.gradient):
        if stochastic_jac is not None:
            raise ValueError("jac gives different results at the same point; it must be exact")
        random = copy.copy(function)
        function.jac = None

        def draw(x: Array) -> tuple[Array, float]:
            function.njev += 1
            return random.gradient(x)

        return draw
    if stochastic_jac is None:
        return None

    def sample(x: Array) -> tuple[Array, float]:
        function.njev += 1
        result = stochastic_jac(function.shown(x), rng, *function.args)
        return function.measured("stochastic_jac", result)

    return sample


def _refuse_idle_settings(method: str | Optimizer, given: dict[str, Any], random: bool) -> None:
    if isinstance(method, Optimizer):
        if method.maximize:
            raise ValueError("method has maximize=True: negate fun instead")
        if "lr" in given:
            raise ValueError("lr has no effect with an optimizer object, which has its own")
    for name, owner in (("noise", "noisy_sgd"), ("constants", "perturbed_gd")):
        if name in given and method != owner:
            raise ValueError(f"{name} has no effect unless method is {owner!r}")
    if "lr" in given and method in ("newton", "lbfgs"):
        raise ValueError(f"lr has no effect with method {method!r}, which searches for its step")
    if "project" in given and method == "lbfgs":
        raise ValueError("method 'lbfgs' takes bounds, but not project: use 'auto'")
    for name in ("lr", "project"):
        if name in given and "constants" in given:
            raise ValueError(f"{name} cannot be combined with constants")
    if random and method in ("gd", "perturbed_gd", "newton", "lbfgs"):
        raise ValueError(
            f"method {method!r} needs exact gradients; for stochastic ones use 'noisy_sgd' or an "
            "optimizer"
        )


def _solve(function: Function, given: dict[str, Any], callback: Callback | None) -> OptimizeResult:
    rng = generator(given.get("random_state"))
    x = function.project(function.start)
    value, gradient_at = function.evaluate(x, rough=False)
    if not math.isfinite(value):
        raise NotFiniteError("fun", value)
    start = Iterate(x, value, gradient_at()) if function.jac else None
    sample = _sampler(function, start, given.get("stochastic_jac"), rng)
    method = _resolved(given.get("method", "auto"), given, sample is not None)
    _refuse_idle_settings(method, given, sample is not None)
    lr = given.get("lr")
    if lr is not None and not callable(lr):
        lr = checks.positive("lr", lr)
    noise = checks.number("noise", given["noise"]) if "noise" in given else None
    noisy = sample is not None or bool(noise)
    # Without an exact jac, stochastic runs take the exact gradient from differences of fun.
    exact = not sample or function.jac or (function.has_gradient and function.value(x) == value)
    if not exact and (
        (lr is None and isinstance(method, str)) or (method == "noisy_sgd" and noise is None)
    ):
        raise ValueError(
            "there is no exact gradient to choose a step size and a noise level from: pass an "
            "exact jac beside stochastic_jac, or give lr (and noise, for 'noisy_sgd')"
        )
    steps = 1000 if method == "newton" else 10_000 if noisy else 50_000
    tol = checks.number("tol", given.get("tol", 1e-2 if noisy else 1e-6), 0, 1)
    run = Run(
        Tolerance(function, tol, value, pooled=noisy or function.projection is not None),
        x,
        _step_limit(given.get("maxiter", steps)),
        callback,
        checks.flag("return_path", given.get("return_path", False)),
        rng,
    )
    classify = checks.flag("classify", given.get("classify", True)) and bool(exact)
    extras = {}
    try:
        if "constants" in given:
            constants = paper_constants(given["constants"], x.size, value)
            extras["constants"] = constants
            if function.constrained:
                raise ValueError("bounds cannot be combined with constants")
            if constants.wait >= run.maxiter:
                raise ValueError(
                    f"these constants wait {constants.wait:,} steps after each perturbation, but "
                    f"maxiter is {run.maxiter:,}: raise maxiter or epsilon"
                )
            paper_descent(run, constants, given["constants"]["ell"], given["constants"].get("gap"))
        elif method in ("auto", "lbfgs"):
            run.iterate = start
            _quasi_newton(run, method == "auto", classify)
        else:
            _descend(Stepper(run, sample), method, lr, noise, classify)
        status = Status.CONVERGED
    except Stop as stop:
        status = stop.args[0]
    # Under lasting noise the last step is the planned end, and the end point's test decides.
    planned = noisy and classify and status == Status.OUT_OF_STEPS
    if planned and run.point.kind != "not_stationary":
        status = Status.CONVERGED
    return report(run, status, classify, extras)


def _quasi_newton(run: Run, escapes: bool, classify: bool) -> None:
    def descend(run: Run) -> None:
        QuasiNewton(run, tests=escapes or classify).descend()

    if escapes:
        past_saddles(run, descend, scaled_ball)
    elif classify:
        past_soft_slopes(run, descend)
    else:
        descend(run)


def _descend(
    stepper: Stepper,
    method: str | Optimizer,
    lr: LearningRate | None,
    noise: float | None,
    classify: bool,
) -> None:
    run = stepper.run
    if isinstance(method, Optimizer):
        optimizer = copy.deepcopy(method)
        optimizer.reset()
        stepper.at_given_rate(optimizer)
    elif method == "newton":
        past_saddles(run, newton_descent, None)
    elif method in ("gd", "perturbed_gd"):

        def descend(run: Run) -> None:
            backtracking_descent(run) if lr is None else stepper.at_given_rate(named("sgd", lr))

        if method == "perturbed_gd":
            past_saddles(run, descend, round_ball)
        elif lr is None and classify:
            past_soft_slopes(run, descend)
        else:
            descend(run)
    else:
        fades = method == "noisy_sgd" and noise is None
        if method == "noisy_sgd":
            method, stepper.escapes = "sgd", True
            stepper.noise = 0.01 * run.local.reach / run.local.safe_rate if fades else noise or 0.0
        if stepper.sample is None and (fades or lr is None):
            stepper.at_searched_rate(method, lr, fades)
        elif lr is None:
            stepper.at_annealed_rate(method)
        else:
            stepper.at_given_rate(named(method, lr))
