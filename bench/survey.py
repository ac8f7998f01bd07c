"""Every entry point, on shapes and forms of data that nothing was tuned to."""

import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.special
import threadpoolctl
from sklearn import linear_model

import thalweg as tw

from . import epochs, synthetic
from .fits import ridge
from .harness import Result, compare, count, seconds
from .predictions import predictions
from .race import race
from .steps import OPTIMIZERS
from .streams import streamed

F32, F64 = np.float32, np.float64
# rows, columns, classes, dtype
SHAPES = [
    (100, 3, 2, F64),
    (3000, 77, 3, F32),
    (100, 785, 2, F64),
    (1000, 13, 3, F64),
    (50_000, 13, 20, F32),
    (20_000, 77, 100, F32),
    (30_000, 300, 2, F64),
    (10_000, 785, 10, F32),
    (2000, 5000, 2, F32),
    (10_000_000, 3, 2, F32),
]
FORMS: dict[str, Callable[[np.ndarray, np.ndarray], tuple[object, np.ndarray]]] = {
    "DataFrame": lambda X, y: (pd.DataFrame(X).add_prefix("x"), y),
    "Fortran order": lambda X, y: (np.asfortranarray(X.astype(F32)), y),
    "integers": lambda X, y: (np.rint(3 * X).astype(np.int64), y),
    "sorted by label": lambda X, y: (X[np.argsort(y, kind="stable")], np.sort(y)),
}


def data(rows: int, columns: int, dtype: type) -> tuple[np.ndarray, str]:
    return synthetic.features(
        rows, columns, dtype, "correlated"
    ), f"{count(rows)} × {columns}, {dtype.__name__}"


def shapes(chosen: list[tuple[int, int, int, type]]) -> Iterator[Result]:
    for rows, columns, classes, dtype in chosen:
        X, shape = data(rows, columns, dtype)
        y = synthetic.targets(X)
        yield race(f"logistic, {shape}, {classes} classes", X, synthetic.labels(X, classes))
        yield ridge(f"ridge, {shape}", X, y)
        if X.size <= 1e7 and columns < 1000:
            yield ridge(f"least squares, {shape}", X, y, "LinearRegression")
        yield from predictions(shape, X, classes)


def closed_forms() -> Iterator[Result]:
    """Against solvers of equal accuracy, which the normal equations are not."""
    for rows, columns in ((100, 3), (200_000, 13), (20_000, 300), (200, 5000)):
        X, shape = data(rows, columns, F64)
        y = synthetic.targets(X)

        def stacked(X: np.ndarray = X, y: np.ndarray = y) -> object:
            design = np.vstack([X - X.mean(axis=0), np.eye(X.shape[1])])
            return scipy.linalg.lstsq(
                design, np.append(y - y.mean(), np.zeros(X.shape[1])), lapack_driver="gelsy"
            )

        peers = {"scikit-learn svd": lambda X=X, y=y: linear_model.Ridge(solver="svd").fit(X, y)}
        peers |= {"SciPy lstsq": stacked} if columns < rows else {}
        yield compare(f"closed form, {shape}", lambda X=X, y=y: tw.ridge_closed_form(X, y), peers)


def forms() -> Iterator[Result]:
    X, _ = data(300_000, 77, F64)
    y = synthetic.labels(X)
    for name, hold in FORMS.items():
        held, labels = hold(X, y)
        yield race(f"logistic, 300k × 77, {name}", held, labels)
        yield ridge(f"ridge, 300k × 77, {name}", held, labels.astype(F64))
        yield next(predictions(f"300k × 77, {name}", held, 2))
        yield epoch(f"epoch, 300k × 77, {name}", held, labels, 256)
    with threadpoolctl.threadpool_limits(1):
        yield race("logistic, 300k × 77, one thread", X, y, n_jobs=1)
        yield ridge("ridge, 300k × 77, one thread", X, y.astype(F64), n_jobs=1)
    frame = FORMS["DataFrame"](X[:2000], y)[0]
    yield next(predictions("one row of a DataFrame", frame, 2))
    yield race("logistic, 2000 × 77, DataFrame", frame, y[:2000])


def epoch(case: str, X: object, y: np.ndarray, batch: int, **settings: object) -> Result:
    sgd = linear_model.SGDClassifier(
        "log_loss", max_iter=1, tol=None, learning_rate="constant", eta0=epochs.LR
    )
    peers = {"scikit-learn SGD": lambda: sgd.fit(X, y)}
    if batch >= 256 and isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.flags.c_contiguous:
        peers["NumPy loop"] = lambda: epochs.numpy_loop(X, y, batch)
    with warnings.catch_warnings(action="ignore"):
        return compare(case, epochs.ours(X, y, batch, **settings), peers, 0.2)


