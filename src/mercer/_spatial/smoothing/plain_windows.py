"""The windows, and local fits with them, in NumPy alone.

They serve the user's own window, and ONNX. `windows` has the tuned ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mercer._data.held_out import LeftOut
from mercer._data.patterns import Matrix, dense
from mercer._runtime.batches import batches
from mercer._spatial.smoothing.windows import Smoothed, solve_line

# Rows this close to a window's edge, or to the nearest row's distance, count as on it.
_EDGE = 1 + 1e-12
# The differences between queries and rows that are held at once, which should stay in the cache.
_OFFSETS = 1 << 17

#: The logarithm of each window at u bandwidths.
LOG_WINDOWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": lambda u: -0.5 * u * u,
    "exponential": np.negative,
    "tophat": lambda u: np.where(u < 1, 0.0, -np.inf),
    "epanechnikov": lambda u: np.log((1 - u * u).clip(0)),
    "linear": lambda u: np.log((1 - u).clip(0)),
    "cosine": lambda u: np.log(np.sin(np.pi / 2 * (1 - u).clip(0))),
    "tricube": lambda u: 3 * np.log((1 - u * u * u).clip(0)),
    "box": lambda u: np.where(u * u > _EDGE, -np.inf, 0.0),
}


#: A name, or the user's function of an array of distances in bandwidths.
WindowChoice = str | Callable[[np.ndarray], np.ndarray]


class Local(NamedTuple):
    """A local fit to `targets` at the rows X. With `floors` it is a line, as in a `Window`."""

    X: np.ndarray
    weights: np.ndarray
    readings: np.ndarray
    targets: np.ndarray
    window: WindowChoice
    floors: np.ndarray | None


def log_window(window: WindowChoice, u: np.ndarray) -> np.ndarray:
    """The window's logarithm. The user's is never asked about an infinite distance."""
    if isinstance(window, str):
        return LOG_WINDOWS[window](u)
    values = np.where(u < np.inf, window(np.where(u < np.inf, u, 0.0)), 0.0)
    if not ((values >= 0) & (values < np.inf)).all():
        raise ValueError("A window must be finite and never negative, at a distance of 0 too.")
    return np.log(values)


def relative_windows(window: WindowChoice, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query's windows over the largest of them, and the logarithm of that one.

    Where a compact window holds no row, the nearest rows get 1.
    """
    logs = log_window(window, np.sqrt(squares))
    tops = logs.max(axis=1, keepdims=True)
    nearest = squares <= squares.min(axis=1, keepdims=True) * _EDGE
    return np.where(tops > -np.inf, np.exp(logs - tops), 1.0 * nearest), tops


def smooth(local: Local, scales: np.ndarray, X: Matrix | LeftOut, *, weights: bool) -> Smoothed:
    """The local fit at each query, or at each case of leave-one-out."""
    cases, X = (X, local.X[X.rows]) if isinstance(X, LeftOut) else (None, X)
    shapes = local.targets.shape[1], 2, len(local.X) * weights
    out = Smoothed(*(np.zeros((X.shape[0], columns)) for columns in shapes))
    for part in batches(X.shape[0], _OFFSETS // local.X.size):
        copies = np.tile(local.weights, (part.stop - part.start, 1))
        if cases is not None:
            copies[np.arange(len(copies)), cases.rows[part]] -= cases.removed[part]
        with np.errstate(all="ignore"):  # The caller checks the result.
            q, out.facts[part, 0] = _shares(
                local, (local.X - dense(X[part])[:, None]) * scales, copies
            )
            out.means[part] = q @ local.targets
            readings = np.where(copies > 0, local.readings * copies / local.weights, 1.0)
            out.facts[part, 1] = (q * q / readings).sum(axis=1)
        out.weights[part] = q[:, : shapes[2]]
    return out


def _shares(local: Local, offsets: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in each query's fit, and the logarithm of the windows' sum."""
    squares = np.where(copies > 0, np.einsum("qij,qij->qi", offsets, offsets), np.inf)
    q, tops = relative_windows(local.window, squares)
    masses = np.where(np.isfinite(squares.min(axis=1)), (q * copies).sum(axis=1), np.nan)
    q *= copies / masses[:, None]
    if local.floors is not None:
        for i in np.flatnonzero(tops > -np.inf):
            q[i] = _tilted(q[i], offsets[i], local.floors)
    return q, np.log(masses) + tops[:, 0]


def _tilted(q: np.ndarray, offsets: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """The weights of a local line, q (1 - m' C^-1 (u - m))."""
    centred = offsets - (mean := q @ offsets)
    system = np.vstack([(centred.T * q) @ centred, mean])
    solve_line(system, floors)
    return q * (1 - centred @ system[-1])
