"""What it takes to serve a model: a new process, the file, and one row at a time."""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from sklearn import svm

import mercer
from benchmarks import workloads

SVMS = {
    "svmguide1": (workloads.svmguide1, 0.25),
    "magic": (workloads.magic, 0.1),
    "letter": (workloads.letter, 0.25),
    "usps": (workloads.usps, 0.008),
}
ROW = "import numpy; X, y = map(numpy.load, ['X.npy', 'y.npy']); "
PROCESSES = {
    "load": ROW + "import mercer; mercer.load('model.mercer').predict(X[:1])",
    "their load": ROW + "import pickle; pickle.load(open('model.pickle', 'rb')).predict(X[:1])",
}


def process(code: str, folder: Path) -> float:
    """The seconds from a new interpreter's start to its end."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
    return time.perf_counter() - start


def cold_start(name: str, data: Path, folder: Path) -> list[str]:
    load, gamma = SVMS[name]
    X, y = (split := load(data)).X, pd.factorize(split.y)[0]
    np.save(folder / "X.npy", X)
    np.save(folder / "y.npy", y)
    mercer.save(mercer.SVC(C=10, gamma=gamma).fit(X, y), ours := folder / "model.mercer")
    theirs = folder / "model.pickle"
    theirs.write_bytes(pickle.dumps(svm.SVC(C=10, gamma=gamma).fit(X, y)))
    turns = [[process(PROCESSES[k], folder) for k in ("load", "their load")] for _ in range(9)]
    loads, sizes = np.median(turns, axis=0), [path.stat().st_size / 1e3 for path in (ours, theirs)]
    return [
        *(f"{seconds:.2f}" for seconds in (*loads, loads[0] / loads[1])),
        *(f"{sizes[0]:,.0f}", f"{sizes[1]:,.0f}", f"{sizes[0] / sizes[1]:.2f}"),
    ]


def microseconds(job: Callable[[], Any]) -> str:
    return f"{1e6 * statistics.median(timeit.repeat(job, number=1, repeat=101)):,.0f}"


def one_row(model: Any, rows: Any) -> list[str]:
    """The times, and the largest difference from mercer's values on all the `rows`."""
    content = mercer.onnx.convert(model).SerializeToString()
    session = onnxruntime.InferenceSession(content)
    given = {"X": rows}
    if isinstance(rows, pd.DataFrame):
        kinds = {
            "tensor(string)": lambda c: c.map(str).to_numpy(object),
            "tensor(double)": np.float64,
        }
        given = {i.name: kinds[i.type](rows[i.name])[:, None] for i in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    found, first = (
        dict(zip(names, session.run(None, given), strict=True)),
        {k: v[:1] for k, v in given.items()},
    )
    answer = model.transform if "features" in found else model.predict
    methods = {"prediction": "predict", "features": "transform"}
    methods |= {"probabilities": "predict_proba", "scores": "decision_function"}
    errors = [
        abs(found[k] - getattr(model, m)(rows)).max() for k, m in methods.items() if k in found
    ]
    wrong = np.count_nonzero(found["label"] != answer(rows)) if "label" in found else ""
    times = microseconds(lambda: session.run(None, first)), microseconds(lambda: answer(rows[:1]))
    return [*times, f"{max(errors):.0e}", str(wrong), f"{len(content) / 1e6:.1f}"]


def exported(data: Path) -> dict[str, tuple[Any, Any]]:
    X, y, rows, _ = workloads.magic(data)
    X, y, rows = X[:4000] + 1e6, pd.factorize(y[:4000])[0], rows[:300] + 1e6
    letters, table = workloads.letter(data), pd.read_csv(data / "tables" / "credit.csv.xz")
    models = {
        "SVC": mercer.SVC(C=10, gamma=0.1),
        "SVC, probabilities": mercer.SVC(C=10, gamma=0.1, probability=True),
        "SVR, learnt widths": mercer.SVR(gamma="learn"),
        "ridge, Laplacian": mercer.KernelRidge(kernel="laplacian"),
        "process": mercer.GaussianProcessRegressor(alpha=0.1, optimizer=None),
        "logistic": mercer.KernelLogisticRegression(gamma=0.1),
        "PCA": mercer.KernelPCA(10, kernel="rbf"),
        "RBF network": mercer.RBFNetworkClassifier(gamma=0.1, random_state=0),
        "neighbours": mercer.KNeighborsClassifier(),
        "Nadaraya-Watson": mercer.NadarayaWatson(0.5),
    }
    many = mercer.SVC(C=10, gamma=0.25, probability=True).fit(letters.X, letters.y)
    return {name: (model.fit(X, y), rows) for name, model in models.items()} | {
        "SVC, 26 classes with probabilities": (many, letters.X_test[:300]),
        "table": (mercer.fit_table(table[300:], "Status"), table[:300]),
    }


def show(header: list[str], rows: Any) -> None:
    print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of data files")
    data = parser.parse_args().data
    warnings.simplefilter("ignore")

    def cold(name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            return [name, *cold_start(name, data, Path(folder))]

    header = ["SVC on", "Load and predict, s", "scikit-learn", "Ratio", "File, kB", "Pickle"]
    show([*header, "Ratio"], map(cold, SVMS))
    header = ["Model", "onnxruntime, µs", "mercer, µs", "Largest difference", "Other labels", "MB"]
    show(header, ([name, *one_row(*case)] for name, case in exported(data).items()))


if __name__ == "__main__":
    main()
