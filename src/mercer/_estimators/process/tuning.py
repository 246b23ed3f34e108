"""Maximising a process's likelihood as scikit-learn does, with a second start if that is poor."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from mercer._data.patterns import Patterns
from mercer._runtime.sklearn_private import warn_at_bounds
from mercer._solvers.descent import Progress, minimise
from mercer._solvers.evidence.likelihood import Pool, Readings, log_likelihood
from mercer._solvers.evidence.starts import finer, suited
from mercer.kernels import Kernel
from mercer.kernels._process import ProcessKernel, white_noise
from mercer.kernels._space import Space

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
    space: Space,
    blocks: list[Readings],
    optimizer: str | Callable[..., tuple],
    restarts: int,
    random: np.random.RandomState,
    tell: Progress,
) -> Kernel:
    """The likeliest kernel that the optimiser finds from the given one, or from random others."""
    given, is_bounded = space.at(space.start), np.isfinite(space.bounds)
    if restarts and isinstance(given, ProcessKernel) and not is_bounded.all():
        raise ValueError("n_restarts_optimizer > 0 requires that all bounds are finite.")
    if not white_noise(given, blocks[0].X).any():
        # The readings' scatter is then a constant, and may be so large as to hide every change.
        blocks = [_means(block, given) for block in blocks]

    def objective(theta: np.ndarray, eval_gradient: bool = True) -> Any:
        value, gradient = log_likelihood(space, blocks, np.asarray(theta, float), eval_gradient)
        return (-value, -gradient[:-1]) if eval_gradient else -value

    def after_step(intermediate_result: optimize.OptimizeResult) -> None:
        tell(intermediate_result.fun)

    def run(start: np.ndarray) -> _Optimum:
        if callable(optimizer):
            theta, loss = optimizer(objective, start.copy(), bounds=space.bounds.copy())
            return _Optimum(theta, loss)
        # With SciPy's tolerances, as in scikit-learn. `descend` would stop short of its optimum.
        found = minimise(objective, start, space.bounds, after_step, maxcor=_MEMORY)
        if found.success or not found.nit:
            return _Optimum(found.x, found.fun, None if found.success else found.message)
        # A line search also fails at the maximum, if rounding hides what little is left to gain.
        again = minimise(objective, found.x, space.bounds, after_step, maxcor=_MEMORY)
        settled = again.success or found.fun - again.fun < _EVIDENCE / 10
        return _Optimum(again.x, min(again.fun, found.fun), None if settled else again.message)

    best = run(space.start)
    # A kernel of scikit-learn's keeps the optimum that it would find there, unless that is useless.
    has_blocks = len(blocks) > 1
    is_theirs = isinstance(given, ProcessKernel) and not has_blocks
    if not callable(optimizer) and (not is_theirs or _found_nothing(space, blocks, best)):
        few = blocks[0].at(np.arange(min(blocks[0].X.shape[0], _TRIAL_ROWS)))

        def on_few(theta: np.ndarray) -> float:
            return log_likelihood(space, [few], theta, gradient=False)[0]

        for again in map(run, suited(space, few.X, on_few)):
            best = again if again.loss < best.loss - _EVIDENCE else best
        if has_blocks or _found_nothing(space, blocks, best):
            starts = finer(space, few.X, on_few, best.theta)
            best = min([best, *map(run, starts)], key=lambda found: found.loss)
    near = space.start[:, None] + np.log(_RESTART_FACTOR) * np.array([-1, 1])
    low, high = np.where(is_bounded, space.bounds, near).T
    others = [run(random.uniform(low, high)) for _ in range(restarts)]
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


def _found_nothing(space: Space, blocks: list[Readings], found: _Optimum) -> bool:
    """Whether the fit is hardly likelier than a constant with white noise, or is degenerate."""
    kernel = space.at(found.theta)
    if not np.isfinite(found.loss):
        return True
    # Only the places count, since every kernel explains why readings at one place agree.
    pools = [Pool(readings, kernel) for readings in blocks]
    Y = np.concatenate([pool.rows.Y for pool in pools])
    if not (variance := Y.var(axis=0).mean()):
        return False
    by_noise = Y.size * (np.log(2 * np.pi * variance) + 1) / 2
    if found.loss + sum(pool.log_likelihood() for pool in pools) > by_noise - _EVIDENCE:
        return True
    return is_degenerate(kernel, blocks[0].X)


def is_degenerate(kernel: Kernel, X: Patterns) -> bool:
    """Whether a kernel sees nearly all patterns as unrelated to others, or else as the same."""
    K = kernel._operator(X)
    rows = np.arange(min(X.shape[0], _TRIAL_ROWS))
    block, own = np.abs(K.block(rows)), np.abs(K.diag[rows, None])
    related = (block > _DEGENERATE * own) & (np.abs(block - own) > _DEGENERATE * own)
    return X.shape[0] > 1 and related.any(axis=1).mean() < 0.1
