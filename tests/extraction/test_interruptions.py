"""Real processes, killed, out of disk space, or concurrent."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from dermcil.extraction.extract import embed
from extraction import fake_backbone


@pytest.fixture
def job(tmp_path, runner, monkeypatch):
    """`start()` runs the command; `expected` is the cache of an uninterrupted run."""

    class Job:
        images = fake_backbone.write_images(tmp_path / "images", range(200))
        manifest = fake_backbone.write_manifest(tmp_path / "m.csv", images)
        output, log = tmp_path / "out.h5", tmp_path / "log"

        def start(self, **options):
            self.log.write_text("")
            command = [sys.executable, fake_backbone.__file__, "embed", self.manifest]
            command += ["--backbone", "clip", "-o", self.output]
            environment = os.environ | {"FAKE_BACKBONE_LOG": str(self.log), "PYTHONSAFEPATH": "1"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            return subprocess.Popen(command, env=environment, **pipes, **options)

    with monkeypatch.context() as patch:
        patch.setenv("DERMCIL_STORE", str(tmp_path / "undisturbed"))
        embed(Job.manifest, "clip", tmp_path / "expected.h5")
    Job.expected = (tmp_path / "expected.h5").read_bytes()
    runner.images.clear()
    return Job()


def read_stored_images(store):
    """The stored images, in the format of the fake backbone's log."""
    shards = [load_file(shard)["embeddings"] for shard in store.rglob("*.safetensors")]
    return {row.astype("uint8").tobytes().hex() for shard in shards for row in shard}


def test_killed_runs_continue_and_repeat_no_finished_batch(job, store, runner):
    rng = random.Random(0)
    for _ in range(4):
        stored = read_stored_images(store)
        with job.start() as run:
            while not job.log.stat().st_size and run.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0.03, 0.08))
            run.kill()
        assert run.returncode == -signal.SIGKILL
        assert stored.isdisjoint(job.log.read_text().split())
        assert not job.output.exists() or job.output.read_bytes() == job.expected
    stored = read_stored_images(store)
    embed(job.manifest, "clip", job.output)
    assert stored and len(runner.images) == 200 - len(stored)
    assert job.output.read_bytes() == job.expected


@pytest.mark.parametrize(
    ("size_limit", "stored_count"), [(16_000, 0), (300_000, 200)], ids=["store", "cache"]
)
def test_a_full_disk_gives_a_message_and_loses_nothing(
    job, store, runner, tmp_path, size_limit, stored_count
):
    job.log = Path(os.devnull)
    run = job.start(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
    )
    output = run.communicate()[0]
    assert run.returncode == 1
    assert "no disk space left" in output and "Traceback" not in output
    assert not job.output.exists() and not list(tmp_path.rglob("*.partial"))
    embed(job.manifest, "clip", job.output)
    assert len(runner.images) == 200 - stored_count
    assert job.output.read_bytes() == job.expected


def test_two_runs_at_once_both_succeed(job):
    for run in [job.start(), job.start()]:
        output = run.communicate()[0]
        assert run.returncode == 0, output
    assert job.output.read_bytes() == job.expected
