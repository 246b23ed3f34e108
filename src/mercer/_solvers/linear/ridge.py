"""Penalised least squares in a kernel's Hilbert space.

    minimise  sum_i w_i (y_i - f(x_i) - b)^2 + alpha |f|^2

With S = diag(sqrt(w)), the coefficients are S u, where (S K S + alpha I) u = S (y - b).
"""

import contextlib
import itertools
from dataclasses import replace

import numpy as np
from scipy import linalg

from mercer._operators.operator import Operator, finite
from mercer._operators.stored import LARGEST_HELD
from mercer._runtime.memory import require_memory
from mercer._runtime.threads import serial_blas
from mercer._solvers.linear import low_rank
from mercer._solvers.linear.conjugate import IndefiniteError, iterates
from mercer._solvers.result import (
    GAP_PER_TOL,
    STOPPED,
    Fit,
    Report,
    certified,
    is_close,
)

#: The relative residual to reach.
TOL = 1e-6
# The preconditioner's rank as a multiple of sqrt(n), where it costs a few products, and its bytes.
_RANK, _FACTOR_BYTES = 13, 8e8
# Iterations between fresh residuals, and the most rounds of them.
_ITERATIONS, _ROUNDS = 200, 6
# The reduction to ask of a round that is needed only to close the duality gap.
_FURTHER = 1e-3
# The relative error of a sum of kernel values.
_ROUNDING = 1e-14

_STALLED = "the system is too ill-conditioned. Raise alpha, or scale the features"


def balanced(coef: np.ndarray) -> np.ndarray:
    """Coefficients whose sum, already small, is zero to rounding. A far origin magnifies it."""
    sizes = np.abs(coef)
    return coef - sizes * (coef.sum(axis=0) / np.maximum(sizes.sum(axis=0), 1e-300))


class Factored:
    """Solves the system by Cholesky, or in the least-squares sense if it is not definite."""

    def __init__(self, K: Operator, root: np.ndarray, alpha: float) -> None:
        advice = "Use solver='cg' with alpha > 0, or n_centers."
        require_memory(8 * len(root) ** 2, f"The kernel matrix of {len(root):,} rows", advice)
        self.steps, self.definite = 1, True
        try:
            self._factor = linalg.cho_factor(_matrix(K, root, alpha), overwrite_a=True)
        except linalg.LinAlgError:
            self._inverse, self.definite = linalg.pinvh(_matrix(K, root, alpha)), False

    def solve(
        self, B: np.ndarray, reduction: float = TOL, report: Report | None = None
    ) -> np.ndarray:
        if not self.definite:
            return self._inverse @ B
        return linalg.cho_solve(self._factor, B, check_finite=False)


def _matrix(K: Operator, root: np.ndarray, alpha: float) -> np.ndarray:
    M = finite(K.block())
    if (root != 1).any():
        M *= root
        M *= root[:, None]
    M.flat[:: len(M) + 1] += alpha
    return M.T  # LAPACK's order, so that it is not copied.


class Iterative:
    """Solves the system by conjugate gradients, preconditioned with a low-rank factor of K."""

    definite = True

    def __init__(self, K: Operator, root: np.ndarray, alpha: float) -> None:
        if not alpha > 0:
            raise ValueError("Conjugate gradients need alpha > 0. Use solver='cholesky'.")
        self._root, self._alpha, self.steps = root[:, None], alpha, 0
        rough = K.rough()
        # Entries' errors add up like a random walk, and must stay well below alpha.
        self._K = rough if rough.error * np.linalg.norm(root**2) < 0.1 * alpha else K
        source = self._K if 1e-7 * root**2 @ K.diag < 0.1 * alpha else K
        room = _FACTOR_BYTES / (len(root) * np.dtype(source.dtype).itemsize)
        with serial_blas():
            rank = int(min(_RANK * len(root) ** 0.5, room))
            self._F = F = low_rank.factorise(source, root**2 / alpha, rank, enough=1.0).F
            F *= self._root.astype(F.dtype)
            core = low_rank.transposed_product(F, F)
            core.flat[:: len(core) + 1] += alpha + 4 * np.finfo(F.dtype).eps * core.diagonal()
            self._core = linalg.cho_factor(core)

    def _multiply(self, U: np.ndarray) -> np.ndarray:
        return self._root * self._K.matmul(self._root * U) + self._alpha * U

    def _precondition(self, R: np.ndarray) -> np.ndarray:
        """(F F' + alpha I)^-1 R up to a factor, by Woodbury's identity."""
        inner = linalg.cho_solve(self._core, low_rank.transposed_product(self._F, R), False, False)
        return R - low_rank.product(self._F, inner)

    def solve(
        self, B: np.ndarray, reduction: float = TOL, report: Report | None = None
    ) -> np.ndarray:
        sizes = np.linalg.norm(B, axis=0)
        sizes[sizes == 0] = 1.0  # Unit columns keep float32 clear of underflow.
        with serial_blas():
            steps = iterates(self._multiply, self._precondition, B / sizes)
            for X, R in itertools.islice(steps, _ITERATIONS):  # noqa: B007
                self.steps += 1
                left = np.linalg.norm(R, axis=0).max()
                if left <= reduction or (report and report(left * TOL / reduction)):
                    break
        return X * sizes


