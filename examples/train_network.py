"""Trains a small network in NumPy, and resumes it from a checkpoint to the same bits."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits

import thalweg as tw

STEPS, BATCH = 600, 64
images, labels = load_digits(return_X_y=True)
X, y, X_test, y_test = images[:1500] / 16, labels[:1500], images[1500:] / 16, labels[1500:]


def forward(params: dict, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden = np.maximum(rows @ params["w1"] + params["b1"], 0)
    return hidden, hidden @ params["w2"] + params["b2"]


def gradients(params: dict, batch: np.ndarray) -> dict:
    hidden, scores = forward(params, X[batch])
    outer = (softmax(scores, axis=1) - np.eye(10)[y[batch]]) / len(batch)
    inner = outer @ params["w2"].T * (hidden > 0)
    return {
        "w1": X[batch].T @ inner,
        "b1": inner.sum(0),
        "w2": hidden.T @ outer,
        "b2": outer.sum(0),
    }


def train(
    params: dict, optimizer: tw.optim.Optimizer, rng: np.random.Generator, until: int
) -> None:
    while optimizer.steps < until:
        optimizer.step(params, gradients(params, rng.integers(len(X), size=BATCH)), max_norm=1.0)


def main() -> None:
    rng = np.random.default_rng(0)
    params = {"w1": rng.normal(0, 0.2, (64, 32)), "b1": np.zeros(32)}
    params |= {"w2": rng.normal(0, 0.2, (32, 10)), "b2": np.zeros(10)}
    schedule = tw.schedules.Warmup(tw.schedules.Cosine(0.02, length=STEPS - 50), length=50)
    optimizer = tw.optim.AdamW(schedule)

    train(params, optimizer, rng, until=STEPS // 2)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "checkpoint.pickle")
        checkpoint.write_bytes(pickle.dumps((params, optimizer, rng)))
        train(params, optimizer, rng, until=STEPS)
        resumed, optimizer, rng = pickle.loads(checkpoint.read_bytes())
    train(resumed, optimizer, rng, until=STEPS)

    accuracy = np.mean(forward(resumed, X_test)[1].argmax(1) == y_test)
    same = all(np.array_equal(params[name], resumed[name]) for name in params)
    print(f"test accuracy {accuracy:.3f}; resumed run is identical: {same}")


if __name__ == "__main__":
    main()
