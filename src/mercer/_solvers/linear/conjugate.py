"""Preconditioned conjugate gradients for a positive definite system M X = B."""

from collections.abc import Callable, Iterator

import numpy as np

from mercer._runtime.threads import checkpoint

Map = Callable[[np.ndarray], np.ndarray]


class IndefiniteError(ValueError):
    """A direction of negative curvature has turned up."""

    def __init__(
        self, message: str = "The kernel is not positive semi-definite on this data."
    ) -> None:
        super().__init__(message)


def iterates(
    multiply: Map, precondition: Map, B: np.ndarray, *, coupled: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ever better (X, B - M X), from X = 0. The caller says when to stop.

    Each column is a system of its own, unless M has `coupled` them into one.
    """

    def dot(U: np.ndarray, V: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->" if coupled else "ij,ij->j", U, V)

    def ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a / np.where(b > 0, b, np.inf)

    X, R = np.zeros(B.shape), B
    direction = Z = precondition(R)
    while True:
        checkpoint()
        image = multiply(direction)
        curvature = dot(direction, image)
        if not (curvature >= 0).all():
            raise IndefiniteError()
        step = ratio(dot(R, direction), curvature)
        X, R = X + step * direction, R - step * image
        yield X, R
        Z = precondition(R)
        # Conjugate to the last direction outright, which tolerates a preconditioner's rounding.
        direction = Z - ratio(dot(Z, image), curvature) * direction
