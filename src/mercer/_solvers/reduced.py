"""A convex loss over the span of m centres, without storing the n x m kernel matrix.

    minimise  |theta|^2 / 2 + sum_i c_i loss(y_i, <theta, phi(x_i)> + b)

phi(x) = L^-1 k(centres, x) are Nystroem's features, where L L' is the centres' Gram matrix.
Each step of L-BFGS is one pass over the rows. Its first guess at the Hessian is

- the streamed normal equations for a squared loss, so that one step lands on the answer;
- the Hessian of a sample of the rows, drawn by curvature, for other losses;
- with many centres, that of the centres themselves (Falkon: Rudi, Carratino and Rosasco, 2017).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from mercer._engine.memory import require_memory
from mercer._engine.operator import batches, finite
from mercer._engine.patterns import Patterns, take
from mercer._results import STOPPED, certified
from mercer._solvers.conjugate import IndefiniteError, Map
from mercer._solvers.losses import Loss, Squared
from mercer._solvers.low_rank import cholesky_of_rank
from mercer._solvers.ridge import Fit, Report
from mercer._solvers.stream import Chunk, Stream, added

# Beyond this many entries in the Hessians, Falkon's extra passes are cheaper than forming them.
_MOST_ENTRIES = 4000**2
# A centre is dropped when all but this share of its squared length lies in the span of the rest.
_DEPENDENT = 1e-11
# The rounding allowed in a Hessian, as a share of the penalty.
_BLUR = 1e-2
# Rows in a sampled Hessian, for each centre.
_SAMPLE = 16
# Kernel values in a block: 8 MB, so that its three uses find it in the last cache.
_BLOCK = 1 << 20
# The pairs of steps and gradient changes that L-BFGS remembers.
_MEMORY = 30


class _Pass(NamedTuple):
    """What a chunk needs to make its sums. This is all that travels to a worker.

    `least` is the curvature from which a row is sure to be in the Hessian; None asks for none.
    `head` is the first columns of L, and `whitener` the inverse transpose of its square part.
    """

    kernel: Any
    centres: Patterns
    loss: Loss
    C: float
    coef: np.ndarray
    level: np.ndarray
    least: float | None = None
    head: Any = None
    whitener: Any = None

    def sums(self, chunk: Chunk) -> tuple:
        """The loss, its gradient, the total curvature, and a Hessian for each column of that."""
        K, total = self.kernel._operator(self.centres).against(chunk.X), None
        for part in batches(K.shape[0], max(_BLOCK // K.shape[1], 512)):
            B = K.block(np.arange(part.start, part.stop))
            y, weights = chunk.y[part], self.C * chunk.weights[part]
            f = finite(B @ self.coef + self.level)
            pull = weights[:, None] * self.loss.slope(y, f)
            bend = weights[:, None] * self.loss.curvature(y, f).diagonal
            gradient = np.vstack([(pull.T @ B).T, pull.sum(axis=0)])
            hessians = 0.0 if self.least is None else self._hessians(B, bend, self.least)
            sums = weights @ self.loss.value(y, f), gradient, bend.sum(axis=0), hessians
            total = sums if total is None else added(total, sums)
        assert total is not None
        return total

    def _hessians(self, B: np.ndarray, bend: np.ndarray, least: float) -> np.ndarray:
        if least:  # Systematic sampling: a row is taken whenever the chances add up to one more.
            chance = np.minimum(bend.sum(axis=1) / least, 1.0)
            taken = np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0) > 0
            B, bend = B[taken], bend[taken] / chance[taken, None]
        count, features = self.head.shape[1], np.ones((len(B), B.shape[1] + 1))
        first = features[:, :count] = B[:, :count] @ self.whitener
        np.subtract(B[:, count:], first @ self.head[count:].T, out=features[:, count:-1])
        roots = (features * np.sqrt(column)[:, None] for column in bend.T)
        return np.array([root.T @ root for root in roots])


class _Point(NamedTuple):
    """`x` is theta above a last row of intercepts."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    bend: np.ndarray
    hessians: Any


