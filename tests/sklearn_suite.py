"""Run scikit-learn's own SVM tests, from its installed copy, with mercer's classes patched in.

    uv run python tests/sklearn_suite.py

It fails if any test fails that is not listed here, or passes that is. docs/migrating.md explains
each difference.
"""

import sys
import tempfile
from pathlib import Path

import pytest
import sklearn.svm

import mercer

DIFFERENT: dict[str, list[str]] = {}


class Patch:
    def __init__(self):
        self.failed = set()

    def pytest_configure(self):
        for name in "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM":
            setattr(sklearn.svm, name, getattr(mercer, name))

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed.add(report.nodeid.split("::")[1].split("[")[0])


if __name__ == "__main__":
    folder, patch = Path(sklearn.svm.__file__).parent / "tests", Patch()
    with tempfile.TemporaryDirectory() as root:
        Path(root, "pytest.ini").write_text("[pytest]\n")
        options = ["-q", "-c", f"{root}/pytest.ini", "-p", "no:cacheprovider", "--disable-warnings"]
        files = [str(folder / name) for name in ("test_svm.py", "test_sparse.py")]
        status = pytest.main([*options, *(sys.argv[1:] or ["--tb=no"]), *files], [patch])
    surprises = patch.failed ^ {name for names in DIFFERENT.values() for name in names}
    print("Not as listed:", sorted(surprises))
    sys.exit(bool(surprises) or status > 1)
