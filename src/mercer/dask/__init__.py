"""Fits and predictions on Dask collections. It needs the extra `mercer[dask]`."""

from mercer.dask._fit import fit
from mercer.dask._predict import predict

__all__ = ["fit", "predict"]
