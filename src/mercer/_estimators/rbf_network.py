"""Networks of radial basis functions."""

import dataclasses
import functools
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin, _fit_context
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, StrOptions

from mercer._base.inputs import check_numbers, check_weights, seed_of
from mercer._base.landmarks import KMEANS_ROWS, kmeans
from mercer._base.machine import KERNEL_CONSTRAINTS
from mercer._base.parameters import parameters
from mercer._base.progress import Report
from mercer._base.resolve import resolve_gamma
from mercer._base.scores import ScoreClassifier
from mercer._base.streamed import StreamedMachine
from mercer._base.survey import Survey, draw, nearest_rows, survey
from mercer._engine.patterns import Matrix, as_matrix
from mercer._solvers import least_squares
from mercer._solvers.stream import Stream
from mercer.kernels import Gaussian
from mercer.kernels._radial import InverseMultiquadric, Radial, Wendland

_BASES = {"gaussian": Gaussian, "inverse_multiquadric": InverseMultiquadric, "wendland": Wendland}


@parameters
class _Network(StreamedMachine):
    n_centers: int = dataclasses.field(default=100, kw_only=False)
    centers: Any = "kmeans"
    basis: Any = "gaussian"
    gamma: Any = "scale"
    alpha: float = 1e-3
    random_state: Any = None

    kernel = "rbf"  # Whatever the basis, the patterns are vectors.
    _parameter_constraints = {
        "n_centers": [Interval(Integral, 1, None, closed="left")],
        "centers": [StrOptions({"kmeans", "all"}), "array-like"],
        "basis": [StrOptions(set(_BASES)), callable],
        "gamma": KERNEL_CONSTRAINTS["gamma"],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    }

    def _fit_network(self, stream: Stream, targets: Any, outputs: tuple) -> None:
        summary = survey(stream)
        basis = (
            functools.partial(Radial, self.basis) if callable(self.basis) else _BASES[self.basis]
        )
        self.kernel_ = basis(resolve_gamma(self.gamma, summary))
        self.centers_ = centers = self._place(stream, summary)
        fit = least_squares.solve(stream, self.kernel_, centers, targets, self.alpha)
        self._keep_centers(centers, nearest_rows(stream, Gaussian(), centers), fit, outputs)

    def _place(self, stream: Stream, summary: Survey) -> Matrix:
        if not isinstance(self.centers, str):
            centers = as_matrix(check_array(self.centers, copy=True, input_name="centers"))
            if centers.shape[1] != summary.width:
                raise ValueError(f"centers has {centers.shape[1]} features, and X {summary.width}.")
            return centers
        seed = seed_of(self.random_state)
        if self.centers == "all":
            return draw(stream, summary.low, np.iinfo(np.int32).max, 0).X
        drawn = draw(stream, summary.low, max(KMEANS_ROWS, 10 * self.n_centers), seed)
        least_squares.require_room(min(self.n_centers, len(drawn.rows)))  # Before a slow k-means.
        return kmeans(drawn.X, drawn.weights, self.n_centers, seed)


class RBFNetworkRegressor(MultiOutputMixin, RegressorMixin, _Network):
    """A sum of localised functions, f(x) = sum_j a_j h(sqrt(gamma) |x - c_j|) + b.

        minimise  sum_i (y_i - f(x_i))^2 + alpha |a|^2

    Parameters
    ----------
    n_centers : int
        How many centres k-means finds, among at most 20,000 distinct rows or ten for each.
    centers : "kmeans", "all" or an array
        With all rows as centres and an alpha of 0, the network interpolates.
    basis : "gaussian", "inverse_multiquadric", "wendland" or callable
        h(r) is exp(-r^2), 1 / sqrt(1 + r^2), (1 - r)^4 (4 r + 1) up to r = 1, or the user's
        function of an array.
    gamma : float, "scale", or one for each feature
    alpha : float
    random_state : int or RandomState
        Seeds k-means. None is the same as 0.

    Attributes
    ----------
    function_ : KernelExpansion
    certificate_ : Certificate
    centers_ : (centres, features)
        `explain` names each by the training row nearest to it.

    Examples
    --------
    >>> network = RBFNetworkRegressor(centers="all", alpha=0).fit([[0], [1], [2]], [3, 1, 4])
    >>> network.predict([[1], [2]]).round(6)
    array([1., 4.])

    References
    ----------
    Broomhead and Lowe, Multivariable functional interpolation and adaptive networks (1988).
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Place the centres, and fit each column of y. A weight counts as copies of its row."""
        X = self._training_patterns(X)
        y, weights = check_numbers(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        self._fit_stream(self._stream(X, y.reshape(len(y), -1), weights), y.shape[1:], None)
        return self

    def _fit_stream(self, stream: Stream, outputs: tuple, report: Report | None) -> None:
        self._fit_network(stream, np.asarray, outputs)

    def predict(self, X: Any) -> np.ndarray:
        """f(x)."""
        return self._evaluate(X)


class RBFNetworkClassifier(ScoreClassifier, _Network):
    """An `RBFNetworkRegressor` for each class, with the target 1 on it and -1 elsewhere.

    Examples
    --------
    >>> RBFNetworkClassifier(2).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"]).predict([[7]])
    array(['b'], dtype='<U1')
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Place the centres, and fit the scores. A weight counts as copies of its row."""
        X = self._training_patterns(X)
        classes = self._encode(y, sample_weight, X.shape[0])
        self._fit_stream(self._stream(X, classes.codes, classes.weights), (), None)
        return self

    def _fit_stream(self, stream: Stream, outputs: tuple, report: Report | None) -> None:
        signs = 2 * np.eye(len(self.classes_))[:, 0 if self._outputs else 1 :] - 1
        self._fit_network(stream, functools.partial(np.take, signs, axis=0), self._outputs)
