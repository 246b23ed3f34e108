"""A process's kernel by its optimiser: scikit-learn's choices, and a rescue from a dead start."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from mercer._data.patterns import Patterns
from mercer._data.sample import moments
from mercer._runtime.sklearn_private import warn_at_bounds
from mercer._solvers.descent import Objective, Progress
from mercer._solvers.evidence.process import Likelihood
from mercer._solvers.evidence.starts import suited
from mercer.kernels import Kernel
from mercer.kernels._process import ProcessKernel

# A restart draws an unbounded parameter from within this factor of its start.
_RESTART_FACTOR = 1e3
# The steps that L-BFGS remembers. Its usual 10 saves arithmetic that is nothing beside a factor.
_MEMORY = 60
# The rows that judge a start, or whether a kernel is blind.
_JUDGES = 200
# A fit has found something if it is likelier than noise by this much.
_EVIDENCE = 1.0
# A kernel is blind if its correlations are all within this of 0 or 1.
_BLIND = 1e-9


def tuned(
    likelihood: Likelihood,
    optimizer: str | Callable[..., Any],
    restarts: int,
    random: np.random.RandomState,
    tell: Progress,
) -> Kernel:
    """The likeliest kernel that the optimiser finds from the given one, or from random others."""
    space, rows = likelihood.space, likelihood.blocks[0]

    def objective(theta: np.ndarray, eval_gradient: bool = True) -> Any:
        value, gradient = likelihood(np.asarray(theta, np.float64), gradient=eval_gradient)
        return (-value, -gradient) if eval_gradient else -value

    def run(start: np.ndarray) -> tuple[np.ndarray, float, str | None]:
        if callable(optimizer):
            theta, value = optimizer(objective, start.copy(), bounds=space.bounds.copy())
            return theta, value, None
        found = _descend(objective, start, space.bounds, tell)
        if found.success or not found.nit:
            return found.x, found.fun, None if found.success else found.message
        # A line search also fails at the maximum, if rounding hides what little is left to gain.
        again = _descend(objective, found.x, space.bounds, tell)
        settled = again.success or found.fun - again.fun < _EVIDENCE / 10
        return again.x, min(again.fun, found.fun), None if settled else again.message

    ranges = _ranges(likelihood).T if restarts else ()
    best = run(space.start)
    is_theirs = isinstance(space.at(space.start), ProcessKernel)  # Then it starts as theirs would.
    if not callable(optimizer) and (not is_theirs or _is_lost(likelihood, *best[:2])):
        few = Likelihood(space, [rows.take(slice(_JUDGES))])
        start = suited(space, few.blocks[0].X, lambda theta: few(theta, gradient=False)[0])
        again = best if (start == space.start).all() else run(start)
        best = again if again[1] < best[1] - _EVIDENCE else best
    others = [run(np.asarray(random.uniform(*ranges))) for _ in range(restarts)]
    best = min([best, *others], key=lambda found: found[1])
    if best[2]:
        message = (
            f"lbfgs failed to converge ({best[2].strip(': ')}). Scale the data, or raise alpha."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    kernel = space.at(np.asarray(best[0], np.float64))
    if isinstance(kernel, ProcessKernel):
        warn_at_bounds(kernel.kernel)
    return kernel


def _descend(objective: Objective, start: np.ndarray, bounds: np.ndarray, tell: Progress) -> Any:
    return optimize.minimize(
        objective,
        start,
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        options={"maxcor": _MEMORY},
        callback=lambda intermediate_result: tell(intermediate_result.fun),
    )


def _is_lost(likelihood: Likelihood, theta: np.ndarray, loss: float) -> bool:
    """Whether the fit has found nothing: it is hardly likelier than a constant with white noise."""
    Y, weights = (np.concatenate([rows[field] for rows in likelihood.blocks]) for field in (1, 2))
    if not (variance := np.mean([moments(y[:, None], weights)[1] for y in Y.T])):
        return False
    by_noise = Y.shape[1] * weights.sum() * (np.log(2 * np.pi * variance) + 1) / 2
    return loss > by_noise - _EVIDENCE or is_blind(
        likelihood.space.at(theta), likelihood.blocks[0].X
    )


def _ranges(likelihood: Likelihood) -> np.ndarray:
    space = likelihood.space
    if isinstance(space.at(space.start), ProcessKernel) and not np.isfinite(space.bounds).all():
        raise ValueError("n_restarts_optimizer > 0 requires that all bounds are finite.")
    near = space.start[:, None] + np.log(_RESTART_FACTOR) * np.array([-1, 1])
    return np.where(np.isfinite(space.bounds), space.bounds, near)


def is_blind(kernel: Kernel, X: Patterns) -> bool:
    """Whether a kernel sees nearly all patterns as unrelated to others, or else as the same."""
    K = kernel._operator(X)
    judges = np.arange(min(X.shape[0], _JUDGES))
    block, own = np.abs(K.block(judges)), np.abs(K.diag[judges, None])
    related = (block > _BLIND * own) & (np.abs(block - own) > _BLIND * own)
    return X.shape[0] > 1 and related.any(axis=1).mean() < 0.1
