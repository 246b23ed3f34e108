"""What a fit and an explanation hand back, and the errors that are particular to mercer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

CONVERGED = "the optimality conditions hold to the tolerance"
STOPPED = "a callback stopped the fit"
#: A fit has converged only once its duality gap, as a share of its objective, is this many `tol`.
GAP_PER_TOL = 10


class NotSeparableError(ValueError):
    """A hard margin was asked for, but no hyperplane separates the classes."""


@dataclass(frozen=True)
class Certificate:
    """Evidence of how close a fit is to its optimum, computed in float64 from its coefficients.

    Attributes
    ----------
    converged : bool
        Whether `kkt_violation` is within the tolerance, and `duality_gap` is at most ten times
        the tolerance as a share of the objective, or else too small to tell from rounding.
    reason : str
        Why the solver stopped, and what to try if it did not converge.
    primal, dual : float
        The objective and its dual. The optimum lies between them.
    duality_gap : float or None
        `primal - dual`, or None for an indefinite kernel, where it would prove nothing.
    kkt_violation : float
        The largest violation of the optimality conditions. For an SVM it is the maximal
        violating pair, as in LIBSVM. Other machines give a relative residual or gradient.
    n_iter : int
        The solver's steps.
    """

    converged: bool
    reason: str
    primal: float
    dual: float
    duality_gap: float | None
    kkt_violation: float
    n_iter: int


def is_close(primal: float, gap: float, share: float, rounding: float = 0.0) -> bool:
    """Whether a duality gap is within `share` of both objectives, or within `rounding`."""
    return bool(gap <= max(share * min(abs(primal), abs(primal - gap)), rounding))


def certified(
    primal: float,
    gap: float,
    violation: float,
    tol: float,
    steps: int,
    failure: str | None,
    rounding: float = 0.0,
) -> Certificate:
    """The certificate of a convex problem. `failure` is the reason if it has not converged."""
    primal, gap = float(primal), float(gap)
    converged = bool(violation <= tol) and is_close(primal, gap, GAP_PER_TOL * tol, rounding)
    reason = CONVERGED if converged else str(failure)
    return Certificate(converged, reason, primal, primal - gap, gap, float(violation), steps)


def rescaled(certificate: Certificate, factor: float) -> Certificate:
    """The certificate of the same fit, with the objective multiplied by `factor`."""
    primal, dual, gap = certificate.primal, certificate.dual, certificate.duality_gap
    gap = None if gap is None else factor * gap
    return replace(certificate, primal=factor * primal, dual=factor * dual, duality_gap=gap)


def combined(certificates: Sequence[Certificate]) -> Certificate:
    """One certificate for independent problems: objectives add up, and the worst one speaks."""
    worst = max(certificates, key=lambda c: (not c.converged, c.kkt_violation))
    gaps = [c.duality_gap for c in certificates if c.duality_gap is not None]
    return Certificate(
        converged=worst.converged,
        reason=worst.reason,
        primal=sum(c.primal for c in certificates),
        dual=sum(c.dual for c in certificates),
        duality_gap=sum(gaps) if len(gaps) == len(certificates) else None,
        kkt_violation=max(c.kkt_violation for c in certificates),
        n_iter=sum(c.n_iter for c in certificates),
    )


@dataclass(frozen=True, eq=False)
class Explanation:
    """Predictions as sums over training rows, with one row of each array for each query.

    `contributions.sum(1) + remainder + intercept == score`. The largest terms alone can point
    the wrong way, so read them together with the totals and the nearest rows.

    Attributes
    ----------
    score : (queries,)
        The number explained: a prediction, a decision value or a lead in the vote.
    indices, contributions : (queries, top)
        The training rows with the largest terms, and those terms, largest magnitude first.
    remainder : (queries,)
        The sum of all other terms.
    intercept : (queries,)
    total_for, total_against : (queries,)
        The sums of all positive terms and of all negative terms.
    nearest : (queries, top)
        The stored training rows most like the query, nearest first.
    """

    score: np.ndarray
    indices: np.ndarray
    contributions: np.ndarray
    remainder: np.ndarray
    intercept: np.ndarray
    total_for: np.ndarray
    total_against: np.ndarray
    nearest: np.ndarray
