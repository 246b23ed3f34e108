"""What the user has decided about a table's fit, and the record of what was decided for them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

from mercer._tables.layout import Source

_MOST_LISTED = 8


@dataclass(frozen=True)
class Choices:
    """`kinds` maps a column to its type, or to "dropped". `params` are the estimator's."""

    model: str = "auto"
    task: str = "auto"
    kinds: dict[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    date_format: str = ""
    impute: str = "median"
    max_categories: int = 50
    scale: bool = True
    scale_target: bool = True
    kernel: Any = None
    params: dict[str, Any] = field(default_factory=dict)
    tune_rows: int | None = None
    centers: int | None = None
    exact: bool = False
    #: Fits an estimator that can stream to arrays X and y, on other machines.
    on_cluster: Callable[..., object] | None = None
    seed: int = 0
    metric: str | None = None
    #: The columns that keep held-out rows together, put rows in order, and weigh them.
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    log_target: bool = False
    source: Source = field(default_factory=Source)

    @property
    def blends(self) -> bool:
        return self.model == "auto"

    def __post_init__(self) -> None:
        if self.task not in ("auto", "classification", "regression"):
            raise ValueError(f"task must be auto, classification or regression: {self.task!r}.")
        if self.impute not in ("median", "mean"):
            raise ValueError(f"impute must be median or mean: {self.impute!r}.")
        for name, least in ("max_categories", 1), ("tune_rows", 0), ("centers", 1):
            value = getattr(self, name)
            is_unset = value is None and name != "max_categories"
            if not (is_unset or (isinstance(value, Integral) and int(value) >= least)):
                raise ValueError(f"{name} must be a whole number from {least} up: {value!r}.")


class Decision(NamedTuple):
    """`flag` is how to decide otherwise."""

    subject: str
    decision: str
    flag: str


def grouped(decisions: list[Decision]) -> list[Decision]:
    """Columns treated alike share a line. If many are categorical, none lists its values."""
    is_long = sum(said.decision.startswith("categorical") for said in decisions) > _MOST_LISTED
    groups: dict[tuple[str, str], list[str]] = {}
    for subject, said, flag in decisions:
        if is_long and said.startswith("categorical"):
            said = re.sub(r"one-hot: .*?(?=; the [\d,]+ rarest|$)", "one-hot", said, flags=re.S)
        groups.setdefault((said, flag), []).append(subject)

    def names(subjects: list[str], said: str) -> str:
        if len(subjects) <= 5 or said.startswith("dropped"):
            return ", ".join(subjects)
        return f"{', '.join(subjects[:4])} and {len(subjects) - 4} more"

    return [Decision(names(own, said), said, flag) for (said, flag), own in groups.items()]
