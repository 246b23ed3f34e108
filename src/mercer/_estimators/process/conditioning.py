"""From a process's training rows and its final kernel to the posterior."""

import copy
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mercer._data.patterns import Patterns, snapshot
from mercer._data.sample import Sample, merge
from mercer._data.validation import check_numbers, check_weights
from mercer._estimators.functions import Training
from mercer._estimators.process.record import Process, blocks_of
from mercer._estimators.process.tuning import is_degenerate
from mercer._operators.operator import Operator
from mercer._runtime.memory import physical_memory
from mercer._solvers.evidence.likelihood import Evidence, as_ridge
from mercer._solvers.evidence.process import Likelihood, log_likelihood
from mercer._solvers.evidence.readings import Pool, Readings
from mercer._solvers.linear import ridge
from mercer._solvers.result import Fit, Report
from mercer.kernels import Kernel
from mercer.kernels._process import unwrapped, white_noise
from mercer.kernels._space import Space


class Regression(NamedTuple):
    """`y` is the caller's targets less `mean`, over `scale`. `noise` is for each of those rows.

    `sample` holds the distinct patterns, whatever their targets.
    """

    sample: Sample
    readings: Readings
    y: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(
        cls, model: BaseEstimator, X: Patterns, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Self:
        count = X.shape[0]
        y, weights = check_numbers(model, y, count), check_weights(sample_weight, count)
        Y, noise = y.reshape(count, -1), np.asarray(model.alpha, np.float64)
        if model.n_targets not in (None, Y.shape[1]):
            raise ValueError(
                "The number of targets seen in `y` is different from the parameter `n_targets`. "
                f"Got {Y.shape[1]} != {model.n_targets}."
            )
        if noise.shape not in ((), (1,), (count,)):
            raise ValueError(
                "alpha must be a scalar or an array with same number of entries as y. "
                f"({noise.size} != {count})"
            )
        if not ((noise >= 0) & (noise < np.inf)).all():
            raise ValueError("alpha is a variance, so it must be finite and not negative.")
        noise = noise + np.zeros(count)
        sample = merge(snapshot(X) if model.copy_X_train else X, None, weights)
        readings = Readings.of(sample.X, sample.owner, Y, weights, noise)
        mean, scale, own = np.zeros(Y.shape[1]), np.ones(Y.shape[1]), readings.Y
        if model.normalize_y:
            mean = own[0] + np.average(own - own[0], axis=0, weights=readings.weights)
            scale = np.sqrt(np.average((own - mean) ** 2, axis=0, weights=readings.weights))
            scale[scale == 0] = 1.0
        readings = readings._replace(Y=(own - mean) / scale)
        return cls(sample, readings, ((Y - mean) / scale).reshape(y.shape), mean, scale, noise)

    def coefficients(self, kernel: Kernel, pool: Pool, coef: np.ndarray) -> np.ndarray:
        """Each given row's coefficient: a share of its place's, plus a term for its scatter."""
        owner, rows = self.sample.owner, pool.rows
        white = white_noise(kernel, rows.X)
        least, variances = (rows.noise + white)[owner, None], (self.noise + white[owner])[:, None]
        pooled = (coef / rows.weights[:, None])[owner]
        errors = self.y.reshape(len(owner), -1) - rows.Y[owner] + least * pooled
        each = np.divide(errors, variances, out=pooled, where=variances > 0)
        return (self.sample.row_weights[:, None] * each).reshape(self.y.shape)


def conditioned(problem: Regression, kernel: Kernel, seed: int, report: Report | None) -> Process:
    """The posterior. Its mean is a ridge fit, which shares the likelihood's factor."""
    blocks, training = blocks_of(problem.readings, kernel, seed), Training(problem.sample, kernel)
    try:  # With blocks, so that an indefinite kernel fails before the long solve.
        pool = Pool(problem.readings, kernel)
        first = Evidence(kernel, Pool(blocks[0], kernel).rows)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            f"The kernel, {kernel!r}, is not returning a positive definite matrix. Try gradually "
            "increasing the 'alpha' parameter of your GaussianProcessRegressor estimator."
        ) from None
    rows, evidence = pool.rows, first if len(blocks) == 1 else None
    weights, alpha = as_ridge(rows.noise + white_noise(kernel, rows.X), rows.weights)
    if is_degenerate(kernel, rows.X) and len(rows.Y) >= 10:
        warnings.warn(
            f"To {kernel!r} the rows are unrelated or all alike, so it predicts a constant. Either "
            "the targets are noise, or the features need scaling.",
            stacklevel=4,
        )

    def solve(K: Operator, **options: Any) -> Fit:
        return ridge.solve(K, rows.Y, weights, alpha, intercept=False, report=report, **options)

    if evidence:
        value, fit = log_likelihood(evidence, pool), solve(evidence.K, system=evidence.system)
    else:
        space = Space(kernel, rows.X)
        fit = solve(training.gram)
        value = Likelihood(space, blocks)(space.start, gradient=False)[0]
        if not fit.certificate.converged and 16 * len(rows.Y) ** 2 < physical_memory():
            fit = solve(training.gram, solver="cholesky")
    outputs = problem.scale.shape if len(problem.scale) > 1 else ()
    mean = Fit(fit.coef * problem.scale, problem.mean, fit.certificate)
    process = Process(
        **training.machine(slice(None), *mean.shaped(outputs), fit.certificate),
        **training.rows(),
        prior=copy.deepcopy(unwrapped(kernel)),
        y_train_=problem.y,
        alpha_=problem.coefficients(kernel, pool, fit.coef),
        log_marginal_likelihood_value_=value,
        y_scale=problem.scale,
        noise=problem.noise,
        row_weights=problem.sample.row_weights,
        weights=problem.sample.weights,
        seed=seed,
    )._with(X_fit_=problem.sample.source, **{"gram": evidence.K} if evidence else {})
    if evidence:
        process.posterior(0, evidence.system)
    return process
