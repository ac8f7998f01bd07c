"""The 35 problems of Moré, Garbow and Hillstrom (1981). Each is a sum of squared residuals.

The residuals take complex x, so that a complex step gives their derivatives to rounding.
"""

# The defaults hold each problem's constant data.
# ruff: noqa: B008

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, r_, sin, sqrt
from scipy.optimize import least_squares

# The size of the problems that take any, but for Watson's, Powell's and Chebyquad.
N = 10
K = np.arange(1, N + 1)
GRID = K / (N + 1)


def numbers(text: str) -> np.ndarray:
    return np.array(text.split(), float)


BARD = numbers("14 18 22 25 29 32 35 39 37 58 73 96 134 210 439") / 100
GAUSSIAN = numbers("9 44 175 540 1295 2420 3521 3989 3521 2420 1295 540 175 44 9") / 1e4
MEYER = numbers(
    "34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872"
)
KOWALIK = numbers("1957 1947 1735 1600 844 627 456 342 323 235 246") / 1e4
KOWALIK_AT = numbers("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625")
OSBORNE_1 = (
    numbers("""844 908 932 936 925 908 881 850 818 784 751 718 685 658 628 603 580 558 538
    522 506 490 478 467 457 448 438 431 424 420 414 411 406""")
    / 1e3
)
OSBORNE_2 = (
    numbers("""1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626
    651 724 649 649 694 644 624 661 612 558 533 495 500 423 395 375 372 391 396 405 428 429 523 562
    607 653 672 708 633 668 645 632 591 559 597 625 739 710 729 720 636 581 428 292 162 98 54""")
    / 1e3
)


def upto(count: int) -> np.ndarray:
    return np.arange(1.0, count + 1)


def rosenbrock(x):
    return r_[10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]]


def freudenstein_roth(x):
    a, b = x
    return np.array([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return np.array([10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]])


def bard(x, u=upto(15)):
    return BARD - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


def gulf(x, t=upto(99) / 100):
    offset = 25 + (-50 * np.log(t)) ** (2 / 3) - x[1]
    return exp(-((offset * np.sign(offset.real)) ** x[2]) / x[0]) - t


def box(x, t=upto(10) / 10):
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return r_[a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2]


def wood(x):
    a, b, c, d = x
    valleys = [10 * (b - a * a), 1 - a, sqrt(90) * (d - c * c), 1 - c]
    return np.array([*valleys, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)])


def kowalik_osborne(x, u=KOWALIK_AT):
    return KOWALIK - x[0] * u * (u + x[1]) / (u * u + u * x[2] + x[3])


def brown_dennis(x, t=upto(20) / 5):
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def osborne_1(x, t=10 * np.arange(33)):
    return OSBORNE_1 - x[0] - x[1] * exp(-t * x[3]) - x[2] * exp(-t * x[4])


def biggs(x, t=upto(13) / 10):
    target = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - target


def osborne_2(x, t=np.arange(65) / 10):
    bumps = exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]
    return OSBORNE_2 - x[0] * exp(-t * x[4]) - bumps


def watson(x, powers=(upto(29)[:, None] / 29) ** np.arange(9)):
    fit = powers[:, :-1] @ (upto(8) * x[1:]) - (powers @ x) ** 2 - 1
    return r_[fit, x[0], x[1] - x[0] ** 2 - 1]


def penalty_2(x):
    grown, target = exp(x / 10), exp(K / 10) + exp((K - 1) / 10)
    small = r_[grown[1:] + grown[:-1] - target[1:], grown[1:] - exp(-0.1)]
    return r_[x[0] - 0.2, sqrt(1e-5) * small, K[::-1] @ x**2 - 1]


def boundary_value(x):
    padded = r_[0, x, 0]
    return 2 * x - padded[:-2] - padded[2:] + (x + GRID + 1) ** 3 / (2 * (N + 1) ** 2)


def integral_equation(x, kernel=np.minimum.outer(GRID, GRID) - np.outer(GRID, GRID)):
    return x + kernel @ (x + GRID + 1) ** 3 / (2 * (N + 1))


def broyden_tridiagonal(x):
    padded = r_[0, x, 0]
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def broyden_banded(x, band=np.tri(N, k=1) - np.tri(N, k=-6) - np.eye(N)):
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


def chebyquad(x):
    integrals = [0 if degree % 2 else 1 / (1 - degree**2) for degree in range(1, len(x) + 1)]
    return np.polynomial.chebyshev.chebvander(2 * x - 1, len(x))[:, 1:].mean(0) - integrals


@dataclass
class Problem:
    residuals: Callable[[np.ndarray], np.ndarray]
    x0: np.ndarray
    # The least value that the paper gives.
    least: float = 0.0

    def fun(self, x: np.ndarray) -> float:
        residuals = self.residuals(x)
        return float(residuals @ residuals)

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return np.array([self.residuals(p).imag for p in x + 1e-40j * np.eye(len(x))]).T * 1e40

    def jac(self, x: np.ndarray) -> np.ndarray:
        return 2 * self.residuals(x) @ self.jacobian(x)

    def is_solved_at(self, x: np.ndarray) -> bool:
        """Whether x is as low as the local minimum that SciPy's least squares reaches from it."""
        value = self.fun(x)
        if not (np.isfinite(value) and np.isfinite(self.jac(x)).all()):
            return False
        if value <= 1e-10:
            return True
        tolerances = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": 200}
        polished = least_squares(
            self.residuals, x, self.jacobian, method="lm", x_scale="jac", **tolerances
        )
        return value <= 2 * polished.cost * (1 + 1e-5) + 1e-10


