"""Objects that files and pickles hold as a stable name, parameters and a versioned record."""

from typing import Any, ClassVar, Generic, SupportsIndex, TypeVar

from mercer._records import migrations, names
from mercer._records.frames import with_frames, without_frames
from mercer._records.record import VERSION, Fields, Record, checked, fields_of, unchecked

R = TypeVar("R", bound=Record)

# The key of a pickle's version and record. Those of the first release lack it.
_KEY = "__mercer__"


class Storable(Generic[R]):
    """It keeps at most one record, of the class `_record_type`, and replaces that only whole."""

    _record_type: ClassVar[type[Record] | None] = None
    _record: R | None = None

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        names.publish(cls)
        if not names.is_ours(own := cls.__setstate__):
            # A user's own hook may do no more than update the instance's dictionary.
            def completed(self: Storable, state: Fields) -> None:
                own(self, state)
                _unpack(self)

            cls.__setstate__ = completed  # type: ignore[method-assign]

    def _adopt(self, record: R) -> None:
        vars(self)["_record"] = record

    def _adopt_unpickled(self, record: R) -> None:
        self._adopt(record)

    def _settings(self) -> Fields:
        """The attributes that a pickle holds beside the record."""
        state: Any = super().__getstate__() or {}
        return {name: value for name, value in state.items() if name != "_record"}

    def _check_loaded(self) -> None:
        """Raise `ValueError` if the parameters from a file are not fit for use."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple:
        if names.is_named(type(self)):
            return names.blank, (type(self).__name__,), self.__getstate__()
        reduced = super().__reduce_ex__(protocol)
        state = reduced[2] if isinstance(reduced, tuple) and len(reduced) > 2 else None
        if isinstance(state, dict) and "_record" in state:  # A user's hook gave its dictionary.
            state = {name: value for name, value in state.items() if name != "_record"}
            return *reduced[:2], state | _pickled(self), *reduced[3:]
        return reduced

    def __getstate__(self) -> Fields:
        return self._settings() | _pickled(self)

    def __setstate__(self, state: Fields) -> None:
        vars(self).update(state)
        _unpack(self)


def _pickled(value: Storable) -> Fields:
    return {_KEY: (VERSION, without_frames(exported(value)))}


def _unpack(value: Storable) -> None:
    """Make the record of an object whose dictionary holds a pickled state."""
    state, name = vars(value), _stable_name(value)
    if _KEY in state:
        version, fields = state.pop(_KEY)
        fields = migrations.migrated(name, with_frames(fields), version) if fields else {}
    else:
        fields = {} if "_record" in state else migrations.from_first_pickle(name, state)
    if fields and value._record_type:
        value._adopt_unpickled(unchecked(value._record_type, fields))


class Value(Storable, Record):
    """A frozen dataclass of `stored` fields, which is its own record."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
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
