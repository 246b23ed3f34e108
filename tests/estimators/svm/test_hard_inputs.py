"""Inputs on which other libraries hang or are silently wrong."""

import warnings

import numpy as np
import pytest
from oracles import gaussian, svc_certificate
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from support import BASE_X, BASE_Y, blobs, read_csv, read_libsvm, standardise, to_unit_range, wave

from mercer import SVC, SVR, NotSeparableError, NuSVC, NuSVR, OneClassSVM

BASE_VALUES = [-2, -1, 1, 2]


def assert_optimal(model, K, y):
    assert model.certificate_.converged
    assert svc_certificate(model, K, y, model.C)[0] <= model.tol


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shift", [1e5, 1.7e9])
def test_a_linear_machine_far_from_the_origin(shift, container):
    X = container(np.hstack([BASE_X + shift, np.zeros((4, 30))]))
    model = SVC(kernel="linear", C=10).fit(X, BASE_Y)
    np.testing.assert_allclose(model.decision_function(X), BASE_VALUES, atol=1e-6)


@pytest.mark.parametrize("X", [BASE_X + 1.7e9, (BASE_X + 1e4).astype(np.float32)])
def test_a_gaussian_machine_far_from_the_origin(X):
    near, far = (SVC(gamma=0.5, C=10).fit(Z, BASE_Y).decision_function(Z) for Z in (BASE_X, X))
    np.testing.assert_allclose(far, near, atol=1e-12)


@pytest.mark.parametrize("gap", [None, 1e3, 1e5, 1e7])
def test_an_outlier_or_distant_clusters(gap):
    X, y = load_breast_cancer(return_X_y=True)
    X = standardise(X)
    X[slice(0, None, 2) if gap else 0] += gap or 1e6
    assert_optimal(SVC(gamma=0.05, C=10).fit(X, y), gaussian(X, X, 0.05), y)


@pytest.mark.parametrize(("C", "tol"), [(1e4, 1e-3), (1e5, 1e-3), (1e6, 1e-3), (2, 1e-8)])
@pytest.mark.parametrize("gamma", [0.25, 2])
def test_large_c_or_tight_tolerance(C, tol, gamma):
    X, y = read_libsvm("svmguide1.train", 4)
    (X,) = to_unit_range(X)
    assert_optimal(SVC(C=C, gamma=gamma, tol=tol).fit(X, y), gaussian(X, X, gamma), y)


def test_large_c_on_generated_data():
    X, y = blobs(3, 900, 2)
    assert_optimal(SVC(C=1e6, gamma=0.5).fit(X, y), gaussian(X, X, 0.5), y)


@pytest.mark.parametrize("C", [1, 1000])
def test_unscaled_features_with_a_linear_kernel(C):
    X, y = load_breast_cancer(return_X_y=True)
    centred = X - X.mean(axis=0)
    assert_optimal(SVC(kernel="linear", C=C).fit(X, y), centred @ centred.T, y)


def test_unscaled_features_in_the_other_machines():
    X, y = load_wine(return_X_y=True)
    for model in (
        SVR(kernel="linear", C=100),
        NuSVR(kernel="linear"),
        NuSVC(kernel="linear", nu=0.2),
    ):
        assert model.fit(X, y).certificate_.converged
        assert model.certificate_.duality_gap < 1e-2 * model.certificate_.primal


def test_a_polynomial_of_huge_values():
    X = [[1, 70000], [3, 70000]]
    model = SVC(kernel="poly", degree=2, gamma=1, coef0=0).fit(X, [0, 1])
    np.testing.assert_allclose(model.decision_function(X), [-1, 1], atol=1e-6)
    wide = np.hstack([X, np.full((2, 30), 7e7)])  # Too many monomials to write out.
    with pytest.warns(ConvergenceWarning, match="float64 rounding.*Scale the features"):
        assert not model.fit(wide, [0, 1]).certificate_.converged


