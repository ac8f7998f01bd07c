"""Escaping saddle points, in figures. Usage: python examples/saddle_points.py [folder]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from scipy.stats import ortho_group

import thalweg as tw
from thalweg import problems


def panels(count: int) -> tuple[Figure, np.ndarray]:
    return plt.subplots(1, count, figsize=(4.4 * count, 3.9), layout="constrained")


def paths() -> Figure:
    figure, axes = panels(3)
    scenes = {
        "Noise leaves a saddle": (
            problems.Saddle(),
            {
                "gd (stuck)": {"method": "gd", "lr": 0.1},
                "perturbed_gd": {"method": "perturbed_gd", "lr": 0.1, "random_state": 0},
                "noisy_sgd": {"method": "noisy_sgd", "lr": 0.05, "noise": 0.4, "random_state": 4},
            },
        ),
        "Crossing a ravine": (
            problems.Ravine(),
            {
                "gd": {"method": "gd", "lr": 0.074},
                "momentum": {"method": tw.optim.SGD(0.004, momentum=0.9)},
                "adam": {"method": "adam", "lr": 0.05},
            },
        ),
        "Rosenbrock's valley": (
            problems.Rosenbrock(),
            {
                "newton": {"method": "newton"},
                "momentum": {"method": "momentum", "lr": 8e-4},
            },
        ),
    }
    for ax, (title, (surface, runs)) in zip(axes, scenes.items(), strict=True):
        results = {name: surface.solve(return_path=True, **runs[name]) for name in runs}
        tw.plot.paths(surface.fun, results, limits=surface.limits, ax=ax)
        ax.set(title=title, xticks=[], yticks=[])
    # Plain descent runs under the perturbed one as far as the saddle.
    axes[0].lines[0].set_linewidth(4.5)
    axes[0].legend(fontsize="small", loc="upper left")
    return figure


def steps_to_escape(size: int, seed: int, method: str) -> int:
    """From the saddle of a quartic with one way down, to half of the depth of its minima."""
    curvature = np.linspace(1, 2, size)
    curvature[0] = -0.2
    values = []

    def fun(x: np.ndarray) -> float:
        return (curvature * x) @ x / 2 + x[0] ** 4 / 4

    def jac(x: np.ndarray) -> np.ndarray:
        gradient = curvature * x
        gradient[0] += x[0] ** 3
        return gradient

    def watch(x: np.ndarray) -> None:
        values.append(fun(x))
        if values[-1] < -0.005:
            raise StopIteration

    settings = {"callback": watch, "classify": False, "random_state": seed}
    tw.minimize(fun, np.zeros(size), jac=jac, method=method, **settings)
    return len(values)


def escapes() -> Figure:
    figure, (left, right) = panels(2)
    saddle, methods = problems.Saddle(), ("auto", "gd", "perturbed_gd", "noisy_sgd")
    counts = [
        sum(saddle.solve([0, 0], method=method, random_state=seed).success for seed in range(100))
        for method in methods
    ]
    left.bar_label(left.bar(methods, counts))
    left.set(
        title="From an exact saddle", ylabel="seeds of 100 that reach a minimum", ylim=(0, 110)
    )
    sizes = [10, 100, 1000, 10_000, 100_000]
    for method in ("auto", "perturbed_gd"):
        steps = [np.median([steps_to_escape(d, seed, method) for seed in range(5)]) for d in sizes]
        right.semilogx(sizes, steps, "o-", label=f"{method}, median of 5")
        print(f"steps to escape, {method}: {dict(zip(sizes, map(int, steps), strict=True))}")
    right.semilogx(sizes, steps[0] * np.log10(sizes), ":", color="grey", label="growth as log d")
    right.set(title="Steps to escape", xlabel="dimension d", ylim=(0, None))
    right.legend()
    print(f"minima in 100 seeds: {dict(zip(methods, counts, strict=True))}")
    return figure


def tensors() -> Figure:
    figure, axes = panels(2)
    for ax, sampler in zip(axes, ("components", "ica"), strict=True):
        for objective, color in (("reconstruction", "C1"), ("pairwise", "C0")):
            curves = []
            for seed in range(20):
                components = ortho_group.rvs(10, random_state=seed)
                problem = problems.TensorDecomposition.from_components(components, objective)
                sample = problem.sampler(sampler)
                result = problem.solve(stochastic_jac=sample, return_path=True, random_state=seed)
                curves.append([problem.error(x) for x in result.path[::100]])
            solved = sum(curve[-1] < 0.01 for curve in curves)
            label = f"{objective}: {solved} of 20 end under 0.01"
            lines = ax.semilogy(np.arange(101) * 100, np.transpose(curves), color, lw=0.6)
            lines[0].set_label(label)
            print(f"{sampler} samples, {label}; worst {max(curve[-1] for curve in curves):.2g}")
        ax.axhline(0.01, color="grey", linestyle=":")
        ax.set(title=f"Tensor decomposition, {sampler} samples", xlabel="step", ylabel="error")
        ax.legend(fontsize="small", loc="lower left", framealpha=1)
    return figure


def recovery() -> Figure:
    figure, (left, right) = panels(2)
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 200))
    seen = np.where(rng.random(matrix.shape) < 0.3, matrix, np.nan)
    completion = problems.MatrixCompletion(seen, rank=5)
    path = completion.solve(return_path=True, random_state=0).path
    errors = [
        np.linalg.norm(completion.reconstruct(x) - matrix) / np.linalg.norm(matrix) for x in path
    ]
    left.semilogy(errors)
    left.set(title="Rank 5, 200 × 200, from 30% and zero", xlabel="step", ylabel="relative error")
    atoms = ortho_group.rvs(16, random_state=0)
    codes = rng.normal(size=(3000, 16)) * (rng.random((3000, 16)) < 0.2)
    overlaps = np.abs(problems.DictionaryLearning(codes @ atoms).solve(random_state=0).x @ atoms.T)
    figure.colorbar(right.imshow(overlaps, cmap="Blues", vmin=0, vmax=1), label="|cosine|")
    right.set(title="Dictionary learning", xlabel="planted atom", ylabel="learned atom")
    right.set(xticks=range(0, 16, 5), yticks=range(0, 16, 5))
    print(f"completion error {errors[-1]:.2g}; worst atom's cosine {overlaps.max(0).min():.6f}")
    return figure


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
    folder.mkdir(parents=True, exist_ok=True)
    for draw in (paths, escapes, tensors, recovery):
        draw().savefig(folder / f"{draw.__name__}.png", dpi=110)


if __name__ == "__main__":
    main()
