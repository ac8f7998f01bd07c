"""Pictures of optimizers at work. Each function draws on the given Axes, or on a new one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._base import checks
from ._base.types import Array
from ._nonconvex.vectors import real_array

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("thalweg.plot needs matplotlib: pip install 'thalweg[plot]'") from error

__all__ = ["contours", "history", "paths"]

_Limits = tuple[tuple[float, float], tuple[float, float]]

# A path that ends uphill has diverged once it is this many times its start's size away.
_RUNAWAY = 10

_TERRAIN = LinearSegmentedColormap.from_list("terrain", ["#a9bccb", "#e3eaef", "#ffffff"])


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _labelled(runs: Any) -> Mapping[str, Any]:
    """Results and histories are mappings too, but they stand for one run."""
    if not isinstance(runs, Mapping) or "nit" in runs or "objective" in runs:
        return {"": runs}
    if not runs:
        raise ValueError("there is nothing to draw: the dict is empty")
    return runs


def contours(
    fun: Callable[[Array], float], limits: _Limits, *, ax: Axes | None = None, levels: int = 18
) -> Axes:
    """Draw a map of `fun` over ((left, right), (bottom, top)). Darker is lower."""
    box = real_array("limits", limits)
    if box.shape != (2, 2) or not np.all(box[:, 0] < box[:, 1]):
        raise ValueError(f"limits must be ((left, right), (bottom, top)), got {limits!r}")
    xs, ys = (np.linspace(low, high, 150) for low, high in box)
    with np.errstate(all="ignore"):
        heights = np.ma.masked_invalid([[fun(np.array([x, y])) for x in xs] for y in ys])
    if heights.ndim != 2 or not heights.count():
        raise ValueError("fun must return one number, and a finite one somewhere within limits")
    # Quantiles, closer together low down, show a valley's floor as well as its walls.
    shares = np.linspace(0, 1, checks.count("levels", levels, 2) + 1) ** 1.5
    steps = np.unique(np.quantile(heights.compressed(), shares))
    ax = _axes(ax)
    if len(steps) > 2:
        ax.contourf(xs, ys, heights, steps, cmap=_TERRAIN, norm=BoundaryNorm(steps, _TERRAIN.N))
        ax.contour(xs, ys, heights, steps, colors="#8499aa", linewidths=0.4, linestyles="solid")
    ax.set(xlim=box[0], ylim=box[1])
    return ax


def _path(run: Any) -> Array:
    if isinstance(run, Mapping) and "path" not in run:
        raise ValueError("the result has no path: call minimize with return_path=True")
    path = real_array("a path", run["path"] if isinstance(run, Mapping) else run)
    if path.ndim < 2 or path[0].size != 2:
        raise ValueError(f"a path must have shape (steps, 2), got {path.shape}")
    return path.reshape(-1, 2)


def _until_runaway(fun: Callable[[Array], float], path: Array) -> tuple[Array, Array]:
    """The part of a path to draw, and the part to frame. They are shorter if the run diverged."""
    with np.errstate(all="ignore"):
        if fun(path[-1].copy()) <= fun(path[0].copy()):
            return path, path
        distances = np.abs(path - path[0]).max(1)
    size = np.abs(path[0]).max() or distances[:2].max()
    beyond = np.flatnonzero(distances > _RUNAWAY * size)
    if not len(beyond):
        return path, path
    return path[: beyond[0] + 1], path[: beyond[0]]


def paths(
    fun: Callable[[Array], float],
    results: Any,
    *,
    limits: _Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw paths over a map of `fun`, from a ring to a dot, or to a cross if the run failed.

    `results` is a result of `minimize(..., return_path=True)` or an array of points, or a dict of
    those by label. By default the map frames all the paths, up to where any diverges.
    """
    runs = _labelled(results)
    lines = {label: _until_runaway(fun, _path(run)) for label, run in runs.items()}
    if limits is None:
        points = np.vstack([framed for _, framed in lines.values()])
        low, high = points.min(0), points.max(0)
        spans = high - low
        margin = 0.15 * np.where(spans > 0, spans, 3 * (spans.max() or np.abs(low).max() or 1.0))
        low, high = low - margin, high + margin
        limits = (low[0], high[0]), (low[1], high[1])
    ax = contours(fun, limits, ax=ax)
    for label, (path, _) in lines.items():
        dots = "." if len(path) <= 60 else ""
        (line,) = ax.plot(*path.T, marker=dots, markersize=5, linewidth=1.5, label=label)
        failed = isinstance(runs[label], Mapping) and not runs[label].get("success", True)
        ax.scatter(path[0, 0], path[0, 1], s=45, color="white", edgecolors="black", zorder=3)
        ax.scatter(
            path[-1, 0],
            path[-1, 1],
            s=85,
            marker="X" if failed else "o",
            color=line.get_color(),
            edgecolors="white",
            zorder=4,
        )
    if any(lines):
        ax.legend(fontsize="small", framealpha=0.9)
    return ax


def history(
    models: Any, *, x: str = "epoch", best: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw training curves against "epoch" or "seconds", with the validation loss dashed.

    `models` is a fitted estimator or its `history_`, or a dict of those by label. Given the `best`
    objective, the curves show the gap above it. The validation loss has its own units, and so its
    own axis on the right.
    """
    checks.choice("x", x, ("epoch", "seconds"))
    offset = 0.0 if best is None else checks.number("best", best, -np.inf, ends="()")
    records = {}
    for label, model in _labelled(models).items():
        record = model if isinstance(model, Mapping) else getattr(model, "history_", {})
        if "objective" not in record:
            raise ValueError(f"{type(model).__name__} has no history_: pass a fitted estimator")
        records[label or getattr(model, "solver_", "")] = record
    ax, twin, positive = _axes(ax), None, True
    for label, record in records.items():
        values = np.asarray(record["objective"]) - offset
        times = record["seconds"] if x == "seconds" else np.arange(1, len(values) + 1)
        (line,) = ax.plot(times, values, marker="." if len(values) <= 30 else "", label=label)
        positive &= bool(np.all(values > 0))
        if "validation_loss" in record:
            twin = twin or ax.twinx()
            twin.plot(times, record["validation_loss"], "--", color=line.get_color())
            twin.set_ylabel("validation loss (dashed)")
    if positive or best is not None:
        ax.set_yscale("log", nonpositive="mask")
    if x == "epoch":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=x, ylabel="objective" if best is None else "objective − best")
    if any(records):
        ax.legend(fontsize="small")
    return ax
