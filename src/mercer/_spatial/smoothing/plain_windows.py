"""The windows, and local fits with them, in NumPy alone.

They serve the user's own window, and ONNX. `windows` has the tuned ones.
"""

from collections.abc import Callable

import numpy as np

from mercer._spatial.smoothing.windows import solve_line

# Rows this close to a window's edge, or to the nearest row's distance, count as on it.
_EDGE = 1 + 1e-12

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


def local_weights(
    window: WindowChoice, offsets: np.ndarray, copies: np.ndarray, floors: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in each query's fit, and the logarithm of the sum of the query's windows.

    `offsets[query, row]` is in bandwidths, and `copies[query, row]` is the row's own weight. With
    `floors`, which are as in a `Window`, the fit is a line.
    """
    squares = np.where(copies > 0, np.einsum("qij,qij->qi", offsets, offsets), np.inf)
    q, tops = relative_windows(window, squares)
    masses = np.where(np.isfinite(squares.min(axis=1)), (q * copies).sum(axis=1), np.nan)
    q *= copies / masses[:, None]
    if floors is not None:
        # A local line has the weights q (1 - m' C^-1 (u - m)), as in `windows._tilt`.
        for i in np.flatnonzero(tops > -np.inf):
            centred = offsets[i] - (mean := q[i] @ offsets[i])
            system = np.vstack([(centred.T * q[i]) @ centred, mean])
            solve_line(system, floors)
            q[i] *= 1 - centred @ system[-1]
    return q, np.log(masses) + tops[:, 0]