class _Objective:
    def __init__(self, stream: Stream, job: _Pass, L: np.ndarray, intercept: bool) -> None:
        self.stream, self.job, self.L, self.intercept = stream, job, L, intercept
        self.passes = 0

    def prepare(self, bend: float) -> None:
        """Decide how many features are made row by row, given the loss's total curvature.

        Applying L^-1 to the sums instead halves the work, but magnifies their rounding. Taking
        the first few features out of each row leaves sums small enough to bear that.
        """
        pivots = self.L.diagonal() ** 2
        count = int((1e-16 * bend * pivots * pivots.max() > _BLUR * pivots.min()).sum())
        inverse = linalg.solve_triangular(self.L, np.eye(len(self.L)), lower=True)
        whitener = inverse[:count, :count].T.copy()
        self.job = self.job._replace(head=self.L[:, :count].copy(), whitener=whitener)
        self._rest = linalg.block_diag(np.eye(count), inverse[count:, count:], 1.0)

    def coef(self, x: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.L, x[:-1], lower=True, trans="T", check_finite=False)

    def at(self, x: np.ndarray, least: float | None = None) -> _Point:
        job = self.job._replace(coef=self.coef(x), level=x[-1], least=least)
        loss, gradient, bend, hessians = self.stream.reduce(job.sums, added)
        self.passes += 1
        gradient[:-1] = x[:-1] + linalg.solve_triangular(self.L, gradient[:-1], lower=True)
        gradient[-1] *= self.intercept
        if least is not None:
            hessians = [self._rest @ H @ self._rest.T for H in hessians]
        return _Point(x, loss + np.vdot(x[:-1], x[:-1]) / 2, gradient, bend, hessians)

    def falkon(self, point: _Point) -> Map:
        features = np.column_stack([self.L, np.ones(len(self.L))])
        return self.inverse([features.T @ features * (point.bend.mean() / len(self.L))])

    def inverse(self, hessians: Any) -> Map:
        """The preconditioner, from one Hessian of the loss for each output or one for all."""
        factors = []
        for H in hessians:
            if not self.intercept:
                H[-1] = H[:, -1] = 0.0
            penalty = np.append(np.ones(len(H) - 1), 1e-8 * H[-1, -1] or 1.0)
            H.flat[:: len(H) + 1] += penalty + 1e-12 * H.diagonal()
            factors.append(linalg.cho_factor(H, overwrite_a=True))

        def apply(G: np.ndarray) -> np.ndarray:
            parts = zip(factors, np.hsplit(G, len(factors)), strict=True)
            return np.hstack([linalg.cho_solve(f, g, check_finite=False) for f, g in parts])

        return apply


def independent(kernel: Any, centres: Patterns) -> tuple[np.ndarray, np.ndarray]:
    """The centres that the others do not span, and the Cholesky factor of their Gram matrix."""
    count = centres.shape[0]
    require_memory(40 * count**2, f"A fit with {count:,} centres", "Lower n_centers.")
    gram = finite(kernel._operator(centres).block())
    lengths = np.sqrt(np.abs(gram.diagonal()))
    lengths[lengths == 0] = 1.0
    gram /= lengths * lengths[:, None]
    kept, L = cholesky_of_rank(gram, _DEPENDENT)
    rest = np.setdiff1d(np.arange(count), kept)
    spanned = linalg.solve_triangular(L, gram[np.ix_(kept, rest)], lower=True)
    if not len(kept) or (gram[rest, rest] - (spanned**2).sum(axis=0) < -1e-4).any():
        raise IndefiniteError("The kernel is zero or not positive semi-definite on the centres.")
    return kept, L * lengths[kept, None]


