import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from support import blobs, run_python
from threadpoolctl import threadpool_info, threadpool_limits

from mercer import SVC
from mercer._engine import threads
from mercer._solvers import smo


def blas_threads():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


def decisions(_=None):
    X, y = blobs(0, 2400, 5, classes=3)
    return SVC().fit(X, y).decision_function(X)


def allowance_in_worker():
    return threads.allowance()


@pytest.mark.parametrize("api", ["blas", "openmp", None])
def test_threadpoolctl_limits_the_allowance(api):
    with threadpool_limits(1, user_api=api):
        assert threads.allowance() == 1


def test_joblib_workers_share_the_cores():
    code = (
        "from mercer._engine.threads import allowance; from mercer import SVC; print(allowance())"
    )
    assert run_python(code, OMP_NUM_THREADS=1) == "1"
    shares = Parallel(n_jobs=2)(delayed(allowance_in_worker)() for _ in range(2))
    assert max(shares) <= max(threads.allowance() // 2, 1)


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


def test_blas_is_held_at_one_thread_only_while_solving(monkeypatch):
    before, allowance, seen, sweep = blas_threads(), threads.allowance(), [], smo.sweep

    def spy(*arguments):
        seen.append((max(blas_threads()), threads.allowance()))
        return sweep(*arguments)

    monkeypatch.setattr(smo, "sweep", spy)
    SVC().fit(*blobs(0))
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
