"""Holding out takes a whole row. Merging copies never shows in a probability or a score."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracles import gaussian
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_score
from support import KINDS, jittered, read_csv, seeds, three_bits, untidy

import mercer as m
from mercer.kernels import Gaussian, Spectrum

pytestmark = pytest.mark.filterwarnings("ignore:A class has only one row")
kinds = pytest.mark.parametrize("kind", KINDS)
few = settings(max_examples=3)
T_X, T_Y = three_bits()
TIGHT = {"tol": 1e-7, "probability": True}


def weights_of(seed, style, count):
    rng = np.random.default_rng(seed)
    return {
        "none": np.ones(count),
        "copies": rng.choice([0, 1, 1, 2, 7], count),
        "fractions": rng.choice([0.3, 0.5, 1, 2.5], count),
        "shares": rng.choice([1, 2, 5], count) / 100,
    }[style]


styles = st.sampled_from(["none", "copies", "fractions", "shares"])


@pytest.mark.parametrize("model", [m.SVC(probability=True), m.NuSVC(probability=True)], ids=str)
@pytest.mark.parametrize(
    "form", ["exact", "jittered", "weights", "shares", "precomputed", "strings"]
)
def test_probabilities_on_a_table_of_categories(model, form):
    X, y, weights, model = T_X, T_Y, None, clone(model)
    if form == "jittered":
        X = jittered(X)
    elif form == "weights":
        rows, weights = np.unique(np.c_[X, y], axis=0, return_counts=True)
        X, y = rows[:, :3], rows[:, 3].astype(int)
    elif form == "shares":
        weights = np.full(800, 1 / 800)
    first_bit = X[:, 0].round()
    if form == "precomputed":
        X, model.kernel = gaussian(X, X, 1.0), "precomputed"
    elif form == "strings":
        X, model.kernel = ["ab"[int(a)] + "cd"[int(b)] + "ef"[int(c)] for a, b, c in X], Spectrum(1)
    chances = model.fit(X, y, weights).predict_proba(X)[:, 1]
    np.testing.assert_allclose(chances, 0.2 + 0.6 * first_bit, atol=0.01)
    assert (model.predict(X) == first_bit).all()


@pytest.mark.slow
def test_a_table_model_on_categories():
    frame = pd.DataFrame(np.where(T_X, "yes", "no"), columns=[*"abc"]).assign(y=T_Y)
    model = m.fit_table(frame, "y")
    np.testing.assert_allclose(model.predict_proba(frame)[:, 1], 0.2 + 0.6 * T_X[:, 0], atol=0.02)
    assert model.summary_["score"]["value"] == pytest.approx(0.8, abs=0.01)


def test_class_weights_leave_the_base_rate():
    X, y = make_classification(2000, weights=[0.95], class_sep=0.5, random_state=0)
    model = m.SVC(class_weight="balanced", probability=True).fit(X[:1000], y[:1000])
    assert model.predict_proba(X[1000:])[:, 1].mean() == pytest.approx(y[:1000].mean(), abs=0.01)
    assert model.predict(X[1000:])[y[1000:] == 1].mean() > 0.3


@pytest.mark.filterwarnings("ignore:specified nu")
@pytest.mark.parametrize(
    "model",
    [
        m.SVC(class_weight="balanced", **TIGHT),
        m.NuSVC(nu=0.8, **TIGHT),
        m.KernelLogisticRegression(tol=1e-7),
    ],
    ids=lambda model: type(model).__name__,
)
@kinds
@few
@given(seeds, st.sampled_from([2, 3]), styles)
@example(seed=0, classes=3, style="shares")  # Every coefficient ends at its bound.
def test_jitter_changes_no_probability(model, kind, seed, classes, style):
    X, y, _ = untidy(seed, kind, classes=classes)
    weights = weights_of(seed, style, len(y))
    exact, moved = (clone(model).fit(Z, y, weights).predict_proba(X) for Z in (X, jittered(X)))
    np.testing.assert_allclose(moved, exact, atol=1e-4)


def test_jitter_changes_no_probability_of_many_rows_or_of_a_frame():
    X, y, _ = untidy(0, "discrete", 3000, classes=4)
    for kernel, form in (Gaussian(), np.asarray), (Gaussian().on([0, 1]), pd.DataFrame):
        model = m.SVC(kernel=kernel, **TIGHT)
        exact, moved = (model.fit(form(Z), y).predict_proba(form(X)) for Z in (X, jittered(X)))
        np.testing.assert_allclose(moved, exact, atol=1e-4)


CENTRES = np.random.default_rng(0).normal(size=(8, 3))
PREDICTORS = [
    m.SVC(**TIGHT),
    m.SVR(tol=1e-7),
    m.NuSVR(tol=1e-7),
    m.KernelRidge(kernel="rbf"),
    m.KernelRidge(kernel="rbf", n_centers=90),
    m.KernelLogisticRegression(tol=1e-7),
    m.KernelLogisticRegression(n_centers=90, tol=1e-7),
    m.RepresenterRegressor("huber", tol=1e-7),
    m.RBFNetworkRegressor(centers=CENTRES),
    m.RBFNetworkClassifier(centers=CENTRES),
    m.NadarayaWatson(),
    m.NadarayaWatson(degree=1),
]


@pytest.mark.parametrize("model", PREDICTORS, ids=lambda model: type(model).__name__)
@kinds
def test_jitter_changes_no_cross_validated_score(model, kind):
    X, labels, quantities = untidy(1, kind)
    y = labels if is_classifier(model) else quantities
    exact, moved = (cross_val_score(model, Z, y, cv=KFold(3)) for Z in (X, jittered(X)))
    np.testing.assert_allclose(moved, exact, atol=1e-3)


@kinds
@few
@given(seeds, styles, st.sampled_from([60, 1500]))
def test_jitter_changes_no_leave_one_out_error(kind, seed, style, count):
    X, _, y = untidy(seed, kind, count)
    weights = weights_of(seed, style, count)
    exact, moved = (m.NadarayaWatson().fit(Z, y, weights) for Z in (X, jittered(X)))
    assert moved.loo_error_ == pytest.approx(exact.loo_error_, rel=1e-4)
    ridge = m.KernelSearchCV(m.KernelRidge(kernel="rbf"), cv="loo")
    exact, moved = (clone(ridge).fit(Z[:60], y[:60]) for Z in (X, jittered(X)))
    assert moved.param_grid_ == exact.param_grid_
    assert moved.best_score_ == pytest.approx(exact.best_score_, abs=1e-5)


def test_jitter_changes_no_neighbour_that_is_not_tied():
    X, _, y = untidy(0, "repeated")  # Copies have one target, so a tie among them is harmless.
    exact, moved = (m.KNeighborsRegressor("loo").fit(Z, y) for Z in (X, jittered(X)))
    np.testing.assert_allclose(moved.loo_errors_, exact.loo_errors_, atol=1e-12)


def refitted(model, X, y, weights, method="predict"):
    """Each row's prediction by a model that lacks that row."""
    others = (weights * (np.arange(len(y)) != i) for i in range(len(y)))
    fits = (clone(model).fit(X, y, sample_weight=w) for w in others)
    return np.array([getattr(fit, method)(x[None])[0] for fit, x in zip(fits, X, strict=True)])


