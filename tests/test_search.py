import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, strings, wave

import mercer
from mercer import SVC, SVR, KernelRidge, KernelSearchCV, KNeighborsClassifier, KNeighborsRegressor
from mercer.kernels import Gaussian, Laplacian, Matern, Pairwise, Spectrum

CS, ALPHAS = [10, 0.1, 1, 100], [1, 0.01, 10, 0.1]
RIDGE = KernelRidge(kernel="rbf", fit_intercept=True)
WEIGHTS = {"sample_weight": np.arange(60) % 3 + 0.5}
TWO = wave(0)[0], np.c_[wave(0)[1], wave(1)[1]]
CASES = {
    "svc": (SVC(tol=1e-8), {"C": CS, "gamma": [0.1, 1]}, blobs(0, classes=3), {}, {}),
    "blocks": (SVC(tol=1e-6), {"C": CS}, blobs(0, 700), {"scoring": "roc_auc"}, {}),
    "hard": (SVC(tol=1e-8, gamma=2), {"C": [1, np.inf]}, blobs(0), {}, {}),
    "weighted": (SVR(tol=1e-8), {"C": CS, "epsilon": [0, 0.2]}, wave(0), {}, WEIGHTS),
    "wide": (SVR(tol=1e-8), {"C": CS, "gamma": [0.001, 0.01]}, wave(0, 60, 150), {}, {}),
    "strings": (
        SVC(kernel=Spectrum(), tol=1e-8),
        {"kernel__length": [1, 2], "C": CS},
        strings(0),
        {},
        {},
    ),
    "proba": (
        SVC(probability=True, tol=1e-8),
        {"C": CS},
        blobs(0),
        {"scoring": "neg_log_loss"},
        {},
    ),
    "pipeline": (make_pipeline(StandardScaler(), SVC(tol=1e-8)), {"svc__C": CS}, blobs(0), {}, {}),
    "ridge": (RIDGE, {"alpha": ALPHAS, "fit_intercept": [True, False]}, TWO, {}, WEIGHTS),
    "singular": (KernelRidge(), {"alpha": [1e-4, 1, 9]}, (1e4 * wave(0)[0], wave(0)[1]), {}, {}),
    "scale": (RIDGE, {"alpha": ALPHAS, "gamma": ["scale"]}, wave(0), {}, {}),
    "splits": (
        RIDGE,
        {"alpha": ALPHAS},
        wave(0),
        {"cv": ShuffleSplit(4, train_size=30, random_state=0)},
        {},
    ),
    "each": (
        RIDGE,
        {"alpha": ALPHAS},
        wave(0, 20),
        {"cv": LeaveOneOut(), "scoring": "neg_max_error"},
        {},
    ),
    "groups": (
        RIDGE,
        {"alpha": ALPHAS},
        wave(0),
        {"cv": GroupKFold(3)},
        {"groups": np.arange(60) % 7},
    ),
    "knn": (
        KNeighborsClassifier(),
        {"n_neighbors": [9, 1, 4], "weights": ["uniform", "distance"]},
        (blobs(0)[0].round(), blobs(0)[1]),
        {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True},
        WEIGHTS,
    ),
    "other": (mercer.NadarayaWatson(), [{"bandwidth": [0.3, 1]}, {"degree": [1]}], wave(0), {}, {}),
    "callable": (SVR(tol=1e-8), {"C": CS}, wave(0), {"scoring": lambda m, X, y: -m.margin_}, {}),
    "processes": (SVR(tol=1e-8), {"C": CS}, wave(0), {"n_jobs": 2}, {}),
}


@pytest.mark.filterwarnings("ignore:KernelRidge did not converge")
@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_grid_search(case):
    estimator, grid, data, options, params = CASES[case]
    if "sample_weight" in params and sklearn.__version__.startswith("1.6."):
        pytest.skip("this GridSearchCV scores without the weights")
    ours = KernelSearchCV(estimator, grid, **options).fit(*data, **params)
    theirs = GridSearchCV(estimator, grid, **options | {"n_jobs": None}).fit(*data, **params)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in theirs.cv_results_:
        if key.startswith(("split", "mean_t", "std_t")):
            np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-5)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-5)
    assert (ours.predict(data[0]) == theirs.predict(data[0])).all()


