"""A table model as a graph, with one input for each column that it uses."""

from typing import Any, cast

import numpy as np
import pandas as pd

from mercer._records.storable import record_of
from mercer._tables.encode.coders import ColumnCoder, SparseCoder
from mercer._tables.encode.columns import Column
from mercer._tables.estimators import TableClassifier, TableEstimator
from mercer._tables.model import TableModel
from mercer._tables.read.quantities import QUANTITIES, Kind
from mercer._tables.table import Table
from mercer.onnx import _categories
from mercer.onnx._estimators import outputs_of
from mercer.onnx._graph import Graph, NotExportable
from mercer.onnx._kernels import Rows
from mercer.onnx._machines import Chosen, Outputs
from mercer.onnx._tensor import Tensor


def _numbers(graph: Graph, column: Column, missing: tuple[str, ...]) -> Any:
    values: Any = Tensor.input(graph, column.name, np.full((1, 1), column.fill))[:, 0]
    graph.refuse_if(np.isinf(values).any().name, f"Column {column.name!r} has infinity")
    placeholders = pd.Series(missing if column.kind == Kind.NUMERIC else (), dtype=object)
    for placeholder in pd.to_numeric(placeholders, errors="coerce").dropna():
        values = np.where(values == placeholder, np.nan, values)
    return column.quantities(values)


def _of_columns(graph: Graph, coder: ColumnCoder, examples: pd.DataFrame) -> tuple[Rows, Outputs]:
    """The estimator's input, and for a table with categories, which rows have a new one."""
    if others := [c for c in coder.used if c.kind not in (*QUANTITIES, Kind.CATEGORICAL)]:
        raise NotExportable(
            f"a graph takes no text or sequences, but "
            f"{', '.join(f'{c.name!r} ({c.kind})' for c in others)} would be needed. Fit without "
            "them (`drop`), or as numbers or categories"
        )
    features, unseen = [], []
    for column in coder.used:
        if column.kind in QUANTITIES:
            features.append(_numbers(graph, column, coder.missing))
            continue
        texts = Tensor.input(graph, column.name, np.full((1, 1), "", object))
        shown = examples[column.name].unique() if column.name in examples else ()
        written = column.spellings or [text for text in shown if text.lower() != text.casefold()]
        places = _categories.places(texts, column, written, coder.missing)
        features.append(places if column.parts else 1.0 * (places == np.arange(column.encoded)))
        unseen.append(places < 0)
    flags = {"unseen": np.hstack(unseen).sum(axis=1) > 0} if unseen else {}
    return Rows(cast(Tensor, np.hstack(features)), coder.numeric_names), flags


def _of_table(graph: Graph, table: Table) -> tuple[Outputs, Tensor]:
    flags: Outputs
    if isinstance(coder := table.coder, SparseCoder):
        X = Tensor.input(graph, "X", np.zeros((1, coder.width)))
        rows, flags = Rows(X.take(coder.used, axis=1) * coder.scales), {}
    else:
        assert isinstance(coder, ColumnCoder)
        rows, flags = _of_columns(graph, coder, table.examples)
    found, labels = outputs_of(table.estimator, rows), table.target.labels
    if labels is None:
        return {"prediction": table.target.restore(found["prediction"]), **flags}, rows.X
    places, numbers = found["label"]
    outputs: Outputs = {"label": Chosen(places.pick(numbers), labels)}
    if "probabilities" in found:  # The estimator may have been shown no row of some class.
        spread = numbers[:, None] == np.arange(len(labels))
        outputs["probabilities"] = found["probabilities"] @ spread
    return outputs | flags, rows.X


def of_table(graph: Graph, model: TableModel | TableEstimator) -> tuple[Outputs, Tensor]:
    if isinstance(model, TableModel):
        return _of_table(graph, record_of(model))
    fit = record_of(model)
    outputs, X = _of_table(graph, record_of(fit.model_))
    if isinstance(model, TableClassifier):  # Its classes are in scikit-learn's order.
        outputs["label"] = Chosen(outputs["label"].places, fit.classes_[np.argsort(fit.places)])
        if "probabilities" in outputs:
            outputs["probabilities"] = outputs["probabilities"].take(fit.places, axis=1)
    return outputs, X
