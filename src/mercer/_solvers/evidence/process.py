"""The kernel of a Gaussian process that makes its targets most likely."""

import math

import numpy as np

from mercer._runtime.threads import in_parallel, serial_blas
from mercer._solvers.evidence.likelihood import Evidence
from mercer._solvers.evidence.readings import Pool, Readings
from mercer.kernels._space import Space


def log_likelihood(evidence: Evidence, pool: Pool) -> float:
    """That of all the readings, given the evidence of their pooled rows."""
    count, outputs = evidence.rows.Y.shape
    volume = evidence.log_determinant + count * math.log(math.tau)
    return np.float64(-evidence.misfit - outputs * volume) / 2 + pool.log_likelihood()


class Likelihood:
    """The log likelihood of independent `blocks`, as a function of theta.

    It is minus infinity where the covariance is not definite.
    """

    def __init__(self, space: Space, blocks: list[Readings]) -> None:
        self.space, self.blocks = space, blocks

    def __call__(self, theta: np.ndarray, *, gradient: bool) -> tuple[float, np.ndarray]:
        kernel = self.space.at(theta)

        def of_block(readings: Readings) -> tuple[float, np.ndarray]:
            pool = Pool(readings, kernel)
            evidence = Evidence(kernel, pool.rows)
            value = log_likelihood(evidence, pool)
            if not gradient:
                return value, np.zeros(len(theta))
            W, on_rows = evidence.into_slopes()
            on_white = pool.on_white(on_rows, evidence.coef)
            return value, self.space.gradient(theta, readings.X, W, on_white)

        try:
            if len(self.blocks) == 1:
                return of_block(self.blocks[0])
            with serial_blas():
                values, gradients = zip(*in_parallel(of_block, self.blocks), strict=True)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(theta))
        return sum(values), np.sum(gradients, axis=0)
