"""How a local mean with a Gaussian window changes with each feature's bandwidth.

Widening bandwidth k multiplies row j's window by about 1 + u_jk^2 d(log h_k). That moves the fit by
sum_j q_j r_j u_jk^2 d(log h_k), where q_j is the row's weight in the fit, r_j its residual, and
u_jk its offset from the query along feature k, in units of the bandwidth h_k.
"""

import numpy as np

from mercer._data.patterns import Matrix
from mercer._operators.search.kd_tree import LANES, Tree, Walk
from mercer._runtime.compiler import compiled
from mercer._runtime.intrinsics.simd import (
    fill_panel,
    fma,
    lane_sum,
    load_panel,
    panel_lanes,
    store,
)
from mercer._runtime.signatures import In1, In2, Out1, Out2
from mercer._runtime.threads import in_parallel
from mercer._spatial.smoothing.windows import (
    Scratch,
    Window,
    gather,
    job_of,
    mass_of,
    offset_of,
    parts_of,
    stored_panel,
    weigh,
)


@compiled
def _slopes(
    tree: Tree,
    walk: Walk,
    window: Window,
    X: In2[float],
    own: In1[int],
    kept: In1[float],
    work: Scratch,
    r: Out1[float],
    means: In2[float],
    mixtures: In2[float],
    out: Out2[float],
) -> None:
    q, step = work.q, panel_lanes(work.q)
    for i in range(len(X)):
        size, least, own_at = gather(tree, walk, window, X[i], own[i], kept[i], work)
        weigh(window.kind, window, work, size, least)
        if own_at >= 0:
            q[own_at] *= kept[i]
        mass = mass_of(q, size)
        for at in range(0, size, step):
            total = fill_panel(r, 0.0)
            for c in range(means.shape[1]):
                residuals = stored_panel(work, window.targets, c, at) - means[i, c]
                total = fma(residuals, mixtures[i, c], total)
            store(r, at, total)
        for k in range(X.shape[1]):
            work.centre[k], total = 0.0, fill_panel(r, 0.0)
            for at in range(0, size, step):
                u = offset_of(tree, walk, X[i], work, k, at)
                total = fma(load_panel(q, at) * load_panel(r, at), u * u, total)
            out[i, k] = lane_sum(total) / mass


def slopes(
    tree: Tree,
    window: Window,
    scales: np.ndarray,
    X: Matrix,
    own: np.ndarray,
    kept: np.ndarray,
    means: np.ndarray,
    mixtures: np.ndarray,
) -> np.ndarray:
    """For each query, the derivatives of its mixture of the outputs, whose fits are `means`."""
    out = np.empty(X.shape)

    def run(part: slice) -> None:
        job = job_of(tree, window, scales, X[part], own[part], kept[part])
        _slopes(*job, np.empty(len(tree.points) * LANES), means[part], mixtures[part], out[part])

    in_parallel(run, parts_of(tree, window, X))
    return out
