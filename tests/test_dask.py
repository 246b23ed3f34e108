"""Fits on a real cluster of worker processes, on the loopback interface."""

import contextlib
import json
import os

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from support import KINDS, blobs, command, untidy, wave

import mercer
from mercer import KernelLogisticRegression, KernelRidge, RBFNetworkClassifier, RBFNetworkRegressor

pytestmark = pytest.mark.slow

SIZES = (700, 0, 1, 1499, 0, 300)
RIDGE = KernelRidge(kernel="rbf", gamma="scale", n_centers=40, fit_intercept=True)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def spread(array):
    return da.from_array(array, (SIZES, *array.shape[1:]))


@pytest.mark.parametrize(
    "model",
    [
        RIDGE,
        KernelLogisticRegression(n_centers=30, class_weight="balanced", tol=1e-7),
        RBFNetworkRegressor(20, gamma="learn"),
        RBFNetworkClassifier(20),
    ],
)
def test_the_same_model_as_on_one_machine(client, model):
    classifies = hasattr(model, "decision_function")
    X, y = blobs(0, 2500, classes=3) if classifies else wave(0, 2500)
    y, weights = (
        np.array(["a", "b", "c"])[y] if classifies else y,
        np.arange(2500) % 3 * (np.arange(2500) < 2200),
    )
    here = clone(model).fit(X, y, weights)
    there = mercer.dask.fit(clone(model), spread(X), da.from_array(y, 900), spread(weights))
    np.testing.assert_allclose(there.function_.centers, here.function_.centers, atol=1e-10)
    np.testing.assert_allclose(there.function_(X), here.function_(X), atol=1e-4)
    assert (there.explain(X[:2]).nearest == here.explain(X[:2]).nearest).all()


def test_data_frames_with_an_empty_partition(client):
    X, y = wave(0, 900)
    frame = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "y": y, "keep": np.arange(900) >= 300})
    rows = dd.from_pandas(frame, npartitions=3).query("keep")
    model = mercer.dask.fit(clone(RIDGE), rows[["u", "v"]], rows.y)
    expected = clone(RIDGE).fit(X[300:], y[300:]).predict(X[300:])
    assert list(model.feature_names_in_) == ["u", "v"]
    np.testing.assert_allclose(
        mercer.dask.predict(model, rows[["u", "v"]]).compute(), expected, atol=1e-6
    )


def test_any_model_predicts_and_is_sent_once(client):
    X, y = blobs(0, 2500, classes=3)
    model = mercer.SVC(probability=True).fit(X[:200], y[:200])
    lazy = mercer.dask.predict(model, spread(X).rechunk({1: 2}), method="predict_proba")
    assert sum(str(key).startswith("_Sealed") for key in lazy.dask) == 1
    np.testing.assert_allclose(lazy.compute(), model.predict_proba(X))
    assert (mercer.dask.predict(model, spread(X)).compute() == model.predict(X)).all()


def test_workers_keep_to_their_threads(client):
    class Probe:
        def predict(self, X):
            from mercer._runtime.threads import allowance

            return np.full(len(X), allowance())

    lazy = mercer.dask.predict(Probe(), da.ones((4, 1), chunks=2))
    assert lazy.compute(scheduler="threads").tolist() == [1] * 4


def test_a_search_spreads_through_joblib(client):
    def worker(model, X, y):
        return os.getpid()

    with joblib.parallel_config("dask"):
        search = mercer.KernelSearchCV(mercer.SVC(), {"C": [1, 2]}, scoring=worker).fit(*blobs(0))
    assert search.cv_results_["split0_test_score"][0] in client.run(os.getpid).values()


def test_the_command_line_uses_a_scheduler(client, tmp_path):
    X, y = wave(0, 1600)
    pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "y": y}).to_csv(tmp_path / "t.csv", index=False)
    words = "fit", tmp_path / "t.csv", "--target", "y", "--model", "ridge", "--centers", 40
    words += "--tune-rows", 100, "--json"
    here = json.loads(command(*words).out)
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    there = json.loads(command(*words, "--scheduler", client.scheduler.address).out)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    assert there["score"]["value"] == pytest.approx(here["score"]["value"])


