"""What the pictures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777"
GREY = "#555555"
#: How a tube or an interval is filled.
BAND: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.2, "linewidth": 0}
_MARKERS = "osD^v"
#: The entries of a legend, by their labels.
Entries = dict[str, Artist]


def axes(ax: Axes | None) -> Axes:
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


def scatter_classes(
    ax: Axes, points: np.ndarray, y: np.ndarray, classes: Iterable[object]
) -> Entries:
    """One colour and shape for each class. Returns the entries for a legend."""
    entries: Entries = {}
    for number, label in enumerate(classes):
        (across, up), marker = points[y == label].T, _MARKERS[number % len(_MARKERS)]
        entries[literal(label)] = ax.scatter(
            across, up, 20, color=colour(number), marker=marker, edgecolor="white", lw=0.4, zorder=2
        )
    return entries


def shade_classes(ax: Axes, mesh: Sequence[np.ndarray], codes: np.ndarray, count: int) -> None:
    """Tint each point of a grid by the number of its class."""
    colours = ListedColormap([*map(colour, range(count))])
    extent = mesh[0].flat[0], mesh[0].flat[-1], mesh[1].flat[0], mesh[1].flat[-1]
    look: dict[str, Any] = {
        "alpha": 0.16,
        "aspect": ax.get_aspect(),
        "origin": "lower",
        "interpolation": "nearest",
    }
    ax.imshow(
        codes.reshape(mesh[0].shape), colours, vmin=-0.5, vmax=count - 0.5, extent=extent, **look
    )


def level_lines(
    ax: Axes, mesh: Sequence[np.ndarray], values: np.ndarray, *, margin: bool
) -> Entries:
    """Where a decision function on a grid is 0, and for a `margin` where it is 1 or -1."""
    lines, heights, entries = {"boundary": ([0], "-")}, values.reshape(mesh[0].shape), Entries()
    if margin:
        lines["margin"] = [-1, 1], "--"
    for name, (levels, style) in lines.items():
        ax.contour(*mesh, heights, levels, colors="black", linestyles=style, linewidths=1)
        (entries[name],) = ax.plot([], [], style, color="black", linewidth=1)
    return entries


def ring(ax: Axes, points: np.ndarray) -> Entries:
    across, up = points.T
    rings = ax.scatter(across, up, s=70, facecolor="none", edgecolor="black", lw=0.7, zorder=3)
    return {"support vector": rings}


def legend(ax: Axes, entries: Entries, **options: Any) -> None:
    if 0 < len(entries) <= 14:
        ax.legend([*entries.values()], [*entries], fontsize="small", framealpha=0.9, **options)


def feature_names(X: object) -> list[str]:
    return [literal(name) for name in getattr(X, "columns", ())] or ["x1", "x2"]
