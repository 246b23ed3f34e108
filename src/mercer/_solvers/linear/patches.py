"""Ridge regression and its leave-one-out predictions, in time that grows linearly with the rows.

The rows are cut into patches of similar ones. Within a patch the kernel is exact, and between two
it passes through some landmarks Z:

    K ~ Q + blockdiag(K - Q),  where Q = F F' and F = K_xz K_zz^-1/2

This is the partially independent conditional (Snelson and Ghahramani, AISTATS 2007). With B for
those blocks and the noise, Woodbury's identity solves B + F F' a patch at a time. A table that is
small enough is one patch with no landmarks, and so is solved exactly.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mercer._operators.operator import Operator, finite
from mercer._records.record import require, stored
from mercer._records.storable import Value
from mercer._runtime import lapack
from mercer._runtime.batches import batches
from mercer._runtime.lazy import lazy
from mercer._runtime.threads import allowance, in_parallel, serial_blas
from mercer._solvers.linear.low_rank import cholesky_of_rank
from mercer._solvers.linear.system import Factored
from mercer._solvers.result import Certificate, certified

#: The most rows that are solved exactly.
MOST_EXACT = 7000
# The most rows in a patch, the landmarks, and how many of those place a row in its patch.
_PATCH, _LANDMARKS, _GUIDES = 1600, 1000, 128
# The bytes that may be kept between the two passes over the patches.
_KEPT = 5e8
# The relative residual of a sound solution.
_TOL = 1e-4
_ILL = "the system is too ill-conditioned"


@dataclass(frozen=True, eq=False)
class Patches(Value):
    """In patch p, f(x) = sum_z shared[p, z] k(z, x) + the sum of coef[i] k(x_i, x) over its rows.

    A tree finds the patch. Its node t sends x to node 2t + 1, or to 2t + 2 if the kernel's values
    at the first landmarks have a product with `normals[t]` that is over `cuts[t]`.
    """

    coef: np.ndarray = stored("dense[rows, outputs]")
    landmarks: np.ndarray = stored("index<rows[landmarks]")
    shared: np.ndarray = stored("dense[patches, landmarks, outputs]")
    owner: np.ndarray = stored("index<patches[rows]")
    normals: np.ndarray = stored("dense[nodes, guides]")
    cuts: np.ndarray = stored("dense[nodes]")

    def _check(self) -> None:
        count, guides = len(self.shared), self.normals.shape[1]
        is_tree = len(self.cuts) == count - 1 and count.bit_count() == 1
        require(is_tree and guides <= len(self.landmarks), "the patches do not form a tree")
        lengths = np.linalg.norm(self.normals, axis=1)
        require(not guides or np.allclose(lengths, 1), "a cut between patches is misshapen")

    @lazy
    def members(self) -> list[np.ndarray]:
        """Each patch's training rows."""
        return _grouped(self.owner, len(self.shared))

    @property
    def thresholds(self) -> np.ndarray:
        """Just above the cuts. Copies of a row may lie on one, and rounding must not place them."""
        return self.cuts + 1e-9

    def terms(self, patch: int) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that a patch's function rests on, and their coefficients."""
        own = self.members[patch]
        return np.append(self.landmarks, own), np.vstack([self.shared[patch], self.coef[own]])

    def places(self, K: Operator) -> list[np.ndarray]:
        """For each patch, the rows of K that lie in it. K's columns are the training rows."""
        nodes = np.zeros(K.shape[0], int)
        if len(self.cuts):
            values = K.block(None, self.landmarks[: self.normals.shape[1]])
            for _ in range(len(self.cuts).bit_length()):
                heights = np.einsum("ij,ij->i", values, self.normals[nodes])
                nodes = 2 * nodes + 1 + (heights > self.thresholds[nodes])
        return _grouped(nodes - len(self.cuts), len(self.shared))

    def values(self, K: Operator, places: list[np.ndarray] | None = None) -> np.ndarray:
        """f at the rows of K."""
        out = np.empty((K.shape[0], self.coef.shape[1]))
        for patch, rows in enumerate(places or self.places(K)):
            if len(rows):
                cols, coef = self.terms(patch)
                out[rows] = K.matmul(coef, rows, cols)
        return finite(out)


class Solution(NamedTuple):
    """`left_out` is what all the other rows predict of each."""

    patches: Patches
    left_out: np.ndarray
    certificate: Certificate


