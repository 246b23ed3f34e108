"""The conditions on a loaded object that involve more than the shapes of its fields."""

from typing import Any

import numpy as np
from scipy import sparse

from mercer._base import metrics
from mercer._base.local import LocalModel
from mercer._base.neighbors import Neighbors
from mercer._base.one_vs_one import OneVsOneMachine
from mercer._base.resolve import takes_vectors
from mercer._engine.patterns import as_matrix, require_finite
from mercer._rkhs.expansion import KernelExpansion
from mercer._solvers.held_out import relative
from mercer._store.arrays import LONGEST_AXIS
from mercer.kernels import Kernel
from mercer.kernels._functions import Precomputed


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(what)


def check(value: Any) -> None:
    """Raise `ValueError` unless compiled code can safely be given all that `value` holds."""
    if isinstance(value, Precomputed):
        value._require_integer("size", 1, LONGEST_AXIS)
    elif isinstance(value, Kernel):
        value._formula()  # It checks the parameters, and computes nothing.
    elif isinstance(value, KernelExpansion):
        _expansion(value)
    elif isinstance(value, Neighbors):
        _neighbors(value)
    elif isinstance(value, LocalModel):
        _weighted_rows(value)
    elif hasattr(value, "function_"):
        _machine(value)
    elif "cv_results_" in vars(value):
        candidates = len(value.cv_results_["params"])
        _require(0 <= getattr(value, "best_index_", 0) < candidates, "best_index_ is out of range")
        scorer = value._get_scorers()[0]
        value.scorer_ = getattr(scorer, "_scorers", scorer)
    elif hasattr(value, "_check"):
        value._check()


def _expansion(f: KernelExpansion) -> None:
    if isinstance(f.kernel, Precomputed):
        f.kernel._given(f.centers)
    elif f.kernel._on_vectors:
        require_finite(f.centers)


def _machine(model: Any) -> None:
    f, kernel = model.function_, model.kernel_
    _require(kernel == f.kernel, "kernel_ is not the kernel of function_")
    if kernel._on_vectors or isinstance(kernel, Precomputed):
        width = f.centers.shape[1] if kernel._on_vectors else kernel.size
        _require(model.n_features_in_ == width, "n_features_in_ is inconsistent with the centres")
    if hasattr(model, "classes_"):
        count = len(model.classes_)
        each = count * (count - 1) // 2 if isinstance(model, OneVsOneMachine) else count
        outputs = () if count == 2 else (each,)
        _require(count > 0 and f._coef.shape[1:] == outputs, "classes_ has an inconsistent shape")


def _weighted_rows(model: Any) -> None:
    owners, given = model._owner[model._rows], model._row_weights
    _require((owners == np.arange(len(owners))).all(), "the rows and their owners are inconsistent")
    if given is not None:
        kept = model._owner >= 0
        _require((given[kept] > 0).all() and not given[~kept].any(), "a row's weight is wrong")
        totals = np.bincount(model._owner[kept], relative(given)[kept])
        _require(np.allclose(totals, model._weights, atol=0), "the weights do not add up")


def _neighbors(model: Any) -> None:
    metric, X = model.effective_metric_, model._X
    _require(isinstance(metric, Kernel) or metric in metrics.NAMES, "the metric is unknown")
    allowed = {"p", "w", "V", "VI"}.issuperset(model.effective_metric_params_)
    _require(allowed, "the metric has unknown parameters")
    if takes_vectors(metric):
        _require(X.shape[1:] == (model.n_features_in_,), "n_features_in_ is inconsistent with X")
        model._X = require_finite(as_matrix(X))
        _require(sparse.issparse(X) or X.dtype == np.float64, "the rows are not float64")
    _require(metric != "precomputed" or X.shape[1] == len(model._owner), "the matrix is not square")
    _require((model._owner < 0).sum() == model._idle.shape[0], "the idle rows are inconsistent")
    _weighted_rows(model)
    _require(hasattr(model, "loo_errors_") or model.n_neighbors != "loo", "loo_errors_ is missing")
    if hasattr(model, "classes_"):
        counts = [len(np.asarray(classes)) for classes in model._classes]
        inside = len(counts) == model._y.shape[1] and ((model._y >= 0) & (model._y < counts)).all()
        _require(inside, "a class number is out of range")
