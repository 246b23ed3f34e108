"""Maximising a process's likelihood as scikit-learn does, with a second start if that is poor."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from mercer._data.patterns import Patterns
from mercer._runtime.sklearn_private import warn_at_bounds
from mercer._solvers.descent import Objective, Progress, minimise
from mercer._solvers.evidence.process import Likelihood
from mercer._solvers.evidence.readings import Pool, Readings
from mercer._solvers.evidence.starts import finer, suited
from mercer.kernels import Kernel
from mercer.kernels._process import ProcessKernel, white_noise

# A restart draws an unbounded parameter from within this factor of its start.
_RESTART_FACTOR = 1e3
# The steps that L-BFGS remembers. Its usual 10 saves arithmetic that is nothing beside Cholesky's.
_MEMORY = 60
# The rows on which a start is scored, or a kernel is tested for degeneracy.
_TRIAL_ROWS = 200
# A fit has found something if it is likelier than noise by this much.
_EVIDENCE = 1.0
# A kernel is degenerate if its correlations are all within this of 0 or 1.
_DEGENERATE = 1e-9


class _Optimum(NamedTuple):
    """`loss` is the negative log likelihood, and `failure` the optimiser's message if it failed."""

    theta: np.ndarray
    loss: float
    failure: str | None = None


def tuned(
    likelihood: Likelihood,
    optimizer: str | Callable[..., tuple],
    restarts: int,
    random: np.random.RandomState,
    tell: Progress,
) -> Kernel:
    """The likeliest kernel that the optimiser finds from the given one, or from random others."""
    space, rows = likelihood.space, likelihood.blocks[0]
    if not white_noise(given := space.at(space.start), rows.X).any():
        # The readings' scatter is then a constant, and may be so large as to hide every change.
        likelihood = Likelihood(space, [_means(block, given) for block in likelihood.blocks])
        rows = likelihood.blocks[0]

    def objective(theta: np.ndarray, eval_gradient: bool = True) -> Any:
        value, gradient = likelihood(np.asarray(theta, np.float64), gradient=eval_gradient)
        return (-value, -gradient) if eval_gradient else -value

    def run(start: np.ndarray) -> _Optimum:
        if callable(optimizer):
            theta, loss = optimizer(objective, start.copy(), bounds=space.bounds.copy())
            return _Optimum(theta, loss)
        found = _lbfgs(objective, start, space.bounds, tell)
        if found.success or not found.nit:
            return _Optimum(found.x, found.fun, None if found.success else found.message)
        # A line search also fails at the maximum, if rounding hides what little is left to gain.
        again = _lbfgs(objective, found.x, space.bounds, tell)
        settled = again.success or found.fun - again.fun < _EVIDENCE / 10
        return _Optimum(again.x, min(again.fun, found.fun), None if settled else again.message)

    ranges = _ranges(likelihood).T if restarts else ()
    best = run(space.start)
    # A kernel of scikit-learn's keeps the optimum that it would find there, unless that is useless.
    has_blocks = len(likelihood.blocks) > 1
    is_theirs = isinstance(given, ProcessKernel) and not has_blocks
    if not callable(optimizer) and (not is_theirs or _found_nothing(likelihood, best)):
        few = Likelihood(space, [rows.at(np.arange(min(rows.X.shape[0], _TRIAL_ROWS)))])

        def on_few(theta: np.ndarray) -> float:
            return few(theta, gradient=False)[0]

        for again in map(run, suited(space, few.blocks[0].X, on_few)):
            best = again if again.loss < best.loss - _EVIDENCE else best
        if has_blocks or _found_nothing(likelihood, best):
            starts = finer(space, few.blocks[0].X, on_few, on_few(best.theta))
            best = min([best, *map(run, starts)], key=lambda found: found.loss)
    others = [run(np.asarray(random.uniform(*ranges))) for _ in range(restarts)]
    best = min([best, *others], key=lambda found: found.loss)
    if best.failure:
        reason = best.failure.strip(": ")
        message = f"lbfgs failed to converge ({reason}). Scale the data, or raise alpha."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    kernel = space.at(np.asarray(best.theta, np.float64))
    if isinstance(kernel, ProcessKernel):
        warn_at_bounds(kernel.kernel)
    return kernel


def _means(readings: Readings, kernel: Kernel) -> Readings:
    """A copy of the readings in which each is replaced by the mean of its place."""
    try:
        return readings._replace(Y=Pool(readings, kernel).rows.Y[readings.place])
    except np.linalg.LinAlgError:  # The fit will say what is wrong.
        return readings


def _lbfgs(
    objective: Objective, start: np.ndarray, bounds: np.ndarray, tell: Progress
) -> optimize.OptimizeResult:
    """With SciPy's tolerances, as in scikit-learn. `descend` would stop short of its optimum."""

    def after_step(intermediate_result: optimize.OptimizeResult) -> None:
        tell(intermediate_result.fun)

    return minimise(objective, start, bounds, after_step, maxcor=_MEMORY)


def _found_nothing(likelihood: Likelihood, found: _Optimum) -> bool:
    """Whether the fit is hardly likelier than a constant with white noise, or is degenerate."""
    kernel = likelihood.space.at(found.theta)
    if not np.isfinite(found.loss):
        return True
    # Only the places count, since every kernel explains why readings at one place agree.
    pools = [Pool(readings, kernel) for readings in likelihood.blocks]
    Y = np.concatenate([pool.rows.Y for pool in pools])
    if not (variance := Y.var(axis=0).mean()):
        return False
    by_noise = Y.size * (np.log(2 * np.pi * variance) + 1) / 2
    if found.loss + sum(pool.log_likelihood() for pool in pools) > by_noise - _EVIDENCE:
        return True
    return is_degenerate(kernel, likelihood.blocks[0].X)


def _ranges(likelihood: Likelihood) -> np.ndarray:
    """The low and high of each parameter, between which a restart is drawn."""
    space = likelihood.space
    if isinstance(space.at(space.start), ProcessKernel) and not np.isfinite(space.bounds).all():
        raise ValueError("n_restarts_optimizer > 0 requires that all bounds are finite.")
    near = space.start[:, None] + np.log(_RESTART_FACTOR) * np.array([-1, 1])
    return np.where(np.isfinite(space.bounds), space.bounds, near)


def is_degenerate(kernel: Kernel, X: Patterns) -> bool:
    """Whether a kernel sees nearly all patterns as unrelated to others, or else as the same."""
    K = kernel._operator(X)
    rows = np.arange(min(X.shape[0], _TRIAL_ROWS))
    block, own = np.abs(K.block(rows)), np.abs(K.diag[rows, None])
    related = (block > _DEGENERATE * own) & (np.abs(block - own) > _DEGENERATE * own)
    return X.shape[0] > 1 and related.any(axis=1).mean() < 0.1
