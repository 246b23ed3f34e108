"""What similarity means: kernels on vectors, strings, sets and anything else."""

from mercer.kernels._functions import FeatureMap, Pairwise
from mercer.kernels._kernel import Kernel
from mercer.kernels._vectors import Cosine, Gaussian, Laplacian, Linear, Matern, Polynomial, Sigmoid

__all__ = [
    "Cosine",
    "FeatureMap",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Pairwise",
    "Polynomial",
    "Sigmoid",
]
