"""What a score alone does not say: that it is no better than guessing, or too good to be true."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from mercer._records.record import Fields
from mercer._tables.evaluate.metrics import METRICS
from mercer._tables.read import cells

# A column gives the target away if it leaves under this share of its variation unexplained.
_LEFT = 0.02
# With fewer rows than this, any of these signs may be chance.
_FEWEST = 30
# Copies are worth a warning from this share of the rows.
_COPIED = 0.1


def of_scores(scores: list[Fields]) -> Iterator[str]:
    """Is the first score no better than its baseline?"""
    first = scores[0]
    if first["beats_baseline"]:
        return
    beats = {score["metric"]: score for score in scores if score["beats_baseline"]}
    title = METRICS[first["metric"]].title
    said = (
        f"The model is no better than the baseline by {title}: {first['value']:.4g} against "
        f"{first['baseline']:.4g}, which is within the noise or worse."
    )
    if "auc" in beats:
        said += (
            f" But it ranks rows better than chance (AUC {beats['auc']['value']:.3g}), so use its "
            "probabilities, or give mercer predict a --threshold."
        )
    yield said


def stray(labels: pd.Series, rows: np.ndarray, y: np.ndarray) -> Iterator[str]:
    """Does one of y, the targets of some `rows`, outweigh all the others in a sum of squares?"""
    squares = (y - np.median(y)) ** 2
    if len(y) >= _FEWEST and squares.max() > 0.8 * squares.sum():
        yield (
            f"One value of {labels.name!r} outweighs all the others: "
            f"{cells.where(labels, rows[squares.argmax()])}. If it is no mistake, try "
            "`metric='mae'` or `log_target=True`."
        )


def copies(trained: pd.DataFrame, tested: pd.DataFrame | None) -> Iterator[str]:
    """Do whole rows recur, although some column is too fine for that to be chance?

    The rows hold the features and the target.
    """
    owner = pd.util.hash_pandas_object(pd.concat([trained, tested]), index=False).to_numpy()
    known = np.unique(owner[: len(trained)])
    if trained.nunique().max() < max(len(known) / 2, _FEWEST):
        return
    is_known = np.isin(owner[len(trained) :], known)
    if (count := is_known.sum()) > _COPIED * len(is_known):
        yield f"{count:,} test rows are also training rows, so the score flatters the model."
    if (count := len(trained) - len(known)) > _COPIED * len(trained):
        yield (
            f"{count:,} rows repeat another in every column that is used. Unless new rows will do "
            "so too, remove them: they flatter the score and narrow the intervals."
        )


def giveaways(parsed: pd.DataFrame, y: np.ndarray, classifies: bool) -> Iterator[str]:
    """With the rows in a column's order, does each target all but repeat the last?

    This is the idea of Chatterjee's coefficient (JASA 116, 2021), and needs no fit.
    """
    shuffle = np.random.RandomState(0).permutation(len(y))  # Or a sorted file would break ties.
    y = y[shuffle] if classifies else rankdata(y[shuffle])
    by_chance = (
        1 - ((np.bincount(y.astype(int)) / len(y)) ** 2).sum() if classifies else 2 * y.var()
    )
    if len(y) < _FEWEST or not by_chance:
        return
    for name, column in parsed.iloc[shuffle].items():
        is_quantity = column.dtype.kind == "f"
        # Categories are numbered as the shuffled rows show them, for the same reason.
        keys = column.to_numpy() if is_quantity else pd.factorize(column)[0]
        order = np.argsort(keys, kind="stable")
        steps, within = np.diff(y[order]), np.diff(keys[order]) == 0
        changes = len(np.unique(y)) - 1  # Even a copy of the target has so many.
        if not is_quantity and within.mean() > 0.5:  # Categories have no order.
            steps, changes = steps[within], 0
        left = (np.count_nonzero(steps) - changes) / len(steps) if classifies else np.mean(steps**2)
        if left < _LEFT * by_chance:
            yield (
                f"Column {name!r} alone all but gives the target away. If it is not known "
                "before the target is, the score means nothing, so leave it out with `drop`."
            )
