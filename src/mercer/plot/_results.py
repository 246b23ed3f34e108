"""Pictures of a search, an explanation and held-out predictions."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from mercer._rkhs.explain import Explanation
from mercer._search.search import deciding_scores
from mercer.plot import _style


def search(result: Any, *, ax: Any = None) -> Any:
    """A heat map of a search's mean scores over its first two parameters, with the best boxed.

    Where more parameters vary, a cell shows its best score over them.
    """
    table, ax = result.cv_results_, _style.axes(ax)
    scores, tried = deciding_scores(table, result.refit), table["params"]
    steps = {name: _steps(tried, name) for name in sorted({name for p in tried for name in p})}
    across, up = [*sorted(steps, key=lambda name: len(steps[name]) == 1), "", ""][:2]
    ticks = [steps.get(name, ["None"]) for name in (up, across)]
    cells = np.full([len(values) for values in ticks], np.nan)
    for candidate, score in zip(tried, scores, strict=True):
        at = ticks[0].index(_text(candidate.get(up))), ticks[1].index(_text(candidate.get(across)))
        cells[at] = np.fmax(cells[at], score)
    # Hopeless corners would otherwise take up all the colours.
    low, high = np.nanquantile(cells, [0.15, 1.0])
    ax.imshow(cells, "Blues", vmin=low, vmax=high, origin="lower", aspect="auto")
    _annotate(ax, cells, (low + high) / 2, "{:.3g}")
    row, column = np.unravel_index(np.nanargmax(cells), cells.shape)
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, ec=_style.colour(1), lw=3))
    ax.set_xticks(range(cells.shape[1]), ticks[1])
    ax.set_yticks(*((range(cells.shape[0]), ticks[0]) if up else ([],)))
    ax.set(xlabel=across, ylabel=up)
    return ax


def _text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else _style.literal(value)


def _steps(tried: list[dict], name: str) -> list[str]:
    values: list[Any] = [candidate.get(name) for candidate in tried]
    numeric = all(isinstance(value, Real) for value in values)
    return list(dict.fromkeys(map(_text, sorted(values) if numeric else values)))


def _annotate(ax: Axes, cells: np.ndarray, dark: float, form: str) -> None:
    for (row, column), value in np.ndenumerate(cells) if max(cells.shape) <= 12 else ():
        if not np.isnan(value):
            ink = "white" if value > dark else "black"
            ax.text(column, row, form.format(value), ha="center", va="center", color=ink, size=8)


def explanation(told: Explanation, query: int = 0, *, ax: Any = None) -> Any:
    """One query's largest terms, and below them the totals, which can tell another story."""
    ax, terms = _style.axes(ax), told.contributions[query]
    bars = dict(zip((f"row {row}" for row in told.indices[query]), terms, strict=True))
    bars |= {"all rows for": told.total_for[query], "all rows against": told.total_against[query]}
    bars |= {"intercept": told.intercept[query], "score": told.score[query]}
    values, places = (
        list(bars.values()),
        np.arange(len(bars)) + 0.6 * (np.arange(len(bars)) >= len(terms)),
    )
    colours = [_style.colour(int(value < 0)) for value in values[:-1]] + ["#333333"]
    ax.bar_label(ax.barh(-places, values, color=colours), fmt="%+.3g", padding=3, size=8)
    ax.set_yticks(-places, list(bars))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.set_xlabel("nearest rows: " + ", ".join(map(str, told.nearest[query])))
    return ax


def held_out(truth: np.ndarray, predicted: np.ndarray, labels: Any, ax: Axes) -> Axes:
    """Predictions against the truth: a scatter, or with `labels` a table of counts."""
    if labels is None:
        ax.scatter(truth[:3000], predicted[:3000], s=10, alpha=0.5, color=_style.colour(0))
        ax.axline((truth[0], truth[0]), slope=1, color="black", linewidth=1)
    else:
        counts = np.zeros((len(labels),) * 2)
        np.add.at(counts, (predicted.astype(int), truth.astype(int)), 1)
        ax.imshow(counts, "Blues", aspect="auto", origin="lower")
        _annotate(ax, counts, counts.max() / 2, "{:.0f}")
        if len(labels) <= 30:
            names = [_style.literal(label, 14) for label in labels]
            ax.set_xticks(range(len(labels)), names, rotation=45 * (len(labels) > 5))
            ax.set_yticks(range(len(labels)), names)
    ax.set(xlabel="true", ylabel="predicted")
    return ax
