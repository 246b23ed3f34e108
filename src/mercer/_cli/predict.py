"""mercer predict, and mercer explain."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mercer._cli import inputs, terminal
from mercer._cli.explanation import show_explanation
from mercer._runtime.outputs import PREDICTIONS
from mercer._tables.read.layout import Layout, as_fitted

if TYPE_CHECKING:
    import numpy as np

    from mercer._data.patterns import Patterns
    from mercer._tables.encode.target import Target
    from mercer._tables.model import Table, TableModel


def _load(path: Path, date_format: str | None) -> TableModel:
    from mercer._records.storable import record_of
    from mercer._store.archive import load
    from mercer._tables.encode.coders import ColumnCoder
    from mercer._tables.model import TableModel

    model = load(path)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which knows nothing of columns. Use it from "
            "Python, or make a model with mercer fit or fit_table."
        )
    coder = record_of(model).coder
    if date_format and isinstance(coder, ColumnCoder):
        model = TableModel(replace(record_of(model), coder=coder.with_dates(date_format)))
    return model


def _batches(
    model: TableModel, path: Path, layout: Layout, no_header: bool
) -> Iterator[inputs.Batch]:
    """As `inputs.batches`, for a file that is read as that of the model's fit was."""
    from mercer._records.storable import record_of
    from mercer._tables.encode.coders import ColumnCoder, SparseCoder

    coder, target = record_of(model).coder, record_of(model).target
    columns: list = [*coder.used, target] if isinstance(coder, ColumnCoder) else []
    apart = tuple(column.name for column in columns if column.reading == ",")
    told = layout._replace(names=() if no_header else None, apart=apart)
    if (layout := as_fitted(told, model.summary_)).encoding != told.encoding:
        terminal.note(f"Text is read as it was for the fit: --encoding {layout.encoding}.")
    for table, labels in inputs.batches(path, layout, coder.used_names):
        if isinstance(coder, SparseCoder) and labels is not None:
            table = coder.of_file(table)
        yield table, labels


def _unless_lost(model: Table, batches: Iterator[inputs.Batch]) -> Iterator[inputs.Batch]:
    """The same batches. A column that is blank in all of them is refused before the last one."""
    from mercer._tables.model import refuse_lost

    lost, rows = set(model.coder.used_names), 0
    for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
        assert batch is not None
        rows += batch[0].shape[0]
        if lost:
            lost &= model.coder.lost(model.prepared(batch[0]))
        if following is None:
            refuse_lost(lost, rows)
        yield batch


def predict(
    model: inputs.ModelFile,
    data: inputs.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Else standard output.")] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add one, such as 0.95.")
    ] = None,
    threshold: Annotated[
        str | None,
        Option(
            metavar="[CLASS=]P",
            help="Predict that class of two, or the second, from this probability up.",
        ),
    ] = None,
    format: inputs.Format = None,
    encoding: inputs.Encoding = None,
    delimiter: inputs.Delimiter = None,
    decimal: inputs.Decimal = None,
    thousands: inputs.Thousands = None,
    sheet: inputs.Sheet = None,
    no_header: inputs.NoHeader = False,
    date_format: inputs.DateFormat = None,
) -> None:
    """Write CSV with one prediction for each row, and score it if the target is there."""
    [written] = inputs.outputs([model, data], (output, PREDICTIONS))
    from mercer._records.storable import record_of
    from mercer._tables.evaluate.scoring import RunningScore

    fit = record_of(fitted := _load(model, date_format))
    score = RunningScore(fit.target, fit.coder.owners()[0])
    layout = Layout(format, encoding, delimiter, decimal, thousands, sheet)
    batches = _unless_lost(fit, _batches(fitted, data, layout, no_header))
    cut = _threshold(fit.target, threshold)
    cell = terminal.visible if not output and sys.stdout.isatty() else str
    with written.open() if written else contextlib.nullcontext(sys.stdout) as file:
        writer = inputs.csv_writer(file, written)
        for number, (table, labels) in enumerate(batches):
            values, columns = _answers(fit, table, proba, interval, cut, cell)
            if number == 0:
                writer.writerow(map(cell, columns))
            writer.writerows(zip(*columns.values(), strict=True))
            score.add(table, labels, values)
    if score.rows:
        (terminal.say if output else terminal.note)(score)


def _threshold(target: Target, text: str | None) -> tuple[int, float] | None:
    """The number of a class, and the probability from which it is predicted."""
    if text is None:
        return None
    import pandas as pd

    if target.labels is None or len(target.labels) != 2:
        raise ValueError("--threshold is for a model of two classes.")
    name, _, level = text.rpartition("=")
    place = target.read(pd.Series([name], dtype=object))[0] if name else 1
    if not (place >= 0 and 0 <= (chance := pd.to_numeric(level, errors="coerce")) <= 1):
        example = f"{target.labels[0]}=0.2"
        raise ValueError(
            f"--threshold takes a probability, or one of the classes and one, as in {example!r}."
        )
    terminal.note(f"{target.labels[int(place)]} is predicted from a probability of {chance:g} up.")
    return int(place), float(chance)


def _answers(
    model: Table,
    table: Patterns,
    proba: bool,
    level: float | None,
    cut: tuple[int, float] | None,
    cell: Callable[[object], str],
) -> tuple[np.ndarray, dict[str, list]]:
    """The predictions as numbers, and the columns to write. `cell` makes a label safe to show."""
    import numpy as np

    X, labels = model.patterns(table, is_whole=False), model.target.labels
    values = model.values(X)
    if cut:
        values = np.where(model.probabilities(X)[:, cut[0]] >= cut[1], cut[0], 1 - cut[0])
    columns = {"prediction": values.tolist()}
    if labels is not None:
        written = [cell(terminal.inert(label)) for label in labels]
        columns["prediction"] = [written[value] for value in values]
    if proba:
        chances = model.probabilities(X).T.tolist()
        assert labels is not None
        columns |= {f"probability_{label}": p for label, p in zip(labels, chances, strict=True)}
    if level is not None:
        columns["lower"], columns["upper"] = (end.tolist() for end in model.interval(X, level))
    return values, columns


def explain(
    model: inputs.ModelFile,
    data: inputs.Data,
    row: Annotated[
        int, Option(min=0, help="The row of DATA, counted from 0 below the header.")
    ] = 0,
    top: Annotated[int, Option(min=1, help="How many training rows to show.")] = 5,
    format: inputs.Format = None,
    encoding: inputs.Encoding = None,
    delimiter: inputs.Delimiter = None,
    decimal: inputs.Decimal = None,
    thousands: inputs.Thousands = None,
    sheet: inputs.Sheet = None,
    no_header: inputs.NoHeader = False,
    date_format: inputs.DateFormat = None,
) -> None:
    """Show the columns and the training rows behind one prediction."""
    from mercer._records.storable import record_of

    fitted = _load(model, date_format)
    layout = Layout(format, encoding, delimiter, decimal, thousands, sheet)
    passed = 0
    for table, _ in _batches(fitted, data, layout, no_header):
        if not passed:  # A row of units would silently shift the count.
            record_of(fitted).coder.parse(table[:1])
        if row < passed + table.shape[0]:
            return show_explanation(fitted, table[row - passed : row - passed + 1], row, top)
        passed += table.shape[0]
    raise ValueError(f"{data} has the rows 0 to {passed - 1}, so there is no row {row}.")
