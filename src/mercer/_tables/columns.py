"""What kind of thing each column holds, and what is learnt of it."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from mercer._records.record import stored
from mercer._records.storable import Value
from mercer._tables import cells
from mercer._tables.choices import Choices, Decision

KINDS = "numeric", "date", "categorical", "text", "sequence", "dropped"
_WITH_UNIT = re.compile(r"[-+]?[\d.,]*\d\s?([^\d\s]{1,8})")
# A date whose order of day and month is anyone's guess.
_OTHER_DATE = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4})( .*)?"
)
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|index|row|no|number|key)$|[a-z]I[dD]$")
# With fewer distinct values than this, being all different says little.
_FEW = 20


@dataclass(frozen=True)
class Column(Value):
    """A number becomes (its value or `fill` - `mean`) / `scale`.

    `categories` are the known ones, commonest first, and the first `encoded` get an indicator each.
    """

    name: str = stored("str")
    kind: str = stored("str")
    reason: str = stored("str", default="")
    fill: float = stored("dense[]", default=0.0)
    mean: float = stored("dense[]", default=0.0)
    scale: float = stored("positive[]", default=1.0)
    categories: list[str] = field(default_factory=list, metadata={"declaration": "list"})
    encoded: int = stored("int", default=0)

    def _check(self) -> None:
        if self.kind not in KINDS or not 0 <= self.encoded <= len(self.categories):
            raise ValueError(f"column {self.name!r} is of an unknown kind, or out of range")

    def learn(self, column: pd.Series, choices: Choices) -> "Column":
        """This column with the statistics of the training rows."""
        if self.kind == "categorical":
            codes, distinct = cells.texts(column)
            spellings = np.array(
                [cells.category(text, choices.missing) for text in distinct], object
            )
            counts = pd.Series(spellings[codes]).value_counts().sort_index()
            known = counts.sort_values(ascending=False, kind="stable").index.tolist()
            return replace(self, categories=known, encoded=min(len(known), choices.max_categories))
        if self.kind not in ("numeric", "date"):
            return self
        values = cells.strict_numbers(column, choices.missing, self.kind)[:, None]
        imputer = SimpleImputer(strategy=choices.impute, keep_empty_features=True).fit(values)
        scaler = StandardScaler().fit(imputer.transform(values))
        mean, scale = (scaler.mean_[0], scaler.scale_[0]) if choices.scale else (0, 1)
        if not np.isfinite([mean, scale]).all():
            raise ValueError(f"Column {self.name!r} has numbers too large to scale. Drop it.")
        return replace(
            self, fill=float(imputer.statistics_[0]), mean=float(mean), scale=float(scale)
        )

    def decision(self, column: pd.Series, choices: Choices) -> Decision:
        said, flag = f"{self.kind}: {self.reason}" if self.reason else self.kind, "--drop"
        if self.kind in ("numeric", "date"):
            gaps = np.isnan(cells.numbers(column, choices.missing, self.kind)[0]).sum()
            said += ", standardised" * choices.scale
            said += f"; {gaps:,} missing, given the {choices.impute}" * bool(gaps)
            flag = "--categorical, --no-scale" + ", --impute" * bool(gaps)
        elif self.kind == "categorical":
            said += f", one-hot: {cells.listed([c or '(missing)' for c in self.categories], 4)}"
            rare = len(self.categories) - self.encoded
            said += f"; the {rare:,} rarest are all zeros" * bool(rare)
            flag = "--drop, --max-categories"
        elif self.kind == "dropped":
            flag = "--numeric, --categorical, --text"
        return Decision(self.name, said, flag)


def decide(frame: pd.DataFrame, choices: Choices) -> list[Column]:
    """The kind of each column. The target plays no part, so this is not learning."""
    told = {cells.column_of(frame, name).name: kind for name, kind in choices.kinds.items()}
    columns = [
        Column(name, told[name], "as asked")
        if name in told
        else _guess(frame[name], choices.missing)
        for name in frame.columns
    ]
    if all(column.kind == "dropped" for column in columns):  # Then these are all there is to go on.
        kinds = {
            "an identifier (row numbers)": "numeric",
            "an identifier (mostly distinct)": "text",
        }
        columns = [Column(c.name, kinds[c.reason]) if c.reason in kinds else c for c in columns]
    if all(column.kind == "dropped" for column in columns):
        raise ValueError("No column is left to predict from: all are constant, empty or dropped.")
    return columns


def _guess(column: pd.Series, missing: tuple[str, ...]) -> Column:
    name, (values, bad) = str(column.name), cells.numbers(column, missing)
    present = values[~np.isnan(values)]
    coded = isinstance(column.dtype, pd.CategoricalDtype) or (
        not bad.any() and cells.is_padded(column)
    )
    if not (bad.any() or coded) and len(present):
        return Column(name, *_of_numbers(name, present, len(column)))
    codes, distinct = cells.texts(column)
    counts = np.bincount(codes, minlength=len(distinct))
    seen = {
        t: n
        for t, n in zip(distinct, counts, strict=True)
        if n and not cells.is_missing(t, missing)
    }
    if not seen:
        return Column(name, "dropped", "empty")

    def mostly(matching: int) -> bool:
        total = sum(seen.values())
        return matching >= 0.8 * total or (matching > total / 2 and total - matching <= 2)

    def matches(pattern: re.Pattern) -> int:
        return sum(n for text, n in seen.items() if len(text) < 40 and pattern.fullmatch(text))

    advice = f"; or else use --categorical or --drop {name!r}"
    if coded:
        return Column(name, *_of_strings(seen, len(column), missing))
    if mostly(matches(cells.ISO_DATE)):
        cells.strict_numbers(column, missing, "date", advice)
        return Column(name, "date", "in days")
    if mostly(matches(_OTHER_DATE)):
        raise ValueError(
            f"Column {name!r} holds dates that may be read in several ways: "
            f"{cells.where(column, int(bad.argmax()))}. Write them as 2024-01-31{advice}."
        )
    units = {found[1] for found in map(_WITH_UNIT.fullmatch, seen) if found}
    measured = len(units) == 1 and len(seen) > _FEW / 2 and mostly(matches(_WITH_UNIT))
    with_placeholder = len(np.unique(present)) > _FEW and len(np.unique(codes[bad])) <= 2
    if measured or with_placeholder or mostly(max(len(present), matches(cells.DRESSED))):
        cells.strict_numbers(column, missing, "numeric", advice)
    return Column(name, *_of_strings(seen, len(column), missing))


def _of_numbers(name: str, values: np.ndarray, rows: int) -> tuple[str, str]:
    count = len(np.unique(values))
    if count == 1:
        return ("dropped", "constant") if len(values) == rows else ("categorical", "one value")
    if count == rows and (values == values.round()).all():
        dense = count >= _FEW / 2 and np.ptp(values) < 1.2 * count
        if dense or _ID_NAME.search(name):
            return "dropped", "an identifier (row numbers)"
    return "numeric", ""


def _of_strings(seen: dict[str, int], rows: int, missing: tuple[str, ...]) -> tuple[str, str]:
    total, count = sum(seen.values()), len({cells.category(text, missing) for text in seen})
    if count == 1 and total == rows:
        return "dropped", "constant"
    letters = set().union(*seen)
    length = sum(map(len, seen)) / len(seen)
    words = sum(len(text.split()) for text in seen) / len(seen)
    varied = count > total / 2 or count > 10 * _FEW
    if (
        varied
        and length >= 15
        and len(letters) <= 26
        and all(c.isalpha() or c == "-" for c in letters)
    ):
        aligned = len(set(map(len, seen))) == 1
        return "sequence", "aligned" if aligned else "of varying length"
    if varied and (words >= 5 or (words >= 3 and length >= 35)):
        return "text", ""
    if count > max(total / 2, _FEW):
        return "dropped", "an identifier (mostly distinct)"
    return "categorical", ""
