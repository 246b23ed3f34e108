"""Ridge regression and its leave-one-out predictions, in time that grows linearly with the rows.

The rows are cut into patches, which are cells of similar ones. Within a patch the kernel is
exact, and between two it passes through some landmarks Z:

    K ~ Q + blockdiag(K - Q),  where Q = F F' and F = K_xz K_zz^-1/2

This is the partially independent conditional (Snelson and Ghahramani, AISTATS 2007). With B for
those blocks and the noise, Woodbury's identity solves B + F F' a patch at a time. A table that is
small enough is one patch with no landmarks, and so is solved exactly.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mercer._operators.operator import Operator
from mercer._runtime import lapack
from mercer._runtime.batches import batches
from mercer._runtime.threads import allowance, in_parallel, serial_blas
from mercer._solvers.linear.low_rank import cholesky_of_rank
from mercer._solvers.linear.system import Factored
from mercer._solvers.result import Certificate, certified
from mercer._spatial.cells import Cells, Piecewise, grouped

#: The most rows that are solved exactly.
MOST_EXACT = 7000
# The most rows in a patch, and the landmarks.
_PATCH, _LANDMARKS = 1600, 1000
# The bytes that may be kept between the two passes over the patches.
_KEPT = 5e8
# The relative residual of a sound solution.
_TOL = 1e-4
_ILL = "the system is too ill-conditioned"


class Patched(NamedTuple):
    """`members` are the rows of each patch. `left_out` is what the other rows predict of each."""

    function: Piecewise
    members: list[np.ndarray]
    left_out: np.ndarray
    certificate: Certificate


class _Solved(NamedTuple):
    """`coef` has a row for each training row, and `errors` are those with that row left out."""

    function: Piecewise
    members: list[np.ndarray]
    coef: np.ndarray
    errors: np.ndarray


def solve(
    K: Operator, Y: np.ndarray, weights: np.ndarray, alpha: float, units: np.ndarray | None = None
) -> Patched:
    """Minimise sum_i w_i |y_i - f(x_i)|^2 + alpha |f|^2, for rows that come in random order.

    The rows of a patch that share a number among the `units` are left out together.
    """
    units = None if units is None or len(np.unique(units)) == len(Y) else units
    if len(Y) <= MOST_EXACT:
        function, members, coef, errors = _exactly(K, Y, weights, alpha, units)
    else:
        with serial_blas():
            function, members, coef, errors = _by_patches(K, Y, alpha / weights, units)
    w, fitted = weights[:, None], function.values(K, members)
    gap = (w * (Y - fitted - alpha * coef / w) ** 2).sum()
    primal = (w * (Y - fitted) ** 2 + alpha * coef * fitted).sum()
    size = (w * Y**2).sum()
    certificate = certified(primal, gap, (gap / (size or 1.0)) ** 0.5, _TOL, 1, _ILL)
    return Patched(function, members, Y - errors, certificate)


def _exactly(
    K: Operator, Y: np.ndarray, weights: np.ndarray, alpha: float, units: np.ndarray | None
) -> _Solved:
    """The solution and its left-out errors, which are coef over the diagonal of (K + noise)^-1."""
    root = np.sqrt(weights)
    system = Factored(K, root, alpha, strict=True)
    coef = root[:, None] * system.solve(root[:, None] * Y)
    if units is None:
        errors = coef / (weights * system.into_inverse_diagonal())[:, None]
    else:
        errors = _unit_errors(system.into_inverse(), coef / root[:, None], units) / root[:, None]
    cells, members = Cells.of(K, len(Y))
    return _Solved(Piecewise.of(cells, members, [coef]), members, coef, errors)


def _unit_errors(inverse: np.ndarray, coef: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The errors when each unit is left out whole. Only the `inverse`'s lower triangle is read."""
    names, units = np.unique(units, return_inverse=True)
    errors = np.empty(coef.shape)
    for own in grouped(units, len(names)):
        factor = linalg.cho_factor(inverse[np.ix_(own, own)], lower=True, check_finite=False)
        errors[own] = linalg.cho_solve(factor, coef[own], check_finite=False)
    return errors


def _by_patches(K: Operator, Y: np.ndarray, noise: np.ndarray, units: np.ndarray | None) -> _Solved:
    """The solution and its left-out errors, in two passes over the patches.

    With G = B^-1 F and core = (I + F'G)^-1, the inverse of B + F F' is B^-1 - G core G'.
    """
    drawn = np.arange(min(len(Y), _LANDMARKS))
    kept, L = cholesky_of_rank(K.block(drawn, drawn), 1e-7 * K.diag.max())
    landmarks, whitener = drawn[kept], linalg.inv(L).T if len(L) else L
    cells, members = Cells.of(K, _PATCH, landmarks)
    coef, errors = np.empty((2, *Y.shape))

    def solve_patch(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """F, and B^-1 times F and Y, and B^-1 itself or just its diagonal."""
        F = K.block(rows, landmarks) @ whitener
        B = K.block(rows, rows) - F @ F.T
        B.flat[:: len(B) + 1] += noise[rows]
        half = np.triu(lapack.inverse(lapack.cholesky(B.T)))
        inverse = half + np.triu(half, 1).T
        own = inverse.diagonal().copy() if units is None else inverse
        return F, inverse @ F, inverse @ Y[rows], own

    cache: dict[int, tuple[np.ndarray, ...]] = {}

    def sums(patch: int) -> np.ndarray:
        F, G, solved, own = solve_patch(members[patch])
        if (G.nbytes + solved.nbytes + own.nbytes) * patch < _KEPT:
            cache[patch] = G, solved, own
        return np.hstack([F.T @ G, F.T @ solved])

    waves = (range(len(members))[wave] for wave in batches(len(members), 4 * allowance()))
    total = functools.reduce(np.add, (part for w in waves for part in in_parallel(sums, w)))
    core = linalg.inv(np.eye(len(L)) + total[:, : len(L)]) if len(L) else L
    beta = core @ total[:, len(L) :]

    def finish(patch: int) -> np.ndarray:
        rows = members[patch]
        G, solved, own = cache.pop(patch, None) or solve_patch(rows)[1:]
        coef[rows] = solved - G @ beta
        if units is None:
            errors[rows] = coef[rows] / (own - np.einsum("ij,ij->i", G @ core, G))[:, None]
        else:
            errors[rows] = _unit_errors(own - G @ core @ G.T, coef[rows], units[rows])
        # The patch's own rows act through the exact kernel, and so not through the landmarks.
        return whitener @ (beta - whitener.T @ K.matmul(coef[rows], landmarks, rows))

    shared = in_parallel(finish, range(len(members)))
    rows = [np.append(landmarks, own) for own in members]
    pieces = [np.vstack([part, coef[own]]) for part, own in zip(shared, members, strict=True)]
    return _Solved(Piecewise.of(cells, rows, pieces), members, coef, errors)
