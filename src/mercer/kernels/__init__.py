"""What similarity means: kernels on vectors, strings, sets and anything else."""

from mercer.kernels import _algebra  # noqa: F401  # So that a first sum need import nothing.
from mercer.kernels._check import check_kernel
from mercer.kernels._covariances import Matern, Periodic, RationalQuadratic
from mercer.kernels._functions import FeatureMap, Pairwise
from mercer.kernels._kernel import Kernel
from mercer.kernels._mismatch import Mismatch
from mercer.kernels._sets import EventCovariance, Jaccard
from mercer.kernels._strings import Spectrum, Subsequence, WeightedDegree
from mercer.kernels._vectors import Cosine, Gaussian, Laplacian, Linear, MinMax, Polynomial, Sigmoid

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
    "MinMax",
    "Mismatch",
    "Pairwise",
    "Periodic",
    "Polynomial",
    "RationalQuadratic",
    "Sigmoid",
    "Spectrum",
    "Subsequence",
    "WeightedDegree",
    "check_kernel",
]

for _name in __all__:
    if isinstance(_kind := globals()[_name], type):
        _kind.__module__ = __name__  # Tools that store a class by its path then record this one.
