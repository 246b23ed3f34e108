"""SciPy's distances between sparse rows, at a cost that follows their stored values."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mercer._data.ordering import Flattened, flattened
from mercer._operators import costs
from mercer._runtime.batches import batches
from mercer._runtime.compiler import compiled
from mercer._runtime.signatures import Out2

# Distances to which a feature that is zero in both rows adds nothing.
_MERGED = "chebyshev", "minkowski", "canberra", "hamming", "braycurtis"
_CHEBYSHEV, _MINKOWSKI, _CANBERRA, _HAMMING, _BRAYCURTIS = range(len(_MERGED))


def _ratio_or_zero(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.where(top > 0, top / bottom, 0.0)


# Distances between sets, from how many items both have, only x, only z, and neither.
_OF_COUNTS: dict[str, Callable[..., np.ndarray]] = {
    "jaccard": lambda both, x, z, _: _ratio_or_zero(x + z, both + x + z),
    "dice": lambda both, x, z, _: (x + z) / (2 * both + x + z),
    "sokalsneath": lambda both, x, z, _: 2 * (x + z) / (both + 2 * (x + z)),
    "rogerstanimoto": lambda both, x, z, none: 2 * (x + z) / (both + none + 2 * (x + z)),
    "russellrao": lambda both, x, z, none: (x + z + none) / (both + x + z + none),
    "yule": lambda both, x, z, none: _ratio_or_zero(2 * x * z, both * none + x * z),
}
NAMES = {*_MERGED, *_OF_COUNTS}


@compiled
def _merge(kind: int, p: float, x: Flattened, first: int, z: Flattened, out: Out2[float]) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            s, s_end = x.starts[first + i], x.starts[first + i + 1]
            t, t_end = z.starts[j], z.starts[j + 1]
            total, scale = 0.0, 0.0
            while s < s_end or t < t_end:
                in_x = t == t_end or (s < s_end and x.columns[s] <= z.columns[t])
                in_z = s == s_end or (t < t_end and z.columns[t] <= x.columns[s])
                a, b = x.values[s] if in_x else 0.0, z.values[t] if in_z else 0.0
                s, t, gap = s + in_x, t + in_z, abs(a - b)
                if kind == _CHEBYSHEV:
                    total = max(total, gap)
                elif kind == _MINKOWSKI:
                    total += gap**p
                elif kind == _BRAYCURTIS:
                    total, scale = total + gap, scale + abs(a + b)
                elif gap > 0:
                    total += gap / (abs(a) + abs(b)) if kind == _CANBERRA else 1.0
            out[i, j] = total / scale if kind == _BRAYCURTIS else total


def distances(name: str, X: sparse.csr_array, Z: sparse.csr_array, p: float = 1.0) -> np.ndarray:
    """The distance `name` from each row of X to each of Z. `p` is Minkowski's power."""
    if name in _OF_COUNTS:
        X, Z = (1.0 * (rows != 0) for rows in (X, Z))
        both = (X @ Z.T).toarray()
        x, z = X.sum(axis=1)[:, None] - both, Z.sum(axis=1) - both
        with np.errstate(divide="ignore", invalid="ignore"):
            return _OF_COUNTS[name](both, x, z, X.shape[1] - both - x - z)
    out, x, z = np.empty((X.shape[0], Z.shape[0])), flattened(X), flattened(Z)
    steps = Z.nnz + Z.shape[0] * (1 + X.nnz / max(X.shape[0], 1))
    for part in batches(len(out), int(costs.SCALAR_CALL / steps)):
        _merge(_MERGED.index(name), float(p), x, part.start, z, out[part])
    if name == "minkowski":
        return out ** (1 / p)
    return out / X.shape[1] if name == "hamming" else out
