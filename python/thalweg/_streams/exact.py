"""Least squares over a stream, equal to one fit on all rows.

The rows are kept as a triangular factor, which is always accurate, plus a Gram matrix, which is
several times faster to update. A chunk joins the Gram matrix only while the factor proves that the
problem is well enough conditioned for that.
"""

import math

import numpy as np
import scipy.linalg

from .._frame import Frame, target_scaling
from .._machine import require_memory
from .._orthogonal import column_norms, merge_factors, solve_factor
from .._rows import Curvature, LocalRows
from .._solvers.least_squares import Summary
from .._types import Array
from .base import Plan, Saved

MAX_COLUMNS = 4096
# The Gram matrix may outweigh the factor's weakest direction by this much: a loss of six digits.
_HEADROOM = 1e6


def saved_from_fit(summary: Summary, frame: Frame, rows: int, weight: float) -> Saved:
    columns = len(frame.spread) if frame.spread is not None else 0
    return {
        "kind": "exact",
        "rows": rows,
        "weight": weight,
        "centre": frame.centre,
        "target_shift": frame.target_shift,
        "target_size": frame.target_size,
        "limit": np.zeros(columns + 1),
        "proved_at": 0.0,
        **summary._asdict(),
    }


class ExactStream:
    def __init__(self, saved: Saved, plan: Plan) -> None:
        self.saved, self.plan = saved, plan
        self._goal = plan.goal_at(1.0)
        if "centre" in saved:
            self._settle(saved)

    def _settle(self, saved: Saved) -> None:
        self._frame = Frame(
            saved["centre"], None, None, saved["target_shift"], saved["target_size"], False
        )
        self._task = self._frame.task(self._goal)._replace(fits_intercept=True)
        self._zeros = np.zeros((self._goal.outputs, len(saved["limit"])))
        if saved["centre"] is not None and not self._goal.fits_intercept:
            raise ValueError("fit_intercept cannot be turned off in the middle of a stream")

    def _begin(self, rows: LocalRows) -> Saved:
        if rows.columns > MAX_COLUMNS:
            raise ValueError(
                f"exact streaming takes up to {MAX_COLUMNS:,} columns, and X has {rows.columns:,}; "
                "use solver='minibatch'"
            )
        require_memory(64.0 * rows.columns**2, "exact streaming")
        moments = rows.moments()
        centre = moments.mean if self._goal.fits_intercept else None
        frame = Frame(centre, moments.variance, None, *target_scaling(rows, self._goal), False)
        return saved_from_fit(Summary(None, None, None), frame, 0, 0.0)

    def learn(self, rows: LocalRows) -> None:
        saved = self.saved
        if "centre" not in saved:
            saved = self._begin(rows)
            self._settle(saved)
        seen = {"rows": saved["rows"] + rows.count, "weight": saved["weight"] + rows.weight}
        update = self._into_gram(saved, rows) if saved["limit"][-1] > 0 else None
        self.saved.update(
            {**saved, **seen, **(update or self._into_factor(saved, rows, seen["weight"]))}
        )

    def _into_gram(self, saved: Saved, rows: LocalRows) -> Saved | None:
        loss, slope, blocks = rows.sums(self._task, self._zeros, True, Curvature.SHARED, False)
        gram = blocks[0]
        if saved["gram"] is not None:
            gram += saved["gram"]
        # NaN fails these tests too.
        if (
            np.count_nonzero(gram.diagonal() < saved["limit"]) < len(gram)
            or not sum(loss.tolist()) < math.inf
        ):
            return None
        return {"gram": gram, "cross": -slope if saved["cross"] is None else saved["cross"] - slope}

    def _into_factor(self, saved: Saved, rows: LocalRows, weight: float) -> Saved:
        factor = rows.factor(self._task)
        if not np.isfinite(factor).all():
            rows.refuse_non_finite()
            raise ValueError("X or y has values too large for float64 arithmetic")
        factor = merge_factors(_whole_factor(saved), factor)
        update: Saved = {"factor": factor, "gram": None, "cross": None}
        # The proof costs more than a chunk, so it is tried again only once the data has doubled.
        if saved["gram"] is not None or weight >= 2 * saved["proved_at"]:
            update |= {"limit": self._limit(factor, rows.columns, weight), "proved_at": weight}
        return update

    def _limit(self, factor: Array, columns: int, weight: float) -> Array:
        """The largest diagonal of a Gram matrix whose rounding is harmless beside `factor`."""
        ridge = np.sqrt(self._alpha(weight)) * np.eye(columns + 1)[1:]
        design = np.vstack([factor[:, : columns + 1], ridge])
        norms = column_norms(design)
        if len(factor) <= columns or not 1e-100 < norms.min() <= norms.max() < 1e100:
            return np.zeros(columns + 1)
        weakest = scipy.linalg.svdvals(design / norms)[-1]
        room = _HEADROOM * weakest**2
        return np.roll(room * norms**2, -1) if room > 2 else np.zeros(columns + 1)

    def _alpha(self, weight: float) -> float:
        return self.plan.goal_at(weight).l2 * weight

    def model(self) -> tuple[Array, Array]:
        saved, factor = self.saved, _whole_factor(self.saved)
        assert factor is not None
        columns, centre = len(saved["limit"]) - 1, saved["centre"]
        if centre is None and self._goal.fits_intercept:
            centre = np.zeros(columns)
        model = solve_factor(factor, columns, self._alpha(saved["weight"]), centre, saved["rows"])
        return self._frame.to_user(self._goal.loss, model)

    def adopt(self, coef: Array, intercept: Array) -> None:
        raise ValueError(
            "solver='auto' streams exactly, so it needs a summary of all earlier rows, and this "
            "model has none for its coef_; clone it to start afresh, or use solver='minibatch'"
        )


def _whole_factor(saved: Saved) -> Array | None:
    factor: Array | None = saved["factor"]
    if saved["gram"] is None:
        return factor
    # The factor has the intercept first.
    gram, cross = np.roll(saved["gram"], 1, (0, 1)), np.roll(saved["cross"], 1, 1).T
    sizes = np.sqrt(gram.diagonal())
    inverse = np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)
    values, vectors = scipy.linalg.eigh(gram * inverse * inverse[:, None])
    kept = values > 1e-14 * values[-1]
    roots, vectors = np.sqrt(values[kept])[:, None], vectors[:, kept].T
    rows = np.hstack([roots * vectors * sizes, (vectors * inverse) @ cross / roots])
    return merge_factors(factor, rows)
