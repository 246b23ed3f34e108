"""The part of the report that shows where the held-out predictions were wrong."""

from typing import NamedTuple

import numpy as np

from mercer._tables.evaluate.metrics import HeldOut
from mercer._tables.table import Table
from mercer.plot._charts import Axis, Chart, chart

# The most dots in a scatter, classes in a confusion matrix, and bins of a calibration curve.
_DOTS, _MATRIX, _BINS = 4000, 12, 10
_PERCENTS = [(share / 4, f"{25 * share}%") for share in range(5)]
LEVEL = 0.9


def scatters(held: HeldOut, name: str) -> dict[str, object]:
    """The predictions against the truth, and the errors against the predictions."""
    shown = np.random.RandomState(0).permutation(len(held.truth))[:_DOTS]
    truth, said = held.truth[shown], held.model.values[shown]
    ends, predicted = np.array([said.min(), said.max()]), Axis(f"predicted {name}")
    sample = f"A random {_DOTS:,} of the" if len(shown) < len(held.truth) else "All"
    return {
        "rows": f"{sample} {len(held.truth):,} held-out rows",
        "truth": chart(predicted, Axis(f"true {name}"), dots=(said, truth), guide=(ends, ends)),
        "errors": chart(
            predicted,
            Axis("true minus predicted"),
            dots=(said, truth - said),
            guide=(ends, 0 * ends),
        ),
    }


class Fifth(NamedTuple):
    low: float
    high: float
    error: float
    bias: float
    covered: float | None


def fifths(held: HeldOut, model: Table) -> list[Fifth]:
    """The errors by the size of the prediction, and how many rows an interval of `LEVEL` held."""
    said, rank = held.model.values, int(np.ceil(LEVEL * (len(model.errors) + 1)))
    errors, inside = held.truth - said, None
    if rank <= len(model.errors) and not hasattr(model.estimator, "bandwidth_"):
        warped = model.target.warped(held.truth) - model.target.warped(said)
        inside = np.abs(warped) / held.model.sizes <= model.errors[rank - 1]
    return [
        Fifth(
            said[rows[0]],
            said[rows[-1]],
            np.average(np.abs(errors[rows]), weights=held.weights[rows]),
            np.average(errors[rows], weights=held.weights[rows]),
            None if inside is None else inside[rows].mean(),
        )
        for rows in np.array_split(np.argsort(said), min(5, len(said)))
    ]


class Class(NamedTuple):
    """How one class's rows were predicted. `rival` is what they were most often mistaken for."""

    label: object
    counts: np.ndarray
    right: int
    predicted: int
    rival: object


def confusion(held: HeldOut, labels: np.ndarray) -> dict[str, object]:
    counts, known = np.zeros((len(labels),) * 2, int), held.truth >= 0
    np.add.at(counts, (held.truth[known].astype(int), held.model.values[known].astype(int)), 1)
    wrong = counts - np.diag(counts.diagonal())
    rivals = [labels[row.argmax()] if row.any() else "" for row in wrong]
    classes = [
        Class(label, counts[c], counts[c, c], counts[:, c].sum(), rivals[c])
        for c, label in enumerate(labels)
    ]
    return {"classes": classes, "whole": len(labels) <= _MATRIX, "unknown": int((~known).sum())}


def calibration(held: HeldOut, labels: np.ndarray, focus: int) -> Chart | None:
    """How often what was given a probability came true: for two classes the `focus`."""
    if (chances := held.model.chances) is None:
        return None
    chosen = np.full(len(chances), focus) if len(labels) == 2 else chances.argmax(axis=1)
    given, came_true = chances[np.arange(len(chances)), chosen], held.truth == chosen
    # Equal counts would put nearly all of a rare class in one bin, and equal widths too few in any.
    ranks = np.argsort(np.argsort(given, kind="stable")) / len(given)
    count = min(max(len(given) // 40, 2), _BINS)
    bins = np.unique(((given + ranks) / 2 * count).astype(int), return_inverse=True)[1]
    totals = np.bincount(bins, held.weights)
    x, y = (np.bincount(bins, held.weights * each) / totals for each in (given, came_true))
    what = labels[focus] if len(labels) == 2 else "the likeliest class"
    across, up = Axis(f"probability given to {what}", _PERCENTS), Axis("came true", _PERCENTS)
    return chart(across, up, [(x, y)], (x, y), (np.arange(2.0),) * 2)


def worst(held: HeldOut, classifies: bool, count: int) -> np.ndarray:
    """The places of the held-out rows that were most wrong. A right class is never among them."""
    truth, said = held.truth, held.model
    if not classifies:
        return np.argsort(-np.abs(truth - said.values), kind="stable")[:count]
    wrong = np.flatnonzero(truth != said.values)
    if said.chances is not None:
        given = said.chances[wrong, truth[wrong].astype(int)] * (truth[wrong] >= 0)
        wrong = wrong[np.argsort(given, kind="stable")]
    return wrong[:count]
