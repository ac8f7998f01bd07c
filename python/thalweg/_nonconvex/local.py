"""The gradient and the Hessian at one point, along the constraint if there is one."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from .._base.types import Array
from . import spectrum
from .balance import balanced_units
from .differences import shifted
from .errors import NotFiniteError
from .function import Function
from .hessian import Hessian, is_small
from .probing import generic_line, measure_lengths, overall_reach
from .reach import outward
from .tolerance import Tolerance, span
from .vectors import EPS, dot, norm, on_sphere

_SETTLING_STEPS = 3
# A variable is at zero if Newton's step heads there, or it is under this share of its coupled size.
_ZERO_SHARE = 1e-9
# Differences lose too many digits for a size that is too small by this factor. The estimate from
# such differences is rough itself, so it may take a few rounds.
_UNDERSIZED, _REFINEMENTS = 1e3, 4
# Shares of the lengths. The sharper a valley bends, the shorter a step must be to stay in it.
_VALLEY_SHARES = (1e-3, 1e-4, 1e-5)
# The most soft eigenvectors that are followed. A slope in their span shows along most of them.
_VALLEYS = 3
# A difference spans at least this share of its variable, which is some hundreds of roundings.
_LEAST_SPACING = 1e-13
# A kink is sought over this many of the Hessian's steps, to span any that those met, and this many
# times that again. Its bend must be so many times the rounding.
_KINK_RUNG, _KINK_CLEAR = 4.0, 100


class Local:
    """A quadratic model. Everything that costs calls is computed on first use.

    Its vectors are *scaled*: they cover the free variables, in units that even out the curvature.
    `lift` and `lower` convert. A projection mixes the variables, so under one all units are 1.
    """

    def __init__(self, function: Function, x: Array, dense: bool | None = None) -> None:
        self.function, self.x = function, x.copy()
        self.dense = is_small(function) if dense is None else dense
        self.projected = function.projection is not None
        if function.jac is None and function.has_gradient:
            measure_lengths(function, self.x, np.arange(x.size))
        self.raw = function.gradient(self.x)[0].copy()
        self.free = function.free(self.x, self.raw)
        self._error = max(function.gradient_error, 1e-12 * self.projected)
        # Curvature below this share of the largest cannot be told from none.
        self.resolution = math.sqrt(self._error) / 10
        self.gradient = self.feasible_part(self.x, self.raw)
        self.gradient_norm = norm(self.gradient)

    @classmethod
    def refined(cls, function: Function, x: Array, dense: bool | None = None) -> "Local":
        """A model that is measured again if it finds a variable's size to have been far too small.

        A variable at zero has no size of its own, but its coupling to the others gives it one.
        """
        scales = function.scales
        for _ in range(_REFINEMENTS):
            local, assumed = cls(function, x, dense), scales.known_size(x)
            if local.projected or not len(local.free):
                break
            curvature = 1.0 if local.dense else local.stiffness or 1.0
            coupled = local.lift(local._terms() / curvature)
            now, then = np.abs(x), np.abs(x + local.to_stationary)
            at_zero = (then <= now / 2) | (np.minimum(now, then) <= _ZERO_SHARE * coupled)
            scales.coupled = coupled * at_zero
            if np.all(scales.coupled <= _UNDERSIZED * assumed):
                break
        return local

    def _terms(self) -> Array:
        """The size of the terms that make up each scaled slope, however they cancel."""
        x = self.scaled(self.x)
        terms: Array = np.zeros(len(x))
        if self.dense:
            terms = np.abs(self.hessian.scaled(self.hessian.units)) @ np.abs(x)
        elif size := norm(x):
            rng = np.random.default_rng(4)
            shakes = (rng.standard_normal(len(x)) * x / size for _ in range(3))
            terms = size * np.max([np.abs(self.product(shake)) for shake in shakes], axis=0)
        return terms

    @functools.cached_property
    def reach(self) -> float:
        """One length for all variables, for the methods that have one step size."""
        return overall_reach(self.function, self.x)

    @functools.cached_property
    def reaches(self) -> Array:
        """How far each variable can move before the model fails."""
        function, x = self.function, self.x
        if self.projected:
            return np.full(x.size, self.reach)
        if function.jac is None:
            return function.scales.lengths(x)
        if self.dense:
            measure_lengths(function, x, self.free)
            return function.scales.lengths(x)
        if self.rescaled is None and len(self.free) == x.size:
            reaches = np.full(x.size, self.reach)
        else:
            units = self.lift(np.ones(len(self.free)))
            reaches = np.where(units > 0, units * overall_reach(function, x, units), np.inf)
        return reaches if function.box is None else np.minimum(reaches, function.box.width)

    @functools.cached_property
    def hessian(self) -> Hessian:
        """For a `dense` model."""
        if not self.projected:
            return Hessian.measure(self.function, self.x, self.free, self.reaches)
        matrix = np.array([self._tangent_product(axis) for axis in np.eye(self.x.size)])
        return Hessian(matrix / 2 + matrix.T / 2, self.free, np.ones(self.x.size))

    @functools.cached_property
    def rescaled(self) -> Array | None:
        """The free variables' units, unless all are 1."""
        if self.projected or not len(self.free):
            return None
        if self.dense:
            return self.hessian.units
        return balanced_units(self.function, self.x, self.raw, self.free)

    def lift(self, vector: Array) -> Array:
        """A scaled step, as a step in x."""
        if self.rescaled is not None:
            vector = self.rescaled * vector
        if len(self.free) == self.x.size:
            return vector
        step = np.zeros(self.x.size)
        step[self.free] = vector
        return step

    def lower(self, gradient: Array) -> Array:
        """A gradient in x, scaled."""
        part: Array = gradient if len(self.free) == self.x.size else gradient[self.free]
        return part if self.rescaled is None else self.rescaled * part

    def scaled(self, step: Array) -> Array:
        """The inverse of `lift`."""
        part: Array = step[self.free]
        return part if self.rescaled is None else part / self.rescaled

    @functools.cached_property
    def _secant(self) -> float:
        """The mean curvature over some distance, which is not zero where the Hessian is."""
        step = self.reach / 8
        return (
            norm(self.function.gradient(generic_line(self.function, self.x)(step))[0] - self.raw)
            / step
        )

    @functools.cached_property
    def _nudge(self) -> float:
        """A step size so short that the constraint is straight over the step."""
        return 1e-4 / (max(norm(self.raw) / self.reach, self._secant) or 1.0)

    def feasible_part(self, x: Array, gradient: Array) -> Array:
        """The part of a gradient that the constraint lets x follow."""
        if (box := self.function.box) is not None:
            return np.where(box.holds(x, gradient), 0.0, gradient)
        if not self.projected:
            return gradient
        part: Array = (x - self.function.project(x - self._nudge * gradient)) / self._nudge
        return part

    def _gradient_at(self, x: Array) -> Array:
        gradient = self.function.gradient(x)[0]
        return self.feasible_part(x, gradient) if self.projected else gradient

    def _tangent(self, vector: Array) -> Array:
        # Just outside the feasible set a projection is smooth, even at an active inequality.
        outside = self.x - self._nudge * self.raw
        step, project = 1e-8 * max(self.reach, 1e-3 * norm(self.x)), self.function.project
        ahead, behind = (project(outside + s * vector) for s in (step, -step))
        tangent: Array = (ahead - behind) / (2 * step)
        return tangent

    @functools.cached_property
    def _spacing(self) -> float:
        """The length of a scaled step for differences."""
        reach = float(self.scaled(self.reaches).min())
        return max(reach * math.cbrt(self._error), _LEAST_SPACING * norm(self.scaled(self.x)))

    def _differenced(self, direction: Array, x: Array, spacing: float) -> Array:
        """The Hessian at x times a direction in x, by central differences."""
        function, step = self.function, spacing * direction
        centre = x if function.box is None else function.box.centre(x, step)
        ahead = self._gradient_at(function.project(centre + step)) / (2 * spacing)
        return ahead - self._gradient_at(function.project(centre - step)) / (2 * spacing)

    @functools.cached_property
    def _filler(self) -> float:
        """An eigenvalue for the forbidden directions that lies among those of the allowed ones."""
        vector = self._tangent(on_sphere(np.random.default_rng(1), self.x.size))
        if norm(vector) < 1e-3 / math.sqrt(self.x.size):
            return 1e-4 / self._nudge
        vector /= norm(vector)
        return dot(vector, self._differenced(vector, self.x, self._spacing))

    def _tangent_product(self, vector: Array) -> Array:
        allowed = self._tangent(vector)
        image = self._differenced(allowed, self.x, self._spacing)
        length = norm(image) or 1.0
        forbidden = vector - allowed
        forbidden -= self._tangent(forbidden)
        image = length * self._tangent(image / length)
        image += self._filler * forbidden
        return image

    @functools.cached_property
    def _exact_product(self) -> Callable[[Array], Array] | None:
        return self.function.exact_product(self.x)

    def product(self, vector: Array) -> Array:
        """The scaled Hessian times a vector of about unit length."""
        if self.projected:
            return self._tangent_product(vector)
        if self._exact_product is not None:
            return self.lower(self._exact_product(self.lift(vector)))
        return self.lower(self._differenced(self.lift(vector), self.x, self._spacing))

    @functools.cached_property
    def modes(self) -> spectrum.Modes:
        """All eigenpairs of a small Hessian; of a large one, those that the gradient excites."""
        if self.dense:
            return self.hessian.modes
        start = self.lower(self.gradient) if self.gradient_norm else outward(self.x[self.free])
        return spectrum.krylov_modes(self.product, start)

    @property
    def stiffness(self) -> float:
        return float(np.abs(self.modes.values).max())

    @functools.cached_property
    def safe_rate(self) -> float:
        """A step size at which gradient descent is stable and stays within the model's reach."""
        if not len(self.free):
            largest = 0.0
        elif self.dense:
            largest = max(map(abs, self.hessian.eigenvalue_range()))
        else:
            largest = self.stiffness / (1.0 if self.rescaled is None else self.rescaled.min() ** 2)
        return 1 / (max(largest, self._secant, self.gradient_norm / self.reach) or 1.0)

    def newton_step(self, radius: float, resolution: float = 0.0, signed: bool = False) -> Array:
        """To the model's stationary point if `signed`; else downhill along every eigenvector.

        No eigenvalue counts as below `resolution` times the largest, or as so small that the step
        along its vector is over `radius` reaches.
        """
        values, vectors = self.modes
        slopes = vectors @ self.lower(self.gradient)
        spans = np.abs(vectors / self.scaled(self.reaches)).max(1)
        least = np.maximum(
            np.abs(slopes) * spans / radius, max(resolution * self.stiffness, 1e-300)
        )
        sizes = np.copysign(np.maximum(np.abs(values), least), values if signed else 1.0)
        return self.lift(-(slopes / sizes) @ vectors)

    @functools.cached_property
    def to_stationary(self) -> Array:
        if not self.gradient_norm:
            return np.zeros(self.x.size)
        return self.newton_step(1e6, self.resolution, signed=True)

    def excess(self, tolerance: Tolerance) -> float:
        """How many times too far away the model's stationary point is."""
        if not self.gradient_norm:
            return 0.0
        step, function = self.to_stationary, self.function
        alone = tolerance.pooled or tolerance.first_value is None
        reaches = np.full(self.x.size, self.reach) if tolerance.pooled else self.reaches
        value = 0.0 if alone else function.value(self.x)
        return tolerance.excess(self.x, reaches, step, abs(dot(step, self.gradient)) / 2, value)

    def _settled(self, x: Array, flat: float) -> tuple[Array, Array]:
        """x after Newton's steps along curvatures above `flat`, and the gradient along the rest."""
        rest = np.zeros(len(self.free))
        for _ in range(_SETTLING_STEPS):
            gradient = self.lower(self._gradient_at(x)).copy()
            if not gradient.any():
                return x, gradient
            values, vectors = (
                self.modes if self.dense else spectrum.krylov_modes(self.product, gradient)
            )
            shares, curved = vectors @ gradient, np.abs(values) > flat
            rest = (shares * ~curved) @ vectors
            step = self.lift(np.where(curved, shares / values, 0.0) @ vectors)
            x = self.function.project(x - step)
        return x, rest

    def _slope_rounding(self, direction: Array) -> float:
        """Taken entry by entry, so that it does not depend on the units of the variables."""
        terms = self._terms()
        if self.projected:
            terms += np.abs(self.x) / self._nudge
        if self.function.jac is None:
            terms += abs(self.function.value(self.x)) / self.scaled(self.reaches)
        return 30 * self.function.gradient_error * dot(np.abs(direction), terms)

    def soft_step(self, flat: float, strides: Array) -> Array | None:
        """A step down a slope that lasts beyond `strides` where the curvature is under `flat`.

        The Hessian cannot tell such a direction from a level one, but two gradients can.
        """
        try:
            here, gradient = self._settled(self.x, flat)
            slope = norm(gradient)
            if not slope or slope <= self._slope_rounding(gradient / slope):
                return None
            downhill = -gradient / slope
            stride = self.lift(downhill) / span(self.lift(downhill), strides)
            ahead = self._settled(self.function.project(here + stride), flat)[1]
        except NotFiniteError:
            return None
        # Rounding does not repeat itself, and a true slope ends at a minimum within the stride.
        lost = dot(ahead - gradient, downhill) / slope
        if not abs(lost) < 0.5:
            return None
        step: Array = here - self.x + stride / max(lost, 1e-6)
        return step

    def valley_step(self, flat: float, lengths: Array, negligible: float) -> Array | None:
        """A step along the floor of a curved valley, whose slope only the values can show.

        The slope counts if it would gain more than `negligible` over the `lengths`.
        """
        function, (values, vectors) = self.function, self.modes
        sizes = np.abs(values)
        # Curvature a little under the limit is still good enough to settle by.
        flat = max(flat / 30, float(sizes.min()))
        softest = [self.lift(vectors[i]) for i in np.argsort(sizes)[:_VALLEYS] if sizes[i] <= flat]
        directions = [sign * each / span(each, lengths) for each in softest for sign in (1, -1)]
        try:
            floor = self._settled(self.x, flat)[0]
            shakes = 1 + 8 * EPS * np.random.default_rng(7).standard_normal((4, self.x.size))
            heights = [function.value(function.project(floor * shake)) for shake in shakes]
            lowest = min(function.value(self.x), *heights)
            rounding = 10 * max(np.ptp(heights), function.slack(lowest))
            for share, direction in itertools.product(_VALLEY_SHARES, directions):
                point = self._settled(function.project(floor + share * direction), flat)[0]
                if function.value(point) < lowest - rounding - negligible * share:
                    step: Array = point - self.x
                    return step
        except NotFiniteError:
            pass
        return None

    def kinked_axes(self) -> int:
        """Along how many free variables the values bend as at a kink, not as a parabola."""
        function, x, box = self.function, self.x, self.function.box
        steps, here = _KINK_RUNG * function.steps(x, self.reaches, 1 / 4), function.value(x)

        def bend(i: int, step: float) -> float:
            if box is not None and abs(step) > min(x[i] - box.low[i], box.high[i] - x[i]):
                return math.nan
            return sum(function.trial(shifted(x, i, s, box)) - here for s in (step, -step))

        def is_kinked(i: int) -> bool:
            near = bend(i, steps[i])
            if not near > _KINK_CLEAR * function.slack(here):
                return False
            # The bend grows as the step to the power 0 for noise, 1 at a kink and 2 if smooth.
            return bool(_KINK_RUNG**0.5 < bend(i, _KINK_RUNG * steps[i]) / near < _KINK_RUNG**1.5)

        return sum(map(is_kinked, self.free))

    def doubts(self, modes: spectrum.Modes) -> Array:
        """How much eigenvalues owe to differencing, and to x not being quite stationary."""
        there = self.function.project(self.x + self.to_stationary)
        try:
            if self.projected or not self.dense:
                return np.array([self._doubt(vector, there) for vector in modes.vectors])
            other = Hessian.measure(self.function, there, self.free, 2 * self.reaches)
        except NotFiniteError:
            return np.abs(modes.values)
        values = np.sum(modes.vectors @ other.scaled(self.hessian.units) * modes.vectors, axis=1)
        doubts: Array = 3 * np.abs(values - modes.values)
        return doubts

    def _doubt(self, vector: Array, there: Array) -> float:
        if self.projected and norm(self._tangent(vector)) < 0.1:
            return 0.0
        direction, spacing = self.lift(vector), self._spacing
        coarse = dot(direction, self._differenced(direction, self.x, 2 * spacing))
        fine = dot(direction, self._differenced(direction, self.x, spacing))
        moved = dot(direction, self._differenced(direction, there, spacing))
        return abs(coarse - fine) + 3 * abs(moved - fine)
