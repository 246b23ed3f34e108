"""A user's type checker accepts every kind of patterns, and knows what a fitted model returns."""

import pytest
from mypy import api

SCRIPT = """
from typing import assert_type

import numpy as np
import pandas as pd
from scipy import sparse

import mercer
from mercer.kernels import Gaussian, Jaccard, Spectrum

X, y = np.eye(2), [0, 1]
mercer.SVC(kernel=Gaussian([1.0, 2.0])).fit([[0, 1], [1, 0]], y)
mercer.SVC(kernel=Spectrum()).fit(["cat", "dog"], ["a", "b"]).predict(["cow"])
mercer.SVC(kernel=Jaccard()).fit([{1}, {2}], y)
mercer.SVC().fit(sparse.csr_matrix(X), y).predict(pd.DataFrame(X))
mercer.GaussianProcessRegressor(None).fit(X, y).predict(X, return_std=True)
assert_type(Gaussian()(X), np.ndarray)
assert_type(mercer.fit_table(pd.DataFrame(X), target="y", model="svm"), mercer.TableModel)
assert_type(mercer.fit_table(pd.DataFrame(X), "y").predict(pd.DataFrame(X)), np.ndarray)
mercer.KNeighborsRegressor().fit(X, y).kneighbors(X, n_neighbors=1)
mercer.NearestNeighbors().fit(X).radius_neighbors_graph(X, radius=2.0)
# A file may hold a kernel or an expansion too, so only the caller can say what `load` gives.
mercer.load("any.mercer").predict(X)
loaded: mercer.SVC = mercer.load("svc.mercer")
assert_type(loaded.predict(X), np.ndarray)
"""
PREDICTS = "assert_type(mercer.{name}().fit(X, y).predict(X), np.ndarray)\n"
CERTIFIED = """
assert_type(mercer.{name}().fit(X, y), mercer.{name})
assert_type(mercer.{name}().fit(X, y).certificate_, mercer.Certificate)
"""
PREDICTORS = (
    *("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelRidge", "KernelLogisticRegression"),
    *("RBFNetworkClassifier", "RBFNetworkRegressor", "RepresenterRegressor"),
    "GaussianProcessRegressor",
)


@pytest.mark.slow
def test_mypy_knows_the_types_in_a_script(tmp_path):
    lines = [CERTIFIED.format(name=name) for name in (*PREDICTORS, "KernelPCA")]
    lines += [PREDICTS.format(name=name) for name in PREDICTORS]
    script = tmp_path / "script.py"
    script.write_text(SCRIPT + "".join(lines))
    # As for any installed package, mercer's own source is read but not reported on.
    report, errors, status = api.run([str(script), "--follow-imports=silent"])
    assert status == 0, report + errors
