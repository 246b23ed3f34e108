"""The arguments of `predict_interval`."""

from numbers import Real

from scipy import special


def check_interval(level: float, kind: str) -> float:
    """The normal quantile that leaves the share `level` in the middle."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, got {level!r}.")
    if kind not in ("prediction", "confidence"):
        raise ValueError(f"kind must be 'prediction' or 'confidence', got {kind!r}.")
    return float(special.ndtri((1 + level) / 2))
