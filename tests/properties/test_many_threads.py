"""One model may answer many threads at once."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from support import blobs

import mercer
from mercer.kernels import Gaussian, Linear

METHODS = "predict", "predict_proba", "decision_function", "transform", "score_samples"


def answers(model, queries):
    return [getattr(model, name)(queries) for name in METHODS if hasattr(model, name)]


@pytest.mark.parametrize(
    "model",
    [
        mercer.SVC(probability=True, kernel=Gaussian() + Linear()),
        mercer.SVR(kernel="linear"),
        mercer.GaussianProcessRegressor(optimizer=None, alpha=0.1),
        mercer.KNeighborsClassifier(),
        mercer.RadiusNeighborsRegressor(3.0),
        mercer.NadarayaWatson(0.5),
        mercer.KernelDensity(),
        mercer.KernelPCA(2, kernel="rbf"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_that_was_just_loaded_predicts_from_many_threads(model):
    X, y = blobs(0, 600, classes=3)
    saved = pickle.dumps(model.fit(X, y))
    parts = [X[start : start + size] for size in (1, 7, 300) for start in range(0, 300, 50)]
    parts += [sparse.csr_array(X[:9])] * isinstance(model, mercer.SVC)
    expected = [answers(model, part) for part in parts]
    with ThreadPoolExecutor(8) as pool:
        for _ in range(3):
            found = pool.map(answers, [pickle.loads(saved)] * len(parts), parts)
            for ours, theirs in zip(found, expected, strict=True):
                for pair in zip(ours, theirs, strict=True):
                    np.testing.assert_allclose(*pair, rtol=1e-8, atol=1e-9)
