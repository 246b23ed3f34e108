"""What the pictures share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mercer._data.patterns import Patterns

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777"
_MARKERS = "osD^v"


def axes(ax: Axes) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def literal(value: object, longest: int = 30) -> str:
    """Text that matplotlib draws as it is, and does not take for mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def scatter_classes(ax: Any, points: np.ndarray, y: Any, classes: Any) -> dict[str, Any]:
    """One colour and shape for each class. Returns the entries for a legend."""
    entries = {}
    for number, label in enumerate(classes):
        look = {"color": colour(number), "marker": _MARKERS[number % len(_MARKERS)], "s": 20}
        own = points[np.asarray(y) == label].T
        entries[literal(label)] = ax.scatter(
            *own, edgecolor="white", linewidth=0.4, zorder=2, **look
        )
    return entries


def legend(ax: Axes, entries: dict[str, Any]) -> None:
    if 0 < len(entries) <= 14:
        ax.legend(list(entries.values()), list(entries), fontsize="small", framealpha=0.9)


def feature_names(X: Patterns) -> list[str]:
    return [literal(name) for name in getattr(X, "columns", ())] or ["x1", "x2"]
