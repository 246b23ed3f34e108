"""Short vectors whose distances are lower bounds on those of wide rows.

Each is a row's projection on the leading principal directions, with the length of the rest. Most
pairs of images or embeddings are too far apart even by that bound, and need no closer look.
"""

import numpy as np
from scipy.spatial.distance import cdist

from mercer._data.patterns import spaced_rows, squared_norms, typical_row
from mercer._operators.cpu.search.distances import DistanceOperator
from mercer._operators.formula import Quantity
from mercer._operators.operator import Wanted
from mercer._operators.search.shortlists import Shortlists
from mercer._runtime.batches import batches
from mercer._runtime.lazy import lazy
from mercer._runtime.threads import in_parallel, serial_blas

# A projection is this many times shorter than its row, and its directions come from so many rows.
_SHORTER, _SAMPLE = 8, 1500
# A closer look costs several times a pair's share of a tile, and more are taken early in a search.
_MOST_LOOKED_AT = 0.02


class Projection:
    """The projection that suits the rows X."""

    def __init__(self, X: np.ndarray) -> None:
        self._X, self._centre = X, typical_row(X)
        self._sample = sample = spaced_rows(X, _SAMPLE) - self._centre
        basis = sample[: X.shape[1] // _SHORTER - 1].T
        with serial_blas():
            self._basis = np.linalg.qr(sample.T @ (sample @ basis))[0]

    def _project(self, centred: np.ndarray) -> np.ndarray:
        along = centred @ self._basis
        rest = np.sqrt((squared_norms(centred) - squared_norms(along)).clip(0))
        return np.column_stack([along, rest])

    def is_sharp(self, share: float) -> bool:
        """Whether it rules out nearly all rows, when the nearest `share` of them is wanted."""
        queries, others = self._sample[-16:], self._sample[:-16]
        with serial_blas():
            bounds = cdist(self._project(queries), self._project(others))
        rank = int(min(share, 1) * (len(others) - 1))
        limits = np.sort(cdist(queries, others), axis=1)[:, rank, None]
        return bool(np.mean(bounds <= limits) < _MOST_LOOKED_AT)

    def _of(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The projections of X, and X itself centred in float32."""
        whole = np.empty(X.shape, np.float32)

        def project(part: slice) -> np.ndarray:
            whole[part] = centred = X[part] - self._centre
            return self._project(centred)

        with serial_blas():
            return np.vstack(in_parallel(project, list(batches(len(X), 256)))), whole

    @lazy
    def _stored(self) -> tuple[DistanceOperator, np.ndarray]:
        short, whole = self._of(self._X)
        squares = Quantity("squared_distance", lambda _: np.asarray)
        screen = DistanceOperator(squares, short).screening()
        assert screen is not None
        return screen, whole

    def shortlists(self, X: np.ndarray, k: Wanted, room: int) -> Shortlists:
        """The shortlist of each query in X."""
        (short, whole), (screen, stored) = self._of(X), self._stored
        return screen.against(np.nan_to_num(short)).shortlists(k, room, (whole, stored))
