"""The same results from any number of workers, on this machine or on a cluster."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config

import xlsmodel as xm
from xlsmodel.simulation import parallel

pytestmark = pytest.mark.slow

LINE = xm.Model("y = a + b*x", "a b")
SIGMA = {"x": 0.3, "y": 0.3}
X = np.linspace(0, 5, 200)
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def lines(count):
    dx, dy = np.random.default_rng(0).normal(0, 0.3, (2, count, len(X)))
    dy[3, 5] = np.inf
    return {"x": X + dx, "y": 1 + 2 * X + dy}


def everything(n_jobs):
    """Each kind of parallel work, in several batches."""
    fits = LINE.fit_many(lines(1000), SIGMA, n_jobs=n_jobs)
    study = xm.monte_carlo(LINE, [1, 2], {"x": X}, sigma=SIGMA, runs=1000, rng=1, n_jobs=n_jobs)
    return {
        "many": (dict(fits.params), dict(fits.stderr), repr(fits)),
        "study": dict(study.estimates["auto"]),
        "bootstrap": dict(fits[0].conf_int(method="bootstrap", n_jobs=n_jobs)),
        "profile": dict(fits[0].conf_int(method="profile", n_jobs=n_jobs)),
    }


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 5000), st.integers(0, 10**6))
def test_batches_hold_each_member_once(members, rows):
    parts = [range(members)[batch] for batch in parallel.batches(members, rows)]
    assert [member for part in parts for member in part] == list(range(members))
    assert all(parts)


def test_each_batch_draws_its_own_numbers():
    draws = [rng.random() for _, rng in parallel.seeded_batches(10, 10**6, 0)]
    assert len(set(draws)) == 10


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_the_number_of_workers_changes_nothing(backend):
    alone = everything(1)
    with parallel_config(backend=backend):
        np.testing.assert_equal(everything(2), alone)


def test_only_a_long_run_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr(parallel, "_QUIET_SECONDS", 1e6)
    parallel.distribute(abs, [(1,), (2,)])
    monkeypatch.setattr(parallel, "_QUIET_SECONDS", 0)
    parallel.distribute(abs, [(1,), (2,)], progress=False)
    assert capsys.readouterr().err == ""
    assert parallel.distribute(abs, [(-1,), (2,)]) == [1, 2]
    assert "0/2" in capsys.readouterr().err


INTERRUPTED = """
import numpy as np, xlsmodel as xm, signal
from xlsmodel.simulation import parallel
signal.signal(signal.SIGINT, signal.default_int_handler)
parallel._QUIET_SECONDS = 1e-3
def study(runs):
    line, inputs = xm.Model("y = a + b*x", "a b"), {"x": np.arange(200.0)}
    return xm.monte_carlo(line, [1, 2], inputs, sigma={"y": 1}, runs=runs, n_jobs=2)
try:
    study(2_000_000)
except KeyboardInterrupt:
    print("stopped, and then", len(study(10).estimates["auto"]["a"]))
"""


@posix_only
def test_an_interrupt_stops_the_run_and_spoils_no_later_one():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED], bufsize=0, **pipes) as process:
        process.stderr.read(1)  # the progress bar has appeared
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    assert out.decode().strip() == "stopped, and then 10"
    assert b"Traceback" not in err


@posix_only
def test_a_cluster_survives_the_loss_of_a_worker():
    distributed = pytest.importorskip("distributed")
    data, killed = lines(6000), []
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
        parallel_config(backend="dask"),
    ):
        pids, finished = client.run(os.getpid), threading.Event()

        def kill_a_busy_worker():
            while not (killed or finished.is_set()):
                busy = [address for address, tasks in client.processing().items() if tasks]
                if busy:
                    os.kill(pids[busy[0]], signal.SIGKILL)
                    killed.append(pids[busy[0]])
                time.sleep(0.01)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        try:
            fits = LINE.fit_many(data, SIGMA, n_jobs=-1)
        finally:
            finished.set()
            killer.join()
        assert killed and os.getpid() not in pids.values()
        on_cluster = everything(-1)
    alone = LINE.fit_many(data, SIGMA)
    np.testing.assert_equal(dict(fits.params), dict(alone.params))
    assert list(fits.failures) == [3]
    np.testing.assert_equal(on_cluster, everything(1))
