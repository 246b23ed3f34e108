import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from sklearn.model_selection import cross_val_score
from support import blobs, run_python
from threadpoolctl import threadpool_info, threadpool_limits

import mercer
from mercer import SVC
from mercer._runtime import threads
from mercer._solvers.qp import smo
from mercer.kernels import Gaussian

needs_cores = pytest.mark.skipif(threads._CORES < 2, reason="on one core, any limit holds")


def blas_threads():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


def decisions(_=None):
    X, y = blobs(0, 2400, 5, classes=3)
    return SVC().fit(X, y).decision_function(X)


@pytest.mark.parametrize("api", ["blas", "openmp", None])
@needs_cores
def test_threadpoolctl_limits_the_allowance(api):
    with threadpool_limits(1, user_api=api):
        assert threads.allowance() == 1


@pytest.mark.slow
@needs_cores
def test_joblib_workers_share_the_cores():
    code = (
        "from mercer._runtime.threads import allowance; from mercer import SVC; print(allowance())"
    )
    assert run_python(code, OMP_NUM_THREADS=1) == "1"
    shares = Parallel(n_jobs=2)(delayed(threads.allowance)() for _ in range(2))
    assert max(shares) <= max(threads.allowance() // 2, 1)


@needs_cores
def test_nested_calls_run_inline():
    def outer(_):
        return {
            threading.get_ident(),
            *threads.in_parallel(lambda _: threading.get_ident(), "abcd"),
        }

    assert [len(idents) for idents in threads.in_parallel(outer, range(6))] == [1] * 6


def test_an_interrupt_in_one_worker_stops_the_others():
    def work(item):
        if item == 0:
            time.sleep(0.05)
            raise KeyboardInterrupt
        for _ in range(10_000):
            threads.checkpoint()
            time.sleep(0.001)
        finished.append(item)

    finished = []
    with pytest.raises(KeyboardInterrupt):
        threads.in_parallel(work, range(4))
    assert finished == []


@needs_cores
def test_blas_is_held_at_one_thread_only_while_solving(monkeypatch):
    before, allowance, seen, sweep = blas_threads(), threads.allowance(), [], smo.sweep

    def spy(*arguments):
        seen.append((max(blas_threads()), threads.allowance()))
        return sweep(*arguments)

    monkeypatch.setattr(smo, "sweep", spy)
    SVC().fit(*blobs(0, 700))
    assert set(seen) == {(1, allowance)}
    assert blas_threads() == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_child_can_fit():
    expected = decisions()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(decisions).get(timeout=120), expected)


def test_eight_threads_fit_at_once():
    before, expected = blas_threads(), decisions()
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(decisions, range(8)):
            np.testing.assert_array_equal(result, expected)
    assert blas_threads() == before


def test_the_last_fit_to_end_restores_blas_on_any_thread():
    before = blas_threads()
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def second():
        first_is_in.wait()
        with threads.serial_blas():
            second_is_in.set()
            first_is_out.wait()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(second)
        with threads.serial_blas():
            first_is_in.set()
            second_is_in.wait()
        first_is_out.set()
        done.result()
        assert blas_threads() == before
    with parallel_config("threading"):
        cross_val_score(SVC(), *blobs(0, 2400), n_jobs=2)
        cross_val_score(mercer.RBFNetworkClassifier(20), *blobs(0, 2400), n_jobs=2)
    assert blas_threads() == before
    with threadpool_limits(1):  # No thread of ours has kept the right to set the limit.
        assert max(blas_threads()) == 1


@pytest.mark.parametrize(
    "model",
    [
        mercer.KernelPCA(2, fit_inverse_transform=True),
        mercer.Nystroem(n_components=5),
        mercer.KernelSearchCV(SVC(), {"C": [1]}, 2),
        mercer.KNeighborsClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
@needs_cores
def test_one_job_is_one_thread_of_every_kind(model):
    seen, (X, y) = set(), blobs(0, 20)

    class Watched(Gaussian):
        def profile(self, r2):
            seen.add(max(threads.allowance(), *(lib["num_threads"] for lib in threadpool_info())))
            return super().profile(r2)

    name = next(key for key in model.get_params() if key.endswith(("kernel", "metric")))
    model.set_params(n_jobs=1, **{name: Watched()}).fit(X, y)
    if hasattr(model, "denoise"):
        model.denoise(X)
    assert seen == {1}


FIT = """
    import os, signal, threading
    import numpy as np
    import mercer
    X = np.random.default_rng(0).normal(size=(4000, 5))
    def fit():
        print(mercer.SVC().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9, flush=True)
"""


@pytest.mark.slow
def test_a_fit_may_outlive_the_main_thread():
    late = "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()"
    assert run_python(f"{FIT}\n    {late}") == "True"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.parametrize(
    "task, module",
    [("lambda: mercer.SVC", "mercer._runtime.compiler"), ("fit", "mercer._runtime.crew")],
)
@pytest.mark.slow
def test_a_fork_while_another_thread_imports(task, module):
    script = f"""{FIT}
    import sys, time
    signal.alarm(100)
    threading.Thread(target={task}).start()
    while "{module}" not in sys.modules:
        time.sleep(0.001)
    if not os.fork():
        fit()
        os._exit(0)
    os.wait()
    """
    assert run_python(script).count("True") == 1 + (task == "fit")


def test_the_crew_leaves_the_cores_idle_after_a_fit():
    SVC().fit(*blobs(0, 3000))
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity")
@needs_cores
def test_affinity_and_the_environment_limit_the_allowance():
    start = "import os, mercer; mercer.SVC; from mercer._runtime.threads import allowance; "
    pin = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(start + pin + "print(allowance())") == "1"
    assert run_python(start + "print(allowance())", OMP_NUM_THREADS=1) == "1"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_k_means_ends_in_a_child_forked_after_it():
    printed = run_python("""
        import os, signal, numpy, mercer
        X = numpy.random.default_rng(0).normal(size=(3000, 4))
        def fit():
            mercer.RBFNetworkRegressor(20).fit(X, X[:, 0])
            mercer.Nystroem(n_components=20, landmarks="kmeans").fit(X)
        fit()
        if not (child := os.fork()):
            signal.alarm(60)
            fit()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """)
    assert printed == "0"


def test_a_blas_that_shares_openmps_limit_leaves_mercer_its_threads(monkeypatch):
    class Shared:
        internal_api, threading_layer, num_threads = "openblas", "openmp", 64

        def set_num_threads(self, count):
            self.num_threads = count

    library = Shared()
    monkeypatch.setattr(threads, "_libraries", lambda api: [library])
    before = threads.allowance()
    with threads.serial_blas():
        assert (library.num_threads, threads.allowance()) == (1, before)
    assert library.num_threads == 64
