"""Searches by radius, graphs, and votes within a radius."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import EditedNearestNeighbours
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline
from support import KINDS, awkward, baskets, blobs, strings, untidy, wave

from mercer import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from mercer.kernels import Jaccard, Spectrum


def assert_within(found, D, radius):
    """By (distance, row), from all the distances."""
    for distances, rows, row in zip(*found, D, strict=True):
        order = np.argsort(row, kind="stable")
        assert rows.tolist() == order[row[order] <= radius].tolist()
        np.testing.assert_allclose(distances, row[rows], rtol=1e-9, atol=1e-7 * radius)


def between_two(D, share):
    """A radius that rounding moves no distance across."""
    levels = np.unique(D)
    levels = levels[np.append(True, np.diff(levels) > 1e-9 * levels[1:])]
    return np.append(levels, 2 * levels[-1])[int(share * len(levels)) :][:2].mean()


@settings(max_examples=40)
@given(
    awkward(),
    st.sampled_from(["auto", "brute", "kd_tree"]),
    st.sampled_from(["euclidean", "cityblock"]),
    st.booleans(),
    st.sampled_from([0, 0.003, 0.1, 0.9]),
)
def test_rows_within_a_radius_are_those_of_brute_force(problem, algorithm, metric, packed, share):
    X, Z, _ = problem
    radius = between_two(D := cdist(Z, X, metric), share)
    model = NearestNeighbors(radius=radius, algorithm=algorithm, metric=metric)
    assert_within(model.fit(sparse.csr_array(X) if packed else X).radius_neighbors(Z), D, radius)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("chebyshev", {}),
        ("minkowski", {"p": 3}),
        ("cosine", {}),
        ("haversine", {}),
        ("sqeuclidean", {}),
        ("braycurtis", {}),
        ("mahalanobis", {"VI": np.array([[2.0, 1], [1, 3]])}),
        ("nan_euclidean", {}),
    ],
)
def test_any_metric(metric, options):
    X = np.random.default_rng(0).uniform(0.1, 1, (400, 2))
    X[::7, 0] *= np.nan if metric == "nan_euclidean" else 1
    D = pairwise_distances(X[:90], X[90:], metric, **options)
    model = NearestNeighbors(metric=metric, metric_params=options, p=options.get("p", 2))
    radius = between_two(D, 0.05)
    assert_within(model.fit(X[90:]).radius_neighbors(X[:90], radius), D, radius)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("radius", [0, 1, 2**0.5, 5**0.5, np.inf])
def test_the_edge_is_inside_and_a_row_is_not_its_own_neighbour(algorithm, radius):
    X = np.random.default_rng(0).integers(0, 6, (700, 3))
    distances, rows = NearestNeighbors(algorithm=algorithm).fit(X).radius_neighbors(None, radius)
    D = cdist(X, X)
    np.fill_diagonal(D, np.nan)
    assert_within((distances, rows), D, min(radius, 99))


@pytest.mark.parametrize("width", [3, 99])
def test_the_distance_of_the_kth_row_is_a_radius_that_holds_k(width):
    X, Z = np.split(np.random.default_rng(0).normal(size=(900, width)), [600])
    distances, rows = (model := NearestNeighbors().fit(X)).kneighbors(Z)
    assert (np.stack(model.radius_neighbors(Z, distances[:, -1], False)) == rows).all()
    for query, own, radius in zip(Z[:30], rows, distances[:, -1], strict=False):
        assert model.radius_neighbors([query], radius, False)[0].tolist() == own.tolist()


def test_a_radius_for_each_query():
    X, radii = untidy(0, "skewed")[0], np.append(np.geomspace(0.01, 30, 88), [0, np.inf])
    found = NearestNeighbors().fit(X).radius_neighbors_graph(X, radii)
    assert (found.toarray() == (cdist(X, X) <= radii[:, None])).all()
    for bad in -1, np.nan, radii[1:], "wide":
        with pytest.raises(ValueError, match="from 0 up"):
            NearestNeighbors().fit(X).radius_neighbors(X, bad)


@pytest.mark.parametrize(("make", "kernel"), [(strings, Spectrum(2)), (baskets, Jaccard())])
def test_strings_and_sets(make, kernel):
    X = make(0)[0]
    K = kernel(X)
    D = np.sqrt(K.diagonal() + K.diagonal()[:, None] - 2 * K).round(12)
    radius = between_two(D, 0.4)
    found = NearestNeighbors(metric=kernel).fit(X).radius_neighbors_graph(X, radius)
    assert (found.toarray() == (radius >= D)).all()


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("asks", [False, True])
def test_graphs_are_scikit_learns(mode, asks):
    X, Z = np.split(wave(0, 300, 3)[0], [200])
    ours, theirs = (kind().fit(X) for kind in (NearestNeighbors, neighbors.NearestNeighbors))
    for method in "kneighbors_graph", "radius_neighbors_graph":
        a, b = (getattr(model, method)(Z if asks else None, mode=mode) for model in (ours, theirs))
        assert type(a) is type(b)
        np.testing.assert_allclose(a.toarray(), b.toarray())
    a, b = (
        kind(mode=mode).fit(X).transform(Z if asks else X)
        for kind in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    assert (a.indices == b.indices).all()
    np.testing.assert_allclose(a.data, b.data)


@pytest.mark.parametrize("packed", [False, True])
def test_precomputed_distances_give_what_the_rows_do(packed):
    X, y = blobs(0, 150)
    graph = neighbors.RadiusNeighborsTransformer(radius=4).fit(X[50:])
    D, E = (graph.transform(Z) if packed else cdist(Z, X[50:]) for Z in (X[50:], X[:50]))
    for model, method in [
        (NearestNeighbors(n_neighbors=2), "kneighbors_graph"),
        (NearestNeighbors(), "radius_neighbors_graph"),
        (KNeighborsTransformer(n_neighbors=2), "transform"),
        (RadiusNeighborsClassifier(2.5, weights="distance"), "predict_proba"),
        (RadiusNeighborsRegressor(2.5), "predict"),
    ]:
        expected = getattr(model.fit(X[50:], y[50:]), method)(X[:50])
        found = getattr(model.set_params(metric="precomputed").fit(D, y[50:]), method)(E)
        assert abs(found - expected).max() < 1e-12


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_are_scikit_learns_in_any_order_and_weights_are_copies(kind, weights):
    X, labels, y = untidy(0, kind, classes=3)
    copies, options = np.arange(len(X)) % 3, {"radius": 2.3, "weights": weights}
    Z = X[copies > 0] + 0.01
    found = RadiusNeighborsClassifier(**options).fit(X[::-1], labels[::-1]).predict_proba(Z)
    peer = neighbors.RadiusNeighborsClassifier(**options).fit(X, labels)
    np.testing.assert_allclose(found, peer.predict_proba(Z), atol=1e-12)
    found = RadiusNeighborsRegressor(**options).fit(X[::-1], y[::-1], copies[::-1]).predict(Z)
    peer = neighbors.RadiusNeighborsRegressor(**options).fit(X.repeat(copies, 0), y.repeat(copies))
    np.testing.assert_allclose(found, peer.predict(Z), atol=1e-12)


def test_leaving_out_and_explaining():
    X, _, y = untidy(0, "discrete")
    near = (cdist(X, X) <= 1.5) & ~np.eye(len(X), dtype=bool)
    model = RadiusNeighborsRegressor(1.5).fit(X, y)
    np.testing.assert_allclose(model.predict(None), near @ y / near.sum(axis=1), atol=1e-12)
    np.testing.assert_allclose(model.explain(X).score, model.predict(X), atol=1e-12)


def test_equal_rows_of_distances_need_not_be_one_point():
    model = NearestNeighbors(n_neighbors=3, metric="precomputed").fit(np.zeros((3, 3)))
    assert model.kneighbors([[5, 1, 3]], return_distance=False).tolist() == [[1, 2, 0]]


def test_explaining_a_vote_in_a_sparse_graph():
    X, y = wave(0, 90)
    graph = NearestNeighbors(radius=2).fit(X).radius_neighbors_graph(X, mode="distance")
    told = RadiusNeighborsRegressor(1.5, metric="precomputed").fit(graph, y).explain(graph, 2)
    np.testing.assert_allclose(told.score, np.average([y] * 90, 1, cdist(X, X) <= 1.5))


def test_a_query_with_no_neighbours():
    X, y, Z = [[0], [1], [2]], ["a", "b", "b"], [[0.1], [9]]
    with pytest.raises(ValueError, match=r"queries \[1\]. Use a larger radius"):
        RadiusNeighborsClassifier(0.5).fit(X, y).predict(Z)
    for label, expected in ("most_frequent", "b"), ("a long label", "a long label"):
        model = RadiusNeighborsClassifier(0.5, outlier_label=label).fit(X, y)
        assert model.predict(Z).tolist() == ["a", expected]
    model = RadiusNeighborsClassifier(0.5, outlier_label=-1).fit(X, np.uint8([1, 2, 2]))
    assert model.predict(Z).tolist() == [1, -1]
    with pytest.warns(UserWarning, match="no neighbors"):
        means = RadiusNeighborsRegressor(0.5).fit(X, [4, 5, 6]).predict(Z)
    np.testing.assert_array_equal(means, [4, np.nan])


@pytest.mark.parametrize("levels", [3, 10**9])
def test_an_answer_too_large_for_memory_is_refused(levels):
    X = np.random.default_rng(0).integers(levels, size=(400_000, 1))
    with pytest.raises(MemoryError, match="About 160,000,000,000 neighbours"):
        NearestNeighbors(radius=1e9).fit(X).radius_neighbors_graph()


def test_in_imbalanced_learn():
    X, y, _ = untidy(0, "imbalanced", 200)
    for make in (
        lambda nn: SMOTE(k_neighbors=nn, random_state=0),
        lambda nn: EditedNearestNeighbours(n_neighbors=nn),
    ):
        ours, theirs = (
            make(kind(n_neighbors=4)).fit_resample(X, y)[0]
            for kind in (NearestNeighbors, neighbors.NearestNeighbors)
        )
        assert len(ours) != len(X)
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "last",
    [
        Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
        TSNE(perplexity=3, metric="precomputed", init="random", random_state=0, max_iter=250),
    ],
)
def test_a_graph_feeds_an_embedding(last):
    ours, theirs = (
        make_pipeline(kind(n_neighbors=10), last).fit_transform(wave(0, 80, 3)[0])
        for kind in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_feeds_dbscan(kind):
    X = untidy(0, kind, 200)[0]
    graph = NearestNeighbors(radius=0.6).fit(X).radius_neighbors_graph(X, mode="distance")
    expected = DBSCAN(0.6).fit_predict(X)
    assert len(set(expected)) > 1
    assert (DBSCAN(0.6, metric="precomputed").fit_predict(graph) == expected).all()
