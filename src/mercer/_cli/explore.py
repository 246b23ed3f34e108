"""mercer explore."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mercer._cli import inputs, terminal
from mercer._tables.layout import Layout

# More points than this would make the sliders lag.
_MOST_POINTS = 1000


def explore(
    data: Annotated[Path | None, Argument(help="A table of points to start from.")] = None,
    target: Annotated[str | None, Option(help="Their class; by default the last column.")] = None,
    x: Annotated[str | None, Option(help="By default the first numeric column.")] = None,
    y: Annotated[str | None, Option(help="By default the second.")] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw it, with no window.")
    ] = None,
    encoding: inputs.Encoding = None,
) -> None:
    """Place points, move C and gamma, and watch an SVM respond."""
    inputs.check_outputs([data], [save])
    from matplotlib import pyplot

    from mercer._runtime.files import replacing
    from mercer.plot._explorer import Explorer

    points = _moons() if data is None else _points(data, encoding, target, [x, y])
    figure = pyplot.figure("mercer explore", (9, 6.5))
    explorer = Explorer(figure, *points)
    if save:
        with replacing(save) as file:
            explorer.figure.savefig(file, format=save.suffix[1:] or "png")
    elif figure.canvas.required_interactive_framework or "web" in pyplot.get_backend().lower():
        pyplot.show()
    else:
        raise ValueError(
            "No window can be opened: it needs a display, and Tk or Qt. Set MPLBACKEND=webagg to "
            "use a browser, or draw a picture with --save FILE.png."
        )
    pyplot.close(figure)


def _moons() -> tuple:
    from sklearn.datasets import make_moons

    X, classes = make_moons(60, noise=0.2, random_state=0)
    return (X - X.mean(axis=0)) / X.std(axis=0), classes


def _points(path: Path, encoding: str | None, target: str | None, axes: list[Any]) -> tuple:
    import numpy as np

    from mercer._tables import cells, kinds
    from mercer._tables.choices import Choices
    from mercer._tables.target import decide

    first, given = next(inputs.batches(path, Layout(encoding=encoding), []))
    if given is not None:
        raise ValueError("explore needs a table with named columns.")
    table, labels, _ = inputs.whole_table(
        path, Layout(encoding=encoding), target or first.columns[-1]
    )
    if None in axes:
        numeric = [c.name for c in kinds.decide(table, Choices()) if c.kind == "numeric"]
        spare = (name for name in numeric if name not in axes)
        axes = [name or next(spare, None) for name in axes]
    if None in axes:
        raise ValueError("explore needs two numeric columns. Name them with --x and --y.")
    chosen = [cells.column_of(table, name) for name in axes]
    notations = (
        kinds.guess(column, Choices()).notation._replace(kind="numeric") for column in chosen
    )
    X = np.column_stack(
        [cells.strict_numbers(c, (), n) for c, n in zip(chosen, notations, strict=True)]
    )
    classes = decide(labels, Choices(task="classification"))
    codes = classes.read(labels)
    rows = np.random.RandomState(0).permutation(np.flatnonzero(np.isfinite(X.sum(axis=1) + codes)))
    X, codes, known = X[rows[:_MOST_POINTS]], codes[rows[:_MOST_POINTS]], np.asarray(classes.labels)
    terminal.note(
        f"{len(X)} of {len(table)} rows. 0 is {known[0]}; 1 is {cells.listed(known[1:])}."
    )
    spread = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    return (X - X.mean(axis=0)) / spread, (codes > 0) * 1, axes
