"""The `penalty`, `alpha` and `l1_ratio` of the two SGD estimators."""

from typing import Any

from . import _checks

DEFAULT_L1_RATIO = 0.15


def elastic_net(penalty: Any, alpha: Any, l1_ratio: Any) -> tuple[float, float]:
    """Return the L2 and L1 strengths."""
    strength = _checks.number("alpha", alpha)
    if penalty is not None:
        _checks.choice("penalty", penalty, ("l2", "l1", "elasticnet"), "None")
    if penalty == "elasticnet":
        share = _checks.number("l1_ratio", l1_ratio, 0, 1, "[]")
        return strength * (1 - share), strength * share
    if l1_ratio not in (None, DEFAULT_L1_RATIO):
        raise ValueError(f"l1_ratio applies to penalty='elasticnet', not to penalty={penalty!r}")
    return strength * (penalty == "l2"), strength * (penalty == "l1")
