"""DataFrames within a pickled record, as plain lists and arrays.

pandas cannot open the pickles of a later pandas, and skops cannot store a DataFrame at all.
"""

from typing import Any

import numpy as np

from mercer._data.patterns import is_frame
from mercer._records.record import Fields

_KEY = "__frame__"


def without_frames(fields: Fields) -> Fields:
    return {
        name: _taken_apart(value) if is_frame(value) else value for name, value in fields.items()
    }


def with_frames(fields: Fields) -> Fields:
    return {
        name: _put_together(*value[_KEY]) if isinstance(value, dict) and _KEY in value else value
        for name, value in fields.items()
    }


def _taken_apart(frame: Any) -> object:
    """One with an index or a type that NumPy lacks stays as it is."""
    kinds = [*frame.dtypes, frame.index.dtype]
    is_plain = all(isinstance(kind, np.dtype) or kind == "str" for kind in kinds)
    if not (is_plain and frame.index.names == frame.columns.names == [None]):
        return frame
    columns = [column.to_numpy() for _, column in frame.items()]
    return {_KEY: (frame.columns.tolist(), frame.index.to_numpy(), columns)}


def _put_together(names: list, index: np.ndarray, columns: list[np.ndarray]) -> object:
    import pandas as pd

    typed = {at: pd.Series(column, dtype=column.dtype) for at, column in enumerate(columns)}
    return pd.DataFrame(typed, range(len(index))).set_axis(names, axis=1).set_axis(index)
