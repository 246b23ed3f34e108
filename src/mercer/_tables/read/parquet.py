"""The rows of a Parquet file, or of a folder of parts, in the order that they were written."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, fs


def frames_of(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    """Batches of about so many `cells`. Each has every column that any part has."""
    path.stat()  # For the usual error if it is missing.
    options = {"partitioning": "hive", "filesystem": fs.LocalFileSystem()}
    whole = dataset.dataset(path.absolute(), format="parquet", **options)
    parts = sorted(whole.get_fragments(), key=lambda part: _natural(part.path))
    try:
        schemas = [*(part.physical_schema for part in parts), whole.schema]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(f"The parts of {path} disagree about a column's type: {error}") from None
    size = max(cells // max(len(schema), 1), 1)
    for part in parts:
        passed = 0
        for batch in part.to_batches(schema, batch_size=size, batch_readahead=0):
            yield _with_index(batch.to_pandas(), part.physical_schema, passed)
            passed += len(batch)


def _natural(name: str) -> list[str | int]:
    """A key by which part.2 comes before part.10."""
    return [int(text) if at % 2 else text for at, text in enumerate(re.split(r"([0-9]+)", name))]


def _with_index(frame: pd.DataFrame, schema: pa.Schema, passed: int) -> pd.DataFrame:
    """A batch in which a named index is a column. It follows so many `passed` rows of its part."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        # pandas stores a range only as its ends, and those describe the whole part.
        if isinstance(index, dict):
            values = index["start"] + index["step"] * (passed + np.arange(len(frame)))
            frame.index = pd.Index(values, name=index["name"])
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)
