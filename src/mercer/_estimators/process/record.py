"""What a Gaussian process keeps of a fit."""

import math

import numpy as np
from sklearn.gaussian_process.kernels import Kernel as Theirs

from mercer._data.patterns import Patterns, take
from mercer._estimators.functions import MachineWithRows
from mercer._operators.operator import Operator, finite
from mercer._operators.stored import LARGEST_STORED
from mercer._records.record import record, require, stored
from mercer._rkhs.posterior import Posterior
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.lazy import lazy
from mercer._solvers.evidence.blocks import partition
from mercer._solvers.evidence.likelihood import as_ridge, precise_gram
from mercer._solvers.evidence.readings import Pool, Readings
from mercer._solvers.linear.system import System
from mercer.kernels import Kernel
from mercer.kernels._process import adopted, white_noise

#: With more distinct patterns than the first, the likelihood is that of blocks of the second.
MOST_EXACT, BLOCK_ROWS = LARGEST_STORED, 1000


def blocks_of(readings: Readings, kernel: Kernel, seed: int) -> list[Readings]:
    if readings.X.shape[0] <= MOST_EXACT:
        return [readings]
    return [readings.at(part) for part in partition(kernel, readings.X, BLOCK_ROWS, seed)]


@record
class Process(MachineWithRows):
    """`y_train_` and `alpha_` are in units of `y_scale`. `prior` is the kernel in the user's form.

    `noise` and `row_weights` are those of the caller's rows, and `weights` of the centres.
    """

    prior: Kernel | Theirs = stored("any")
    y_train_: np.ndarray = stored("dense[fitted, *_]")
    alpha_: np.ndarray = stored("dense[fitted, *_]")
    log_marginal_likelihood_value_: float = stored("floats[]")
    y_scale: np.ndarray = stored("positive[width]")
    noise: np.ndarray = stored("dense[fitted]")
    row_weights: np.ndarray = stored("dense[fitted]")
    weights: np.ndarray = stored("positive[centres]")
    seed: int = stored("int")

    @property
    def kernel_(self) -> Kernel | Theirs:
        return self.prior

    @property
    def X_train_(self) -> Patterns:
        return self.X_fit_

    @lazy
    def readings(self) -> Readings:
        Y = self.y_train_.reshape(len(self.noise), -1)
        return Readings.of(self.function_.centers, self.owner, Y, self.row_weights, self.noise)

    @lazy
    def gram(self) -> Operator:
        if len(self.weights) > MOST_EXACT:
            return self.expansion.operator
        return precise_gram(self.function_.kernel, self.function_.centers)

    def mean(self, X: Patterns) -> np.ndarray:
        """`function_(X)`, but with all the digits that a nearly singular fit needs."""
        parts = batches(X.shape[0], BLOCK_VALUES // max(math.prod(X.shape[1:]), 1))
        values = [self.gram.against(take(X, part)).matmul(self.expansion.coef) for part in parts]
        return finite(np.concatenate(values) + self.function_.intercept)

    def posterior(self, queries: int, system: System | None = None) -> Posterior:
        """The posterior, made on first use. It reuses the fit's own `system` if that is given."""
        if "posterior" not in self._cache:
            rows = Pool(self.readings, kernel := self.function_.kernel).rows
            ridge = as_ridge(rows.noise + white_noise(kernel, rows.X), rows.weights)
            self._cache["posterior"] = Posterior(self.gram, *ridge, False, queries, system)
        return self._cache["posterior"]

    def _check(self) -> None:
        super()._check()
        require(isinstance(adopted(self.prior), Kernel), "the prior is no kernel")
        rows = self.center_rows
        require(((rows >= 0) & (rows < len(self.noise))).all(), "a centre's row is out of range")
        require((self.owner[rows] == np.arange(len(rows))).all(), "owner is inconsistent")
        require(((self.row_weights > 0) == (self.owner >= 0)).all(), "a row's weight is wrong")
        require(self.y_train_.size == self.noise.size * self.y_scale.size, "y_train_ is misshapen")
