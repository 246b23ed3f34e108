"""mercer predict, and mercer explain."""

import contextlib
import csv
import math
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mercer._cli import inputs, terminal
from mercer._tables.layout import Layout

# An explanation shows this many of a wide table's columns, and so much of a long cell.
_COLUMNS, _LETTERS = 12, 70


def _load(path: Path) -> tuple[Any, list[str]]:
    """A table model, and the names of the columns that it reads."""
    from mercer._records.storable import record_of
    from mercer._store.archive import load
    from mercer._tables.model import TableModel

    model = load(path)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which knows nothing of columns. Use it from "
            "Python, or make a model with mercer fit or fit_table."
        )
    columns = getattr(record_of(model).coder, "columns", ())
    return model, [column.name for column in columns if column.kind != "dropped"]


def _marks(model: Any, *given: str | None) -> Any:
    """The decimal and thousands marks, which are those of the fit unless either is given now."""
    decimal, thousands = marks = model.summary_["marks"]
    if given != (None, None) or not any(marks):
        return given
    said = f" --decimal {decimal!r}" * bool(decimal) + f" --thousands {thousands!r}" * bool(
        thousands
    )
    terminal.note(f"Numbers are read as they were for the fit:{said}.")
    return marks


def predict(
    model: inputs.ModelFile,
    data: inputs.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Else standard output.")] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add one, such as 0.95.")
    ] = None,
    format: inputs.Format = None,
    encoding: inputs.Encoding = None,
    delimiter: inputs.Delimiter = None,
    decimal: inputs.Decimal = None,
    thousands: inputs.Thousands = None,
    sheet: inputs.Sheet = None,
) -> None:
    """Write CSV with one prediction for each row, and score it if the target is there."""
    inputs.check_outputs([model, data], [output])
    from mercer._records.storable import record_of
    from mercer._runtime.files import replacing
    from mercer._tables.scoring import RunningScore

    fitted, names = _load(model)
    score = RunningScore(record_of(fitted).target)
    decimal, thousands = _marks(fitted, decimal, thousands)
    layout = Layout(format, encoding, delimiter, decimal, thousands, sheet)
    cell = terminal.visible if not output and sys.stdout.isatty() else str
    with replacing(output, text=True) if output else contextlib.nullcontext(sys.stdout) as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, (table, labels) in enumerate(inputs.batches(data, layout, names)):
            values, columns = _answers(record_of(fitted), table, proba, interval, cell)
            writer.writerows([] if number else [list(map(cell, columns))])
            writer.writerows(zip(*columns.values(), strict=True))
            score.add(table, labels, values)
    if score.rows:
        (terminal.say if output else terminal.note)(score)


def _answers(
    model: Any, table: Any, proba: bool, level: float | None, cell: Any
) -> tuple[Any, dict]:
    X, labels = model.patterns(table), model.target.labels
    values = model.values(X)
    columns = {"prediction": values.tolist()}
    if labels is not None:
        written = [cell(terminal.inert(label)) for label in labels]
        columns["prediction"] = [written[value] for value in values]
    if proba:
        chances = model.probabilities(X).T.tolist()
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
) -> None:
    """Show the training rows behind one prediction."""
    (fitted, names), passed = _load(model), 0
    decimal, thousands = _marks(fitted, decimal, thousands)
    layout = Layout(format, encoding, delimiter, decimal, thousands, sheet)
    for table, _ in inputs.batches(data, layout, names):
        if row < passed + table.shape[0]:
            return show_explanation(fitted, table[row - passed : row - passed + 1], row, top)
        passed += table.shape[0]
    raise ValueError(f"{data} has the rows 0 to {passed - 1}, so there is no row {row}.")


def show_explanation(model: Any, query: Any, row: int, top: int, columns: int = _COLUMNS) -> None:
    from mercer._records.storable import record_of

    explanation, predicted = model.explain(query, top), model.predict(query)[0]
    model = record_of(model)
    shown = f"{predicted:.6g}" if model.target.labels is None else predicted
    terminal.say(f"Row {row} is predicted as {model.target.name} = {shown}.")
    terminal.say("  " + _cells(model.coder.shown(query).iloc[0], columns))
    terminal.say()
    terminal.say(_meaning(model))
    totals = {"all rows for": explanation.total_for, "all rows against": explanation.total_against}
    totals |= {"intercept": explanation.intercept, "score": explanation.score}
    for name, value in totals.items():
        terminal.say(f"  {name:<18}{value[0]:+12.5g}")

    def example(number: int) -> tuple[str, str]:
        cells = model.examples.iloc[model.cited.searchsorted(number)]
        return cells.iloc[0], _cells(cells.iloc[1:], columns)

    terminal.say()
    terms = zip(explanation.contributions[0], explanation.indices[0], strict=True)
    header = ["Training row", model.target.name, "Its cells"]
    terminal.table(["Largest terms", *header], [(f"{t:+.4g}", n, *example(n)) for t, n in terms])
    terminal.say()
    terminal.table(
        ["Nearest", *header], [(k, n, *example(n)) for k, n in enumerate(explanation.nearest[0], 1)]
    )


def _cells(row: Any, columns: int) -> str:
    cut = (
        cell if len(cell) <= _LETTERS else cell[: _LETTERS - 3] + "..."
        for cell in row.iloc[:columns]
    )
    more = ", ..." * (len(row) > columns)
    return ", ".join(f"{name}={cell}" for name, cell in zip(row.index, cut, strict=False)) + more


def _meaning(model: Any) -> str:
    from mercer._estimators.svm.votes import Votes
    from mercer._records.storable import record_of

    labels, fit = model.target.labels, record_of(model.estimator)
    if labels is None:
        return "The score is the prediction: a sum over training rows, and an intercept."
    if len(labels) > 2:
        return "The score is the lead of the predicted class over its closest rival."
    if math.isnan(threshold := fit.threshold() if isinstance(fit, Votes) else 0.0):
        return "The score told nothing of held-out rows, so it does not decide the class."
    return f"A score above {threshold:.3g} means {labels[1]}, and one below it {labels[0]}."
