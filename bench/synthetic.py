"""Seeded synthetic data."""

import numpy as np
import scipy.sparse


def features(rows: int, columns: int, dtype: type, kind: str = "plain") -> np.ndarray:
    """Independent standard columns; or "correlated" ones; or those again in "raw" units."""
    rng = np.random.default_rng(columns)
    X = rng.standard_normal((rows, columns), np.float32)
    if kind != "plain":
        factors = max(columns // 10, 2)
        loadings = rng.standard_normal((factors, columns), np.float32) * (2 / factors**0.5)
        X += rng.standard_normal((rows, factors), np.float32) @ loadings
        X /= np.float32(5**0.5)
    if kind == "raw":
        X += rng.uniform(0, 5, columns).astype(np.float32)
        X *= (10 ** rng.uniform(-1, 4, columns)).astype(np.float32)
    return X.astype(dtype, copy=False)


def _scores(X: np.ndarray, outputs: int) -> np.ndarray:
    head = X[:2000].astype(np.float64)
    weights = (
        np.random.default_rng(1).standard_normal((X.shape[1], outputs)) / head.std(axis=0)[:, None]
    )
    weights *= 2 / (head @ weights).std(axis=0)
    return X @ weights.astype(np.result_type(X, np.float32)) - head.mean(axis=0) @ weights


def labels(X: np.ndarray, classes: int = 2) -> np.ndarray:
    rng = np.random.default_rng(2)
    if classes == 2:
        return (_scores(X, 1)[:, 0] + rng.logistic(size=len(X)) > 0).astype(np.int64)
    return (_scores(X, classes) + rng.gumbel(size=(len(X), classes))).argmax(axis=1)


def targets(X: np.ndarray) -> np.ndarray:
    noisy = _scores(X, 1)[:, 0] + np.random.default_rng(2).standard_normal(len(X))
    return noisy.astype(np.result_type(X, np.float32))


def embeddings(rows: int, columns: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of unit length around their classes' centres, with a spectrum that falls as 1/k."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    X = rng.standard_normal((rows, columns), np.float32)
    X += rng.normal(rng.normal(size=columns), 0.5, (classes, columns)).astype(np.float32)[y]
    rotation = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    X = X @ (rotation / np.arange(1, columns + 1)[:, None] ** 0.5).astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def zipf(rows: int, columns: int, per_row: int = 60) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
    """Rows of unit length whose columns follow Zipf's law, as words do, and binary labels."""
    rng = np.random.default_rng(0)
    shares = np.cumsum(1 / np.arange(1, columns + 1))
    # Repeats within a row merge, so a fifth more are drawn.
    drawn = per_row * 6 // 5
    ranks = np.searchsorted(shares, rng.random(rows * drawn) * shares[-1])
    indices = rng.permutation(columns).astype(np.int32)[ranks]
    starts = np.arange(0, rows * drawn + 1, drawn, dtype=np.int32)
    X = scipy.sparse.csr_matrix((np.ones(len(indices)), indices, starts), (rows, columns))
    X.sum_duplicates()
    X.data = rng.uniform(0.5, 1.5, X.nnz) / per_row**0.5
    scores = X @ rng.standard_normal(columns)
    scores = 3 * (scores - scores.mean()) / scores.std()
    return X, (scores + rng.logistic(size=rows) > 0).astype(np.int64)
