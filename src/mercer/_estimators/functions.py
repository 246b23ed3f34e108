"""The records of estimators whose model is a `KernelExpansion`."""

import numpy as np

from mercer._data.patterns import Patterns, concatenate, take
from mercer._estimators.base import Fitted
from mercer._records.record import Fields, record, require, stored
from mercer._records.storable import record_of
from mercer._rkhs.expansion import Expansion, KernelExpansion
from mercer._runtime.lazy import lazy
from mercer._solvers.result import Certificate
from mercer.kernels import Kernel


@record
class Function(Fitted):
    """A fitted function."""

    function_: KernelExpansion = stored("KernelExpansion")

    @property
    def kernel_(self) -> Kernel:
        return self.function_.kernel

    @property
    def expansion(self) -> Expansion:
        return record_of(self.function_)

    @classmethod
    def _sizes(cls, fields: Fields) -> Fields:
        if not isinstance(function := fields.get("function_"), KernelExpansion):
            return {}
        centres, *outputs = record_of(function).coef.shape
        return {"centres": centres, "*outputs": tuple(outputs), "width": (*outputs, 1)[0]}

    def _check(self) -> None:
        width = self.function_.kernel._width(self.function_.centers)
        require(width in (None, self.n_features_in_), "n_features_in_ is not that of the centres")


@record
class Machine(Function):
    """The solution of a problem. `center_rows` numbers the centres among the caller's rows."""

    center_rows: np.ndarray = stored("index[centres]")
    certificate_: Certificate = stored("Certificate")

    def mixture(self, X: Patterns) -> np.ndarray:
        """For each query, the weight of each output of the function in the score to explain."""
        mixture = np.zeros((X.shape[0], np.size(self.function_.intercept)))
        mixture[:, 0] = 1.0
        return mixture


@record
class MachineWithRows(Machine):
    """The caller's row r is the centre `owner[r]`, or for -1 the next of the `others`."""

    owner: np.ndarray = stored("owner<centres[fitted]")
    others: Patterns = stored("patterns")

    @lazy
    def X_fit_(self) -> Patterns:
        missing, centres = self.owner < 0, self.function_.centers
        if missing.all():
            return self.others
        places = np.where(missing, centres.shape[0] + np.cumsum(missing) - 1, self.owner)
        return take(concatenate(centres, self.others) if missing.any() else centres, places)

    def _check(self) -> None:
        super()._check()
        require((self.owner < 0).sum() == self.others.shape[0], "the other rows are inconsistent")
        are_alike = self.others.shape[1:] == self.function_.centers.shape[1:]
        require(are_alike or (self.owner < 0).all(), "the other rows are misshapen")
