"""The base of the machines that can learn from more rows than memory holds."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import validate_data

from mercer._base import resolve
from mercer._base.inputs import seed_of
from mercer._base.machine import Explainable
from mercer._base.progress import Report
from mercer._base.survey import Survey, chunk_of, draw, survey
from mercer._engine.operator import batches
from mercer._engine.patterns import Patterns, take
from mercer._engine.threads import allowance, in_parallel
from mercer._rkhs.expansion import KernelExpansion
from mercer._solvers.ridge import Fit
from mercer._solvers.stream import Stream

CENTER_CONSTRAINTS = {
    "n_centers": [Interval(Integral, 1, None, closed="left"), None],
    "random_state": ["random_state"],
}
# A chunk has at most this many rows, and about this many values.
_CHUNK_ROWS, _CHUNK_VALUES = 1 << 15, 1 << 22


class StreamedMachine(Explainable):
    """A subclass states its problem in `_fit_stream`, which `mercer.dask` calls too."""

    n_centers: Any
    random_state: Any

    @property
    def _streams(self) -> bool:
        return self.n_centers is not None

    def _rows_in_memory(self, count: int) -> int:
        return min(count, allowance() * _CHUNK_ROWS) if self._streams else count

    def _fit_stream(self, stream: Stream, outputs: tuple, report: Report | None) -> None:
        """Fit to chunks of class numbers, or of 2D targets that the caller shaped as `outputs`."""
        raise NotImplementedError

    def _training_patterns(self, X: Any) -> Patterns:
        if self._streams and self._precomputed:
            raise ValueError(
                "n_centers avoids the Gram matrix, so it cannot use a precomputed one."
            )
        plain = isinstance(X, np.ndarray) and not isinstance(X, np.matrix | np.ma.MaskedArray)
        plain = plain and X.ndim == 2 and X.size > _CHUNK_VALUES and X.dtype.kind in "biuf"
        if not (self._streams and plain):
            return super()._training_patterns(X)
        self._forget("function_")
        resolve.refuse_ambiguous(self.kernel, X)
        return validate_data(self, X, skip_check_array=True)  # Each chunk is checked as it is read.

    def _stream(self, X: Patterns, y: np.ndarray, weights: np.ndarray) -> Stream:
        vectors = resolve.takes_vectors(self.kernel)
        return Stream(chunks_of(X, y, weights, 0, vectors))

    def _choose_centers(self, stream: Stream) -> tuple[Survey, Patterns, np.ndarray]:
        """Set `kernel_`, and draw the centres. Returns them with their rows."""
        summary = survey(stream)
        self._resolve(summary)
        drawn = draw(stream, summary.low, self.n_centers, seed_of(self.random_state))
        return summary, drawn.X, drawn.rows

    def _keep_centers(self, centers: Patterns, rows: np.ndarray, fit: Fit, outputs: tuple) -> None:
        coef, intercept = fit.coef.reshape(-1, *outputs), fit.intercept.reshape(outputs)
        self._center_rows = rows
        self.function_ = KernelExpansion._of(self.kernel_, centers, coef, intercept)
        self._certify(fit.certificate)


def chunks_of(X: Patterns, y: np.ndarray, weights: np.ndarray, offset: int, vectors: bool) -> list:
    """Split rows evenly into chunks. Those of an array are views of it."""
    count = X.shape[0]
    most = np.clip(_CHUNK_VALUES * count // max(X.size, 1), 1024, _CHUNK_ROWS)
    pieces = -(-count // most)

    def chunk(part: slice) -> list:
        return chunk_of(take(X, part), y[part], weights[part], offset + part.start, vectors)

    parts = list(batches(count, -(-count // max(pieces + pieces % 2 * (pieces > 1), 1))))
    return [one for found in in_parallel(chunk, parts) for one in found]
