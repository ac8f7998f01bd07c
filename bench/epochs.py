"""One shuffled epoch of logistic regression with Adam, on 512 MB, through `fit`."""

import itertools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit
from sklearn.linear_model import SGDClassifier

import thalweg as tw

from . import synthetic
from .harness import Result, count, installed, seconds

LR = 1e-3


def ours(X: np.ndarray, y: np.ndarray, batch: int, **settings: object) -> Callable[[], object]:
    settings = {"solver": tw.optim.Adam(LR), "scale": False, "schedule": "constant", **settings}
    model = tw.LogisticRegression(batch_size=batch, max_iter=1, tol=None, **settings)
    return lambda: model.fit(X, y)


def numpy_loop(X: np.ndarray, y: np.ndarray, batch: int) -> None:
    w, m, v = np.zeros((3, X.shape[1]), X.dtype)
    order = np.random.default_rng(0).permutation(len(X))
    labels = y.astype(X.dtype)[order]
    for t, start in enumerate(range(0, len(X), batch), 1):
        rows = X.take(order[start : start + batch], axis=0)
        g = (expit(rows @ w) - labels[start : start + batch]) @ rows / batch
        m += 0.1 * (g - m)
        v += 0.001 * (g * g - v)
        w -= LR * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)


def jax_scan(X: np.ndarray, y: np.ndarray, batch: int) -> Callable[[], object]:
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    optimizer = optax.adam(LR)

    @jax.jit
    def epoch(X, y, order):
        def step(carry, rows):
            w, state = carry
            block = X[rows]
            g = (jax.nn.sigmoid(block @ w) - y[rows]) @ block / batch
            updates, state = optimizer.update(g, state)
            return (optax.apply_updates(w, updates), state), None

        w = jax.numpy.zeros(X.shape[1], X.dtype)
        return jax.lax.scan(step, (w, optimizer.init(w)), order)[0][0]

    held = jax.device_put(X), jax.device_put(y.astype(X.dtype))
    rng, used = np.random.default_rng(0), len(X) // batch * batch

    def run() -> object:
        order = rng.permutation(len(X))[:used].astype(np.int32).reshape(-1, batch)
        return epoch(*held, order).block_until_ready()

    run()
    return run


def torch_loop(X: np.ndarray, y: np.ndarray, batch: int) -> None:
    import torch

    rows, labels = torch.from_numpy(X), torch.from_numpy(y.astype(X.dtype))
    w = torch.zeros(X.shape[1], dtype=rows.dtype)
    optimizer = torch.optim.Adam([w], LR, fused=True)
    for chosen in torch.randperm(len(X)).split(batch):
        block = rows.index_select(0, chosen)
        w.grad = (torch.sigmoid(block @ w) - labels[chosen]) @ block / batch
        optimizer.step()


def peer_times(X: np.ndarray, y: np.ndarray, batch: int) -> dict[str, float]:
    sgd = SGDClassifier("log_loss", max_iter=1, tol=None, learning_rate="constant", eta0=LR)
    with warnings.catch_warnings(action="ignore"):
        times = {"scikit-learn SGD": seconds(lambda: sgd.fit(X, y), 0)}
    if installed("jax", "optax"):
        times["JAX scan"] = seconds(jax_scan(X, y, batch), 0, 3)
    # A Python loop of more steps than these has long since lost to the two above.
    steps = len(X) // batch
    if steps < 200_000:
        times["NumPy loop"] = seconds(lambda: numpy_loop(X, y, batch), 0)
    if steps < 40_000 and installed("torch"):
        times["PyTorch loop"] = seconds(lambda: torch_loop(X, y, batch), 0)
    return times


def plain_read(X: np.ndarray) -> float:
    """The faster of BLAS and our own pass, both on all cores."""
    flat = X.reshape(-1, 1024)
    weights = np.zeros(1024, X.dtype)
    model = tw.LinearRegression().fit(flat[:8], np.zeros(8))
    return min(seconds(lambda: flat @ weights, 0.2), seconds(lambda: model.predict(flat), 0.2))


def run(quick: bool) -> Iterator[Result]:
    dtypes = (np.float32,) if quick else (np.float32, np.float64)
    for dtype, columns in itertools.product(dtypes, (32, 128, 1024)):
        X = synthetic.features(2**29 // columns // np.dtype(dtype).itemsize, columns, dtype)
        y = synthetic.labels(X)
        read = plain_read(X)
        for batch in (256,) if quick else (32, 256):
            time = seconds(ours(X, y, batch))
            case = f"{count(len(X))} × {columns}, {dtype.__name__}, batch {batch}"
            yield Result(case, time, peer_times(X, y, batch), {"reads of X": round(time / read, 1)})
