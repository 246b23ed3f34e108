"""The closed list of classes that a model file may name, and how each is taken apart."""

import importlib
import inspect
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils._metadata_requests import SIMPLE_METHODS

import mercer
import mercer.kernels as kernels
from mercer._store import consistency, schema
from mercer._store.arrays import LONGEST_AXIS
from mercer._store.fields import FIELDS
from mercer.kernels import _algebra, _functions, _radial

_KERNELS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(kernels.Linear, kernels.Polynomial, kernels.Gaussian, kernels.Laplacian, kernels.Matern),
        *(kernels.Sigmoid, kernels.Cosine, kernels.Jaccard, kernels.EventCovariance),
        *(kernels.Spectrum, kernels.WeightedDegree, kernels.Subsequence, _functions.Precomputed),
        *(_algebra.Constant, _algebra.Sum, _algebra.Product, _algebra.Power, _algebra.Normalized),
        *(_algebra.OnColumns, _radial.InverseMultiquadric, _radial.Wendland, _radial.ChiSquared),
        _radial.AdditiveChiSquared,
    )
}
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "LeaveOneOut"),
        *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneGroupOut", "PredefinedSplit"),
    )
}
# Classes whose fields are their constructor's arguments. Tables need pandas, so they come late.
_RECORDS = {
    "Certificate": "mercer._results",
    "KernelExpansion": "mercer._rkhs.expansion",
    "Column": "mercer._tables.columns",
    "ColumnCoder": "mercer._tables.coders",
    "SparseCoder": "mercer._tables.coders",
    "Target": "mercer._tables.target",
    "TableModel": "mercer._tables.model",
}


def _class(name: Any) -> Any:
    if name in _RECORDS:
        return getattr(importlib.import_module(_RECORDS[name]), name)
    return getattr(mercer, name) if name in FIELDS else (_KERNELS | _SPLITTERS).get(name)


def take_apart(value: Any) -> list[Any]:
    """An object's class, its constructor's parameters, and its fitted fields if it has them."""
    name = type(value).__name__
    if _class(name) is not type(value):
        raise ValueError(_refusal(value))
    if name in _RECORDS:
        return [name, {}, {key: _field(value, key) for key in FIELDS[name]}]
    held = vars(value) | getattr(value, "cvargs", {})
    parameters = {key: held[key] for key in inspect.signature(type(value)).parameters}
    fitted = name in FIELDS and _is_fitted(value)
    state = {key: held[key] for key in FIELDS[name] if key in held} if fitted else {}
    settings = _settings(value)
    return [name, parameters, state, settings] if settings else [name, parameters, state]


def _settings(estimator: Any) -> dict[str, Any]:
    """What `set_output` and the `set_*_request` methods were told."""
    settings = {"output": vars(estimator).get("_sklearn_output_config", {}).get("transform")}
    if "_metadata_request" in vars(estimator):
        methods = ((name, getattr(estimator._metadata_request, name)) for name in SIMPLE_METHODS)
        settings["requests"] = {name: dict(m.requests) for name, m in methods if m.requests}
    return {key: value for key, value in settings.items() if value}


def _configure(estimator: Any, output: Any = None, requests: Any = None) -> None:
    if output is not None:
        if output not in ("default", "pandas", "polars"):
            raise ValueError(f"it asks for output of the unknown kind {output!r:.80}")
        estimator._sklearn_output_config = {"transform": output}
    for method, aliases in (requests or {}).items():
        if method not in SIMPLE_METHODS:
            raise ValueError(f"it routes metadata to the unknown method {method!r:.80}")
        estimator._metadata_request = request = estimator._get_metadata_request()
        for parameter, alias in aliases.items():
            getattr(request, method).add_request(param=parameter, alias=alias)


def _field(record: Any, key: str) -> Any:
    return getattr(record, f"_{key}" if hasattr(record, f"_{key}") else key)


def _is_fitted(estimator: Any) -> bool:
    return getattr(estimator, "__sklearn_is_fitted__", lambda: "cv_results_" in vars(estimator))()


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
    name: Any, parameters: dict[str, Any], state: dict[str, Any], settings: Any = ()
) -> Any:
    """The object that `take_apart` described, once all of it has been checked."""
    kind = _class(name) if isinstance(name, str) else None
    if kind is None:
        raise ValueError(f"it names the unknown class {name!r:.80}")
    state = _without_leftovers(name, state)
    if state or name in _RECORDS:
        schema.check(name, FIELDS.get(name, {}), state, _sizes(state))
    make = kind._of if name == "KernelExpansion" else kind
    value = make(**state) if name in _RECORDS else make(**parameters)
    if state and name not in _RECORDS:
        vars(value).update(state)
        value._validate_params()
    if state or name in _KERNELS:
        consistency.check(value)
    _configure(value, **dict(settings))
    return value


def _without_leftovers(name: str, state: dict[str, Any]) -> dict[str, Any]:
    """The first release kept these fields of an earlier fit, and saved them with a later one."""
    leftovers: tuple[str, ...] = ()
    if name == "KernelPCA" and state.get("_inverse") is None:
        leftovers = "X_transformed_fit_", "dual_coef_"
    if name == "KernelRidge" and state.get("_weights") is None:
        leftovers = ("_scale",)
    return {key: value for key, value in state.items() if key not in leftovers}


def _sizes(state: dict[str, Any]) -> dict[str, Any]:
    """The sizes that a machine's function fixes. Row numbers are otherwise only labels."""
    function = state.get("function_")
    if not isinstance(function, mercer.KernelExpansion):
        return {}
    centres, *outputs = function._coef.shape
    rows = np.ravel(state.get("shape_fit_", LONGEST_AXIS**2))[0]
    width = outputs[0] if outputs else 1
    return {"centres": centres, "*outputs": tuple(outputs), "width": width, "rows": rows}
