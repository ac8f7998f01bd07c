"""Turns a finished run into SciPy's `OptimizeResult`."""

from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .result import Result
from .run import Run, Status

_MESSAGES = {
    Status.CONVERGED: "Converged to a local minimum.",
    Status.OUT_OF_STEPS: "Used all maxiter steps before converging.",
    Status.STALLED: (
        "Stopped at a point that is not stationary: jac may not match fun (see check_gradient), "
        "fun may not be smooth, the variables may need rescaling, or noise or rounding may hide "
        "the rest of the descent."
    ),
    Status.NOT_A_MINIMUM: (
        "Stopped at a stationary point that is not a minimum ({kind}); the methods "
        "'auto', 'perturbed_gd' and 'newton' leave such points."
    ),
    Status.UNBOUNDED: "The iterates grew without limit: fun seems to have no minimum.",
    Status.UNCHECKED: "The end point was not tested: classify is False, or no gradient is exact.",
    Status.CALLBACK: "The callback raised StopIteration.",
}
_FLAT = "Converged to a point that is flat in some direction, with no lower point found nearby."


def report(run: Run, status: Status, classify: bool, extras: dict[str, Any]) -> OptimizeResult:
    function = run.function
    known = run.iterate
    value = known.value if known else function.value(run.x)
    point = run.point if classify else None
    if status == Status.CONVERGED:
        if point is None:
            status = Status.UNCHECKED
        elif point.kind == "not_stationary":
            status = Status.STALLED
        elif run.is_trapped():
            status = Status.NOT_A_MINIMUM
    kind = point and point.kind
    flat = status == Status.CONVERGED and kind == "degenerate"
    exact, gradient = classify or function.jac, known and known.gradient
    if exact and not known:
        gradient = function.gradient(run.x)[0].copy()
    if run.path is not None:
        # A method that takes back its last steps ends at an earlier point.
        run.path[-1] = run.x
        extras["path"] = np.reshape(run.path, (-1, *function.shape))
    result = Result(
        x=run.x.reshape(function.shape).copy(),
        fun=value,
        jac=None if gradient is None else gradient.reshape(function.shape),
        success=status == Status.CONVERGED,
        status=int(status),
        message=_FLAT if flat else _MESSAGES[status].format(kind=kind),
        point=point,
        nit=run.nit,
        nfev=function.nfev,
        njev=function.njev,
        nhev=function.nhev,
        escapes=run.escapes,
        **extras,
    )
    if gradient is not None and function.projection is None:
        result.offer_hess_inv(function, run.x)
    return result