def test_alternating_labels_on_a_huge_scale():
    X = np.arange(4.0)[:, None] * 1e4
    model = SVC(kernel="linear").fit(X, [0, 1, 0, 1])
    np.testing.assert_allclose(model.decision_function(X), [-1, -1 / 3, 1 / 3, 1], atol=1e-3)
    assert model.n_iter_[0] < 10_000


@pytest.mark.parametrize(
    ("X", "y", "kernel"),
    [
        ([[0], [1], [2]], [0, 1, 0], "linear"),
        ([[1], [1]], [0, 1], "linear"),
        ([[0], [1], [1], [5]], [0, 0, 1, 1], "rbf"),
        (*blobs(0, 3000, 4), "linear"),
        (*blobs(3, 600, 2), "poly"),
    ],
)
def test_an_impossible_hard_margin(X, y, kernel):
    with pytest.raises(NotSeparableError, match="finite C"):
        SVC(C=np.inf, kernel=kernel).fit(X, y)


def test_penguins_that_no_line_separates():
    columns = ["bill_length_mm", "bill_depth_mm"]
    frame = read_csv("penguins.csv").dropna(subset=columns).query("species != 'Gentoo'")
    with pytest.raises(NotSeparableError):
        SVC(C=np.inf, kernel="linear").fit(frame[columns], frame["species"])


def test_a_hard_margin_is_met():
    X, y = blobs(0, 500, 6)
    model = SVC(C=np.inf, gamma=0.5).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=1e-3)
    assert 0 <= model.certificate_.duality_gap < 3e-3 * model.certificate_.primal
    with pytest.raises(NotSeparableError):
        SVR(C=np.inf, kernel="linear").fit(*wave(0))


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_support_counts_the_callers_rows(kernel):
    X = np.vstack([[9], BASE_X])
    X = X @ X.T if kernel == "precomputed" else X
    model = SVC(kernel=kernel, C=10).fit(X, [0, *BASE_Y], sample_weight=[0, 1, 1, 1, 1])
    assert model.support_.tolist() == [2, 3]
    np.testing.assert_allclose(model.decision_function(X[1:]), BASE_VALUES, atol=1e-9)


def test_a_class_without_weight_is_no_class():
    X, y = np.array([[0], [1], [5], [6], [10], [11]]), [0, 0, 1, 1, 2, 2]
    by_row = SVC(kernel="linear").fit(X, y, sample_weight=[0, 0, 1, 1, 1, 1])
    by_class = SVC(kernel="linear", class_weight={0: 0}).fit(X, y)
    assert by_row.predict(X).tolist() == by_class.predict(X).tolist() == [1, 1, 1, 1, 2, 2]


def test_a_row_without_weight_does_not_set_gamma():
    model = SVC().fit([*BASE_X, [1000]], [*BASE_Y, 1], sample_weight=[1, 1, 1, 1, 0])
    expected = SVC().fit(BASE_X, BASE_Y).decision_function(BASE_X)
    np.testing.assert_array_equal(model.decision_function(BASE_X), expected)


def test_class_weights_are_sample_weights():
    X, y = blobs(0)
    by_class = NuSVC(class_weight={0: 1, 1: 1.5}).fit(X, y).decision_function(X)
    np.testing.assert_array_equal(by_class, NuSVC().fit(X, y, 1 + y / 2).decision_function(X))
    assert np.abs(by_class - NuSVC().fit(X, y).decision_function(X)).max() > 0.05


def test_untidy_sparse_matrices():
    # Row 2 stores its 3 as 1 + 2, out of order, with 64-bit indices.
    X = sparse.csr_array(([1.0, 2, 5, 1, 4], [0, 0, 1, 0, 0], [0, 0, 1, 4, 5]), shape=(4, 40))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    stored, array = X.data.copy(), X.toarray()
    reference = SVC().fit(array, BASE_Y)
    expected = reference.decision_function(array)
    np.testing.assert_allclose(reference.decision_function(X), expected, atol=1e-12)
    for form in (
        X,
        *(X.copy().asformat(name) for name in ("csc", "coo", "lil", "dok", "dia", "bsr")),
    ):
        np.testing.assert_allclose(SVC().fit(form, BASE_Y).decision_function(array), expected)
    np.testing.assert_array_equal(X.data, stored)