def test_kernel_values_are_shared_across_folds_and_c():
    calls = []
    kernel = Pairwise(lambda x, z: calls.append(1) or float(x @ z))
    KernelSearchCV(SVC(kernel=kernel), {"C": CS}, refit=False).fit(*blobs(0, 30))
    assert len(calls) == 30 * 30


def left_out(model, X, y, method="predict"):
    """Refit without each row. Its copies stay."""
    fits = (clone(model).fit(X[keep], y[keep]) for keep in ~np.eye(len(y), dtype=bool))
    return np.array([getattr(fit, method)([x])[0] for fit, x in zip(fits, X, strict=True)])


@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (RIDGE, "alpha", ALPHAS),
        (KernelRidge(kernel=RBF() + WhiteKernel(2.0)), "alpha", ALPHAS),
        (KNeighborsRegressor(), "n_neighbors", [5, 1, 3]),
    ],
)
def test_leave_one_out_equals_refitting(model, name, values):
    X, y = (np.concatenate([a, a[:4]]) for a in wave(0, 25))
    scores = (
        KernelSearchCV(model, {name: values}, cv="loo").fit(X, y).cv_results_["mean_test_score"]
    )
    expected = [r2_score(y, left_out(clone(model).set_params(**{name: v}), X, y)) for v in values]
    np.testing.assert_allclose(scores, expected)


def test_a_network_that_cannot_be_fitted_gets_the_error_score():
    search = KernelSearchCV(mercer.RBFNetworkRegressor(), {"n_centers": [0, 3]})
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        assert search.fit(*wave(0)).best_params_ == {"n_centers": 3}


def test_leave_one_out_probabilities():
    (X, y), model = blobs(0, 30), KNeighborsClassifier(7)
    search = KernelSearchCV(model, {"n_neighbors": [7]}, "loo", "neg_log_loss").fit(X, y)
    assert search.best_score_ == pytest.approx(-log_loss(y, left_out(model, X, y, "predict_proba")))
    with pytest.raises(ValueError, match="number of folds"):
        KernelSearchCV(SVC(), {"C": CS}, cv="loo").fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("model", [SVR(epsilon=0.01), RIDGE, KernelRidge(kernel=Gaussian() + 1)])
def test_an_automatic_grid_grows_past_its_edge_in_any_units(model):
    X = np.random.default_rng(0).uniform(0, 1, (300, 1))
    y = np.sin(40 * X[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=300)
    search = KernelSearchCV(model, cv=KFold(3)).fit(1e4 * X + 1e7, y)
    name, gammas = next(item for item in search.param_grid_.items() if item[0].endswith("gamma"))
    assert len(gammas) > 4 and min(gammas) < search.best_params_[name] < max(gammas)
    assert search.best_score_ > 0.95


@pytest.mark.parametrize(
    "model",
    [
        mercer.NuSVC(),
        KNeighborsClassifier(),
        mercer.RBFNetworkClassifier(10),
        make_pipeline(StandardScaler(), mercer.KernelLogisticRegression()),
    ],
)
def test_every_classifier_has_a_grid(model):
    X, y = blobs(3, 90)
    assert KernelSearchCV(model).fit(X, y).best_score_ > 0.8


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (SVC(), {"C": [-1, 1]}),
        (RIDGE, {"gamma": [-1, 1], "alpha": [1]}),
        (KNeighborsClassifier(), {"n_neighbors": [99, 1]}),
    ],
)
def test_a_failed_fit_is_scored_as_nan(model, grid):
    with pytest.warns(FitFailedWarning):
        scores = KernelSearchCV(model, grid).fit(*blobs(0)).cv_results_["mean_test_score"]
    assert np.isnan(scores).tolist() == [True, False]
    with pytest.raises(ValueError, match=next(iter(grid))):
        KernelSearchCV(model, grid, error_score="raise").fit(*blobs(0))