@pytest.mark.filterwarnings("ignore:.*no row within")
@kinds
@few
@given(seeds, styles)
def test_leave_one_out_is_refitting_without_the_row(kind, seed, style):
    X, labels, y = untidy(seed, kind, 30)
    weights = weights_of(seed, style, 30)

    def error(model):
        return np.average((refitted(model, X, y, weights) - y) ** 2, weights=weights)

    for model in m.NadarayaWatson(0.7), m.NadarayaWatson(3, window="tricube", degree=1):
        assert model.fit(X, y, weights).loo_error_ == pytest.approx(error(model), rel=1e-6)
    for votes in "uniform", "distance":
        model = m.KNeighborsRegressor(4, weights=votes).fit(X, y, weights)
        np.testing.assert_allclose(model.predict(None), refitted(model, X, y, weights), atol=1e-9)
    chosen = m.KNeighborsRegressor("loo").fit(X, y, weights)
    assert chosen.loo_errors_[2] == pytest.approx(error(m.KNeighborsRegressor(3)))
    model = m.KNeighborsClassifier(4).fit(X, labels, weights)
    assert (model.predict(None) == refitted(model, X, labels, weights)).all()
    for intercept in False, True:
        ridge = m.KernelRidge(0.1, kernel="rbf", fit_intercept=intercept)
        search = m.KernelSearchCV(ridge, {"alpha": [0.1]}, "loo", "neg_mean_squared_error")
        assert -search.fit(X, y, sample_weight=weights).best_score_ == pytest.approx(error(ridge))


