"""What a column of numbers, dates or times says beyond the values themselves."""

from collections.abc import Callable

import numpy as np

from mercer._tables.read.quantities import Kind

_YEAR = 365.2425


def _hour(days: np.ndarray) -> np.ndarray:
    return np.rint(24 * (days % 1) * 1e5) / 1e5 % 24


def _day_of_month(days: np.ndarray) -> np.ndarray:
    """From 0. This is arithmetic, so that an ONNX graph can do it too.

    Years begin in March, which puts a leap day last (Hinnant, chrono-compatible low-level date
    algorithms). 146,097 days are 400 years, and 153 days are five months.
    """
    day = (np.floor(days) + 719_468) % 146_097
    leaps = np.floor(day / 1460) - np.floor(day / 36_524) + np.floor(day / 146_096)
    year = np.floor((day - leaps) / 365)
    day = day - (365 * year + np.floor(year / 4) - np.floor(year / 100))
    return day - np.floor((153 * np.floor((5 * day + 2) / 153) + 2) / 5)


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
