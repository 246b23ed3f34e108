"""Between LIBSVM's layout and fitted estimators."""

import math
import os
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mercer._data.patterns import dense
from mercer._estimators.base import overridden
from mercer._estimators.svm.nu_svc import NuSVC
from mercer._estimators.svm.nu_svr import NuSVR
from mercer._estimators.svm.one_class import OneClassSVM, Region
from mercer._estimators.svm.one_vs_one import by_pair
from mercer._estimators.svm.support import SupportVectors
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._estimators.svm.votes import Votes
from mercer._records.record import Fields
from mercer._records.storable import record_of, with_record
from mercer._rkhs.expansion import expansion_of
from mercer._runtime.outputs import LIBSVM_MODEL, Output
from mercer._solvers.result import Certificate
from mercer.kernels import Gaussian, Kernel, Linear, Polynomial, Sigmoid
from mercer.kernels._functions import Precomputed
from mercer.libsvm import _data, _model
from mercer.libsvm._model import KERNEL_TYPES, Model

MACHINES: dict[str, type[BaseEstimator]] = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "one_class": OneClassSVM,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
}
_KERNELS: dict[str, type[Kernel]] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "rbf": Gaussian,
    "sigmoid": Sigmoid,
    "precomputed": Precomputed,
}
_NO_DATA = "a LIBSVM file holds no training data to check against"
_UNKNOWN = Certificate(False, _NO_DATA, math.nan, math.nan, None, math.nan, 0)


def read_model(path: str | os.PathLike, *, n_features: int | None = None) -> BaseEstimator:
    """Read a LIBSVM model file as a fitted `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR`.

    Index j is column j - 1. The file omits features that are zero in every support vector, so give
    `n_features` if the last ones may be, or the number of training rows for a precomputed kernel.
    Tied votes go as in `svm-predict`. A classifier with probabilities predicts as `-b 1` does.
    """
    model = _model.read(path)
    if model.kernel_type != "precomputed":
        model.vectors = _data.from_one(model.vectors, path, n_features)
    return to_estimator(model, n_features)


