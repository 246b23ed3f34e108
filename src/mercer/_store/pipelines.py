"""scikit-learn's pipelines and scalers, whose fitted state is only a few arrays."""

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from mercer._records import schema
from mercer._records.record import Fields, require

_EACH = "?floats[features]"
_INPUT = {"n_features_in_": "int=features", "feature_names_in_": "?array[features]"}
# The fitted attributes of each scaler, in the language of `schema`.
_FIELDS = {
    "StandardScaler": {"mean_": _EACH, "var_": _EACH, "scale_": _EACH, "n_samples_seen_": "any"},
    "MinMaxScaler": {
        **dict.fromkeys(("min_", "scale_", "data_min_", "data_max_", "data_range_"), _EACH),
        "n_samples_seen_": "int",
    },
    "MaxAbsScaler": {"scale_": _EACH, "max_abs_": _EACH, "n_samples_seen_": "int"},
    "RobustScaler": {"center_": _EACH, "scale_": _EACH},
    "Normalizer": {},
    "PowerTransformer": {"lambdas_": _EACH, "_scaler": "?StandardScaler"},
    "QuantileTransformer": {
        "n_quantiles_": "int=quantiles",
        "quantiles_": "floats[quantiles, features]",
        "references_": "floats[quantiles]",
    },
}
#: The classes, by the names that files give them.
CLASSES = {"Pipeline": Pipeline} | {name: getattr(preprocessing, name) for name in _FIELDS}


def fields_of(value: BaseEstimator) -> Fields:
    """What a scaler has learnt. A pipeline has only its steps."""
    names = _FIELDS.get(type(value).__name__, {}) | _INPUT
    return {name: part for name, part in vars(value).items() if name in names}


def restore(value: BaseEstimator, fields: Fields) -> None:
    """Give a new scaler its fields from a file, once they and its parameters have been checked."""
    value._validate_params()
    name = type(value).__name__
    if isinstance(value, Pipeline):
        steps = [step for _, step in value.steps if step not in (None, "passthrough")]
        require(not fields and all(isinstance(s, BaseEstimator) for s in steps), "a step is wrong")
    elif fields:
        declared = _INPUT | _FIELDS[name]
        optional = {key: None for key in ("feature_names_in_", "_scaler") if key in declared}
        widened = {key: _in_float64(part) for key, part in (optional | fields).items()}
        schema.check(name, declared, widened, {})
        vars(value).update(fields)


def _in_float64(part: object) -> object:
    """A scaler keeps the precision of its input, but declarations know only float64."""
    return part.astype(float) if isinstance(part, np.ndarray) and part.dtype.kind == "f" else part