def test_a_worker_killed_in_mid_fit(client, monkeypatch):
    from mercer.dask._partitions import ClusterStream

    (X, y), passes, reduce = blobs(0, 2500), [], ClusterStream.reduce
    victim = max(client.run(os.getpid).values())

    def interrupted(self, *arguments):
        passes.append(1)
        if len(passes) == 5:
            os.kill(victim, 9)
        return reduce(self, *arguments)

    monkeypatch.setattr(ClusterStream, "reduce", interrupted)
    model = KernelLogisticRegression(n_centers=30, tol=1e-7)
    there = mercer.dask.fit(clone(model), spread(X), spread(y))
    assert len(passes) > 5 and victim not in client.run(os.getpid).values()
    np.testing.assert_allclose(there.predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        mercer.LocalClassifier(cell_size=300),
        mercer.LocalClassifier(mercer.SVC(class_weight="balanced"), cell_size=300),
        mercer.LocalRegressor(cell_size=300),
    ],
)
def test_local_machines_are_those_of_one_machine(client, model):
    classifies = hasattr(model, "predict_proba")
    X, y = blobs(0, 2500, classes=3) if classifies else wave(0, 2500)
    X, weights = X.round(1), np.arange(2500) % 3 / 2
    here = clone(model).fit(X, y, weights)
    there = mercer.dask.fit(clone(model), spread(X), da.from_array(y, 900), spread(weights))
    method = "predict_proba" if classifies else "predict"
    np.testing.assert_allclose(getattr(there, method)(X), getattr(here, method)(X), atol=1e-9)
    assert there.n_cells_ == here.n_cells_ > 1
    assert (there.explain(X[:5]).indices == here.explain(X[:5]).indices).all()


def test_the_bar_moves_as_the_cells_are_fitted(client, monkeypatch):
    shares = []

    def bar(name, verbose):
        return contextlib.nullcontext(lambda completed, note: shares.append(completed))

    monkeypatch.setattr("mercer._estimators.progress._bar", bar)
    X, y = wave(0, 2500)
    model = mercer.LocalRegressor(mercer.SVR(), cell_size=400, verbose=True)
    mercer.dask.fit(model, spread(X), spread(y))
    assert shares == [cell / 8 for cell in range(1, 9)]


def test_a_worker_dies_while_it_fits_a_cell(client, tmp_path):
    flag = tmp_path / "died"

    class Fatal(mercer.SVC):
        def fit(self, X, y, sample_weight=None):
            if not flag.exists():
                flag.touch()
                os.kill(os.getpid(), 9)
            return super().fit(X, y, sample_weight)

    X, y = blobs(0, 2500)
    client.wait_for_workers(2)
    there = mercer.dask.fit(mercer.LocalClassifier(Fatal(), cell_size=300), spread(X), spread(y))
    here = mercer.LocalClassifier(mercer.SVC(), cell_size=300).fit(X, y)
    assert flag.exists()
    np.testing.assert_allclose(there.predict_proba(X), here.predict_proba(X), atol=1e-9)


def test_what_cannot_be_spread_is_refused():
    X, y = da.ones((4, 1)), da.ones(4)
    with pytest.raises(ValueError, match=r"LocalClassifier, KernelLogisticRegression\(n_centers"):
        mercer.dask.fit(mercer.SVC(), X, y)
    with pytest.raises(ValueError, match=r"KernelRidge\(n_centers"):
        mercer.dask.fit(KernelRidge(), X, y)
    with pytest.raises(TypeError, match="must be a Dask"):
        mercer.dask.fit(clone(RIDGE), X, np.ones(4))


NO_CLUSTER = {"scheduler": "threads", "dataframe.shuffle.method": "disk"}
STEPS = {
    "shuffle": lambda rows, _: rows.shuffle("key"),
    "index": lambda rows, _: rows.set_index("key"),
    "merge": lambda rows, _: rows.merge(dd.from_dict({"key": range(50)}, 4), broadcast=False),
    "filter": lambda rows, _: rows.shuffle("key").query("u > -0.5").dropna(),
    "parquet": lambda rows, folder: rows.to_parquet(folder) or dd.read_parquet(folder),
}


