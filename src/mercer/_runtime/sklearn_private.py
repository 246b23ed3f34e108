"""What differs between scikit-learn's versions, and all that comes from its private modules."""

import functools
from collections.abc import Callable
from typing import TypeVar

import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, _fit_context
from sklearn.utils import metaestimators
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

VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))

if VERSION >= (1, 9):
    from sklearn.callback import CallbackSupportMixin
    from sklearn.utils._sparse import _align_api_if_sparse as aligned_sparse
else:
    aligned_sparse = sparse.csr_matrix  # Before 1.9 a user could not ask for sparse arrays.

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Stands in for the support of callbacks, which came in scikit-learn 1.9."""


#: scikit-learn reads the constructor's signature at every clone and fit. Once is enough.
cached_param_names: Callable[[type], list[str]] = functools.cache(
    BaseEstimator._get_param_names.__func__
)


Method = TypeVar("Method", bound=Callable[..., object])


def fit_context(fit: Method) -> Method:
    """scikit-learn's frame for a `fit`, which checks the parameters first. It keeps the types."""
    return _fit_context(prefer_skip_nested_validation=True)(fit)


def search_context(fit: Method) -> Method:
    """The frame for a search's `fit`. The estimator within it checks its own parameters too."""
    return _fit_context(prefer_skip_nested_validation=False)(fit)


def available_if(check: Callable[..., bool]) -> Callable[[Method], Method]:
    """scikit-learn's decorator of that name, with types."""
    return metaestimators.available_if(check)


def warn_at_bounds(kernel: BaseEstimator) -> None:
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
    """Restore the output kind and metadata requests that `settings_of` read, as from a file."""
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
