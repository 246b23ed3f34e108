"""Neighbours by the other metrics that a k-d tree can serve."""

import contextlib
from typing import Any

import numpy as np

from mercer._data.patterns import Matrix, dense, spaced_rows, typical_row
from mercer._operators.cpu.shortlists import Shortlists
from mercer._runtime import costs
from mercer._runtime.batches import BLOCK_VALUES
from mercer._runtime.lazy import lazy
from mercer._spatial import kd_tree
from mercer._spatial.found import MISSING, Consumer, settled
from mercer._spatial.nearest import TREE_ROOMS, in_batches, screened

_EPSILON, _SMALLEST = float(np.finfo(np.float64).eps), float(np.finfo(np.float64).tiny)


class TreeIndex:
    """Searches dense rows by any norm that a tree has, as `BlockIndex` does.

    On wide rows it visits every leaf, which is still a search in SIMD.
    """

    def __init__(self, X: np.ndarray, norm: kd_tree.Norm, metric: Any) -> None:
        self._X, self._norm, self.count, self.metric = X, norm, len(X), metric

    @lazy
    def _tree(self) -> kd_tree.Tree:
        return kd_tree.build(self._placed(self._X)[0], self._norm.scales)

    def _placed(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        """The points that stand for rows in the tree, and how far rounding may have moved them."""
        return X, 0.0

    def _measured(
        self, X: np.ndarray, rows: np.ndarray, cols: np.ndarray, found: np.ndarray
    ) -> Any:
        """The values that rank the pairs, which the tree has `found` between their points."""
        return found

    def visit(self, X: Matrix, queries: np.ndarray, k: int, consume: Consumer) -> None:
        tree, rooms = self._tree, [*(2 * k + extra for extra in TREE_ROOMS), 2 * self.count + 8]

        def search(part: slice) -> None:
            points, blur = self._placed(batch := dense(X[queries[part]]))

            def screen(rows: np.ndarray, k: int, room: int) -> Shortlists:
                return kd_tree.shortlists(tree, self._norm, points[rows], k, room, blur)[0]

            crowded: list[np.ndarray] = []
            for rows, cols, found in screened(len(batch), k, [(screen, r) for r in rooms], crowded):
                consume(
                    settled(queries[part], rows, cols, self._measured(batch, rows, cols, found), k)
                )
            if any(map(len, crowded)):
                raise ValueError(MISSING)

        width = self._X.shape[1]
        in_batches(
            search, len(queries), min(costs.CALL / 8 / self._X.size, BLOCK_VALUES / (k * width))
        )


class Minkowski(TreeIndex):
    """Sums of powers of the scaled gaps, in a unit near the rows' spread, lest they underflow."""

    def __init__(self, X: np.ndarray, power: float, scales: np.ndarray) -> None:
        spread = np.median(np.abs((spaced_rows(X) - typical_row(X)) * scales).max(axis=1))
        unit = 2.0 ** np.clip(np.frexp(spread)[1], -700, 700)
        norm = kd_tree.Norm(kd_tree.POWERS, scales / unit, power)
        super().__init__(X, norm, lambda total: unit * total ** (1 / power))

    def _measured(
        self, X: np.ndarray, rows: np.ndarray, cols: np.ndarray, found: np.ndarray
    ) -> Any:
        # One row that underflows is the nearest, but several cannot be put in order.
        lost = np.flatnonzero(found < _SMALLEST)
        lost = lost[((X[rows[lost]] - self._X[cols[lost]]) * self._norm.scales).any(axis=1)]
        if np.bincount(rows[lost]).max(initial=0) > 1:
            raise ValueError(
                f"With p={self._norm.power:g}, the distances underflow float64. Lower p, or use "
                "metric='chebyshev', which is its limit."
            )
        return found


class Sphere(TreeIndex):
    """Latitudes and longitudes, as points in space. The chord ranks them as the arc does."""

    def __init__(self, X: np.ndarray) -> None:
        norm = kd_tree.Norm(kd_tree.SQUARES, np.ones(3))
        super().__init__(X, norm, lambda h: 2 * np.arcsin(np.sqrt(np.clip(h, 0.0, 1.0))))
        self._largest = np.abs(X).max()

    def _placed(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        (height, y), (radius, x) = np.sin(X.T), np.cos(X.T)
        blur = 4 * _EPSILON * (1 + self._largest + np.abs(X).max())
        return np.column_stack([radius * x, radius * y, height]), blur

    def _measured(
        self, X: np.ndarray, rows: np.ndarray, cols: np.ndarray, found: np.ndarray
    ) -> Any:
        x, z = X[rows].T, self._X[cols].T
        north, east = np.sin((x - z) / 2) ** 2
        return north + np.cos(x[0]) * np.cos(z[0]) * east


class Whitened(TreeIndex):
    """Mahalanobis's distance, which is Euclid's after a change of basis. `form` is definite."""

    def __init__(self, X: np.ndarray, form: np.ndarray) -> None:
        super().__init__(X, kd_tree.Norm(kd_tree.SQUARES, np.ones(len(form))), np.sqrt)
        self._form, self._centre = form, typical_row(X)
        self._basis = np.linalg.cholesky((form + form.T) / 2)
        self._reach = np.abs(X - self._centre).max(axis=0)

    def _placed(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        centred = X - self._centre
        terms = np.maximum(np.abs(centred).max(axis=0), self._reach) @ np.abs(self._basis)
        return centred @ self._basis, (len(terms) + 2) * _EPSILON * float(np.linalg.norm(terms))

    def _measured(
        self, X: np.ndarray, rows: np.ndarray, cols: np.ndarray, found: np.ndarray
    ) -> Any:
        gaps = X[rows] - self._X[cols]  # Without BLAS, equal gaps give equal bits.
        return np.einsum("ij,ij->i", np.einsum("ij,jk->ik", gaps, self._form), gaps)


def tree_index(metric: str, parameters: dict, X: np.ndarray) -> TreeIndex | None:
    """The index for a metric under SciPy's name and keywords, if there is one."""
    ones, keys = np.ones(X.shape[1]), {key for key in parameters if parameters[key] is not None}
    plain = {
        "chebyshev": (kd_tree.LARGEST, np.positive),
        "canberra": (kd_tree.RELATIVE, np.positive),
        "hamming": (kd_tree.MISMATCHES, lambda count: count / len(ones)),
    }
    if any(np.shape(parameters[key]) != ones.shape for key in keys & {"w", "V"}):
        return None
    if metric in plain and not keys:
        return TreeIndex(X, kd_tree.Norm(plain[metric][0], ones), plain[metric][1])
    if metric == "minkowski" and keys <= {"p", "w"} and (p := parameters["p"]) < np.inf:
        weights = np.asarray(parameters["w"], np.float64) if "w" in keys else ones
        with np.errstate(all="ignore"):
            scales = weights ** (1 / p)
            is_sound = (weights == 0) | (np.abs(np.log(scales)) < 200)
        return Minkowski(X, p, scales) if is_sound.all() else None
    if metric == "seuclidean" and keys == {"V"} and (np.asarray(parameters["V"]) > 0).all():
        scales = np.asarray(parameters["V"], np.float64) ** -0.5
        return TreeIndex(X, kd_tree.Norm(kd_tree.SQUARES, scales), np.sqrt)
    if metric == "mahalanobis" and keys == {"VI"}:
        form = np.asarray(parameters["VI"], np.float64)
        with contextlib.suppress(np.linalg.LinAlgError):
            return Whitened(X, form) if np.isfinite(form).all() else None
    return Sphere(X) if metric == "haversine" else None
