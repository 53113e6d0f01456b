"""Real Ray nodes on loopback, each in processes of its own."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import requests
from sweeps import User, free_port, wait_until

from viac_ray.ray_internals import NO_CLIENT_SERVER

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
STORE_BYTES = 80_000_000
# As ray.cluster_utils adds a node. `ray start --address` refuses to run while Ray is kept on loopback.
WORKER_NODE = f"""
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

ports = dict(min_worker_port=0, max_worker_port=0, node_manager_port=0, dashboard_agent_listen_port=0)
given = json.loads(sys.argv[1])
Node(RayParams(node_ip_address="127.0.0.1", object_store_memory={STORE_BYTES}, **ports, **given), head=False)
signal.pause()
"""


def is_launched(user):
    """The folder of launches appears a moment before its first file."""
    return any(user.storage.glob("s/launches/*.json"))


class Machine(User):
    """One server and all that it starts. The `hidden` folders look empty to it, and have room for 1 MiB."""

    def __init__(self, folder, command, variables=(), hidden=()):
        super().__init__(folder)
        self.environment |= QUIET | {"PATH": PATH} | dict(variables)
        for each in hidden:
            mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
            command = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, each, *command]
        self.log = self.folder / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_for(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.log.read_text()

    def listening(self):
        addresses = set()
        for process in self.processes():
            with suppress(psutil.Error):
                addresses |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
        return {each.removeprefix("::ffff:") for each in addresses}


class Cluster:
    """A head that runs no trial, with token authentication and the Jobs API."""

    def __init__(self, variables=(), hidden=(), autoscaling=None):
        self.folder = Path(tempfile.mkdtemp(prefix="viac-", dir="/tmp"))  # Short, for Ray's sockets.
        self.token, self.machines, self._hidden = secrets.token_hex(32), [], list(hidden)
        port, dashboard = free_port(), free_port()
        self.address, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        self.client = QUIET | {"RAY_AUTH_TOKEN": self.token}
        self._variables = self.client | NO_CLIENT_SERVER | {"HOME": str(self.folder)} | dict(variables)
        flags = ["--head", f"--port={port}", f"--dashboard-port={dashboard}", f"--temp-dir={self.folder}"]
        # With this file in its HOME, a head asks no cloud metadata address where it is.
        config = self.folder / "ray_bootstrap_config.yaml"
        config.write_text(json.dumps(autoscaling(self.address) if autoscaling else {}))
        flags += [f"--autoscaling-config={config}"] if autoscaling else []
        flags += [
            "--node-ip-address=127.0.0.1",
            "--dashboard-host=127.0.0.1",
            "--dashboard-agent-listen-port=0",
        ]
        flags += ["--min-worker-port=0", "--max-worker-port=0", f"--object-store-memory={STORE_BYTES}"]
        try:
            self.head = self._start(["ray", "start", "--block", "--num-cpus=0", *flags])
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for machine in self.machines:
            machine.kill_everything()
            if any(error):
                print(machine.log.read_text()[-3000:], file=sys.stderr)
        shutil.rmtree(self.folder, ignore_errors=True)

    def add_node(self, cpus=1, gpus=0, gibibytes=4, variables=(), hidden=(), own_folder=True):
        given = {"gcs_address": self.address, "num_cpus": cpus, "num_gpus": gpus, "memory": gibibytes * 2**30}
        given |= {"temp_dir": str(self.folder / str(len(self.machines)))} if own_folder else {}
        return self._start([sys.executable, "-c", WORKER_NODE, json.dumps(given)], variables, hidden)

    def remove(self, *machines):
        """Kills them, and waits until the head has noticed."""
        for machine in machines:
            machine.kill_everything()
        wait_until(lambda: self.node_ids().isdisjoint(machine.node_id for machine in machines))

    def get(self, path):
        reply = requests.get(self.url + path, headers={"Authorization": f"Bearer {self.token}"}, timeout=30)
        reply.raise_for_status()
        return reply.json()

    def node_ids(self):
        with suppress(requests.RequestException):
            nodes = self.get("/api/v0/nodes")["data"]["result"]["result"]
            return {node["node_id"] for node in nodes if node["state"] == "ALIVE"}
        return set()

    def _start(self, command, variables=(), hidden=(), tries=4):
        before = self.node_ids()
        folder = self.folder / f"machine-{len(self.machines)}"
        machine = Machine(folder, command, self._variables | dict(variables), [*self._hidden, *hidden])
        self.machines.append(machine)
        try:
            machine.wait_for(lambda: self.node_ids() - before)
        except AssertionError as error:
            # Ray gives a node a fixed 30 s to start, which a busy machine can exceed.
            if tries == 1 or "timed out during startup" not in str(error):
                raise
            machine.kill_everything()
            return self._start(command, variables, hidden, tries - 1)
        [machine.node_id] = self.node_ids() - before
        return machine
