"""What similarity means: kernels on vectors, strings, sets and anything else."""

from mercer.kernels._check import check_kernel
from mercer.kernels._functions import FeatureMap, Pairwise
from mercer.kernels._kernel import Kernel
from mercer.kernels._sets import EventCovariance, Jaccard
from mercer.kernels._strings import Spectrum, Subsequence, WeightedDegree
from mercer.kernels._vectors import Cosine, Gaussian, Laplacian, Linear, Matern, Polynomial, Sigmoid

__all__ = [
    "Cosine",
    "EventCovariance",
    "FeatureMap",
    "Gaussian",
    "Jaccard",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Pairwise",
    "Polynomial",
    "Sigmoid",
    "Spectrum",
    "Subsequence",
    "WeightedDegree",
    "check_kernel",
]
