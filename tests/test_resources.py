"""No input crashes the interpreter, outgrows its data, or outlasts a Ctrl-C."""

import contextlib
import signal
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from support import blobs, command, output_of, peak_megabytes, start_python

import mercer as m
from mercer import kernels as k
from mercer._runtime import memory


def damaged(form, name, place, value):
    X = sparse.csr_array(np.eye(6, 40) + np.eye(6, 40, 30)).asformat(form)
    array = X.coords[1] if name == "coords" else getattr(X, name)
    array[place] = value
    return X


@pytest.mark.parametrize(
    "X",
    [
        damaged("csr", "indices", 3, 10**9),
        damaged("csr", "indices", 3, 40),
        damaged("csr", "indices", 0, -1),
        damaged("csr", "indptr", 2, 10**9),
        damaged("csr", "indptr", -1, 10**9),
        damaged("csc", "indices", 3, 10**9),
        damaged("bsr", "indices", 0, 10**9),
        damaged("coo", "coords", 3, 10**9),
        damaged("lil", "rows", 3, [0, 10**9]),
        damaged("lil", "rows", 3, [0, 1, 2, 3]),
        sparse.csr_array(([1.0], [2**33], [0, 1, 1, 1, 1, 1, 1]), (6, 2**34)),
    ],
    ids=lambda X: X.format,
)
def test_a_sparse_matrix_that_contradicts_its_shape(X):
    sound, y = np.eye(6, 40), np.arange(6) % 2
    for use in (
        lambda: m.SVC().fit(X, y),
        lambda: m.SVC().fit(sound, y).predict(X),
        lambda: m.KernelRidge(n_centers=2).fit(X, y),
        lambda: m.KNeighborsClassifier(1).fit(X, y),
        lambda: m.NadarayaWatson().fit(X, y),
        lambda: m.Nystroem(landmarks=X).fit(sound),
        lambda: m.KernelSearchCV(m.SVC(), {"C": [1]}, 2).fit(X, y),
        lambda: m.KernelExpansion(k.Linear(), X, y),
        lambda: m.KernelExpansion(k.Linear(), sound, X),
        lambda: k.Gaussian()(sound, X),
        lambda: k.Jaccard()(X),
        lambda: k.Laplacian().on([0, 1])(X),
    ):
        with pytest.raises(ValueError, match="sparse matrix"):
            use()


def test_precomputed_centres_must_be_rows():
    kernel = m.SVC(kernel="precomputed").fit(np.eye(2), [0, 1]).kernel_
    with pytest.raises(ValueError, match="out of range"):
        m.KernelExpansion(kernel, [10**9], [1.0])