def _problem(residuals: Callable, x0: object, least: float = 0.0) -> Problem:
    return Problem(residuals, np.array(x0, float), least)


PROBLEMS = {
    "Rosenbrock": _problem(rosenbrock, [-1.2, 1]),
    "Freudenstein and Roth": _problem(freudenstein_roth, [0.5, -2]),
    "Powell badly scaled": _problem(
        lambda x: np.array([1e4 * x[0] * x[1] - 1, exp(-x).sum() - 1.0001]), [0, 1]
    ),
    "Brown badly scaled": _problem(
        lambda x: np.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]), [1, 1]
    ),
    "Beale": _problem(lambda x: [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4)), [1, 1]),
    "Jennrich and Sampson": _problem(
        lambda x: 2 + 2 * K - exp(K * x[0]) - exp(K * x[1]), [0.3, 0.4], 124.362
    ),
    "helical valley": _problem(helical_valley, [-1, 0, 0]),
    "Bard": _problem(bard, [1, 1, 1], 8.21487e-3),
    "Gaussian": _problem(
        lambda x: x[0] * exp(-x[1] * (4 - upto(15) / 2 - x[2]) ** 2 / 2) - GAUSSIAN,
        [0.4, 1, 0],
        1.12793e-8,
    ),
    "Meyer": _problem(
        lambda x: x[0] * exp(x[1] / (45 + 5 * upto(16) + x[2])) - MEYER, [0.02, 4000, 250], 87.9458
    ),
    "Gulf": _problem(gulf, [5, 2.5, 0.15]),
    "Box": _problem(box, [0, 10, 20]),
    "Powell singular": _problem(powell_singular, [3, -1, 0, 1]),
    "Wood": _problem(wood, [-3, -1, -3, -1]),
    "Kowalik and Osborne": _problem(kowalik_osborne, [0.25, 0.39, 0.415, 0.39], 3.07505e-4),
    "Brown and Dennis": _problem(brown_dennis, [25, 5, -5, -1], 85822.2),
    "Osborne 1": _problem(osborne_1, [0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5),
    "Biggs EXP6": _problem(biggs, [1, 2, 1, 1, 1, 1]),
    "Osborne 2": _problem(osborne_2, [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2),
    "Watson": _problem(watson, np.zeros(9), 1.39976e-6),
    "extended Rosenbrock": _problem(rosenbrock, [-1.2, 1] * (N // 2)),
    "extended Powell": _problem(powell_singular, [3, -1, 0, 1] * 3),
    "penalty I": _problem(lambda x: r_[sqrt(1e-5) * (x - 1), x @ x - 0.25], K, 7.08765e-5),
    "penalty II": _problem(penalty_2, [0.5] * N, 2.93660e-4),
    "variably dimensioned": _problem(
        lambda x: r_[x - 1, K @ (x - 1), (K @ (x - 1)) ** 2], 1 - K / N
    ),
    "trigonometric": _problem(lambda x: N - cos(x).sum() + K * (1 - cos(x)) - sin(x), [1 / N] * N),
    "Brown almost linear": _problem(
        lambda x: r_[x[:-1] + x.sum() - N - 1, x.prod() - 1], [0.5] * N
    ),
    "boundary value": _problem(boundary_value, GRID * (GRID - 1)),
    "integral equation": _problem(integral_equation, GRID * (GRID - 1)),
    "Broyden tridiagonal": _problem(broyden_tridiagonal, -np.ones(N)),
    "Broyden banded": _problem(broyden_banded, -np.ones(N)),
    "linear, full rank": _problem(lambda x: r_[x, np.zeros(N)] - x.sum() / N - 1, np.ones(N), N),
    "linear, rank 1": _problem(lambda x: upto(20) * (K @ x) - 1, np.ones(N), 380 / 82),
    "linear, rank 1 with zeros": _problem(
        lambda x: r_[0, upto(18), 0] * (K[1:-1] @ x[1:-1]) - 1, np.ones(N), 454 / 74
    ),
    "Chebyquad": _problem(chebyquad, upto(8) / 9, 3.51687e-3),
}


@dataclass
class Outcome:
    success: bool
    solved: bool
    value: float
    values: int
    gradients: int


def attempt(
    problem: Problem,
    minimize: Callable,
    factor: float,
    exact: bool,
    seed: int | None,
    **settings: object,
) -> Outcome:
    """Run from `factor` times x0. With a `seed`, each variable is rescaled by up to 1e±8."""
    size = len(problem.x0)
    units = (
        np.ones(size) if seed is None else 10 ** np.random.default_rng(seed).uniform(-8, 8, size)
    )
    # As in the paper, a start of zero moves to `factor` in every variable.
    x0 = factor * problem.x0 if problem.x0.any() or factor == 1 else np.full(size, factor)
    calls = [0, 0]

    def fun(x: np.ndarray) -> float:
        calls[0] += 1
        return problem.fun(x / units)

    def jac(x: np.ndarray) -> np.ndarray:
        calls[1] += 1
        return problem.jac(x / units) / units

    with np.errstate(all="ignore"):
        result = minimize(fun, x0 * units, jac=jac if exact else None, **settings)
        solved = problem.is_solved_at(result.x / units)
    gradients = calls[1] if exact else round(calls[0] / (size + 1))
    return Outcome(bool(result.success), solved, float(result.fun), calls[0], gradients)