def test_one_class_at_the_extremes():
    X = np.random.default_rng(0).random((500, 2))
    tiny = OneClassSVM(nu=1e-6).fit(X)
    assert (tiny.predict(X) == 1).all() and tiny.predict([[3, 3]]) == -1
    assert np.isfinite(OneClassSVM(nu=1).fit(X).offset_).all()
    for nu in 0.5, 1:
        assert (OneClassSVM(nu=nu).fit_predict(np.full((10, 2), 0.3)) == 1).all()


def test_a_tube_that_holds_every_target():
    model = SVR(epsilon=1).fit(BASE_X, [2, 2.1, 2.2, 3])
    assert len(model.support_) == 0
    assert model.predict([[-5], [7]]) == pytest.approx([2.5, 2.5])
    assert model.explain([[1]]).score == pytest.approx([2.5])


def test_tiny_targets():
    y = 1e-5 * BASE_X[:, 0]
    model = SVR(kernel="linear", epsilon=0).fit(BASE_X, y)
    np.testing.assert_allclose(model.predict(BASE_X), y, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "X", "y", "weights", "cause"),
    [
        (SVC(), [[0], [np.nan]], [0, 1], None, "NaN"),
        (SVC(), np.array([[0], [np.inf]]), [0, 1], None, "infinity"),
        (SVR(), [[0], [1]], [0, np.nan], None, "NaN"),
        (SVR(), [[0], [1]], np.array([0, np.inf]), None, "infinity"),
        (SVC(), [[0], [1]], [1, 1], None, "1 class"),
        (SVC(), [[0], [1]], [0, 1], [1, -1], "negative"),
        (SVC(), [[0], [1]], [0, 1], [0, 0], "all are zero"),
        (SVC(kernel="poly", degree=9, gamma=1), [[1e40], [1]], [0, 1], None, "overflow"),
        (SVC(kernel="precomputed"), [[1, 0], [3, 1]], [0, 1], None, "not symmetric"),
    ],
)
def test_errors_name_their_cause(model, X, y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, y, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_an_infeasible_nu_warns_and_gives_a_soft_margin_solution():
    y = np.array([0, 0, 0, 1])
    with pytest.warns(UserWarning, match="0.9 is more than the 0.5"):
        model = NuSVC(nu=0.9, gamma=0.5, tol=1e-9).fit(BASE_X, y)
    C = model.dual_coef_.max()
    assert svc_certificate(model, gaussian(BASE_X, BASE_X, 0.5), y, C)[0] < 1e-8


def test_a_nu_that_leaves_no_margin_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        NuSVC(kernel="linear", nu=0.01).fit(*blobs(3, 300, 2))


def test_max_iter_and_an_unreachable_tolerance_end_with_their_cause():
    X, y = blobs(0, 400)
    with pytest.warns(ConvergenceWarning, match="max_iter=7"):
        assert SVC(max_iter=7).fit(X, y).n_iter_ == [7]
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        assert SVC(tol=1e-20).fit(X, y).fit_status_ == 1


def test_an_indefinite_kernel_has_no_gap():
    with warnings.catch_warnings(action="error"):
        certificate = SVC(kernel="sigmoid").fit(*blobs(0, 400)).certificate_
    assert certificate.converged and certificate.duality_gap is None


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_million_sparse_columns(kernel):
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 2
    columns = np.column_stack([y, rng.integers(2, 10**6, (3000, 20))])
    X = sparse.coo_array((np.ones(columns.size), (np.repeat(np.arange(3000), 21), columns.ravel())))
    assert SVC(kernel=kernel, gamma=0.05).fit(X.tocsr()[:2500], y[:2500]).score(X, y) == 1