def solve(
    K: Operator, Y: np.ndarray, weights: np.ndarray, alpha: float, units: np.ndarray | None = None
) -> Solution:
    """Minimise sum_i w_i |y_i - f(x_i)|^2 + alpha |f|^2, for rows that come in random order.

    The rows of a patch that share a number among the `units` are left out together.
    """
    units = None if units is None or len(np.unique(units)) == len(Y) else units
    if len(Y) <= MOST_EXACT:
        patches, errors = _exactly(K, Y, weights, alpha, units)
    else:
        with serial_blas():
            patches, errors = _by_patches(K, Y, alpha / weights, units)
    coef, w = patches.coef, weights[:, None]
    fitted = patches.values(K, patches.members)
    gap = (w * (Y - fitted - alpha * coef / w) ** 2).sum()
    primal = (w * (Y - fitted) ** 2 + alpha * coef * fitted).sum()
    size = (w * Y**2).sum()
    certificate = certified(primal, gap, (gap / (size or 1.0)) ** 0.5, _TOL, 1, _ILL)
    return Solution(patches, Y - errors, certificate)


def _exactly(
    K: Operator, Y: np.ndarray, weights: np.ndarray, alpha: float, units: np.ndarray | None
) -> tuple[Patches, np.ndarray]:
    """The solution and its left-out errors, which are coef over the diagonal of (K + noise)^-1."""
    root = np.sqrt(weights)
    system = Factored(K, root, alpha, strict=True)
    coef = root[:, None] * system.solve(root[:, None] * Y)
    nowhere, shared = np.zeros(0, int), np.zeros((1, 0, Y.shape[1]))
    patches = Patches(coef, nowhere, shared, np.zeros(len(Y), int), np.zeros((0, 0)), np.zeros(0))
    if units is None:
        return patches, coef / (weights * system.into_inverse_diagonal())[:, None]
    return patches, _unit_errors(system.into_inverse(), coef / root[:, None], units) / root[:, None]


def _unit_errors(inverse: np.ndarray, coef: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The same for whole units, with blocks of the `inverse`'s lower triangle for its diagonal."""
    names, units = np.unique(units, return_inverse=True)
    errors = np.empty(coef.shape)
    for own in _grouped(units, len(names)):
        factor = linalg.cho_factor(inverse[np.ix_(own, own)], lower=True, check_finite=False)
        errors[own] = linalg.cho_solve(factor, coef[own], check_finite=False)
    return errors


def _by_patches(
    K: Operator, Y: np.ndarray, noise: np.ndarray, units: np.ndarray | None
) -> tuple[Patches, np.ndarray]:
    """The solution and its left-out errors, in two passes over the patches.

    With G = B^-1 F and core = (I + F'G)^-1, the inverse of B + F F' is B^-1 - G core G'.
    """
    drawn = np.arange(min(len(Y), _LANDMARKS))
    kept, L = cholesky_of_rank(K.block(drawn, drawn), 1e-7 * K.diag.max())
    landmarks, whitener = drawn[kept], linalg.inv(L).T if len(L) else L
    owner, normals, cuts = _cut(K, landmarks[:_GUIDES], _PATCH)
    members = _grouped(owner, len(cuts) + 1)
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

    shared = np.array(in_parallel(finish, range(len(members))))
    return Patches(coef, landmarks, shared, owner, normals, cuts), errors


def neighbourhoods(K: Operator, most: int) -> list[np.ndarray]:
    """Rows that come in random order, in groups of at `most` so many similar ones."""
    with serial_blas():
        owner, _, cuts = _cut(K, np.arange(min(K.shape[0], _GUIDES)), most)
    return _grouped(owner, len(cuts) + 1)


def _cut(K: Operator, guides: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    """Halve the rows again and again, across the direction in which they spread most."""
    count = 2 ** ((K.shape[0] - 1) // most).bit_length()
    normals, cuts = np.zeros((count - 1, len(guides))), np.zeros(count - 1)
    nodes, owner = [np.arange(K.shape[0])], np.empty(K.shape[0], int)
    for t in range(count - 1):
        rows = nodes[t]
        if len(guides):
            sample = K.block(rows[:500], guides)
            normals[t] = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][0]
        heights = K.matmul(normals[t], rows, guides)
        low, high = np.array_split(np.argsort(heights, kind="stable"), 2)
        cuts[t] = (heights[low[-1]] + heights[high[0]]) / 2
        nodes += [rows[np.sort(low)], rows[np.sort(high)]]
    for patch, rows in enumerate(nodes[count - 1 :]):
        owner[rows] = patch
    return owner, normals, cuts


def _grouped(owner: np.ndarray, count: int) -> list[np.ndarray]:
    ends = np.bincount(owner, minlength=count).cumsum()
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])
