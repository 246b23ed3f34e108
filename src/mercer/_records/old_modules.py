"""The private modules that the first release's pickles name, and that have since moved.

Later pickles name no module, so this table never grows.
"""

import importlib.machinery
import sys
import types

from mercer._records.names import class_named

_MOVED = {
    "mercer._results": ("Certificate", "Explanation", "NotSeparableError"),
    "mercer._estimators.fourier": ("RandomFourierFeatures",),
    "mercer._estimators.kernel_pca": ("KernelPCA",),
    "mercer._estimators.kernel_ridge": ("KernelRidge",),
    "mercer._estimators.logistic": ("KernelLogisticRegression",),
    "mercer._estimators.nadaraya_watson": ("NadarayaWatson",),
    "mercer._estimators.neighbors": ("KNeighborsClassifier", "KNeighborsRegressor"),
    "mercer._estimators.nu_svc": ("NuSVC",),
    "mercer._estimators.nu_svr": ("NuSVR",),
    "mercer._estimators.nystroem": ("Nystroem",),
    "mercer._estimators.one_class": ("OneClassSVM",),
    "mercer._estimators.rbf_network": ("RBFNetworkClassifier", "RBFNetworkRegressor"),
    "mercer._estimators.representer": ("RepresenterRegressor",),
    "mercer._estimators.svc": ("SVC",),
    "mercer._estimators.svr": ("SVR",),
    "mercer._tables.coders": ("ColumnCoder", "SparseCoder"),
    "mercer._tables.columns": ("Column",),
    "mercer._tables.target": ("Target",),
}


class _StandIns:
    """The last finder that `import` asks. It makes a module of the classes that have moved."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update({name: class_named(name) for name in _MOVED[module.__name__]})


def install() -> None:
    sys.meta_path.append(_StandIns())
