"""Fast, certified kernel machines and nearest neighbours with scikit-learn's interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mercer._estimators.nu_svc import NuSVC as NuSVC
    from mercer._estimators.nu_svr import NuSVR as NuSVR
    from mercer._estimators.one_class import OneClassSVM as OneClassSVM
    from mercer._estimators.svc import SVC as SVC
    from mercer._estimators.svr import SVR as SVR
    from mercer._results import Certificate as Certificate
    from mercer._results import Explanation as Explanation
    from mercer._results import NotSeparableError as NotSeparableError
    from mercer._rkhs.expansion import KernelExpansion as KernelExpansion
    from mercer._store.archive import load as load
    from mercer._store.archive import save as save

# Names are imported on first use, so that `mercer --help` does not wait for Numba.
_HOMES = {
    "Certificate": "_results",
    "Explanation": "_results",
    "KernelExpansion": "_rkhs.expansion",
    "NotSeparableError": "_results",
    "NuSVC": "_estimators.nu_svc",
    "NuSVR": "_estimators.nu_svr",
    "OneClassSVM": "_estimators.one_class",
    "SVC": "_estimators.svc",
    "SVR": "_estimators.svr",
    "load": "_store.archive",
    "save": "_store.archive",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return importlib.import_module(f"mercer.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mercer' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"mercer.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "kernels"]
