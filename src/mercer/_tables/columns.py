"""A column of a table, with what is learnt of it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from mercer._data.strays import limits_within_strays
from mercer._records.record import stored
from mercer._records.storable import Value
from mercer._tables import cells
from mercer._tables.choices import Choices, Decision
from mercer._tables.parts import CODE, MISSING, PARTS, described, parts_of

#: The kinds that are read as one number.
QUANTITIES = "numeric", "date", "time"
KINDS = *QUANTITIES, "categorical", "text", "sequence", "dropped"


@dataclass(frozen=True)
class Column(Value):
    """A number becomes (its value or `fill` - `mean`) / `scale`.

    `categories` are the known ones, commonest first, and the first `encoded` get an indicator each.
    For a blend, a category is its number instead, and a quantity may have further `parts`.
    """

    name: str = stored("str")
    kind: str = stored("str")
    reason: str = stored("str", default="")
    fill: float = stored("dense[]", default=0.0)
    mean: float = stored("dense[]", default=0.0)
    scale: float = stored("positive[]", default=1.0)
    categories: list[str] = field(default_factory=list, metadata={"declaration": "list"})
    encoded: int = stored("int", default=0)
    unit: str = stored("str", default="")
    reading: str = stored("str", default="")
    parts: tuple[str, ...] = stored("tuple", default=())
    #: False if it is known that no training cell was missing.
    has_gaps: bool = stored("bool", default=True)
    #: How training rows spelt categories, where that differs from their names by more than case.
    spellings: tuple[str, ...] = stored("tuple", default=())
    #: The least and the greatest training value.
    span: np.ndarray | None = field(
        default=None, compare=False, metadata={"declaration": "?dense[2]"}
    )
    #: Values beyond these are drawn in to them, so that a stray one cannot flatten the column.
    limits: np.ndarray | None = field(
        default=None, compare=False, metadata={"declaration": "?dense[2]"}
    )

    @property
    def notation(self) -> cells.Notation:
        return cells.Notation(self.kind, self.unit, self.reading)

    def _check(self) -> None:
        if self.kind not in KINDS or not 0 <= self.encoded <= len(self.categories):
            raise ValueError(f"column {self.name!r} is of an unknown kind, or out of range")
        if self.kind == "numeric" and self.reading not in ("", ".", ","):
            raise ValueError(f"column {self.name!r} has an unknown decimal mark")
        known = {CODE} if self.kind == "categorical" else {MISSING, *PARTS}
        if not all(isinstance(part, str) and part in known for part in self.parts):
            raise ValueError(f"column {self.name!r} has an unknown part")
        if not all(isinstance(text, str) for text in (*self.categories, *self.spellings)):
            raise ValueError(f"column {self.name!r} has a category that is no text")

    @property
    def features(self) -> list[str]:
        """The names of the numbers that it becomes."""
        if self.kind == "categorical" and not self.parts:
            return [f"{self.name}={value}" for value in self.categories[: self.encoded]]
        further = [f"{self.name}={part}" for part in self.parts]
        return [self.name] * (self.kind in QUANTITIES) + further

    def quantities(self, values: np.ndarray) -> np.ndarray:
        """The features of these values, of which NaN is missing."""
        filled = np.nan_to_num(values, nan=self.fill)
        filled = filled if self.limits is None else filled.clip(*self.limits)
        further = (np.isnan(values) if p == MISSING else PARTS[p](filled) for p in self.parts)
        return np.column_stack([(filled - self.mean) / self.scale, *further])

    def gaps(self, column: pd.Series, missing: tuple[str, ...]) -> np.ndarray:
        """Which cells are missing."""
        if self.kind in QUANTITIES:
            values, bad = cells.numbers(column, missing, self.notation)
            return np.isnan(values) & ~bad
        codes, distinct = cells.texts(column)
        return np.array([cells.is_missing(text, missing) for text in distinct])[codes]

    def learn(self, column: pd.Series, choices: Choices) -> "Column":
        """This column with the statistics of the training rows."""
        if self.kind == "dropped":
            return self
        if self.kind in QUANTITIES:
            return self._with_scale(column, choices)
        learnt = replace(self, has_gaps=bool(self.gaps(column, choices.missing).any()))
        return learnt._with_categories(column, choices) if self.kind == "categorical" else learnt

    def _with_categories(self, column: pd.Series, choices: Choices) -> "Column":
        codes, distinct = cells.texts(column)
        names = np.array([cells.category(text, choices.missing) for text in distinct], object)
        counts = pd.Series(names[codes]).value_counts().sort_index()
        known = counts.sort_values(ascending=False, kind="stable").index.tolist()
        pairs = zip(distinct, names, strict=True)
        folded = (text for text, name in pairs if not text.isascii() and text.lower() != name)
        return replace(
            self,
            categories=known,
            encoded=min(len(known), choices.max_categories),
            parts=(CODE,) if choices.blends else (),
            spellings=tuple(sorted(folded)),
        )

    def _with_scale(self, column: pd.Series, choices: Choices) -> "Column":
        values = cells.strict_numbers(column, choices.missing, self.notation)
        present, limits = values[~np.isnan(values)], None
        parts = parts_of(self.kind, values) if choices.blends else ()
        with np.errstate(all="ignore"):
            if choices.scale and not choices.blends and len(present):
                limits = limits_within_strays(present)
            if limits is not None:
                values, present = values.clip(*limits), present.clip(*limits)
            fill = getattr(np, choices.impute)(present) if len(present) else 0.0
            values = np.nan_to_num(values, nan=fill)
            mean, scale = (values.mean(), (values - fill).std() or 1) if choices.scale else (0, 1)
        mean = fill if choices.blends else mean  # A huge cell would round all the others together.
        if not np.isfinite([fill, mean, scale]).all():
            raise ValueError(f"Column {self.name!r} has numbers too large to scale. Drop it.")
        return replace(
            self,
            fill=float(fill),
            mean=float(mean),
            scale=float(scale),
            parts=parts,
            has_gaps=len(present) < len(values),
            span=np.array([values.min(), values.max()]),
            limits=limits,
        )

    def is_far(self, values: np.ndarray) -> np.ndarray:
        """Which values lie outside the training range by more than its width."""
        low, high = (-np.inf, np.inf) if self.span is None else self.span
        return (values < 2 * low - high) | (values > 2 * high - low)

    def decision(self, column: pd.Series, choices: Choices) -> Decision:
        said, flag = f"{self.kind}: {self.reason}" if self.reason else self.kind, "--drop"
        if self.kind in QUANTITIES:
            gaps = self.gaps(column, choices.missing).sum()
            said += described(self.parts) if choices.blends else ", standardised" * choices.scale
            said += f"; {gaps:,} missing, given the {choices.impute}" * bool(gaps)
            said += " and a mark" * (MISSING in self.parts)
            if self.limits is not None:
                said += "; values far from all the others are drawn in"
            flag = "--categorical" + ", --no-scale" * (not choices.blends)
            flag += ", --impute" * bool(gaps)
        elif self.kind == "categorical":
            said += f", one-hot: {cells.listed([c or '(missing)' for c in self.categories], 4)}"
            rare = len(self.categories) - self.encoded
            how = "known only by their mean targets" if self.parts else "all zeros"
            said += f"; the {rare:,} rarest are {how}" * bool(rare)
            flag = "--drop, --max-categories"
        elif self.kind == "dropped":
            flag = "--numeric, --categorical, --text"
        return Decision(self.name, said, flag)
