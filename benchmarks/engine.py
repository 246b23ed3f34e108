"""The engine's rate beside this machine's GEMM, and what a second thread adds."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mercer._runtime.threads import allowance, limited
from mercer.kernels import Gaussian

ROWS, SIDE, REPEATS = 12_000, 3000, 7


def rate(job: Callable[[], Any], flops: float) -> float:
    """GFLOP/s, as a median after one warm-up."""
    seconds = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    time.sleep(0.5)  # Until BLAS's idle threads have stopped spinning.
    return flops / statistics.median(seconds[1:]) / 1e9


def measure(width: int) -> list[str]:
    """A float32 Gaussian kernel times a vector. Only the 2 d operations of a distance count.

    The rows are given again as queries, or symmetry would spare half of them.
    """
    X = np.random.default_rng(0).normal(size=(ROWS, width))
    K, coef, A = (
        Gaussian(1 / width)._operator(X).rough().against(X),
        np.ones(ROWS),
        np.ones((SIDE, SIDE), "f"),
    )
    gemm = rate(lambda: A @ A.copy(), 2 * SIDE**3)
    ours = rate(lambda: K.matmul(coef), 2 * width * ROWS**2)
    with limited(1):
        alone = rate(lambda: K.matmul(coef), 2 * width * ROWS**2)
    return [str(width), f"{ours:.0f}", f"{gemm:.0f}", f"{ours / gemm:.0%}", f"{ours / alone:.2f}"]


if __name__ == "__main__":
    print(f"| Features | Engine | GEMM | Share | {allowance()} threads / 1 |\n" + "|---" * 5 + "|")
    for width in 22, 123, 784:
        print("|", " | ".join(measure(width)), "|", flush=True)