def test_leave_one_out_on_a_table_of_categories():
    assert (m.KNeighborsClassifier(99).fit(T_X, T_Y).predict(None) == T_Y).mean() == 0.8
    data, options = (T_X[::10], T_Y[::10]), {"scoring": "neg_mean_squared_error"}
    ridge, grid = m.KernelRidge(kernel="rbf"), {"alpha": [0.01, 10]}
    ours = m.KernelSearchCV(ridge, grid, cv="loo", **options).fit(*data).cv_results_
    theirs = GridSearchCV(ridge, grid, cv=LeaveOneOut(), **options).fit(*data).cv_results_
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


SURVEY = np.random.default_rng(0)
NOISE_X, NOISE_Y = SURVEY.normal(size=(400, 3)), SURVEY.integers(0, 2, 400)
HEAVY = SURVEY.integers(50, 501, 400)


@pytest.mark.parametrize("kind", [m.SVC, m.NuSVC])
def test_survey_weights_do_not_make_noise_look_certain(kind):
    chances = kind(probability=True).fit(NOISE_X, NOISE_Y, HEAVY).predict_proba(NOISE_X)
    assert chances.max(axis=1).mean() < 0.56


def test_survey_weights_leave_leave_one_out_honest():
    vote = m.KNeighborsClassifier("loo").fit(NOISE_X, NOISE_Y, HEAVY)
    assert vote.loo_errors_.min() == pytest.approx(0.47, abs=0.06)
    assert m.NadarayaWatson().fit(NOISE_X, NOISE_Y, HEAVY).loo_error_ == pytest.approx(0.25, 0.05)
    weighted, plain = (
        m.KernelDensity(bandwidth="loo").fit(NOISE_X[:, :1], sample_weight=weights).bandwidth_
        for weights in (HEAVY, None)
    )
    assert weighted == pytest.approx(plain, rel=0.3)


@pytest.mark.parametrize(
    "model", [m.KNeighborsRegressor(), m.KNeighborsRegressor("loo"), m.NadarayaWatson()], ids=str
)
def test_small_weights_have_no_jump(model):
    X, _, y = untidy(0, "skewed", 200)
    below, at = (
        clone(model).fit(X, y, np.append(last, np.full(199, 0.02))).predict(X)
        for last in (0.999, 1.0)
    )
    np.testing.assert_allclose(below, at, atol=2e-3)


def test_one_heavy_row_leaves_a_table_its_neighbours():
    X, _, y = untidy(0, "skewed", 60)
    frame = pd.DataFrame(X).assign(y=y, w=np.append(40, np.ones(59)))
    assert m.fit_table(frame, "y", model="knn", weight="w").summary_["rows"] == 60


def test_no_skill_and_too_few_rows():
    X = np.random.default_rng(2).normal(size=(400, 2))
    model = m.SVC(class_weight="balanced", probability=True).fit(X, np.arange(400) < 20)
    assert model.predict_proba(X)[:, 1] == pytest.approx(0.05, abs=0.01)
    assert model.predict(X).mean() < 0.7
    with pytest.warns(UserWarning, match="only one row"):
        model.fit(X, np.arange(400) < 1)
    assert model.fit(X, np.arange(400) < 3).predict_proba(X)[:, 1].max() < 0.2


def test_identical_rows_predict_their_target():
    X, y = np.ones((9, 2)), np.full(9, 7.0)
    assert m.KNeighborsRegressor("loo").fit(X, y).predict(None).tolist() == [7] * 9
    smoother = m.NadarayaWatson().fit(X, y)
    assert smoother.loo_error_ == 0 and smoother.predict_interval(X[:1]) == (7, 7)


def test_survival_by_passenger_class():
    frame = read_csv("titanic.csv")
    model = m.NadarayaWatson().fit(frame[["Pclass"]].to_numpy(), frame["Survived"])
    rates = frame.groupby("Pclass")["Survived"].mean()
    np.testing.assert_allclose(model.predict([[1], [2], [3]]), rates, atol=0.015)


@pytest.mark.parametrize("window", ["gaussian", lambda u: np.exp(-u * u / 2)])
@pytest.mark.parametrize("kind", ["prediction", "confidence"])
def test_the_unit_of_the_weights_does_not_narrow_an_interval(window, kind):
    random = np.random.default_rng(0)
    X, y, weights = random.random((80, 1)), random.normal(size=80), random.uniform(1, 3, 80)
    model = m.NadarayaWatson(0.05, window=window)
    plain, heavy = (
        model.fit(X, y, unit * weights).predict_interval(X, kind=kind) for unit in (1, 1000)
    )
    assert np.allclose(plain, heavy)
