"""Methods that repeat an optimizer's step, at a given rate or at one that they find."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.types import Array
from ..optim import AdamW, Lion, Optimizer, RAdam
from ..optim._optimizer import LearningRate
from ..optim._rules import NAMED
from ..schedules import Cosine
from .errors import NotFiniteError
from .local import Local
from .run import Run, Status, Stop
from .vectors import norm, on_sphere

Gradient = Callable[[Array], tuple[Array, float]]

# Steps between two looks at the objective.
_WINDOW = 25
_SETBACKS = 40
# These divide the gradient by its own size, so their rate is a distance.
_NORMALISING = ("adagrad", "rmsprop", "adam", "adamax", "nadam", "adamw")

RULES: dict[str, tuple[Any, dict[str, Any]]] = {
    **NAMED,
    "adamw": (AdamW, {}),
    "radam": (RAdam, {}),
    "lion": (Lion, {}),
}


@dataclass
class Stepper:
    run: Run
    # Stochastic gradients, if there are any.
    sample: Gradient | None
    # The radius of the sphere from which noise is added to each gradient.
    noise: float = 0.0
    escapes: bool = False
    # Multiplies each gradient that the optimizer sees.
    gain: float = 1.0
    _undefined: int = 0

    def steps(self, optimizer: Optimizer, count: int, along: Local | None = None) -> bool:
        """Take up to `count` steps, and return True on convergence.

        With `along`, the optimizer sees only the part of the gradient that is feasible.
        """
        run, function, noise = self.run, self.run.function, self.noise
        gradient_at, step = self.sample or function.gradient, optimizer.step
        tests = self.sample is None and run.tol > 0
        constrained = function.constrained
        local = along or (run.local if constrained and tests else None)
        for _ in range(count):
            gradient, slope = gradient_at(run.x)
            if tests and constrained and local is not None:
                slope = norm(local.feasible_part(run.x, gradient))
            if tests and slope <= run.threshold:
                gradient = gradient.copy()
                if run.has_converged():
                    if not (self.escapes and run.is_trapped()):
                        return True
                    # Testing on every step of a slow escape would cost more than the escape.
                    tests = False
            run.require_step()
            if noise:
                gradient = gradient + on_sphere(run.rng, gradient.size, noise)
            if along:
                gradient = along.feasible_part(run.x, gradient)
            step(run.x, gradient if self.gain == 1 else self.gain * gradient)
            if constrained:
                run.x = function.project(run.x)
            run.stepped()
        return False

    def _window(self, optimizer: Optimizer, along: Local | None, ceiling: float) -> float | None:
        """Take a few steps, and return the value after them, or None on convergence.

        Steps that end above `ceiling` are taken back, and give infinity.
        """
        run, take_back = self.run, self.run.checkpoint()
        failure: Exception | None = None
        try:
            if self.steps(optimizer, _WINDOW, along):
                return None
            value = run.function.value(run.x)
        except NotFiniteError as error:
            value, failure = math.inf, error
        except Stop as stop:
            if stop.args[0] == Status.OUT_OF_STEPS and not run.function.trial(run.x) <= ceiling:
                take_back()
            raise
        self._undefined = 0 if failure is None else self._undefined + 1
        if failure is not None and self._undefined >= _SETBACKS:
            raise failure
        if value <= ceiling:
            run.require_bounded()
            return value
        take_back()
        optimizer.reset()
        return math.inf

    def at_given_rate(self, optimizer: Optimizer) -> None:
        count = 40 * _WINDOW if self.escapes else self.run.maxiter + 1
        while not self.steps(optimizer, count):
            self.run.threshold = math.inf

    def at_searched_rate(self, name: str, lr: LearningRate | None, fades: bool) -> None:
        """Raise the rate after steps that gain; go back and lower it after steps that lose.

        If the noise `fades`, it shrinks whenever it is what keeps the gradient up.
        """
        run, function = self.run, self.run.function
        local, value = run.local, function.value(run.x)
        slope, setbacks = local.gradient_norm, 0
        optimizer = self._scaled(name, local, slope + self.noise, lr)
        least_noise = 1e-6 * (run.tol or 1e-6) * self.noise
        while setbacks < _SETBACKS:
            rate, slack = optimizer._rate_at(0), function.slack(value)
            if lr is None:
                new_value = self._window(optimizer, local, value + slack + 5 * rate * self.noise**2)
            else:
                new_value = None if self.steps(optimizer, _WINDOW) else function.value(run.x)
            if new_value is None:
                return
            new_slope = norm(local.feasible_part(run.x, function.gradient(run.x)[0]))
            drowned = new_value < math.inf and new_slope <= 5 * self.noise
            gained = new_value < value - slack or new_slope < slope
            if drowned and fades:
                self.noise = max(self.noise / 2, least_noise)
            if lr is None and not drowned:
                optimizer.lr = min(1.3 * rate, 1e300) if gained else rate / 2
                setbacks = 0 if gained else setbacks + 1
            if new_value < math.inf:
                value, slope = new_value, new_slope

    def at_annealed_rate(self, name: str) -> None:
        """For stochastic gradients: a rate from the curvature and their size, falling to zero."""
        run, function = self.run, self.run.function
        assert self.sample is not None
        decay, caution = Cosine(length=max(run.maxiter, 1)), 1.0
        highest, optimizer = function.value(run.x), None
        while True:
            local = run.local
            size = max(norm(local.feasible_part(run.x, self.sample(run.x)[0])) for _ in range(10))
            size += self.noise
            scaled = self._scaled(name, local, size, None, stochastic=True)
            optimizer, rate = optimizer or scaled, scaled._rate_at(0)
            highest, caution = max(highest, function.value(run.x)), min(2 * caution, 1.0)
            ceiling = highest + local.reach * local.reach / local.safe_rate
            for _ in range(max(run.maxiter // (10 * _WINDOW), 4)):
                optimizer.lr = caution * rate * decay(run.nit) ** 3
                if self._window(optimizer, local, ceiling) == math.inf:
                    caution /= 2

    def _scaled(
        self,
        name: str,
        local: Local,
        slope: float,
        lr: LearningRate | None,
        stochastic: bool = False,
    ) -> Optimizer:
        """The named optimizer, with its rate and its eps in the function's units."""
        if lr is not None:
            return named(name, lr)
        rate = local.safe_rate
        if stochastic:
            rate = min(rate, local.reach / (2 * slope) if slope else math.inf) / 2
        entry = slope / math.sqrt(local.x.size) or 1.0
        if name == "lion":
            return named(name, rate * entry)
        if name == "radam":
            # Its first steps are not normalised, so the gradients are.
            self.gain = 1 / entry
            return named(name, rate * entry)
        if name in _NORMALISING:
            boost = 10 if stochastic and name == "adagrad" else 1
            # Any weight decay would move the minimum.
            return named(name, boost * rate * entry, eps=1e-8 * entry, weight_decay=0)
        if name == "adadelta":
            return named(name, rate, eps=entry * entry)
        return named(name, rate * (1 - RULES[name][1].get("momentum", 0)))


def named(name: str, lr: LearningRate, **settings: float) -> Optimizer:
    kind, fixed = RULES[name]
    optimizer: Optimizer = kind(lr, **fixed, **settings)
    return optimizer
