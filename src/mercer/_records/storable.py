"""Objects that files and pickles hold as a stable name, parameters and a versioned record."""

import copyreg
from typing import Any, ClassVar, Generic, SupportsIndex, TypeVar

from mercer._records import migrations, names
from mercer._records.record import VERSION, Fields, Record, checked, fields_of

R = TypeVar("R", bound=Record)

# The key of a pickle's version and record. Those of the first release lack it.
_KEY = "__mercer__"


class Storable(Generic[R]):
    """It keeps at most one record, of the class `_record_type`, and replaces that only whole."""

    _record_type: ClassVar[type[Record] | None] = None
    _record: R | None = None

    def _adopt(self, record: R) -> None:
        vars(self)["_record"] = record

    def _settings(self) -> Fields:
        """Its attributes that do not come from its record."""
        return {name: value for name, value in vars(self).items() if name != "_record"}

    def _check_loaded(self) -> None:
        """Raise `ValueError` if the parameters from a file are not fit for use."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        if names.is_named(type(self)):
            return names.blank, (type(self).__name__,), self.__getstate__()
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> Fields:
        return self._settings() | {_KEY: (VERSION, exported(self))}

    def __setstate__(self, state: Fields) -> None:
        state = dict(state)
        if _KEY in state:
            version, fields = state.pop(_KEY)
            fields = migrations.migrated(_stable_name(self), fields, version) if fields else {}
        else:  # Its fields lie among its other attributes.
            fields = migrations.from_first_pickle(_stable_name(self), state)
        vars(self).update(state)
        if fields and self._record_type:
            self._adopt(self._record_type(**fields))  # type: ignore[arg-type]


class Value(Storable, Record):
    """A frozen dataclass of `stored` fields, which is its own record."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._record_type = cls

    @property
    def _record(self) -> Any:  # type: ignore[override]
        return self

    def _adopt(self, record: Record) -> None:
        vars(self).update(vars(record))

    def _settings(self) -> Fields:
        return {}


def _stable_name(value: Storable) -> str:
    """That of the object's class, or of the nearest of mercer's among its bases."""
    return next((kind.__name__ for kind in type(value).__mro__ if names.is_named(kind)), "")


def record_of(value: Storable[R]) -> R:
    """The record of a fitted object. It is all that other layers may know of one."""
    if value._record is None:
        raise ValueError(f"This {type(value).__name__} is not fitted.")
    return value._record


def with_record(value: Storable[R], record: R) -> Any:
    """`value`, which now holds `record` in place of any other."""
    value._adopt(record)
    return value


def exported(value: Storable) -> Fields:
    """The fields of its record, or none if it is not fitted."""
    return {} if value._record is None else fields_of(value._record)


def imported(kind: type[Storable], parameters: Fields, fields: Fields, version: int) -> Storable:
    """The object that a file describes, once all of it has been checked."""
    takes_parameters = hasattr(kind, "get_params")
    value = kind(**parameters) if takes_parameters else object.__new__(kind)
    if fields or not takes_parameters:
        if kind._record_type is None:
            raise ValueError(f"{kind.__name__} has the unknown field {next(iter(fields))!r}")
        fields = migrations.migrated(kind.__name__, fields, version)
        value._adopt(checked(kind._record_type, kind.__name__, fields))
    value._check_loaded()
    return value
