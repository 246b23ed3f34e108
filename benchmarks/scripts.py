"""Whole scripts in new processes, imports and all, beside the same scripts on scikit-learn."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import workloads


class Script(NamedTuple):
    """It imports the class `name`, from scikit-learn's `module` or from mercer, and `uses` it."""

    module: str
    name: str
    uses: str = "().fit(X, y).predict(X)"
    rows: int = 500
    data: str = "magic"


SCRIPTS = {
    "SVC": Script("svm", "SVC"),
    "SVR": Script("svm", "SVR"),
    "OneClassSVM": Script("svm", "OneClassSVM"),
    "KernelRidge": Script("kernel_ridge", "KernelRidge", "(kernel='rbf').fit(X, y).predict(X)"),
    "GaussianProcessRegressor": Script(
        "gaussian_process", "GaussianProcessRegressor", "(alpha=0.1).fit(X, y).predict(X)"
    ),
    "KernelPCA": Script("decomposition", "KernelPCA", "(5, kernel='rbf').fit(X).transform(X)"),
    "Nystroem": Script("kernel_approximation", "Nystroem", "().fit(X).transform(X)"),
    "KNeighborsClassifier": Script("neighbors", "KNeighborsClassifier"),
    "LocalOutlierFactor": Script("neighbors", "LocalOutlierFactor", "().fit_predict(X)"),
    "KernelDensity": Script("neighbors", "KernelDensity", "().fit(X).score_samples(X)"),
    "KNNImputer": Script(
        "impute", "KNNImputer", "().fit_transform(numpy.where(X > 2, numpy.nan, X))"
    ),
    "SVC-12000": Script("svm", "SVC", "(C=10).fit(X, y).predict(X)", 12_000),
    "SVC-12000-ijcnn1": Script("svm", "SVC", "(C=10).fit(X, y).predict(X)", 12_000, "ijcnn1"),
    "KNeighborsClassifier-12000": Script("neighbors", "KNeighborsClassifier", rows=12_000),
}
TEXT = """
import numpy
from {home} import {name}
X, y = numpy.load("{data}-X.npy")[:{rows}], numpy.load("{data}-y.npy")[:{rows}]
{name}{uses}
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def run(python: str, script: Script, home: str, folder: Path) -> tuple[float, float]:
    """The seconds from a new interpreter's start to its end, and its peak megabytes."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "XDG_"))}
    command = python, "-c", TEXT.format(home=home, **script._asdict())
    start = time.perf_counter()
    environment["HOME"] = str(folder / "home")
    printed = subprocess.check_output(command, cwd=folder, env=environment)
    return time.perf_counter() - start, int(printed) / 1000


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scripts", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="scripts; default all")
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of data files")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to time")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print("| Script | Rows | mercer, s | scikit-learn, s | Ratio | mercer, MB | scikit-learn, MB |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("home").mkdir(0o555)
        for data in {script.data for script in SCRIPTS.values()}:
            split = getattr(workloads, data)(options.data)
            labels = np.unique(split.y[:12_000], return_inverse=True)[1]
            np.save(folder / f"{data}-X.npy", split.X[:12_000])
            np.save(folder / f"{data}-y.npy", labels)
        for script in (SCRIPTS[name] for name in options.names or SCRIPTS):
            homes = "mercer", f"sklearn.{script.module}"
            turns = [
                [run(options.python, script, home, folder) for home in homes]
                for _ in range(options.repeats)
            ]
            (ours, our_peak), (theirs, their_peak) = np.median(turns, axis=0)
            ratio = statistics.median(turn[1][0] / turn[0][0] for turn in turns)
            cells = f"{ours:.2f} | {theirs:.2f} | {ratio:.2f} | {our_peak:.0f} | {their_peak:.0f}"
            print(f"| `{script.name}` | {script.rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