def write_model(model: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted SVM so that `svm-predict` reads it, with every number at full precision.

    What the format cannot hold is refused: `break_ties`, and class weights beside probabilities.
    """
    laid_out = from_estimator(model)
    if isinstance(votes := record_of(model), Votes):
        if votes.costs is not None and np.ptp(votes.costs):
            raise ValueError(
                "A LIBSVM model has no class weights, and with probabilities they decide its "
                "labels. Fit it with probability=False, or use mercer.save."
            )
        if model.break_ties and len(votes.classes_) > 2 and votes.sigmoids is None:
            raise ValueError("LIBSVM cannot break ties as break_ties=True does. Use mercer.save.")
    if laid_out.kernel_type != "precomputed":
        X, (count, width) = laid_out.vectors, laid_out.vectors.shape
        laid_out.vectors = sparse.csr_array((X.data, X.indices + 1, X.indptr), (count, width + 1))
    _model.write(laid_out, Output(path, LIBSVM_MODEL))


def from_estimator(estimator: BaseEstimator) -> Model:
    """LIBSVM's layout, with the estimator's own column numbers."""
    svm_type = next((name for name, kind in MACHINES.items() if isinstance(estimator, kind)), None)
    if svm_type is None:
        raise ValueError(f"LIBSVM has no {type(estimator).__name__}. Use mercer.save.")
    if changed := {"predict", "decision_function"}.intersection(overridden(estimator)):
        own = f"{type(estimator).__name__}.{min(changed)}"
        raise ValueError(f"A LIBSVM model cannot hold what {own} does. Pickle the model instead.")
    check_is_fitted(estimator)
    kernel = estimator.kernel_
    name = next((name for name, kind in _KERNELS.items() if type(kernel) is kind), None)
    parameters = {key: getattr(kernel, key) for key in KERNEL_TYPES.get(name or "", ())}
    if name is None or np.ndim(parameters.get("gamma", 0)) or parameters.get("degree", 0) % 1:
        raise ValueError(f"LIBSVM has no kernel {kernel!r}. Use mercer.save.")
    X = estimator.support_[:, None] + 1.0 if name == "precomputed" else estimator.support_vectors_
    coef, rho = dense(estimator.dual_coef_).T, -estimator.intercept_
    model = Model(svm_type, name, parameters, rho, coef, sparse.csr_array(X))
    if not svm_type.endswith("svc"):
        return model
    labels = estimator.classes_
    if labels.dtype.kind not in "biuf" or (labels != labels.astype(np.int32)).any():
        raise ValueError(f"LIBSVM's class labels are 32-bit integers, not {labels.tolist()}.")
    sign = -1 if len(labels) == 2 else 1  # scikit-learn's single function favours the second class.
    model.rho, model.coef = sign * rho, sign * coef
    model.labels, model.counts = labels.astype(np.int64), estimator.n_support_
    if (votes := record_of(estimator)).sigmoids is not None:
        model.probA, model.probB = estimator.probA_, estimator.probB_
    return model.reordered(np.argsort(votes.ranks))


def to_estimator(model: Model, size: int | None = None) -> BaseEstimator:
    """The fitted estimator. `size` is the number of columns of a precomputed kernel."""
    name = "poly" if model.kernel_type == "polynomial" else model.kernel_type
    estimator = MACHINES[model.svm_type](kernel=name, **model.parameters)
    estimator._validate_params()
    kind: type[SupportVectors] = Region if model.svm_type == "one_class" else SupportVectors
    fields: Fields = {"n_support_": np.array([len(model.coef)], np.int32), "n_iter_": 0}
    if model.labels is not None:
        kind = Votes
        model, fields = _as_classifier(model)
        estimator.probability = model.probA is not None
    count, several = len(model.coef), len(model.rho) != 1
    rows, centers = np.arange(count), model.vectors
    if name == "precomputed":
        rows = centers = _serial_numbers(model, size)
        width = size or int(rows.max(initial=0)) + 1
        kernel, shape = Precomputed(width), (width, width)
    else:
        kernel, shape = _KERNELS[model.kernel_type](**model.parameters), centers.shape
        kernel._formula()  # It checks the parameters.
    if several:
        coef = by_pair(model.coef, np.repeat(np.arange(len(model.counts)), model.counts))
        function = expansion_of(kernel, centers, coef, -model.rho)
    else:
        function = expansion_of(kernel, centers, model.coef[:, 0], -model.rho[0])
    fitted = kind(
        **fields,
        function_=function,
        certificate_=_UNKNOWN,
        center_rows=rows,
        support_=rows.astype(np.int32),
        support_owner=np.arange(count),
        dual_coef_=model.coef.T.copy(),
        margin_=np.full(len(model.rho), np.nan) if several else math.nan,
        slack_=np.empty(0),
        shape_fit_=tuple(map(int, shape)),
        n_features_in_=int(shape[1]),
    )
    return with_record(estimator, fitted)


def _as_classifier(model: Model) -> tuple[Model, Fields]:
    """The model with scikit-learn's order and signs, and the fields that only a classifier has."""
    count = len(model.labels)
    sign = -1 if count == 2 else 1
    ranks = np.argsort(model.labels)
    model = model.reordered(ranks)
    fields = {
        "classes_": model.labels,
        "class_weight_": np.ones(count),
        "n_iter_": np.zeros(len(model.rho), int),
        "n_support_": model.counts.astype(np.int32),
        "ranks": ranks,
    }
    if model.probA is not None and model.probB is not None:
        fields["sigmoids"] = np.column_stack([-model.probA, -sign * model.probB])
    return replace(model, rho=sign * model.rho, coef=sign * model.coef), fields


def _serial_numbers(model: Model, size: int | None) -> np.ndarray:
    serials, most = model.vectors[:, :1].toarray()[:, 0], size or _data.LARGEST_INDEX
    if not ((serials == serials.round()) & (serials >= 1) & (serials <= most)).all():
        raise ValueError(f"A precomputed model's vectors must be 0:n, for n from 1 to {most}.")
    return serials.astype(np.int64) - 1