def rescaling(kind):
    class Rescaling(kind):
        def fit(self, X, y, sample_weight=None):
            self.unit_ = X.std(axis=0)
            return super().fit(X / self.unit_, y, sample_weight)

        def predict(self, X):
            return super().predict(X / self.unit_)

    return Rescaling


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (rescaling(SVC)(gamma=0.3), {"C": CS}),
        (rescaling(SVR)(gamma=0.3), {"C": CS}),
        (rescaling(KernelRidge)(kernel="rbf"), {"alpha": ALPHAS}),
        (rescaling(KNeighborsRegressor)(), {"n_neighbors": [1, 3, 9]}),
    ],
)
@pytest.mark.parametrize("width", [3, 150])
def test_a_subclass_is_fitted_by_its_own_fit(model, grid, width):
    X, y = blobs(0, 40, width)
    X, scoring = X * np.geomspace(1, 1e4, width), "neg_mean_absolute_error"
    pairs = [(5, 5)] + [("loo", LeaveOneOut())] * (width == 3 and "C" not in grid)
    for ours, theirs in pairs:
        found = KernelSearchCV(model, grid, ours, scoring).fit(X, y).cv_results_
        expected = GridSearchCV(model, grid, cv=theirs, scoring=scoring).fit(X, y).cv_results_
        np.testing.assert_allclose(found["mean_test_score"], expected["mean_test_score"])


def test_probabilities_of_a_kernel_on_strings_are_those_of_grid_search():
    model, options = (
        SVC(kernel=Spectrum(1), probability=True, tol=1e-8),
        {"scoring": "neg_log_loss"},
    )
    ours, theirs = (
        kind(model, {"C": CS}, **options).fit(*strings(0)).cv_results_["mean_test_score"]
        for kind in (KernelSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        (Matern(), ["length_scale"]),
        (Gaussian([1, 1, 1, 1]), ["gamma"]),
        (Gaussian().on(0) + 2 * Matern(2.5).on(1), ["k1__k1__gamma", "k2__k2__k1__length_scale"]),
        (
            sum((Laplacian().on(j) for j in (1, 2, 3)), Gaussian().on(0)),
            [
                "k1__k1__k1__k1__gamma",
                "k1__k1__k2__k1__gamma",
                "k1__k2__k1__gamma",
                "k2__k1__gamma",
            ],
        ),
    ],
    ids=["matern", "array", "two", "four"],
)
def test_an_automatic_grid_tunes_every_width(kernel, names):
    X = np.random.default_rng(0).uniform(-1, 1, (150, 4)) * [1, 1, 0.01, 0.01]
    y = np.sin(4 * X[:, 0]) + X[:, 1] ** 2
    search = KernelSearchCV(KernelRidge(kernel=kernel), cv=KFold(3)).fit(1e3 * X, y)
    assert sorted(search.best_params_) == ["alpha", *(f"kernel__{name}" for name in names)]
    for name in search.best_params_:
        assert len({candidate[name] for candidate in search.cv_results_["params"]}) >= 4
    assert search.best_score_ > 0.95


def test_the_best_estimator_explains_and_gives_intervals():
    X, y = wave(0)
    search = KernelSearchCV(make_pipeline(StandardScaler(), RIDGE)).fit(X, y)
    scaler, ridge = search.best_estimator_
    np.testing.assert_allclose(search.explain(X, top=2).score, search.predict(X))
    expected = ridge.predict_interval(scaler.transform(X), 0.5, kind="confidence")
    np.testing.assert_array_equal(search.predict_interval(X, 0.5, kind="confidence"), expected)
    assert hasattr(KernelSearchCV(SVC()), "explain")
    assert not hasattr(KernelSearchCV(SVC()), "predict_interval")
    assert not hasattr(KernelSearchCV(SVC(), refit=False), "explain")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fits_that_are_cut_short_score_as_in_a_plain_search():
    X = np.random.default_rng(0).normal(size=(300, 200))
    job = SVC(max_iter=20, gamma=1e-3), {"C": CS}
    ours, theirs = (
        kind(*job, cv=3, scoring="roc_auc").fit(X, X[:, 0] > 0).cv_results_["mean_test_score"]
        for kind in (KernelSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(ours, theirs)
