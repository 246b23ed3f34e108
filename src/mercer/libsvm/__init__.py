"""LIBSVM's data and model files."""

from mercer.libsvm._data import read_data
from mercer.libsvm._estimators import read_model, write_model

__all__ = ["read_data", "read_model", "write_model"]
