"""Other kinds of table as pandas' DataFrame, which is imported only when one is met."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np


def as_frame(X: Any, *, records: bool = False) -> Any:
    """Convert a polars or Arrow table, or with `records` a list of dicts. Pass on anything else."""
    is_list = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1)
    if records and is_list and len(X) and all(isinstance(row, Mapping) for row in X):
        import pandas as pd

        return pd.DataFrame(list(X))
    if hasattr(X, "iloc") or not hasattr(X, "schema"):
        return X
    if not isinstance(table := narwhals.from_native(X, pass_through=True), narwhals.DataFrame):
        return X
    import pandas as pd

    def converted(column: narwhals.Series) -> object:
        if column.dtype in (narwhals.Categorical, narwhals.Enum):
            return pd.Categorical(column.to_list())
        return column.to_numpy() if column.dtype.is_numeric() else column.to_list()

    return pd.DataFrame({name: converted(table[name]) for name in table.columns})
