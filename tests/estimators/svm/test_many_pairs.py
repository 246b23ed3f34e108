"""Pairs of classes that are solved together, and labels that are settled in float32."""

import numpy as np
import pytest
from oracles import gaussian
from sklearn import svm
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, NuSVC
from mercer._solvers.qp import blocks


def crowd(sizes, width, spread=1.0):
    """Classes of these sizes, in few features rounded so that some rows repeat."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = spread * rng.normal(size=(len(sizes), width))[y] + rng.normal(size=(len(y), width))
    return X.round() if width < 5 else X, y


CROWDS = {
    "many small": crowd([2, 3, 7] * 12, 4),
    "growing chunks": crowd([40, 300, 500, 450], 6),
    "too many members": crowd([700, 650, 600], 6, 0.1),
    "stored": crowd([90] * 6, 200, 0.1),
}


@pytest.mark.parametrize("name", CROWDS)
def test_the_certificate_is_that_of_the_dense_matrix(name):
    (X, y), C = CROWDS[name], 3.0
    model = SVC(C=C, gamma=1 / X.shape[1], decision_function_shape="ovo").fit(X, y)
    dual = np.zeros((len(model.classes_) - 1, len(y)))
    dual[:, model.support_] = model.dual_coef_
    violations, primal, total = [], 0.0, 0.0
    for p, (one, other) in enumerate(model.pairs_):
        rows = np.flatnonzero((y == one) | (y == other))
        signs = np.where(y[rows] == one, 1.0, -1.0)
        a = dual[np.where(signs > 0, other - 1, one), rows]
        values = gaussian(X[rows], X[rows], 1 / X.shape[1]) @ a
        assert abs(a.sum()) < 1e-9 and (signs * a >= 0).all() and np.abs(a).max() <= C + 1e-12
        rising, falling = a < C * (signs > 0) - 1e-9, a > -C * (signs < 0) + 1e-9
        violations.append((signs - values)[rising].max() - (signs - values)[falling].min())
        slack = np.maximum(1 - signs * (values + model.intercept_[p]), 0)
        primal, total = primal + a @ values / 2 + C * slack.sum(), total + a @ (signs - values / 2)
    found = model.certificate_
    assert found.converged and max(violations) <= model.tol
    reported = found.kkt_violation, found.primal, found.dual
    assert reported == pytest.approx((max(violations), primal, total), rel=1e-8)


@pytest.mark.parametrize("kind", ["SVC", "NuSVC"])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_many_classes_agree_with_libsvm(kind, kernel, monkeypatch):
    if kernel != "linear":  # With that, SMO crawls on some pair.
        monkeypatch.delattr(blocks, "_Solver")
    X, y = crowd([9, 12, 15] * 6, 8)
    options = {"kernel": kernel, "tol": 1e-6, "coef0": 1, "decision_function_shape": "ovo"}
    ours = {"SVC": SVC, "NuSVC": NuSVC}[kind](**options).fit(X + 1, y)
    theirs = getattr(svm, kind)(**options).fit(X + 1, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)


@pytest.mark.parametrize(("classes", "probability"), [(2, False), (2, True), (4, False)])
def test_labels_on_the_boundary_are_those_of_float64(classes, probability):
    X, y = crowd([600] * classes, 40, 0.2)
    model = SVC(probability=probability).fit(X, y)

    def exactly(Z):
        return np.concatenate([model.predict(part) for part in np.array_split(Z, len(Z) // 100)])

    labels = exactly(X)
    inside, outside = X[labels == 0][:200], X[labels == 1][:200]
    for _ in range(32):  # Far closer to the boundary than float32 can tell.
        middle = (inside + outside) / 2
        is_inside = (exactly(middle) == 0)[:, None]
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    Z = np.vstack([inside, outside, X, X + 0.1, X * 0.9, X * 1.1, X[:5] * 1e20])
    np.testing.assert_array_equal(model.predict(Z), exactly(Z))
    assert model._learnt.expansion._cache["unclear"] is False


def test_a_nu_without_a_margin_gives_up_soon_but_a_thin_margin_is_found():
    X, y = make_moons(2000, noise=0.4, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Raise nu, or lower tol"):
        assert NuSVC(nu=0.1).fit(X, y).n_iter_[0] < 20 * len(y)
    thin = NuSVC(nu=0.3).fit(X, y)
    assert thin.certificate_.converged and thin.dual_coef_.max() > 30


def test_pairs_that_run_out_of_steps_are_certified_together(monkeypatch):
    monkeypatch.setattr(blocks, "solve", None)
    X, y = crowd([20, 150, 30], 6)
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model = SVC(gamma=0.2, max_iter=5).fit(X, y)
    f, primal = model.function_, 0.0
    for pair, (first, second) in enumerate([(0, 1), (0, 2), (1, 2)]):
        signs = 1.0 * (y == first) - (y == second)
        primal += f[pair].norm() ** 2 / 2 + (np.abs(signs) - signs * f[pair](X)).clip(0).sum()
    assert (model.n_iter_ == 5).all() and not model.certificate_.converged
    assert model.certificate_.primal == pytest.approx(primal)
