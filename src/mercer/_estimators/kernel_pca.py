"""Principal components in a kernel's feature space."""

import dataclasses
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, _fit_context
from sklearn.exceptions import NotFittedError, PositiveSpectrumWarning
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.validation import check_is_fitted

from mercer._base.inputs import check_weights
from mercer._base.machine import PairwiseCallable
from mercer._base.parameters import parameters
from mercer._base.progress import Report, monitored
from mercer._base.sample import Sample
from mercer._engine.memory import require_memory
from mercer._engine.patterns import dense
from mercer._engine.threads import limited, within_n_jobs
from mercer._results import Certificate, certified
from mercer._rkhs.expansion import KernelExpansion
from mercer._rkhs.preimage import gaussian_preimages
from mercer._solvers import eigen, ridge
from mercer.kernels import Gaussian, Linear

_TOL, _MOST_STEPS = 1e-6, 300


@parameters
class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PairwiseCallable):
    """The directions in feature space along which the patterns vary most.

    They come from the eigenvectors of the centred Gram matrix. New patterns are centred by the
    training mean, and each eigenvector's largest entry is positive.

    Parameters
    ----------
    n_components : int, float in (0, 1) or None
        A number, the share of the variance to explain, or all with a positive eigenvalue.
    kernel, gamma, degree, coef0, kernel_params
        As in `KernelRidge`.
    alpha, fit_inverse_transform
        The penalty of the ridge regression from components back to vectors, and whether to fit it.
    eigen_solver : "auto", "dense", "arpack" or "randomized"
        "dense" stores the Gram matrix. The others all choose the quickest way to `tol`.
    tol : float
        The largest |K v - value v| / value to accept; 0 means 1e-6.
    max_iter : int
        The most passes over the kernel.
    remove_zero_eig : bool
        Whether to drop components without variance, which are otherwise columns of zeros.
    n_jobs : int
        The most threads.
    copy_X : bool
        Whether `X_fit_` is a copy. The model never changes with X.
    iterated_power, random_state
        Accepted from scikit-learn. They have no effect.

    Attributes
    ----------
    function_ : KernelExpansion
        The projections, one output for each component.
    certificate_ : Certificate
    explained_variance_ratio_ : (components,)
        Of the positive part. For a large indefinite matrix it is NaN unless the solver is "dense".
    kernel_, eigenvalues_, eigenvectors_, X_fit_, gamma_, dual_coef_, X_transformed_fit_

    Examples
    --------
    >>> KernelPCA(1).fit_transform([[0, 0], [3, 4], [9, 12]]).round(4)
    array([[-6.6667],
           [-1.6667],
           [ 8.3333]])

    References
    ----------
    Schoelkopf, Smola and Mueller, Nonlinear component analysis as a kernel eigenvalue problem,
    Neural Computation 10 (1998).
    """

    n_components: Any = dataclasses.field(default=None, kw_only=False)
    kernel: Any = "linear"
    gamma: Any = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict | None = None
    alpha: float = 1.0
    fit_inverse_transform: bool = False
    eigen_solver: str = "auto"
    tol: float = 0
    max_iter: int | None = None
    iterated_power: Any = "auto"
    remove_zero_eig: bool = False
    random_state: Any = None
    copy_X: bool = True
    n_jobs: int | None = None
    verbose: bool = False

    _parameter_constraints = {
        **PairwiseCallable._parameter_constraints,
        "n_components": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            None,
        ],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "eigen_solver": [StrOptions({"auto", "dense", "arpack", "randomized"})],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "iterated_power": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        **{name: ["boolean"] for name in ("fit_inverse_transform", "remove_zero_eig", "copy_X")},
    }
    _optional = "X_transformed_fit_", "dual_coef_"
    # scikit-learn's class takes no weights, so a pipeline routes them here only on request.
    __metadata_request__fit = {"sample_weight": False}

    @_fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components. A weight counts as copies of its row, and y is ignored."""
        patterns = self._training_patterns(X)
        sample = self._sample(patterns, None, check_weights(sample_weight, patterns.shape[0]))
        if self.fit_inverse_transform and not self.kernel_._on_vectors:
            raise ValueError(
                "Cannot fit_inverse_transform with a precomputed kernel, or one not on vectors."
            )
        with monitored(self, X, y, sample_weight, self.tol or _TOL) as monitor:
            monitor.once(self._fit_sample, sample)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the components of the training rows."""
        self.fit(X, y, sample_weight)
        if sample_weight is None:
            return self.eigenvectors_ * np.sqrt(self.eigenvalues_)
        with limited(self.n_jobs):
            return self._evaluate(X)

    def _fit_sample(self, sample: Sample, report: Report | None) -> None:
        K, total = self._gram(sample), sample.weights.sum()
        A, shares = eigen.Centred(K.translated(), sample.weights), sample.weights / total
        tol, steps = self.tol or _TOL, self.max_iter or _MOST_STEPS
        search = eigen.Search(self.eigen_solver == "dense", tol, steps, self.kernel_.is_psd, report)
        found = eigen.principal(A, self.n_components, search)
        if found.lowest < -1e-8 * max(found.values[:1], default=0) - 100 * A.noise:
            message = f"The kernel is indefinite (eigenvalue {found.lowest:.3g}), so only its "
            warnings.warn(message + "positive part is kept.", PositiveSpectrumWarning, stacklevel=2)
        vectors = self._kept(found, A, len(sample.owner))
        # One float64 pass gives the variance, the eigenvalues and their residuals.
        products = A.K.matmul(np.column_stack([A.root * vectors, shares]))
        means = shares @ products
        images = A.root * (products - means)[:, :-1]
        values = np.einsum("ij,ij->j", vectors, images).clip(0)
        roots = np.where(values > 0, np.sqrt(values), np.inf)
        coef = ridge.balanced(A.root * vectors / roots)
        self._keep(sample, slice(None), coef, -means[:-1] / roots - A.K.offset(coef))
        self.eigenvalues_, self.eigenvectors_ = values, sample.spread(vectors / A.root)
        variance = np.maximum(
            total * (shares @ A.K.diag - means[-1]) - found.negative, values.sum()
        )
        self.explained_variance_ratio_ = values / (variance or 1.0)
        self.X_fit_, self._shares = sample.source.copy() if self.copy_X else sample.source, shares
        self.gamma_ = getattr(self.kernel_, "gamma", 1 / np.prod(sample.source.shape[1:]))
        self._fit_inverse(sample, images / A.root / roots)
        self._certify(_certificate(A, values, images - vectors * values, tol, found.steps))

    def _kept(self, found: eigen.Spectrum, A: eigen.Centred, rows: int) -> np.ndarray:
        """The eigenvectors of the positive part, with fixed signs, padded with zeros."""
        count = np.count_nonzero(found.values > max(A.noise, 1e-12 * found.values.max(initial=0)))
        padded = isinstance(self.n_components, Integral) and not self.remove_zero_eig
        width = min(self.n_components, rows) if padded else count
        vectors = np.zeros((len(A.root), width))
        vectors[:, :count] = A.project(found.vectors[:, :count])
        sizes = np.abs(vectors / A.root)
        largest = (sizes >= (1 - 1e-9) * sizes.max(axis=0)).argmax(axis=0)  # Ties go to the first.
        return vectors * np.sign(vectors[largest, np.arange(width)])

    def _fit_inverse(self, sample: Sample, scores: np.ndarray) -> None:
        self._inverse = None
        if self.fit_inverse_transform:
            require_memory(80 * len(scores) * sample.width, "The inverse map, which is dense,")
            K, X = self.kernel_._operator(scores), dense(sample.X)
            options: Any = {"intercept": True, "is_psd": self.kernel_.is_psd}
            fit = ridge.solve(K, X, sample.weights, self.alpha, **options)
            self._inverse = KernelExpansion._of(self.kernel_, scores, fit.coef, fit.intercept)
            self.X_transformed_fit_, self.dual_coef_ = sample.spread(scores), sample.share(fit.coef)
            self._certify(fit.certificate)

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def transform(self, X: Any) -> np.ndarray:
        """The projections on the components."""
        with limited(self.n_jobs):
            return self._evaluate(X)

    @within_n_jobs
    def inverse_transform(self, X: Any) -> np.ndarray:
        """Vectors with the components X: exact for a linear kernel, and otherwise learnt."""
        check_is_fitted(self)
        scores, f = check_array(X, dtype=np.float64), self.function_
        if scores.shape[1] != self._n_features_out:
            raise ValueError(f"X has {scores.shape[1]} components, not {self._n_features_out}.")
        if self.kernel_._acts_as(Linear):
            axes: Any = f._operator
            return scores @ dense(axes.weight_vector(f.coef)).T + self._shares @ f.centers
        if self._inverse is None:
            raise NotFittedError("Fit with fit_inverse_transform=True to learn the way back.")
        return self._inverse(scores)

    @within_n_jobs
    def denoise(self, X: Any) -> np.ndarray:
        """The vectors whose features are closest to the projections of X.

        A Gaussian kernel finds them by fixed-point steps, and any other by `inverse_transform`.
        """
        X = self._queries(X)
        if not self.kernel_._acts_as(Gaussian):
            return self.inverse_transform(self.function_(X))
        return gaussian_preimages(self.function_, self.function_(X), self._shares, dense(X))


def _certificate(
    A: eigen.Centred, values: np.ndarray, residuals: np.ndarray, tol: float, steps: int
) -> Certificate:
    """The objective is minus the variance kept. Each value is within its residual of a true one."""
    violation = eigen.errors(A, values, residuals).max(initial=0.0)
    gap = np.linalg.norm(residuals, axis=0).sum()
    failure = "the eigenvalues lie too close. Raise max_iter, or use eigen_solver='dense'"
    return certified(-values.sum(), gap, violation, tol, steps, failure, 10 * A.noise * len(values))
