"""Methods in several processes: the same results and errors, and no process left behind."""

import multiprocessing
import os
import subprocess
import sys
import time
from functools import partial
from multiprocessing.connection import wait
from types import SimpleNamespace

import pytest

from caches import write_lesion_cache
from dermcil.core.errors import UserError
from dermcil.evaluation import workers
from dermcil.evaluation.comparison import write_method_results
from dermcil.scenarios.loading import open_scenario
from dermcil.workspace.evaluations import _run_strict


@pytest.fixture
def write_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = open_scenario(write_lesion_cache(tmp_path / "cache.h5"), tasks="nv,mel/df")

    def write_files(names, worker_count):
        path = tmp_path / f"{worker_count}.json"
        run_method = partial(_run_strict, "pair", scenario)
        write_method_results(path, scenario, names, run_method, worker_count)
        return path.read_text(), path.with_suffix(".csv").read_text()

    return write_files


def test_two_workers_write_the_files_of_one(write_results, caplog):
    names = ["seqft", "mlp", "nmc", "slda"]
    assert write_results(names, 2) == write_results(names, 1)
    assert caplog.text.count("MLP is skipped") == 2
    assert not multiprocessing.active_children()


def test_a_workers_error_names_its_method_and_writes_no_file(write_results, tmp_path):
    with pytest.raises(UserError, match="Method 'absent:Learner' failed"):
        write_results(["nmc", "absent:Learner"], 2)
    assert not list(tmp_path.glob("2.*"))


def test_an_error_stops_the_other_workers():
    with pytest.raises(ValueError, match="non-negative"):
        list(workers.map_in_processes(time.sleep, [-1, 600], 2))
    assert all(wait([process.sentinel], 20) for process in multiprocessing.active_children())


def test_a_killed_worker_is_a_user_error():
    with pytest.raises(UserError, match="OMP_NUM_THREADS=1"):
        list(workers.map_in_processes(os._exit, [1, 1], 2))


def test_workers_exit_when_their_parent_is_killed():
    script = (
        "import time; from dermcil.evaluation.workers import map_in_processes\n"
        "for _ in map_in_processes(time.sleep, [0, 600, 600], 2): print(flush=True)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert parent.stdout.readline()
        parent.kill()
        # The workers inherit the pipe, so it closes only after they exit.
        assert parent.communicate(timeout=60)[0] == b""


def test_the_threads_are_divided_among_the_workers(monkeypatch):
    monkeypatch.setattr(workers, "count_threads", lambda: 7)
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
    assert list(workers.map_in_processes(os.getenv, names, 5)) == ["3", "3"]


@pytest.mark.parametrize(
    ("sample_count", "thread_count", "expected"),
    [(963, 1, 1), (963, 2, 2), (963, 64, 5), (10_015, 64, 1), (10**6, 64, 1)],
)
def test_cores_and_memory_limit_the_workers(sample_count, thread_count, expected, monkeypatch):
    monkeypatch.setattr(workers, "count_threads", lambda: thread_count)
    shapes = {"final": (sample_count, 768), "layers": (sample_count, 8, 1024)}
    scenario = SimpleNamespace(caches=[SimpleNamespace(readouts=shapes, get_shape=shapes.get)])
    assert workers.count_workers(scenario) == expected
