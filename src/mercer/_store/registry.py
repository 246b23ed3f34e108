"""The closed list of classes that a model file may name, and how each is taken apart."""

import inspect
from typing import Any

from sklearn import model_selection

from mercer._records import names
from mercer._records.record import Fields
from mercer._records.storable import Storable, exported, imported
from mercer._runtime.sklearn_private import configure, settings_of

_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "LeaveOneOut"),
        *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneGroupOut", "PredefinedSplit"),
    )
}


def take_apart(value: object) -> list[object]:
    """An object's class, its constructor's parameters, its record, and any further settings."""
    kind = type(value)
    if kind is not _SPLITTERS.get(kind.__name__) and not (
        isinstance(value, Storable) and names.is_named(kind)
    ):
        raise ValueError(_refusal(value))
    parameters, known = {}, vars(value) | getattr(value, "cvargs", {})
    if hasattr(value, "get_params") or not isinstance(value, Storable):
        parameters = {key: known[key] for key in inspect.signature(kind).parameters}
    fields, settings = exported(value) if isinstance(value, Storable) else {}, settings_of(value)
    return [kind.__name__, parameters, fields, *[settings] * bool(settings)]


def _refusal(value: Any) -> str:
    if callable(value):
        return (
            f"The model holds the function {value!r:.80}, and a model file holds no code. Use a "
            "built-in kernel, loss or metric, or pickle the model."
        )
    return (
        f"A model file cannot hold a {type(value).__module__}.{type(value).__name__}: it takes "
        "only mercer's classes and plain data. `fit_table` makes a model that includes its scaling."
    )


def put_together(
    version: int, name: str, parameters: Fields, fields: Fields, settings: Any = ()
) -> object:
    """The object that `take_apart` described, once all of it has been checked."""
    if name in _SPLITTERS:
        return _SPLITTERS[name](**parameters)
    kind = names.class_named(name)
    if kind is None or not issubclass(kind, Storable):
        raise ValueError(f"it names the unknown class {name!r:.80}")
    value = imported(kind, parameters, fields, version)
    configure(value, **dict(settings))
    return value