def solve(
    stream: Stream,
    kernel: Any,
    centres: Patterns,
    loss: Loss,
    C: float,
    level: np.ndarray,
    *,
    intercept: bool = True,
    falkon: bool | None = None,
    tol: float,
    max_iter: int,
    report: Report = None,
) -> Fit:
    """Minimise from the constant `level`. Dependent centres get coefficients of zero."""
    kept, L = independent(kernel, centres)
    x = np.vstack([np.zeros((len(kept), len(level))), level])
    job = _Pass(kernel, take(centres, kept), loss, C, x[:-1], level)
    objective, squared = _Objective(stream, job, L, intercept), isinstance(loss, Squared)
    if falkon is None:
        falkon = len(kept) ** 2 * (1 if squared else len(level)) > _MOST_ENTRIES
    point, precondition = _start(objective, x, squared, falkon)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    failure = None
    exact = precondition if squared and not falkon else None
    while (violation := _violation(point, exact)) > tol and not failure:
        if objective.passes > max_iter:
            failure = f"it made {max_iter} passes. Raise the penalty, or allow more"
        elif report and report(violation):
            failure = STOPPED
        else:
            renew = not (squared or falkon) and (objective.passes < 12 or objective.passes % 4 == 0)
            least = point.bend.sum() / (_SAMPLE * len(kept)) if renew else None
            step = _direction(point.gradient, history, precondition, rescale=falkon)
            better = _search(functools.partial(objective.at, least=least), point, step)
            if better is None:
                failure = "rounding hides any further progress. Raise the penalty"
                break
            if renew and better.bend.sum() < 0.9 * point.bend.sum():
                history = []  # It describes a curvature that has gone.
            elif np.vdot(*(pair := (better.x - point.x, better.gradient - point.gradient))) > 0:
                history = [*history[1 - _MEMORY :], pair]
            point = better
            precondition = objective.inverse(point.hessians) if renew else precondition
    coef = np.zeros((centres.shape[0], len(level)))
    coef[kept] = objective.coef(point.x)
    gap = violation**2 * point.value
    certificate = certified(point.value, gap, violation, tol, objective.passes, failure)
    return Fit(coef, point.x[-1], certificate)


def _start(objective: _Objective, x: np.ndarray, squared: bool, falkon: bool) -> tuple[_Point, Map]:
    if falkon:
        return (point := objective.at(x)), objective.falkon(point)
    (total,) = objective.stream.reduce(_total_weight, added)
    bend = objective.job.C * total * objective.job.loss.curvature(x[-1:], x[-1:]).diagonal.sum()
    objective.prepare(bend)
    point = objective.at(x, 0.0 if squared else bend / (_SAMPLE * len(x)))
    return point, objective.inverse(point.hessians)


def _total_weight(chunk: Chunk) -> tuple:
    return (chunk.weights.sum(),)


def _violation(point: _Point, inverse_hessian: Map | None) -> float:
    """The root of the relative duality gap. A quadratic's own Hessian gives the tightest one."""
    slope = point.gradient
    if inverse_hessian:
        gap = abs(np.vdot(slope, inverse_hessian(slope))) / 2
    else:
        level = (slope[-1] ** 2 / np.maximum(point.bend, 1e-300)).sum()
        gap = (np.vdot(slope[:-1], slope[:-1]) + level) / 2
    return float(np.sqrt(gap / point.value)) if point.value > 0 else 0.0


def _direction(gradient: np.ndarray, history: list, precondition: Map, rescale: bool) -> np.ndarray:
    """The two-loop recursion (Nocedal and Wright, Numerical Optimization, algorithm 7.4)."""
    step, shares = -gradient, []
    for moved, turned in reversed(history):
        shares.append(np.vdot(moved, step) / np.vdot(moved, turned))
        step = step - shares[-1] * turned
    step = precondition(step)
    if rescale and history:
        moved, turned = history[-1]
        step *= np.vdot(moved, turned) / np.vdot(turned, precondition(turned))
    for (moved, turned), share in zip(history, reversed(shares), strict=True):
        step = step + (share - np.vdot(turned, step) / np.vdot(moved, turned)) * moved
    return step


def _search(at: Callable[[np.ndarray], _Point], point: _Point, step: np.ndarray) -> _Point | None:
    """Shorten the step, by the secant of the slopes, until the objective falls."""
    slope, length = np.vdot(point.gradient, step), 1.0
    for _ in range(12 if slope < 0 else 0):
        trial = at(point.x + length * step)
        there = np.vdot(trial.gradient, step)
        # Near the optimum the slopes still show the descent that rounding hides in the values.
        level = abs(trial.value - point.value) <= 1e-10 * point.value and there < -0.9 * slope
        if level or trial.value <= point.value + 1e-4 * length * slope:
            return trial
        length *= np.clip(slope / (slope - there), 1e-3, 0.5) if there > 0 else 0.5
    return None
