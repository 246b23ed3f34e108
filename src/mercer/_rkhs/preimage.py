"""The way back from a point in feature space to the pattern whose features lie closest."""

import numpy as np

from mercer._data.patterns import dense, typical_row
from mercer._rkhs.expansion import KernelExpansion
from mercer._runtime.batches import BLOCK_VALUES, batches

_STEPS, _SETTLED = 200, 1e-8


def gaussian_preimages(
    f: KernelExpansion, scores: np.ndarray, shares: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """For each row of scores, the z whose features best match sum_i c_i phi(x_i).

    Here c = shares + f.coef @ scores, and the x_i are the centres of f. At the best z,
    z = sum_i c_i k(z, x_i) x_i / sum_i c_i k(z, x_i), which is iterated from `start` (Mika et al.,
    Kernel PCA and de-noising in feature spaces, NIPS 1998).
    """
    origin, metric = typical_row(f.centers), f.kernel._ranking_operator(f.centers)
    X, Z = dense(f.centers) - origin, start - origin
    gamma = float(f.kernel.gamma) if np.ndim(f.kernel.gamma) == 0 else 1.0
    size = np.abs(X).max()
    for part in batches(len(Z), BLOCK_VALUES // len(X)):
        c, moving = shares + scores[part] @ f.coef.T, np.arange(part.start, part.stop)
        for _ in range(_STEPS):
            r2 = metric.against(Z[moving] + origin).block()
            terms = c * np.exp(-gamma * (r2 - r2.min(axis=1, keepdims=True)))
            # Where negative terms cancel the rest the step is wild, so only positive ones pull.
            cancels = terms.sum(axis=1) < 1e-3 * np.abs(terms).sum(axis=1)
            terms[cancels] = np.maximum(terms[cancels], 1e-300 * (c[cancels] > 0))
            before, Z[moving] = Z[moving], terms @ X / terms.sum(axis=1, keepdims=True)
            still = np.abs(Z[moving] - before).max(axis=1) > _SETTLED * size
            c, moving = c[still], moving[still]
            if not len(moving):
                break
    return Z + origin
