"""Between LIBSVM's layout and fitted estimators."""

import math
import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from mercer._base.classes import pairs_of
from mercer._base.pairs import by_pair
from mercer._base.subclasses import overridden
from mercer._engine.patterns import dense
from mercer._estimators.nu_svc import NuSVC
from mercer._estimators.nu_svr import NuSVR
from mercer._estimators.one_class import OneClassSVM
from mercer._estimators.svc import SVC
from mercer._estimators.svr import SVR
from mercer._results import Certificate
from mercer._rkhs.expansion import KernelExpansion
from mercer.kernels import Gaussian, Linear, Polynomial, Sigmoid
from mercer.kernels._functions import Precomputed
from mercer.libsvm import _data, _model
from mercer.libsvm._model import KERNEL_TYPES, SVM_TYPES, Model

MACHINES = dict(zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True))
_KERNELS = dict(
    zip(KERNEL_TYPES, (Linear, Polynomial, Gaussian, Sigmoid, Precomputed), strict=True)
)
_NO_DATA = "a LIBSVM file holds no training data to check against"
_UNKNOWN = Certificate(False, _NO_DATA, math.nan, math.nan, None, math.nan, 0)


def read_model(path: str | os.PathLike, *, n_features: int | None = None) -> Any:
    """Read a LIBSVM model file as a fitted `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR`.

    Index j is column j - 1. The file omits features that are zero in every support vector, so give
    `n_features` if the last ones may be, or the number of training rows for a precomputed kernel.
    Tied votes go as in `svm-predict`. A classifier with probabilities predicts as `-b 1` does.
    """
    model = _model.read(path)
    if model.kernel_type == "precomputed":
        return to_estimator(model, n_features)
    return to_estimator(replace(model, vectors=_data.from_one(model.vectors, path, n_features)))


def write_model(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted SVM so that `svm-predict` reads it, with every number at full precision.

    The file has no class weights, so `svm-predict -b 1` takes the most probable class.
    """
    laid_out = from_estimator(model)
    if laid_out.kernel_type != "precomputed":
        X = laid_out.vectors
        shifted = sparse.csr_array((X.data, X.indices + 1, X.indptr), (X.shape[0], X.shape[1] + 1))
        laid_out = replace(laid_out, vectors=shifted)
    _model.write(laid_out, path)


def from_estimator(estimator: Any) -> Model:
    """LIBSVM's layout, with the estimator's own column numbers."""
    svm_type = next((name for name, kind in MACHINES.items() if isinstance(estimator, kind)), None)
    if svm_type is None:
        raise ValueError(f"LIBSVM has no {type(estimator).__name__}. Use mercer.save.")
    if changed := {"fit", "predict", "decision_function"}.intersection(overridden(estimator)):
        own = f"{type(estimator).__name__}.{min(changed)}"
        warnings.warn(f"A LIBSVM model knows nothing of what {own} does to X.", stacklevel=3)
    check_is_fitted(estimator)
    kernel = estimator.kernel_
    name = next((name for name, kind in _KERNELS.items() if type(kernel) is kind), None)
    parameters = {key: getattr(kernel, key) for key in KERNEL_TYPES.get(name or "", ())}
    if name is None or np.ndim(parameters.get("gamma", 0)) or parameters.get("degree", 0) % 1:
        raise ValueError(f"LIBSVM has no kernel {kernel!r}. Use mercer.save.")
    vectors = (
        estimator.support_[:, None] + 1.0 if name == "precomputed" else estimator.support_vectors_
    )
    coef, rho = dense(estimator.dual_coef_).T, -estimator.intercept_
    model = Model(svm_type, name, parameters, rho, coef, sparse.csr_array(vectors))
    if not svm_type.endswith("svc"):
        return model
    labels = estimator.classes_
    if labels.dtype.kind not in "biuf" or (labels != labels.astype(np.int32)).any():
        raise ValueError(f"LIBSVM's class labels are 32-bit integers, not {labels.tolist()}.")
    sign = -1 if len(labels) == 2 else 1  # scikit-learn's single function favours the second class.
    model = replace(model, rho=sign * rho, coef=sign * coef, counts=estimator.n_support_)
    if estimator._sigmoids is not None:
        model = replace(model, probA=estimator.probA_, probB=estimator.probB_)
    return replace(model, labels=labels.astype(np.int64)).reordered(np.argsort(estimator._ranks))


def to_estimator(model: Model, size: int | None = None) -> Any:
    """The fitted estimator. `size` is the number of columns of a precomputed kernel."""
    name = "poly" if model.kernel_type == "polynomial" else model.kernel_type
    estimator: Any = MACHINES[model.svm_type](kernel=name, **model.parameters)
    estimator._validate_params()
    if model.labels is not None:
        ranks = np.argsort(model.labels)
        model = _as_classifier(estimator, model.reordered(ranks), ranks)
    else:
        estimator.n_support_, estimator.n_iter_ = np.array([len(model.coef)], np.int32), 0
    rows, centers = np.arange(len(model.coef)), model.vectors
    if name == "precomputed":
        rows = centers = _serial_numbers(model, size)
        estimator.kernel_ = Precomputed(size or int(rows.max(initial=0)) + 1)
        shape = (estimator.kernel_.size,) * 2
    else:
        estimator.kernel_, shape = _KERNELS[model.kernel_type](**model.parameters), centers.shape
        estimator.kernel_._formula()  # It checks the parameters.
    if several := len(model.rho) != 1:
        coef = by_pair(model.coef, np.repeat(np.arange(len(model.counts)), model.counts))
        f = KernelExpansion._of(estimator.kernel_, centers, coef, -model.rho)
    else:
        f = KernelExpansion._of(estimator.kernel_, centers, model.coef[:, 0], -model.rho[0])
    vars(estimator).update(
        function_=f,
        certificate_=_UNKNOWN,
        _center_rows=rows,
        support_=rows.astype(np.int32),
        support_vectors_=np.empty((0, 0)) if name == "precomputed" else centers,
        dual_coef_=model.coef.T.copy(),
        intercept_=-model.rho,
        margin_=np.full(len(model.rho), np.nan) if several else math.nan,
        slack_=np.empty(0),
        shape_fit_=tuple(map(int, shape)),
        n_features_in_=int(shape[1]),
        **({"offset_": model.rho} if model.svm_type == "one_class" else {}),
    )
    return estimator


def _as_classifier(estimator: Any, model: Model, ranks: np.ndarray) -> Model:
    """Set what only a classifier has. Return the model with scikit-learn's signs."""
    count = len(model.labels)
    sign = -1 if count == 2 else 1
    estimator.classes_, estimator.pairs_ = model.labels, model.labels[pairs_of(count)]
    estimator.class_weight_, estimator.n_iter_ = np.ones(count), np.zeros(len(model.rho), int)
    estimator.n_support_, estimator._ranks = model.counts.astype(np.int32), ranks
    estimator.probability, estimator._sigmoids = model.probA is not None, None
    if estimator.probability:
        estimator._sigmoids = np.column_stack([-model.probA, -sign * model.probB])
    return replace(model, rho=sign * model.rho, coef=sign * model.coef)


def _serial_numbers(model: Model, size: int | None) -> np.ndarray:
    serials, most = model.vectors[:, :1].toarray()[:, 0], size or _data.LARGEST_INDEX
    if not ((serials == serials.round()) & (serials >= 1) & (serials <= most)).all():
        raise ValueError(f"A precomputed model's vectors must be 0:n, for n from 1 to {most}.")
    return serials.astype(np.int64) - 1
