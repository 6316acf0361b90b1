"""A Ray cluster of two nodes on the loopback address, which reports to nobody. As a program, it runs one."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.system.storage import home


@dataclass
class Cluster:
    address: str
    nodes: list[int]  # the ids of their raylets
    settings: dict[str, str]  # the environment that a command needs to join it

    def workers(self, title):
        """The ids of its processes that have this in their title."""
        return [pid for pid, each in family(self.nodes).items() if each.startswith("ray::") and title in each]


@contextmanager
def two_nodes():
    # pytest's folders are too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        settings = {
            "RAY_TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",  # else the head reports that reporting is off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, every address is the loopback one
        }
        environment = os.environ | settings | _empty_home(Path(folder))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, __file__], env=environment, text=True, **pipes) as process:
            try:
                started = next((line for line in process.stdout if line.startswith("[")), None)
                assert started, "Ray did not start"
                yield Cluster(*json.loads(started), settings)
            finally:
                kill_family(process.pid)


def family(ancestors):
    """The titles of these processes and of all that they started, by id."""
    listing = subprocess.run(["ps", "-Awwo", "pid=,ppid=,args="], capture_output=True, text=True, check=True)
    rows = [[*row.split(None, 2), ""][:3] for row in listing.stdout.splitlines()]
    found = {}
    born = {int(pid): title for pid, _, title in rows if int(pid) in ancestors}
    while born:
        found |= born
        born = {int(pid): title for pid, parent, title in rows if int(parent) in born}
    return found


def kill_family(ancestor):
    for pid in family([ancestor]):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _empty_home(folder):
    """The nodes share the compiled kernels, but have none of the hub's models."""
    (folder / "stoker").mkdir()
    for kernels in home().glob("kernels-*"):
        (folder / "stoker" / kernels.name).symlink_to(kernels)
    # Without this file, the head asks the clouds' metadata services where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    places = {"HOME": folder, "STOKER_HOME": folder / "stoker", "HF_HOME": folder / "hub"}
    return {name: str(path) for name, path in places.items()} | {"HF_HUB_OFFLINE": "1"}


def _run():
    """Until its standard input closes."""
    from ray import cluster_utils

    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "include_log_monitor": False, "no_monitor": True}
    quicker = {"prestart_worker_first_driver": False, "enable_worker_prestart": False}
    quicker |= {"health_check_period_ms": 1000, "enable_metrics_collection": False}
    cluster = cluster_utils.Cluster()
    nodes = [
        cluster.add_node(**node, include_dashboard=False, _system_config=quicker),
        cluster.add_node(**node),
    ]
    raylets = [each.all_processes["raylet"][0].process.pid for each in nodes]
    print(json.dumps([cluster.address, raylets]), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _run()
