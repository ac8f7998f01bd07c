"""The state that all methods share: the point, the count, the path and the stopping test."""

import dataclasses
import enum
import inspect
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult

from .._base.machine import require_memory
from .._base.types import Array
from .confirm import Minimum
from .function import Callback
from .local import Local
from .stationary import STATIONARY_TOL, Point, Verdict
from .tolerance import Tolerance, span
from .vectors import norm
from .wolfe import Iterate

# A last step is taken unless it is under this share of the tolerance.
_LAST_STEP = 0.1


class Status(enum.IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    NOT_A_MINIMUM = 3
    UNBOUNDED = 4
    UNCHECKED = 5
    CALLBACK = 99


class Stop(Exception):
    """Ends a run from any depth. Its argument is the `Status`."""


def _wants_result(callback: Callback) -> bool:
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:
        return False


class Run:
    def __init__(
        self,
        tolerance: Tolerance,
        x: Array,
        maxiter: int,
        callback: Callback | None,
        keeps_path: bool,
        rng: np.random.Generator,
    ) -> None:
        function, tol, self.tolerance = tolerance.function, tolerance.tol, tolerance
        self.function, self.tol, self.maxiter, self.rng = function, tol, maxiter, rng
        self.x = x.copy()
        # The value and the gradient at x, if a method has them to hand.
        self.iterate: Iterate | None = None
        self.nit = self.escapes = 0
        self.path = [x] if keeps_path else None
        # The gradient norm below which the stopping test is worth its cost.
        self.threshold = math.inf if tol else -1.0
        self._bound = 1e40 * max(function.unit, 1.0)
        self._callback = callback
        self._wants_result = callback is not None and _wants_result(callback)
        self._local: Local | None = None
        self._verdict: Verdict | None = None
        self._confirmed: Point | None = None

    def require_step(self) -> None:
        if self.nit >= self.maxiter:
            raise Stop(Status.OUT_OF_STEPS)

    def stepped(self) -> None:
        """Count and report the step that has just moved x."""
        self.nit += 1
        if self.nit & (self.nit - 1) == 0:
            if self.tol:
                self.function.scales.visit(self.x)
            if self.path is not None:
                require_memory(3 * self.nit * self.x.nbytes, "return_path")
        if self.path is not None:
            self.path.append(self.x.copy())
        if self._callback is not None:
            x = self.x.reshape(self.function.shape).copy()
            state = self._wants_result and OptimizeResult(
                x=x, fun=self.function.trial(self.x), nit=self.nit
            )
            try:
                self._callback(intermediate_result=state) if state else self._callback(x)
            except StopIteration:
                raise Stop(Status.CALLBACK) from None

    def checkpoint(self) -> Callable[[], None]:
        """A function that returns to this point. The steps since then count, but as not moving."""
        x, nit, extent = self.x.copy(), self.nit, self.function.scales.extent.copy()

        def restore() -> None:
            self.x, self.function.scales.extent = x.copy(), extent
            if self.path is not None:
                self.path[nit + 1 :] = [x] * (self.nit - nit)

        return restore

    def jump(self, point: Array, escapes: bool = True) -> None:
        """Leave a point at which the descent has come to rest."""
        self.require_step()
        self.x, self.iterate = self.function.project(point), None
        self.escapes += escapes
        self.threshold = math.inf if self.tol else -1.0
        self.stepped()

    def require_bounded(self) -> None:
        if norm(self.x) > self._bound:
            raise Stop(Status.UNBOUNDED)

    @property
    def local(self) -> Local:
        if self._local is None or not np.array_equal(self._local.x, self.x):
            self._local = Local.refined(self.function, self.x)
        return self._local

    def has_converged(self) -> bool:
        """The costly test. A failure says how much further the gradient must fall."""
        excess = self.local.excess(self.tolerance)
        if excess <= 1:
            return True
        self.threshold = self.local.gradient_norm * min(max(1 / excess, 1e-4), 0.3)
        return False

    def needs_last_step(self, step: Array) -> bool:
        """Whether Newton's step is worth one more gradient, as for a variable that is near zero."""
        return self.nit < self.maxiter and span(step, np.abs(self.x)) > _LAST_STEP * self.tol

    def confirm(self, minimum: Minimum, gradient_norm: float) -> None:
        """End at x, which a cheaper test has shown to be a minimum."""
        least, greatest, step = minimum
        self._confirmed = Point("minimum", gradient_norm, least, greatest, None, norm(step))

    @property
    def verdict(self) -> Verdict:
        local = self.local
        if self._verdict is None or self._verdict.local is not local:
            tol = max(self.tol, STATIONARY_TOL, 3 * math.sqrt(self.function.rounding))
            self._verdict = Verdict(local, dataclasses.replace(self.tolerance, tol=tol))
        return self._verdict

    @property
    def point(self) -> Point:
        return self._confirmed or self.verdict.point

    @property
    def soft_step(self) -> Array | None:
        return None if self._confirmed else self.verdict.soft_step

    def is_trapped(self) -> bool:
        """Whether x is a stationary point that is shown not to be a minimum."""
        point = self.point
        if point.kind in ("minimum", "not_stationary"):
            return False
        return point.escape_direction is not None or self.verdict.lower_point() is not None
