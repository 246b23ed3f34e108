"""This machine's costs, beside those that mercer assumes."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from mercer._operators import costs
from mercer._operators.stored import combine_rows
from mercer._runtime.threads import limited, together
from mercer.kernels import Gaussian, Kernel, Laplacian

ROWS = 6000


def seconds(job: Callable[[], Any]) -> float:
    return statistics.median(timeit.repeat(job, number=1, repeat=7))


def entry(kernel: Kernel, X: Any) -> float:
    """The seconds that one entry of a product takes."""
    K = kernel._operator(X).rough().against(X)
    return seconds(lambda: K.matmul(np.ones(X.shape[0]))) / X.shape[0] ** 2


def main() -> None:
    X, rows = np.random.default_rng(0).normal(size=(ROWS, 200)), np.arange(ROWS)
    kernel, narrow = Gaussian(0.005), X[:, :20].copy()
    K, out = kernel._operator(narrow).rough(), np.zeros((ROWS, ROWS), np.float32)
    scattered = sparse.random_array((1000, 10_000), density=0.002, format="csr", rng=0)
    found = {"THREAD": seconds(lambda: together(lambda: seconds(int), 2))}
    with limited(1):
        base = entry(kernel, narrow)
        unit = (entry(kernel, X) - base) / 180
        found["INSTRUCTION"] = (entry(kernel**256, narrow) - base) / 8
        written = seconds(lambda: K.block_into(out, rows, None, None)) / out.size - base
        found["READ"] = seconds(lambda: combine_rows(out, rows, np.ones(ROWS), ROWS)) / out.size
        found["STORE"] = written + found["READ"]
        found["MERGE"] = entry(Laplacian(1e4), scattered) / 40
    print(f"A multiply-add takes {unit * 1e12:.0f} ps.\n\n| Cost | Assumed | Here |\n|---|---|---|")
    for name, value in found.items():
        print(f"| {name} | {getattr(costs, name):.3g} | {value / unit:.3g} |")


if __name__ == "__main__":
    main()