def documents(count, seed, width=50_000):
    """Word counts, in rows of very uneven length."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(count), rng.lognormal(2, 1, count).astype(int) + 1)
    counts = rng.geometric(0.3, len(rows)) * (1 + 30.0 * (rows == 0))
    return sparse.csr_array((counts, (rows, rng.integers(0, width, len(rows)))), (count, width))


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
@pytest.mark.parametrize(
    "model",
    [
        m.SVR(gamma=0.1),
        m.KernelRidge(kernel="laplacian", gamma=0.01),
        m.KernelRidge(kernel=k.Matern(0.7, 9)),
        m.KernelRidge(kernel="laplacian", gamma=0.01, n_centers=20),
        m.KNeighborsRegressor(),
        *(m.KNeighborsRegressor(metric=name) for name in ("manhattan", "jaccard", "chebyshev")),
        m.KNeighborsRegressor(metric=k.Jaccard()),
    ],
    ids=str,
)
def test_memory_follows_the_stored_values(model):
    X, Z, y = documents(200, 0), documents(2000, 1), np.arange(200.0)  # Dense, 80 and 800 MB.
    assert peak_megabytes(lambda: model.fit(X, y).predict(Z)) < 70
    assert peak_megabytes(lambda: model.explain(Z)) < 70


def test_sparse_queries_of_a_dense_model_stay_sparse():
    X, Z = np.random.default_rng(0).normal(size=(3, 20_000)), documents(1000, 1, 20_000)
    f = m.KernelExpansion(k.Laplacian(1e-4), X, [1, 2, 3])
    assert peak_megabytes(lambda: f(Z)) < 40  # Dense, they would take 160.
    expected = np.exp(-1e-4 * cdist(Z[:9].toarray(), X, "cityblock")) @ [1, 2, 3]
    np.testing.assert_allclose(f(Z)[:9], expected)


def test_many_classes_predict_in_a_bounded_workspace():
    X, y = blobs(0, 160, 2, classes=40)
    model, Z = m.SVC().fit(X, y), np.tile(X, (300, 1))  # All pairs' values take 300 MB.
    assert peak_megabytes(lambda: model.predict(Z)) < 120
    assert (model.predict(Z) == np.tile(model.predict(X), 300)).all()
    np.testing.assert_allclose(model.decision_function(Z)[-160:], model.decision_function(X))
    X = np.arange(5000.0)[:, None]
    nearest = m.KNeighborsClassifier(1).fit(X, np.arange(5000))
    assert peak_megabytes(lambda: (nearest.predict(X), nearest.explain(X))) < 40
    assert (nearest.predict(X + 0.1) == np.arange(5000)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rows", "size"),
    [
        (m.SVC(), 20_000, "199,990,000 pairs of 20,000 classes"),
        (m.NuSVC(), 20_000, "20,000 classes"),
        (m.KernelLogisticRegression(), 20_000, "20,000 classes"),
        (m.RBFNetworkClassifier(), 20_000, "20,000 classes"),
        (m.KernelPCA(kernel="rbf"), 100_000, "100,000 rows"),
        (m.KernelPCA(kernel="sigmoid"), 100_000, "100,000 rows"),
        (m.KernelPCA(50_000, kernel="rbf"), 100_000, "100,000 rows"),
        (m.Nystroem(n_components=100_000), 100_000, "100,000 components"),
        (m.RBFNetworkRegressor(50_000), 100_000, "50,000 centres"),
        (m.KernelRidge(kernel="rbf", n_centers=100_000), 100_000, "100,000 centres"),
    ],
    ids=str,
)
def test_what_cannot_fit_is_refused_at_once(model, rows, size, monkeypatch):
    monkeypatch.setattr(memory, "physical_memory", lambda: 16e9)
    X = np.random.default_rng(0).normal(size=(rows, 20))

    def refusal():
        with pytest.raises(MemoryError, match=size):
            model.fit(X, np.arange(rows))

    # PCA with a definite kernel first grows a factor, since a low rank would make it fit after all.
    tries_a_factor = isinstance(model, m.KernelPCA) and model.kernel == "rbf"
    assert peak_megabytes(refusal) < (700 if tries_a_factor else 200)


def test_all_linear_components_of_many_rows_are_few():
    X = np.random.default_rng(0).normal(size=(100_000, 5))
    assert peak_megabytes(lambda: m.KernelPCA().fit(X)) < 200


@pytest.mark.parametrize(
    ("warm_up", "work"),
    [
        ("k = kernels.Subsequence(5); k(['abcdefg'])", "k(['acgt' * 12_000] * 2)"),
        (
            "model = mercer.NadarayaWatson(9, degree=1).fit(X, y); model.predict(X[:1])",
            "model.predict(X)",
        ),
        (
            "at = np.arange(X.size); "
            "S = sparse.csr_array((X.ravel(), (at // 300, at * 7 % 10**5))); "
            "f = mercer.KernelExpansion(kernels.Laplacian(), S, y); f(S[:1])",
            "f(S)",
        ),
        ("mercer.SVC(C=1e6).fit(X[:300, :2], y[:300])", "mercer.SVC(C=1e6).fit(X[:, :6], y)"),
    ],
    ids=["strings", "local lines", "sparse", "large C"],
)
@pytest.mark.slow
def test_long_work_often_returns_to_python(warm_up, work):
    """Only then is Ctrl-C answered. The gaps are in CPU time, which load hardly stretches."""
    process = start_python(f"""
        import signal, time
        import numpy as np
        from scipy import sparse
        import mercer
        from mercer import kernels
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(20_000, 300)), rng.integers(2, size=20_000)
        {warm_up}
        seen = [time.thread_time()]
        def note(*_):
            seen.append(time.thread_time())
            if seen[-1] > seen[0] + 1.1:
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, note)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        try:
            while True:  # A quick machine may finish the work once.
                {work}
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(np.diff(seen).max())
    """)
    assert float(output_of(process)) < 1


@pytest.mark.skipif(sys.platform == "win32", reason="there a terminated process runs no handler")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_terminated_write_leaves_no_draft(name, tmp_path):
    process = start_python(f"""
        import time
        from mercer._runtime.outputs import replacing
        with replacing({str(tmp_path / "a")!r}), replacing({str(tmp_path / "b")!r}):
            print(flush=True)
            time.sleep(60)
    """)
    process.stdout.readline()
    assert len(list(tmp_path.iterdir())) == 2
    process.send_signal(number := getattr(signal, name))
    process.communicate()
    assert process.returncode == -number and list(tmp_path.iterdir()) == []


def test_a_file_that_is_open_elsewhere_is_replaced_or_named(tmp_path):
    m.save(k.Cosine(), path := tmp_path / "model")
    old = path.read_bytes()
    refused = pytest.raises(PermissionError, match=r"has the file open: .*model'")
    with (
        path.open("rb") as reader,
        refused if sys.platform == "win32" else contextlib.nullcontext(),
    ):
        m.save(k.Linear(), path)
        assert reader.read() == old and m.load(path) == k.Linear()
    assert list(tmp_path.iterdir()) == [path]


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    m.save(m.SVC().fit(*blobs(0)), path := tmp_path / "model")
    (tmp_path / "other").hardlink_to(path)  # As another case of its name is, on macOS.
    assert "overwritten" in command("export", path, "-o", tmp_path / "other", fails=True).err
