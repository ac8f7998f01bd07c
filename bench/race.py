"""Time to a given accuracy, for logistic regression in thalweg and in each peer."""

import contextlib
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import logsumexp
from sklearn import linear_model

import thalweg as tw

from .harness import Result, installed, seconds

CORES = os.cpu_count()
Maker = Callable[[float], object]


def objective(model: object, X: object, y: np.ndarray, C: float, l1_ratio: float = 0.0) -> float:
    coef = np.asarray(model.coef_, np.float64)
    coef = np.atleast_2d(coef.T if type(model).__module__.startswith("cyanure") else coef)
    intercept = getattr(model, "intercept_", None)
    intercept = 0 if intercept is None or not np.size(intercept) else np.ravel(intercept)
    total = 0.0
    for start in range(0, len(y), 2**15):
        rows = slice(start, start + 2**15)
        scores = X[rows] @ coef.T + intercept
        if scores.shape[1] == 1:
            total += np.logaddexp(0, (1 - 2 * y[rows]) * scores[:, 0]).sum()
        else:
            total += (logsumexp(scores, axis=1) - scores[np.arange(len(scores)), y[rows]]).sum()
    return C * total + (1 - l1_ratio) / 2 * (coef**2).sum() + l1_ratio * np.abs(coef).sum()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Some peers print from C."""
    sys.stdout.flush()
    saved = [os.dup(stream) for stream in (1, 2)]
    with open(os.devnull, "w") as sink, warnings.catch_warnings(action="ignore"):
        for stream in (1, 2):
            os.dup2(sink.fileno(), stream)
        try:
            yield
        finally:
            sys.stdout.flush()
            for stream, copy in zip((1, 2), saved, strict=True):
                os.dup2(copy, stream)
                os.close(copy)


def peers(
    X: object, y: np.ndarray, C: float, l1_ratio: float, intercept: bool, slow: bool
) -> dict[str, Maker]:
    """Each peer as a function of its tolerance. `slow` adds those that seldom win."""
    (rows, columns), classes = X.shape, int(y.max()) + 1
    dense, binary = isinstance(X, np.ndarray), classes == 2
    shared = {"C": C, "l1_ratio": l1_ratio, "fit_intercept": intercept}

    def scikit(solver: str, limit: int, module: object = linear_model, **more: object) -> Maker:
        return lambda tol: module.LogisticRegression(
            solver=solver, tol=tol, max_iter=limit, **shared, **more
        )

    found: dict[str, Maker] = {}
    # Past this many operations a Hessian takes a second-order peer several seconds a step.
    second_order = (
        rows * (columns * (1 if binary else classes)) ** 2 < 6e10 and columns * classes < 4200
    )
    if not l1_ratio and second_order:
        found["scikit-learn newton-cholesky"] = scikit("newton-cholesky", 30)
    if binary and installed("glum") and second_order:
        from glum import GeneralizedLinearRegressor

        found["glum"] = lambda tol: GeneralizedLinearRegressor(
            family="binomial",
            alpha=1 / (C * rows),
            l1_ratio=l1_ratio,
            fit_intercept=intercept,
            gradient_tol=tol,
        )
    # Where a second-order peer is there to finish, the others need not crawl on for minutes.
    limit = 150 if found else 1000
    if not l1_ratio:
        found["scikit-learn lbfgs"] = scikit("lbfgs", limit)
        found["scikit-learn newton-cg"] = scikit("newton-cg", 12 if second_order and dense else 30)
        if dense and installed("sklearnex"):
            import sklearnex.linear_model

            found["scikit-learn-intelex"] = scikit("lbfgs", limit, sklearnex.linear_model)
    if binary and l1_ratio in (0, 1) and (slow or l1_ratio):
        # liblinear penalises the intercept, less so the larger its scaling.
        found["liblinear"] = scikit("liblinear", 100, intercept_scaling=100 if intercept else 1)
        if not dense and not l1_ratio:
            found["liblinear dual"] = scikit("liblinear", 100, dual=True)
    if binary and slow and not l1_ratio and installed("snapml"):
        import snapml

        for dual in (True, False):
            found["Snap ML" + " primal" * (not dual)] = lambda tol, dual=dual: (
                snapml.LogisticRegression(
                    regularizer=1 / C,
                    fit_intercept=intercept,
                    dual=dual,
                    tol=tol,
                    n_jobs=CORES,
                    max_iter=100,
                )
            )
    if slow and not l1_ratio and installed("cyanure"):
        from cyanure.estimators import Classifier

        found["cyanure"] = lambda tol: Classifier(
            loss="logistic" if binary else "multiclass-logistic",
            lambda_1=1 / (C * rows),
            fit_intercept=intercept,
            tol=tol,
            max_iter=40,
            duality_gap_interval=2,
            n_threads=CORES,
            verbose=False,
        )
    if (slow and not dense and columns <= 100_000) or (l1_ratio and not binary):
        found["scikit-learn saga"] = scikit("saga", 100)
    if not dense:
        return dict(sorted(found.items(), key=lambda item: item[0] != "Snap ML"))
    if columns > 64 and np.ptp(np.log10(X[:1000].std(axis=0) + 1e-9)) < 1:
        # On wide, even columns first-order peers win, and the others can then be cut short.
        return dict(
            sorted(found.items(), key=lambda item: not item[0].endswith(("lbfgs", "intelex")))
        )
    return found


def time_to(
    make: Maker, X: object, y: np.ndarray, excess: Callable[[object], float], beat: float
) -> float:
    """The time at the loosest tolerance whose gap is within bounds: `excess` is gap over bound.

    Gives up once a peer stops improving, or takes longer than `beat` without getting there.
    """

    def attempt(tol: float) -> tuple[float, float]:
        start = time.perf_counter()
        model = make(tol).fit(X, y)
        return time.perf_counter() - start, excess(model)

    tol = 1e-3
    elapsed, over = attempt(tol)
    if over <= 1:
        while tol < 0.1 and elapsed < 4 * beat and (looser := attempt(3 * tol))[1] <= 1:
            tol, elapsed = 3 * tol, looser[0]
    stalls = 0
    while not over <= 1:
        if elapsed > beat or tol < 1e-9 or stalls == 3:
            return math.inf
        # The gap goes about as the square of the tolerance.
        tol /= 10 if stalls else min(max(over**0.4, 2), 30)
        last, (elapsed, over) = over, attempt(tol)
        stalls += over >= last
    if elapsed > min(1.5 * beat, 2):
        return elapsed
    return min(elapsed, seconds(lambda: make(tol).fit(X, y), 0.2, 1))


def race(
    case: str,
    X: object,
    y: np.ndarray,
    accuracy: float = 1e-6,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    intercept: bool = True,
    slow: bool = False,
    **settings: object,
) -> Result:
    """thalweg runs at its default tolerance, or for a looser accuracy with that as its `tol`."""
    shared = {"C": C, "l1_ratio": l1_ratio, "fit_intercept": intercept, **settings}
    model = tw.LogisticRegression(tol="auto" if accuracy == 1e-6 else accuracy, **shared)
    ours = seconds(lambda: model.fit(X, y))
    plain = X if hasattr(X, "tocsr") else np.asarray(X)
    least = objective(tw.LogisticRegression(tol=1e-8, **shared).fit(X, y), plain, y, C, l1_ratio)

    def gap(fitted: object) -> float:
        return objective(fitted, plain, y, C, l1_ratio) / least - 1

    times: dict[str, float] = {}
    for name, make in peers(plain, y, C, l1_ratio, intercept, slow).items():
        with silenced():
            beat = min(times.values(), default=math.inf)
            times[name] = time_to(make, X, y, lambda fitted: gap(fitted) / accuracy, beat)
    return Result(
        case, ours if gap(model) <= accuracy else math.inf, times, {"gap": f"{gap(model):.0e}"}
    )
