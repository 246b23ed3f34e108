"""Fast, certified kernel machines and nearest neighbours with scikit-learn's interface."""

# The first two cannot be imported once the main thread has ended, and a later one needs them.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import importlib
import threading
from typing import TYPE_CHECKING, Any

from mercer._records import names as _names
from mercer._records import old_modules as _old_modules
from mercer._runtime.forks import fork_waits_for
from mercer._runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from mercer._estimators.learning import learn_kernel as learn_kernel
    from mercer._estimators.local.imputer import KNNImputer as KNNImputer
    from mercer._estimators.local.kernel_density import KernelDensity as KernelDensity
    from mercer._estimators.local.nadaraya_watson import NadarayaWatson as NadarayaWatson
    from mercer._estimators.local.neighbors import KNeighborsClassifier as KNeighborsClassifier
    from mercer._estimators.local.neighbors import KNeighborsRegressor as KNeighborsRegressor
    from mercer._estimators.local.outlier_factor import LocalOutlierFactor as LocalOutlierFactor
    from mercer._estimators.local.radius_neighbors import (
        RadiusNeighborsClassifier as RadiusNeighborsClassifier,
    )
    from mercer._estimators.local.radius_neighbors import (
        RadiusNeighborsRegressor as RadiusNeighborsRegressor,
    )
    from mercer._estimators.local.unsupervised import KNeighborsTransformer as KNeighborsTransformer
    from mercer._estimators.local.unsupervised import NearestNeighbors as NearestNeighbors
    from mercer._estimators.process.regressor import (
        GaussianProcessRegressor as GaussianProcessRegressor,
    )
    from mercer._estimators.regularised.kernel_ridge import KernelRidge as KernelRidge
    from mercer._estimators.regularised.logistic import (
        KernelLogisticRegression as KernelLogisticRegression,
    )
    from mercer._estimators.regularised.rbf_network import (
        RBFNetworkClassifier as RBFNetworkClassifier,
    )
    from mercer._estimators.regularised.rbf_network import (
        RBFNetworkRegressor as RBFNetworkRegressor,
    )
    from mercer._estimators.regularised.representer import (
        RepresenterRegressor as RepresenterRegressor,
    )
    from mercer._estimators.spectral.fourier import RandomFourierFeatures as RandomFourierFeatures
    from mercer._estimators.spectral.kernel_pca import KernelPCA as KernelPCA
    from mercer._estimators.spectral.nystroem import Nystroem as Nystroem
    from mercer._estimators.svm.nu_svc import NuSVC as NuSVC
    from mercer._estimators.svm.nu_svr import NuSVR as NuSVR
    from mercer._estimators.svm.one_class import OneClassSVM as OneClassSVM
    from mercer._estimators.svm.svc import SVC as SVC
    from mercer._estimators.svm.svr import SVR as SVR
    from mercer._rkhs.expansion import KernelExpansion as KernelExpansion
    from mercer._rkhs.explain import Explanation as Explanation
    from mercer._search.search import KernelSearchCV as KernelSearchCV
    from mercer._solvers.qp.dual import NotSeparableError as NotSeparableError
    from mercer._solvers.result import Certificate as Certificate
    from mercer._store.archive import load as load
    from mercer._store.archive import save as save
    from mercer._tables.entry import fit_table as fit_table
    from mercer._tables.estimators import TableClassifier as TableClassifier
    from mercer._tables.estimators import TableRegressor as TableRegressor
    from mercer._tables.model import TableModel as TableModel
    from mercer.kernels import check_kernel as check_kernel

# Names are imported on first use, so that `mercer --help` does not wait for scikit-learn.
_HOMES = {
    "Certificate": "_solvers.result",
    "Explanation": "_rkhs.explain",
    "GaussianProcessRegressor": "_estimators.process.regressor",
    "KNNImputer": "_estimators.local.imputer",
    "KNeighborsClassifier": "_estimators.local.neighbors",
    "KNeighborsRegressor": "_estimators.local.neighbors",
    "KNeighborsTransformer": "_estimators.local.unsupervised",
    "KernelDensity": "_estimators.local.kernel_density",
    "KernelExpansion": "_rkhs.expansion",
    "KernelLogisticRegression": "_estimators.regularised.logistic",
    "KernelPCA": "_estimators.spectral.kernel_pca",
    "KernelRidge": "_estimators.regularised.kernel_ridge",
    "KernelSearchCV": "_search.search",
    "LocalOutlierFactor": "_estimators.local.outlier_factor",
    "NadarayaWatson": "_estimators.local.nadaraya_watson",
    "NearestNeighbors": "_estimators.local.unsupervised",
    "NotSeparableError": "_solvers.qp.dual",
    "NuSVC": "_estimators.svm.nu_svc",
    "NuSVR": "_estimators.svm.nu_svr",
    "Nystroem": "_estimators.spectral.nystroem",
    "OneClassSVM": "_estimators.svm.one_class",
    "RBFNetworkClassifier": "_estimators.regularised.rbf_network",
    "RBFNetworkRegressor": "_estimators.regularised.rbf_network",
    "RadiusNeighborsClassifier": "_estimators.local.radius_neighbors",
    "RadiusNeighborsRegressor": "_estimators.local.radius_neighbors",
    "RandomFourierFeatures": "_estimators.spectral.fourier",
    "RepresenterRegressor": "_estimators.regularised.representer",
    "SVC": "_estimators.svm.svc",
    "SVR": "_estimators.svm.svr",
    "TableClassifier": "_tables.estimators",
    "TableModel": "_tables.model",
    "TableRegressor": "_tables.estimators",
    "check_kernel": "kernels",
    "fit_table": "_tables.entry",
    "learn_kernel": "_estimators.learning",
    "load": "_store.archive",
    "save": "_store.archive",
}
_EXTRAS = "dask", "onnx", "plot"
_SUBPACKAGES = "kernels", "libsvm", "parts", *_EXTRAS
__all__ = sorted(_HOMES)

_names.HOMES.update(_HOMES)
_names.PUBLIC.update(_HOMES)
_blank = _names.blank  # Pickles refer to it.
_old_modules.install()

_importing = threading.RLock()
fork_waits_for(_importing)  # Or the child would inherit modules that are half made.


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_SUBPACKAGES):
        raise AttributeError(f"module 'mercer' has no attribute {name!r}")
    try:
        with _importing:
            module = importlib.import_module(f"mercer.{_HOMES.get(name, name)}")
    except ImportError as error:
        if name not in _EXTRAS:
            raise
        # `hasattr` and `help` expect no other error.
        raise AttributeError(f"mercer.{name} needs the extra mercer[{name}]: {error}") from error
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