def choose(K: Operator, alpha: float, outputs: int, is_psd: bool | None) -> str:
    """Cholesky while its n^3 / 3 is less than some dozens of products, or if nothing else works."""
    affordable = min(max(150 * (K.cost + outputs), 2000), LARGEST_HELD)
    return "cholesky" if K.shape[0] <= affordable or alpha == 0 or is_psd is False else "cg"


def solve(
    K: Operator,
    y: np.ndarray,
    weights: np.ndarray,
    alpha: float,
    *,
    intercept: bool,
    solver: str = "auto",
    is_psd: bool | None = True,
    report: Report | None = None,
) -> Fit:
    """Fit each column of y, and certify the result by a fresh float64 residual."""
    K, root = K.translated() if intercept else K, np.sqrt(weights)
    method = choose(K, alpha, y.shape[1], is_psd) if solver == "auto" else solver
    problem = K, y, root, alpha, intercept, is_psd, report
    if method == "cg" and solver == "cg":
        return _refine(Iterative(K, root, alpha), *problem)
    if method == "cg":
        with contextlib.suppress(IndefiniteError, linalg.LinAlgError):
            fit = _refine(Iterative(K, root, alpha), *problem)
            if fit.certificate.reason != _STALLED or len(y) > LARGEST_HELD:
                return fit
    return _refine(Factored(K, root, alpha), *problem)


def _refine(
    system: Factored | Iterative,
    K: Operator,
    y: np.ndarray,
    root: np.ndarray,
    alpha: float,
    intercept: bool,
    is_psd: bool | None,
    report: Report | None,
) -> Fit:
    """Solve for the residual until it is small, which also repairs float32's errors."""
    stopped: list[bool] = []

    def watch(violation: float) -> bool:
        stopped.append(bool(report and report(violation)))
        return stopped[-1]

    offset = np.sort(y, axis=0)[len(y) // 2] * intercept
    root, level = root[:, None], np.zeros(y.shape[1])
    residual = target = root * (y - offset)
    size = np.maximum(np.linalg.norm(target, axis=0), 1e-300)
    u, violation, lengths = np.zeros(y.shape), 1.0, root * np.sqrt(np.abs(K.diag))[:, None]
    for _ in range(_ROUNDS):
        right = np.hstack([residual, root]) if intercept else residual
        step = system.solve(
            right, min(0.5 * TOL / violation, 0.1) if violation > TOL else _FURTHER, watch
        )
        if intercept:  # The level is whatever makes the coefficients sum to zero.
            step, unit = step[:, :-1], step[:, -1:]
            rise = (root * (u + step)).sum(axis=0) / ((root * unit).sum() or 1.0)
            step, level = step - unit * rise, level + rise
        u = balanced(root * (u + step)) / root if intercept else u + step
        fitted = root * finite(K.matmul(root * u))
        error = target - fitted - root * level
        residual = error - alpha * u
        before, violation = violation, (np.linalg.norm(residual, axis=0) / size).max()
        primal, gap = float((error**2 + alpha * u * fitted).sum()), float((residual**2).sum())
        # What rounding leaves in a residual: each is a sum of terms as large as these.
        rounding = _ROUNDING**2 * float(
            (lengths**2).sum() * (lengths.T**2 @ u**2).sum() + size @ size
        )
        close = is_close(primal, gap, GAP_PER_TOL * TOL, rounding) or is_psd is False
        if (violation <= TOL and close) or violation > before / 2 or any(stopped):
            break
    failure = STOPPED if any(stopped) else _STALLED
    allowed = np.inf if is_psd is False or not system.definite else rounding
    certificate = certified(primal, gap, violation, TOL, system.steps, failure, allowed)
    if is_psd is False or (is_psd is None and not system.definite):
        certificate = replace(certificate, duality_gap=None)
    return Fit(root * u, offset + level - K.offset(root * u), certificate)
