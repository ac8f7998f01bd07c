"""Draws the figures of docs/performance.md: `python -m bench.figures results.json docs/images`."""

import json
import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import thalweg as tw
from thalweg.optim._rules import NAMED

from . import datasets
from .race import objective, peers, silenced


def ratios(report: dict, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    suites = {}
    for name, results in report["suites"].items():
        if name in ("narrow", "cores"):
            # These compare thalweg with itself.
            continue
        times = [([t for t in r["peers"].values() if t], r["seconds"]) for r in results]
        if found := [min(theirs) / ours for theirs, ours in times if theirs]:
            suites[f"{name} ({len(found)})"] = found
    for height, found in enumerate(suites.values()):
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(found))
        colours = np.where(np.array(found) < 1, "tab:red", "tab:blue")
        axes.scatter(found, height + jitter, s=12, c=colours, alpha=0.7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="fastest peer's time / thalweg's time (a dot for each case)")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(suites)), list(suites))
    axes.invert_yaxis()
    figure.savefig(path, dpi=100)


def convergence(path: Path) -> None:
    X, y = (array.copy() for array in datasets.table("adult"))
    least = objective(tw.LogisticRegression(tol=1e-12).fit(X, y), X, y, 1.0)
    figure, axes = plt.subplots(figsize=(8, 4.6), layout="constrained")
    for solver in ("auto", "newton", "gd", *NAMED):
        time.sleep(0.15)
        history = tw.LogisticRegression(solver=solver, random_state=0).fit(X, y).history_
        gaps = np.minimum.accumulate(history["objective"] / least - 1).clip(1e-9)
        width = 2.5 if solver in ("auto", "newton") else 1
        axes.plot(history["seconds"], gaps, linewidth=width, label=f"thalweg {solver}")
    for marker, (name, make) in zip(
        "osD^v<>Px", peers(X, y, 1.0, 0.0, True, True).items(), strict=False
    ):
        points = []
        for tol in (1e-1, 1e-2, 1e-3, 1e-4, 1e-6):
            start = time.perf_counter()
            with silenced():
                model = make(tol).fit(X, y)
            points.append(
                (time.perf_counter() - start, max(objective(model, X, y, 1.0) / least - 1, 1e-9))
            )
        axes.plot(
            *zip(*points, strict=True),
            marker,
            color="0.3",
            markersize=5,
            fillstyle="none",
            label=name,
        )
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="seconds",
        ylabel="relative distance above the optimum",
        ylim=(5e-10, 30),
    )
    axes.set_title("Logistic regression on the adult table, in raw units")
    figure.legend(loc="outside right upper", fontsize=7)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    results, folder = map(Path, sys.argv[1:])
    ratios(json.loads(results.read_text()), folder / "ratios.png")
    convergence(folder / "convergence.png")
