"""What differs between scikit-learn's versions, and all that comes from its private modules."""

import functools
from typing import Any

import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.base import _fit_context as fit_context
from sklearn.utils._metadata_requests import SIMPLE_METHODS
from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    MissingValues,
    Options,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "CallbackSupportMixin",
    "Hidden",
    "Interval",
    "MissingValues",
    "Options",
    "Parameterised",
    "RealNotInt",
    "StrOptions",
    "aligned_sparse",
    "configure",
    "fit_context",
    "num_samples",
    "settings_of",
    "warn_at_bounds",
]

VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))

if VERSION >= (1, 9):
    from sklearn.callback import CallbackSupportMixin
    from sklearn.utils._sparse import _align_api_if_sparse as aligned_sparse
else:
    aligned_sparse = sparse.csr_matrix  # They had no way to ask for sparse arrays.

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Nor had they callbacks."""


_IMMUTABLE = {bool, int, float, str, type(None)}


class Parameterised(BaseEstimator):
    """scikit-learn reads the constructor's signature at every clone and fit. Once is enough."""

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    def _validate_params(self) -> None:
        """Only those that are not the very numbers and names that last passed for this class."""
        passed, given = self._last_valid(), self.get_params(deep=False)
        changed = {k: v for k, v in given.items() if passed.get(k, passed) is not v}
        validate_parameter_constraints(self._parameter_constraints, changed, type(self).__name__)
        passed.update((k, v) for k, v in changed.items() if type(v) in _IMMUTABLE)

    @classmethod
    @functools.cache
    def _last_valid(cls) -> dict[str, object]:
        return {}


def warn_at_bounds(kernel: Any) -> None:
    """Warn of each parameter of a process kernel that lies at one of its bounds."""
    kernel._check_bounds_params()


def settings_of(estimator: BaseEstimator) -> dict[str, object]:
    """What `set_output` and the `set_*_request` methods were told."""
    settings = {"output": vars(estimator).get("_sklearn_output_config", {}).get("transform")}
    if "_metadata_request" in vars(estimator):
        methods = ((name, getattr(estimator._metadata_request, name)) for name in SIMPLE_METHODS)
        settings["requests"] = {name: dict(m.requests) for name, m in methods if m.requests}
    return {key: value for key, value in settings.items() if value}


def configure(
    estimator: BaseEstimator, output: str | None = None, requests: dict | None = None
) -> None:
    """The reverse of `settings_of`, for settings from a file."""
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
