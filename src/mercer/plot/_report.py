"""A fit as one HTML page that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from mercer._data.patterns import take
from mercer._estimators.spectral.kernel_pca import KernelPCA
from mercer._records.storable import record_of
from mercer._tables.fit import Fitting, Outcome
from mercer._tables.metrics import METRICS
from mercer.kernels import Kernel
from mercer.plot import _models, _results

_SCATTERED = 800


def _png(draw: Callable[[Any], Any]) -> str:
    figure, file = Figure((5.6, 4), dpi=130, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(file, format="png")
    return base64.b64encode(file.getvalue()).decode()


def _pictures(fitting: Fitting, outcome: Outcome) -> Iterator[tuple[str, str]]:
    model, labels, held = outcome.model, fitting.target.labels, outcome.held
    yield (
        "Held-out predictions",
        _png(lambda ax: _results.held_out(held.truth, held.model.values, labels, ax)),
    )
    if outcome.search:
        yield (
            "The search, where higher is better",
            _png(lambda ax: _results.search(outcome.search, ax=ax)),
        )
    rows = np.random.RandomState(0).permutation(fitting.rows)[:_SCATTERED]
    X, y = record_of(model).patterns(take(fitting.table, rows)), fitting.y[rows]
    estimator = record_of(model).estimator
    kernel = getattr(estimator, "kernel_", getattr(estimator, "metric", None))
    pca = KernelPCA(2, kernel=kernel if isinstance(kernel, Kernel) else "linear").fit(X)
    y = y if labels is None else labels[y.astype(int)].astype(str)
    yield "The rows as the kernel sees them", _png(lambda ax: _models.components(pca, X, y, ax=ax))
    first = take(fitting.table, fitting.rows[:1])
    title = f"Why row {fitting.rows[0]} is predicted as {model.predict(first)[0]}"
    yield title, _png(lambda ax: _results.explanation(model.explain(first), ax=ax))


def page(fitting: Fitting, outcome: Outcome, source: str) -> str:
    """The HTML. Every value is escaped, and the page may load and run nothing."""
    template = resources.files("mercer.plot").joinpath("report.html").read_text("utf-8")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as glyphs that the font lacks.
        pictures = list(_pictures(fitting, outcome))
    titles = {name: metric.title for name, metric in METRICS.items()}
    render = jinja2.Environment(autoescape=True).from_string(template).render
    return render(source=source, pictures=pictures, titles=titles, **outcome.model.summary_)
