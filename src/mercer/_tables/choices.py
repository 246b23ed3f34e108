"""What the user has decided about a table's fit, and the record of what was decided for them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Choices:
    """`kinds` maps a column to its type, or to "dropped". `params` are the estimator's."""

    model: str = "svm"
    task: str = "auto"
    kinds: dict[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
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
    #: The decimal and thousands marks that the file was said to have.
    marks: tuple[str | None, str | None] = (None, None)


class Decision(NamedTuple):
    """`flag` is how to decide otherwise."""

    subject: str
    decision: str
    flag: str
