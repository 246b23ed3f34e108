"""What the user has decided about a table's fit, and the record of what was decided for them.

A message names an option in backticks, as Python spells it: `drop` or `task="regression"`. The
command line turns those into its flags.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

from mercer._data.validation import Seed, seed_of
from mercer._tables.read.layout import Origin
from mercer._tables.read.quantities import Kind
from mercer.kernels import Kernel

if TYPE_CHECKING:
    from mercer._tables.encode.columns import Column

# With more categorical columns than this, their values are not listed.
_MOST_LISTED = 8
#: The options that each name one column with a special role.
ONE_COLUMN = "group", "time", "weight", "id"
#: The options that name columns of a kind.
KINDS = {"numeric": Kind.NUMERIC, "categorical": Kind.CATEGORICAL, "text": Kind.TEXT}
KINDS |= {"sequence": Kind.SEQUENCE, "drop": Kind.DROPPED}


@dataclass(eq=False, repr=False, kw_only=True)
class CommonOptions:
    """The options that suit any task, and so are the table estimators' parameters too.

    `fit_table` says what each means.
    """

    model: str = "auto"
    drop: Iterable[str] = ()
    categorical: Iterable[str] = ()
    numeric: Iterable[str] = ()
    text: Iterable[str] = ()
    sequence: Iterable[str] = ()
    missing: Iterable[str] = ()
    date_format: str | None = None
    impute: str = "median"
    max_categories: int = 50
    scale: bool = True
    kernel: str | Kernel | None = None
    params: Mapping[str, object] | None = None
    tune_rows: int | None = None
    centers: int | None = None
    exact: bool = False
    metric: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    id: str | None = None
    random_state: Seed = 0


@dataclass(eq=False, repr=False, kw_only=True)
class TableOptions(CommonOptions):
    """The keywords of `fit_table`."""

    task: str = "auto"
    scale_target: bool = True
    log_target: bool = False
    test: object = None
    like: object = None


@dataclass(eq=False, kw_only=True)
class Options(TableOptions):
    """All the options of a fit, checked and in one form."""

    missing: tuple[str, ...] = ()
    params: Mapping[str, object] = field(default_factory=dict)
    random_state: int = 0
    #: Fits an estimator that can stream to arrays X and y, on other machines.
    on_cluster: Callable[..., object] | None = None
    source: Origin = field(default_factory=Origin)
    #: The columns of the model that this one is to be `like`.
    earlier: "Sequence[Column]" = ()

    def __post_init__(self) -> None:
        self.random_state = seed_of(self.random_state)
        self.missing, self.params = _names(self.missing), dict(self.params or {})
        for role in ONE_COLUMN:
            if getattr(self, role) is not None:
                setattr(self, role, str(getattr(self, role)))
        #: The kind of each column that the user has named.
        self.kinds: dict[str, Kind] = {}
        for option, kind in KINDS.items():
            for name in _names(getattr(self, option)):
                if self.kinds.setdefault(name, kind) != kind:
                    raise ValueError(f"Column {name!r} cannot be {self.kinds[name]} and {kind}.")
        if self.task not in ("auto", "classification", "regression"):
            raise ValueError(f"`task` must be auto, classification or regression: {self.task!r}.")
        if self.impute not in ("median", "mean"):
            raise ValueError(f"`impute` must be median or mean: {self.impute!r}.")
        for name, least in ("max_categories", 1), ("tune_rows", 0), ("centers", 1):
            value = getattr(self, name)
            is_unset = value is None and name != "max_categories"
            if not (is_unset or (isinstance(value, Integral) and int(value) >= least)):
                raise ValueError(f"`{name}` must be a whole number from {least} up: {value!r}.")

    def choices(self) -> dict[str, object]:
        """The options that a model keeps for a later fit `like` it. Its columns have the kinds."""
        kept = {*TableOptions.__dataclass_fields__} - {"test", "like", *KINDS}
        return {name: getattr(self, name) for name in sorted(kept)}


def _names(given: Iterable[object] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return (str(given),) if is_one else tuple(map(str, given))


class Decision(NamedTuple):
    """What was decided about a `subject`, and the `flag` by which to decide otherwise.

    `brief` is the decision without its list of a column's values. If it is `grave`, a table of
    decisions names every column that it affects.
    """

    subject: str
    decision: str
    flag: str
    brief: str = ""
    grave: bool = False

    def summary(self) -> dict[str, str]:
        return {"subject": self.subject, "decision": self.decision, "flag": self.flag}


def grouped(decisions: list[Decision]) -> list[Decision]:
    """The lines of a table of decisions. Columns that are treated alike share one."""
    is_long = sum(bool(said.brief) for said in decisions) > _MOST_LISTED
    groups: dict[tuple[str, str, bool], list[str]] = {}
    for said in decisions:
        text = said.brief if is_long and said.brief else said.decision
        groups.setdefault((text, said.flag, said.grave), []).append(said.subject)
    lines = []
    for (text, flag, grave), subjects in groups.items():
        names = ", ".join(subjects)
        if len(subjects) > 5 and not grave:
            names = f"{', '.join(subjects[:4])} and {len(subjects) - 4} more"
        lines.append(Decision(names, text, flag))
    return lines
