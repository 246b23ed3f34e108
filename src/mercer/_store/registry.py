"""The closed list of classes that a model file may name, and how each is taken apart."""

import inspect
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.gaussian_process import kernels

from mercer._data.patterns import is_same
from mercer._estimators.base import Estimator
from mercer._records import names
from mercer._records.record import Fields
from mercer._records.storable import Storable, exported, imported, record_of
from mercer._runtime.sklearn_private import configure, settings_of
from mercer._store import pipelines

_PROCESS_KERNELS = (
    *("RBF", "Matern", "RationalQuadratic", "ExpSineSquared", "DotProduct", "ConstantKernel"),
    *("WhiteKernel", "Sum", "Product", "Exponentiation"),
)
# scikit-learn's classes that are nothing but their parameters.
_BORROWED = {f"process.{name}": getattr(kernels, name) for name in _PROCESS_KERNELS} | {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "LeaveOneOut"),
        *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneGroupOut", "PredefinedSplit"),
    )
}
# The attributes that are derived from a record, but that users may set to values of their own.
_EDITABLE = "intercept_", "offset_"


def take_apart(value: object) -> list[object]:
    """An object's class, its constructor's parameters, its record, and any further settings."""
    kind = type(value)
    name = next((key for key, own in (_BORROWED | pipelines.CLASSES).items() if own is kind), None)
    if not (name or (isinstance(value, Storable) and names.is_named(kind))):
        raise ValueError(_refusal(value))
    parameters, known = {}, vars(value) | getattr(value, "cvargs", {})
    if hasattr(value, "get_params") or not isinstance(value, Storable):
        # An older pickle lacks any newer parameter, and goes by its default.
        declared = inspect.signature(kind).parameters.items()
        parameters = {key: known.get(key, parameter.default) for key, parameter in declared}
    fields = exported(value) if isinstance(value, Storable) else {}
    if name in pipelines.CLASSES:
        fields = pipelines.fields_of(value)
    settings = settings_of(value)
    if isinstance(value, Estimator) and fields:
        fit = record_of(value)
        keys = (key for key in _EDITABLE if key in known and hasattr(fit, key))
        edits = {key: known[key] for key in keys if not is_same(known[key], getattr(fit, key))}
        settings |= {"edits": edits} if edits else {}
    parts: list[object] = [name or kind.__name__, parameters, fields]
    return [*parts, settings] if settings else parts


def _refusal(value: object) -> str:
    if callable(value):
        return (
            f"The model holds the function {value!r:.80}, and a model file holds no code. Use a "
            "built-in kernel, loss or metric, or pickle the model."
        )
    return (
        f"A model file cannot hold a {type(value).__module__}.{type(value).__name__}: it takes "
        "only mercer's classes, scikit-learn's pipelines and scalers, and plain data. Pickle it."
    )


def put_together(
    version: int, name: str, parameters: Fields, fields: Fields, settings: Any = ()
) -> object:
    """The object that `take_apart` described, once all of it has been checked."""
    if name in _BORROWED:
        return _BORROWED[name](**parameters)
    if name in pipelines.CLASSES:
        pipelines.restore(step := pipelines.CLASSES[name](**parameters), fields)
        configure(step, **dict(settings))
        return step
    if name in names.RETIRED and version == 2:
        return names.Retired(fields)
    kind = names.class_named(name)
    if kind is None or not issubclass(kind, Storable):
        raise ValueError(f"it names the unknown class {name!r:.80}")
    value = imported(kind, parameters, fields, version)
    settings = dict(settings)
    edits = {key: fields[key] for key in _EDITABLE if key in fields}  # Version 1 has them here.
    for key, edit in (edits | dict(settings.pop("edits", ()))).items():
        if (
            key not in _EDITABLE
            or key not in vars(value)
            or np.asarray(edit).dtype.kind not in "iuf"
        ):
            raise ValueError(f"{name} has a wrong {key!r:.80}")
        setattr(value, key, edit)
    configure(value, **settings)
    return value