def table(kind):
    X, _, y = untidy(0, kind, 1200)
    columns = {"u": X[:, 0], "v": X[:, 1], "y": y, "w": 1 + np.arange(1200) % 3}
    return dd.from_dict(columns | {"key": np.arange(1200) * 7 % 50}, 6)


@pytest.mark.parametrize(
    ("scheduler", "step", "kind"),
    [
        *(("threads", *case) for case in zip(STEPS, [*KINDS, "skewed"], strict=True)),
        ("cluster", "shuffle", "skewed"),
        ("cluster", "merge", "discrete"),
    ],
)
def test_rows_keep_their_targets(client, scheduler, step, kind, tmp_path):
    with dask.config.set({} if scheduler == "cluster" else NO_CLUSTER):
        rows = STEPS[step](table(kind), tmp_path)
        there = mercer.dask.fit(clone(RIDGE), rows[["u", "v"]], rows.y, rows.w / 2)
        rows = rows.compute()
    here, X = clone(RIDGE).fit(rows[["u", "v"]], rows.y, rows.w / 2), rows[["u", "v"]]
    np.testing.assert_allclose(there.predict(X), here.predict(X), atol=1e-4)


def test_rows_that_cannot_be_paired_are_refused():
    with dask.config.set(NO_CLUSTER):
        rows = (before := table("skewed")).shuffle("key")
        backwards = before.y.map_partitions(lambda part: part[::-1])
        for X, y in (rows[["u"]].values, rows.y.values), (before[["u"]], backwards):
            with pytest.raises(ValueError, match=r"same shuffle.*persist\(\)"):
                mercer.dask.fit(clone(RIDGE), X, y)
        ordered = before.set_index("y", drop=False)
        merged = STEPS["merge"](before, None)
        apart = merged[["u"]].persist(), merged.y.persist()
        for X, y in (ordered[["u"]].values, ordered.v.values), (rows[["u"]], before.y), apart:
            with pytest.raises(ValueError, match="same shuffle"):
                mercer.dask.fit(clone(RIDGE), X, y)
        with pytest.raises(ValueError, match="X has 1200 rows, but y has"):
            mercer.dask.fit(clone(RIDGE), before[["u"]], before.query("u > 1").y)
        kept = rows.persist()
        model = mercer.dask.fit(clone(RIDGE), kept[["u"]], kept.y.values)
        expected = clone(RIDGE).fit(before[["u"]].compute(), before.y.compute())
        found = mercer.dask.predict(model, kept[["u"]]).compute()
        np.testing.assert_allclose(found, expected.predict(kept[["u"]].compute()), atol=1e-4)


class Echo:
    """It predicts a row's own `u`, so that a prediction beside another row shows."""

    def predict(self, X):
        return X["u"].to_numpy()


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
@pytest.mark.parametrize("step", [*STEPS, "sort", "repartition"])
def test_a_prediction_lies_beside_its_row_or_is_refused(client, scheduler, step, tmp_path):
    steps = STEPS | {
        "sort": lambda rows, _: rows.sort_values("key"),
        "repartition": lambda rows, _: rows.query("v > 0.5").repartition(npartitions=4),
    }
    with dask.config.set({} if scheduler == "cluster" else NO_CLUSTER):
        rows = steps[step](table("skewed"), tmp_path)
        if step not in ("parquet", "repartition"):
            with pytest.raises(ValueError, match=r"comes from a shuffle.*persist\(\)"):
                mercer.dask.predict(Echo(), rows[["u"]])
            rows = rows.persist()
        lazy = mercer.dask.predict(Echo(), rows[["u"]])
        pd.testing.assert_series_equal(lazy.compute(), rows.u.compute(), check_names=False)
        both = rows.assign(said=lazy).compute()
    assert (both.said == both.u).all()
