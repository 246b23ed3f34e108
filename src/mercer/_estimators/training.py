"""A training set as a solver sees it, and the way from a solution back to a record."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mercer._data.classes import Classes
from mercer._data.patterns import take
from mercer._data.sample import Sample
from mercer._operators.operator import Operator
from mercer._records.record import Fields
from mercer._rkhs.expansion import expansion_of
from mercer._runtime.lazy import lazy
from mercer._solvers.result import Certificate
from mercer.kernels import Kernel
from mercer.kernels._functions import Precomputed


@dataclass(frozen=True)
class Training:
    """The distinct rows and their kernel. A classifier's `sample.y` numbers its `classes`."""

    sample: Sample
    kernel: Kernel
    classes: Classes | None = None

    @lazy
    def gram(self) -> Operator:
        """The Gram matrix of the distinct rows."""
        return self.kernel._gram_of(self.sample)

    def machine(
        self, used: np.ndarray | slice, coef: Any, intercept: ArrayLike, certificate: Certificate
    ) -> Fields:
        """The fields of a `Machine` whose centres are the distinct rows at `used`."""
        function = expansion_of(
            self.kernel, self.kernel._centres(self.sample, used), coef, intercept
        )
        rows = self.sample.rows[used]
        return {"function_": function, "center_rows": rows, "certificate_": certificate}

    def rows(self) -> Fields:
        """The further fields of a `MachineWithRows` that has every distinct row as a centre."""
        owner, X = self.sample.owner, self.sample.source
        if isinstance(self.kernel, Precomputed):
            return {"owner": np.full(len(owner), -1), "others": X}
        return {"owner": owner, "others": take(X, np.flatnonzero(owner < 0))}
