"""Embed DIRECTORY/m.csv on a two-node Ray cluster on loopback, with failing workers.

Run it in a network namespace of its own.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from dermcil.extraction import cluster, extract

CONNECT_SCRIPT = """
import sys
from dermcil.extraction import cluster
try:
    cluster.connect_cluster(sys.argv[1]).__enter__()
except cluster.UserError as error:
    print(error)
"""


class FailingWorker(cluster.Worker):
    """On its second request, the head's worker dies once and the other node's on every attempt."""

    def embed_jobs(self, jobs):
        import ray

        directory, node = self._directory, ray.get_runtime_context().get_node_id()
        logs = {name: directory / name for name in ("requests", "failures")}
        if node in logs["requests"].read_text() and (
            node != (directory / "head").read_text() or node not in logs["failures"].read_text()
        ):
            append_line(logs["failures"], node)
            os.kill(os.getpid(), signal.SIGKILL)
        append_line(logs["requests"], json.dumps([node, len(jobs)]))
        return super().embed_jobs(jobs)


def append_line(path, line):
    with path.open("a") as file:
        print(line, file=file)


def disable_outbound_requests(home):
    """Apply the manual's settings for the head node, before Ray is imported."""
    (home / "ray_bootstrap_config.yaml").touch()  # without it, the head queries cloud metadata
    os.environ.update(
        HOME=str(home),  # Ray also writes its authentication token there
        RAY_TMPDIR=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",  # else the head reports that statistics are disabled
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # no route lookup for the node's address
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    )


def run_cluster(directory, home):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20}
    node |= {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}  # no TPU metadata query
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        nodes.add_node(**node)
        (directory / "head").write_text(nodes.head_node.node_id)
        environment = os.environ | {"HOME": str(home / "without-token")}
        command = [sys.executable, "-c", CONNECT_SCRIPT, nodes.address]
        (directory / "no-token").write_bytes(subprocess.check_output(command, env=environment))
        cluster.Worker = FailingWorker
        options = {"weights": directory / "w.safetensors", "skip_bad": True, "ray": nodes.address}
        options["precision"] = "float32"
        extract.embed(directory / "m.csv", "timm:test_vit", directory / "ray.h5", **options)
    finally:
        nodes.shutdown()


def main(directory):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Expected a network namespace with only a loopback interface.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.chdir(directory)
    for name in ("requests", "failures"):
        Path(name).touch()
    with tempfile.TemporaryDirectory() as home:  # short enough for a socket's path
        disable_outbound_requests(Path(home))
        run_cluster(directory, Path(home))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, stream=sys.stdout)
    main(Path(sys.argv[1]))