def batches() -> Iterator[Result]:
    for rows, columns in ((1_000_000, 13), (50_000, 785)):
        X, shape = data(rows, columns, F32)
        y = synthetic.labels(X)
        for batch in (1, 7, 100, 4096):
            yield epoch(
                f"SGD epoch, {shape}, batch {batch}", X, y, batch, solver=tw.optim.SGD(epochs.LR)
            )
    X, shape = data(200_000, 77, F64)
    y = synthetic.labels(X)
    for name, (kind, settings, _, _) in OPTIMIZERS.items():
        if name != "AdamW":
            yield epoch(
                f"{name} epoch, {shape}, batch 48",
                X,
                y,
                48,
                solver=getattr(tw.optim, kind)(epochs.LR, **settings),
            )


def penalties() -> Iterator[Result]:
    for rows, columns, classes, ratio in (
        (40_000, 77, 2, 1.0),
        (40_000, 77, 2, 0.5),
        (1000, 785, 2, 1.0),
        (5000, 13, 5, 1.0),
    ):
        X, shape = data(rows, columns, F64)
        case = f"logistic, l1_ratio {ratio}, {shape}, {classes} classes"
        yield race(case, X, synthetic.labels(X, classes), C=0.1, l1_ratio=ratio)


def fewest_epochs(
    makers: list[Callable[[int], object]],
    X: np.ndarray,
    y: np.ndarray,
    close: Callable[[object], bool],
) -> float:
    best = math.inf
    for make in makers:
        enough = next((n for n in (1, 2, 4, 8, 16) if close(make(n).fit(X, y))), None)
        if enough:
            best = min(best, seconds(lambda make=make, enough=enough: make(enough).fit(X, y), 0.1))
    return best


def one_loss(loss: str, X: np.ndarray, y: np.ndarray, case: str) -> Result:
    """Both sides get the fewest epochs that come within 1% of the optimum."""
    classifies = y.dtype.kind == "i"
    name = "SGDClassifier" if classifies else "SGDRegressor"

    def objective(model: object) -> float:
        coef = np.ravel(model.coef_)
        losses = tw.losses.value(
            loss, 2.0 * y - 1 if classifies else y, X @ coef + model.intercept_
        )
        return losses.mean() + 0.5e-4 * coef @ coef

    least = objective(getattr(tw, name)(loss, tol=1e-4).fit(X, y))

    def close(model: object) -> bool:
        return objective(model) <= 1.01 * least

    ours = fewest_epochs(
        [lambda n: getattr(tw, name)(loss, max_iter=n, tol=None, random_state=0)], X, y, close
    )
    alias = (
        {"loss": "epsilon_insensitive", "epsilon": 0}
        if loss == "absolute_error"
        else {"loss": loss}
    )
    makers = [
        lambda n, eta=eta: getattr(linear_model, name)(
            **alias, max_iter=n, tol=None, learning_rate="constant", eta0=eta, average=True
        )
        for eta in (1e-3, 1e-2)
    ]
    if loss == "poisson":
        makers = [lambda n: linear_model.PoissonRegressor(alpha=1e-4, max_iter=n)]
    with warnings.catch_warnings(action="ignore"):
        return Result(case, ours, {"scikit-learn": fewest_epochs(makers, X, y, close)})


def losses() -> Iterator[Result]:
    X, shape = data(200_000, 77, F64)
    labels, targets = synthetic.labels(X), synthetic.targets(X)
    counts = np.random.default_rng(0).poisson(np.exp(targets / 4)).astype(F64)
    for loss, y in (
        *((loss, labels) for loss in ("hinge", "squared_hinge", "log_loss")),
        *((loss, targets) for loss in ("squared_error", "absolute_error", "huber")),
        ("poisson", counts),
    ):
        yield one_loss(loss, X, y, f"{loss} to 1%, {shape}")
    y, s = 2.0 * labels - 1, targets
    for loss, formula in {
        "hinge": lambda: np.maximum(1 - y * s, 0),
        "cross_entropy": lambda: -scipy.special.log_expit(2 * y * s),
        "quantile": lambda: np.maximum(0.5 * (y - s), -0.5 * (y - s)),
    }.items():
        yield compare(
            f"losses.value, {loss}, 200k",
            lambda loss=loss: tw.losses.value(loss, y, s),
            {"NumPy": formula},
            0.1,
        )


def streams() -> Iterator[Result]:
    for columns, classes in ((3, 2), (77, 20), (785, 2)):
        X, _ = data(8192, columns, F32)
        case = f"partial_fit, 256 × {columns}, {classes} classes"
        yield streamed(case, tw.SGDClassifier(), X, synthetic.labels(X, classes), classes)


def run(quick: bool) -> Iterator[Result]:
    yield from shapes(SHAPES[: 2 if quick else None])
    for part in () if quick else (closed_forms, forms, batches, penalties, losses, streams):
        yield from part()
