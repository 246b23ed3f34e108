"""What makes a random fold easier than new rows will be: subjects and time."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mercer._data.patterns import Patterns, is_frame
from mercer._tables.encode.coders import Coder, ColumnCoder
from mercer._tables.encode.columns import Column, Reason
from mercer._tables.encode.evidence import Targets
from mercer._tables.encode.kinds import ID_NAME, TIME_NAME
from mercer._tables.evaluate.splits import FOLDS, Splitter, groups_in
from mercer._tables.read.quantities import Kind

# Subjects of uneven sizes are told from an ordinary category by being at least so many.
_FEWEST = 20
_SUBJECT_NAME = re.compile(
    r"(?i)(subject|patient|participant|person|user|customer|client|speaker|student|animal|device)"
    r"([ _]?(name|code|#))?$"
)
_BIRTH_NAME = re.compile(r"(?i)birth|born|dob\b")


def other_splits(
    plain: Splitter, table: Patterns, parsed: Patterns, coder: Coder, targets: Targets
) -> Iterator[Splitter]:
    """A split by the likeliest subjects, and one by the likeliest time, if the table has them."""
    if not (isinstance(coder, ColumnCoder) and is_frame(parsed)):
        return
    subjects, clocks = [], []
    for column in coder.columns:
        name, values = column.name, np.asarray(parsed.get(column.name, [np.nan]))
        is_counted = column.kind == Kind.NUMERIC and (values == values.round()).all()
        if column.kind == Kind.DATE or (is_counted and _counts_time(name, values)):
            is_known = np.isnan(values).mean() < 0.05 and not _BIRTH_NAME.search(name)
            if is_known and len(np.unique(values)) >= FOLDS:
                times = np.nan_to_num(values, nan=np.nanmin(values))
                split = plain._replace(groups=None, times=times, time=name)
                clocks.append((targets.by_order(times).share, name, split))
        elif is_counted or column.kind == Kind.CATEGORICAL or _is_set_aside(column):
            try:
                keys = values if is_counted else groups_in(table[name], coder.missing)
            except ValueError:  # It was dropped because it holds lists.
                continue
            share = _as_subjects(name, groups := pd.factorize(keys)[0], targets)
            # The codes of subjects have no order, while the size of a quantity says much.
            is_size = is_counted and not _is_named(name)
            is_size = is_size and (
                np.median(np.bincount(groups)) < 3 or targets.by_order(values).share > share / 2
            )
            if share and not is_size:
                subjects.append((share, name, plain._replace(groups=groups, group=name)))
    for found in filter(None, (subjects, clocks)):
        yield max(found, key=lambda entry: entry[:2])[2]


def _counts_time(name: str, values: np.ndarray) -> bool:
    """Row numbers that predict do. An hour of the day does not, and nor does a length of time."""
    count = len(np.unique(values))
    are_consecutive = np.ptp(values) < 1.2 * count
    is_named = name.lower() == "year" or (TIME_NAME.fullmatch(name) and count > 60)
    return bool(are_consecutive and (is_named or count == len(values)))


def _as_subjects(name: str, groups: np.ndarray, targets: Targets) -> float:
    """The share of the targets' variation between these groups if they seem subjects, or else 0.

    An ordinary category has a few values or some common ones, and will have the same in new rows.
    """
    sizes = np.bincount(groups)
    if len(sizes) < FOLDS or not (found := targets.by_category(groups)).predicts:
        return 0.0
    are_even = len(sizes) >= 2 * FOLDS and sizes.max() <= max(2 * sizes.mean(), 0.03 * sizes.sum())
    are_small = len(sizes) >= _FEWEST and sizes.max() <= 0.12 * sizes.sum()
    is_likely = (are_even and found.share > 0.25) or (are_small and found.share > 0.5)
    return found.share if is_likely or _is_named(name) else 0.0


def _is_named(name: str) -> bool:
    return bool(_SUBJECT_NAME.search(name) or ID_NAME.search(name))


def _is_set_aside(column: Column) -> bool:
    """A column that is no feature may still say whose each row is."""
    reasons = Reason.ASKED, Reason.ID, Reason.DISTINCT
    return column.kind == Kind.DROPPED and column.reason in reasons
