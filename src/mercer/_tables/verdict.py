"""What a score alone does not say: that it is no better than guessing, or too good to be true."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from mercer._tables import cells
from mercer._tables.choices import Choices
from mercer._tables.columns import QUANTITIES, Column
from mercer._tables.metrics import METRICS

# A column gives the target away if it leaves under this share of its variation in so many rows.
_LEFT, _FEWEST = 0.02, 30


def of_scores(scores: list[dict[str, Any]]) -> Iterator[str]:
    first, beats = (
        scores[0],
        {score["metric"]: score for score in scores if score["beats_baseline"]},
    )
    if first["beats_baseline"]:
        return
    title = METRICS[first["metric"]].title
    said = (
        f"The model is no better than the baseline by {title}: {first['value']:.4g} against "
        f"{first['baseline']:.4g}, which is within the noise or worse."
    )
    if "auc" in beats:
        said += (
            f" But it ranks rows better than chance (AUC {beats['auc']['value']:.3g}), so use its "
            "probabilities, or predict with a --threshold."
        )
    yield said


def giveaways(
    table: pd.DataFrame, columns: list[Column], y: np.ndarray, classifies: bool, choices: Choices
) -> Iterator[str]:
    """With the rows in a column's order, does each target all but repeat the last?

    This is the idea of Chatterjee's coefficient (JASA 116, 2021), and needs no fit.
    """
    shuffle = np.random.RandomState(0).permutation(len(y))  # Or a sorted file would break ties.
    y = y[shuffle] if classifies else rankdata(y[shuffle])
    by_chance = (
        1 - ((np.bincount(y.astype(int)) / len(y)) ** 2).sum() if classifies else 2 * y.var()
    )
    for column in columns if len(y) >= _FEWEST and by_chance else ():
        written = table[column.name]
        if column.kind in QUANTITIES:
            keys = cells.numbers(written, choices.missing, column.notation)[0]
        else:  # Numbered by the shuffled rows, for the same reason.
            keys = np.empty(len(y))
            keys[shuffle] = cells.texts(written.iloc[shuffle])[0]
        steps = np.diff(y[np.argsort(keys[shuffle], kind="stable")])
        changes = len(np.unique(y)) - 1  # Even a copy of the target has so many.
        left = (np.count_nonzero(steps) - changes) / len(y) if classifies else np.mean(steps**2)
        if left < _LEFT * by_chance:
            yield (
                f"Column {column.name!r} alone all but gives the target away. If it is not known "
                "before the target is, the score means nothing, so leave it out with --drop."
            )
