"""What the five support vector machines share: settings, and scikit-learn's fitted attributes."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import _fit_context
from sklearn.utils._param_validation import Interval
from sklearn.utils._sparse import _align_api_if_sparse
from sklearn.utils.validation import check_is_fitted

from mercer._base.machine import KERNEL_CONSTRAINTS, Explainable
from mercer._base.progress import Monitor, Report, monitored
from mercer._base.sample import Sample
from mercer._engine.explicit import ExplicitOperator
from mercer._engine.operator import Operator
from mercer._engine.patterns import dense, take
from mercer._results import GAP_PER_TOL
from mercer._solvers.solution import Settings, Solution
from mercer.kernels import Linear

C_CONSTRAINT = {"C": [Interval(Real, 0, None, closed="right")]}
NU_CONSTRAINT = {"nu": [Interval(Real, 0, 1, closed="right")]}


class SupportVectorMachine(Explainable):
    """Turns solutions of the dual programme into a fitted estimator."""

    _parameter_constraints: dict = {
        **KERNEL_CONSTRAINTS,
        "tol": [Interval(Real, 0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [Interval(Real, 0, None, closed="neither")],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
    }
    tol: float
    max_iter: int
    cache_size: float
    shrinking: bool

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the machine. A weight counts as copies of its row."""
        sample = self._prepare(X, y, sample_weight)
        with monitored(self, X, y, sample_weight, self.tol) as monitor:
            self._fit_sample(sample, self._gram(sample), monitor)
        return self

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Sample:
        """Check the data, and merge its rows."""
        raise NotImplementedError

    def _fit_sample(
        self, sample: Sample, K: Operator, monitor: Monitor, previous: list | None = None
    ) -> list[Solution]:
        """Solve each binary problem, starting from its `previous` solution at a smaller C."""
        raise NotImplementedError

    def _settings(self, report: Report | None, scale: float = 1.0) -> Settings:
        """The solver's settings, with `tol` tightened for a function smaller than 1 in `scale`."""
        tol = self.tol * (scale if 0 < scale < 1 else 1.0)
        psd = self.kernel_.is_psd
        options = self.max_iter, self.cache_size, self.shrinking, psd, report
        return Settings(tol, *options, gap=GAP_PER_TOL * self.tol)

    def _keep_single(
        self, sample: Sample, solution: Solution, capacity: np.ndarray, slack: np.ndarray
    ) -> None:
        """Finish a machine with one function. `capacity` bounds each coefficient's size."""
        dealt = sample.deal(solution.coef[:, None], capacity[:, None])
        support = np.flatnonzero(dealt)
        self._keep_support(sample, support, dealt[support].T, [len(support)])
        self.intercept_ = solution.levels[:1].copy()
        self.n_iter_: Any = solution.certificate.n_iter
        self.margin_: Any = margin(solution)
        self.slack_ = sample.spread(np.maximum(slack, 0.0))
        used = np.flatnonzero(solution.coef)
        self._keep(sample, used, solution.coef[used], self.intercept_[0])
        self._certify(solution.certificate)

    def _keep_support(self, sample: Sample, support: np.ndarray, dual: Any, counts: Any) -> None:
        X = sample.source
        self.support_, self.n_support_ = support.astype(np.int32), np.asarray(counts, np.int32)
        self.support_vectors_ = np.empty((0, 0)) if self._precomputed else take(X, support)
        self.dual_coef_, self.shape_fit_ = np.ascontiguousarray(dual), tuple(X.shape)
        if sparse.issparse(X):
            self.support_vectors_ = _align_api_if_sparse(self.support_vectors_)
            self.dual_coef_ = _align_api_if_sparse(sparse.csr_array(dual))

    @property
    def fit_status_(self) -> int:
        """0 if the fit converged and 1 if not. `certificate_` says more."""
        return int(not self.certificate_.converged)

    @property
    def coef_(self) -> Any:
        """The weight vector w of a linear kernel, one row for each pair of classes."""
        check_is_fitted(self)
        if not self.kernel_._acts_as(Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        operator, coef = self.function_._operator, self.function_._coef
        assert isinstance(operator, ExplicitOperator)
        w = operator.weight_vector(coef[:, None] if coef.ndim == 1 else coef).T
        is_sparse = sparse.issparse(self.support_vectors_)
        w = _align_api_if_sparse(sparse.csr_array(w)) if is_sparse else dense(w)
        np.asarray(w.data if is_sparse else w).flags.writeable = False
        return w


def margin(solution: Solution) -> float:
    """1 / |w|, which an indefinite kernel may leave undefined."""
    if solution.norm > 0:
        return solution.norm**-0.5
    return np.nan if solution.certificate.duality_gap is None else np.inf


def filled(capacity: np.ndarray, total: float) -> np.ndarray:
    """A feasible start: the first variables at their `capacity`, until they sum to `total`."""
    start = np.clip(total - (np.cumsum(capacity) - capacity), 0.0, capacity)
    start = np.where(start > capacity * (1 - 1e-12), capacity, start)
    return np.where(start > total * 1e-14, start, 0.0)
