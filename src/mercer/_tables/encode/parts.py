"""What a column of numbers, dates or times says beyond the values themselves."""

from collections.abc import Callable

import numpy as np

from mercer._tables.read.quantities import Kind

_YEAR = 365.2425


def _hour(days: np.ndarray) -> np.ndarray:
    return (24 * (days % 1)).round(5) % 24


def _day_of_month(days: np.ndarray) -> np.ndarray:
    dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
    return (dates - dates.astype("datetime64[M]")).astype(float)


#: Each part of a date, which counts in days from Thursday, 1 January 1970.
PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hour": _hour,
    "weekday": lambda days: (np.floor(days) + 3) % 7,
    "day of month": _day_of_month,
    "winter": lambda days: np.cos(2 * np.pi * np.floor(days) / _YEAR),
    "spring": lambda days: np.sin(2 * np.pi * np.floor(days) / _YEAR),
}
# The days that a column must span before a part is any more than the date itself.
_SPANS = {"hour": 1, "weekday": 7, "day of month": 59, "winter": 300, "spring": 300}
#: Two further parts: an indicator of missing cells, and the number of a category.
MISSING, CODE = "missing", "code"


def parts_of(kind: Kind, values: np.ndarray) -> tuple[str, ...]:
    """The parts that vary among a column's training values, of which NaN is missing."""
    present = values[~np.isnan(values)]
    names = list(PARTS) if kind == Kind.DATE and len(present) else []
    names = [n for n in names if np.ptp(present) > _SPANS[n] and np.ptp(PARTS[n](present)) > 0]
    return (*names, MISSING) if len(present) < len(values) else tuple(names)


def described(parts: tuple[str, ...]) -> str:
    names = dict.fromkeys("season" if part in ("winter", "spring") else part for part in parts)
    cycles = ", ".join(name for name in names if name != MISSING)
    return f", with its {cycles}" if cycles else ""
