"""A sweep on separate hosts, through faults of the network, the bucket and a clock."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests
import yaml
from clusters import Machine
from flaky_proxy import FAULTS, FlakyProxy
from network import Host, network
from protected_mlflow import protected_mlflow
from sweeps import User, in_mlflow, points, wait_until

from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import SweepFolder

ROOT = Path(__file__).parents[2]
LAUNCHER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
STORAGE = "s3://sweeps/hosts"
SWEEP = {"env": "braked:Braked-v0", "expectile": [0.5, 0.75], "seeds": 2, "steps": 3000}
SWEEP |= {"eval_every": 250, "checkpoint_seconds": 3}
WORKERS = ["cut", "late", "sound"]
MAY_JOIN = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}  # Without it, `ray start --address` refuses to run.
# Python's own sleep raises under libfaketime 0.9.10, which shifts its deadline on the monotonic clock.
SLEEP_UNDER_FAKETIME = "import select, time\ntime.sleep = lambda s: select.select([], [], [], s) and None\n"

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="making hosts needs root")


def as_launched(head, cores):
    """What `ray up` passes to a node's start command."""
    return {"RAY_HEAD_IP": head.ip, "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": cores})}


def start_ray(folder, host, line, variables, before=""):
    """Ray finds its own address by its default route, which these hosts lack. So it is told."""
    command = host.inside(["bash", "-c", f"exec {before} {line} --node-ip-address={host.ip}"], "/tmp")
    return Machine(folder / host.name, command, MAY_JOIN | host.variables | variables)


def test_a_sweep_shrugs_off_a_cut_a_flaky_bucket_and_a_wrong_clock(tmp_path):
    """Nothing here can reach the hosts, so a second pytest runs the scenario on one of them."""
    with network(["site", "head", *WORKERS], shared=tmp_path) as hosts, User(tmp_path) as owner:
        command = [sys.executable, "-m", "pytest", __file__, "--override-ini=python_functions=scenario"]
        command += [f"--basetemp={tmp_path / 'site'}", "--tb=short", "-p", "no:cacheprovider"]
        variables = owner.environment | hosts["site"].variables
        variables["HOSTS"] = json.dumps([vars(host) for host in hosts.values()])
        assert subprocess.run(hosts["site"].inside(command, ROOT), env=variables).returncode == 0


def scenario(tmp_path, s3, postgres, compose, monkeypatch):
    hosts = {each["name"]: Host(**each) for each in json.loads(os.environ["HOSTS"])}
    site, head, token = hosts["site"], hosts["head"], secrets.token_hex(32)
    services = compose(POSTGRES_PASSWORD="-", RAY_AUTH_TOKEN="-", VIAC_STORAGE="/runs", WORKER_CPUS="1")
    (brake := tmp_path / "brake").touch()

    def ask_head(path):
        headers = {"Authorization": f"Bearer {token}"}
        try:
            reply = requests.get(f"http://head:8265/api/{path}", headers=headers, timeout=60)
        except requests.ConnectionError:
            return None
        return reply.json() if reply.ok else None

    def node_count():
        reply = ask_head("v0/nodes")
        return reply["data"]["result"]["total"] if reply else 0

    with ExitStack() as stack:
        enter = stack.enter_context
        bucket = enter(FlakyProxy(s3.variables["AWS_ENDPOINT_URL"], bind=site.ip, share=0.02))
        database = "postgresql+psycopg2:///mlflow"
        mlflow = enter(protected_mlflow(tmp_path / "mlflow", database, site.ip, variables=postgres.client))
        shared = {"AWS_ENDPOINT_URL": bucket.url, "RAY_AUTH_TOKEN": token, "VIAC_STORAGE": STORAGE}
        on_nodes = shared | {"BRAKE": str(brake)}
        launched = on_nodes | as_launched(head, cores=1)

        tracking = mlflow.variables | {"MLFLOW_TRACKING_URI": mlflow.uri}
        machine = enter(start_ray(tmp_path, head, " ".join(services["head"]["command"]), on_nodes | tracking))
        machine.wait_for(node_count)
        [launchers_line] = LAUNCHER["worker_start_ray_commands"]
        enter(start_ray(tmp_path, hosts["cut"], " ".join(services["worker"]["command"]), on_nodes))
        enter(start_ray(tmp_path, hosts["sound"], launchers_line, launched))
        (tmp_path / "sitecustomize.py").write_text(SLEEP_UNDER_FAKETIME)
        launched["PYTHONPATH"] = f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"
        slow_clock = "faketime -m --exclude-monotonic -f -60s"
        enter(start_ray(tmp_path, hosts["late"], launchers_line, launched, before=slow_clock))
        machine.wait_for(lambda: node_count() == 4)

        user = enter(User(tmp_path / "user", **SWEEP))
        user.environment |= shared
        said = user.run("sweep", "s.yaml", "--address", "http://head:8265", "--detach")
        assert "3 at a time" in said and "MLflow does not answer" not in said, said
        job = f"jobs/{re.search('Ray job (.*?),', said)[1]}"
        sweep = SweepFolder(Folder.at(STORAGE), "s")
        runs = sweep.last_launch().runs

        def has_ended():
            return ask_head(job)["status"] != "RUNNING"

        def checkpointed_on():
            return {each.commit.host for each in sweep.standings(runs) if each.commit.step}

        wait_until(lambda: has_ended() or checkpointed_on() == set(WORKERS), seconds=600)
        alone = enter(User(tmp_path / "alone", **SWEEP))
        undisturbed = alone.start("sweep", "s.yaml")
        with hosts["cut"].cut_off():
            with pytest.raises(TimeoutError):
                socket.create_connection(("cut", 1), timeout=1)
            time.sleep(29)
            bucket.outage = True
            time.sleep(30)
            bucket.outage = False
        assert not any(each.state == "finished" for each in sweep.standings(runs))
        brake.unlink()
        wait_until(has_ended, seconds=600)

        log = ask_head(f"{job}/logs")["logs"]
        print(log, bucket.requests, bucket.injected, [each.commit.attempt for each in sweep.standings(runs)])
        assert ask_head(job)["driver_exit_code"] == 0
        assert bucket.injected.keys() == set(FAULTS)
        survived = user.export()
        alone.finish(undisturbed, 0)
        assert points(survived) == points(alone.export()) != []

        for name, value in mlflow.variables.items():
            monkeypatch.setenv(name, value)
        mirrors, published = in_mlflow(mlflow.uri)
        assert [run.info.status for run in mirrors.values()] == ["FINISHED"] * 4
        assert published == points(survived, perf=True)
        local = in_mlflow(f"sqlite:///{alone.storage}/mlflow.db")[1]
        assert [point for point in local if not point[1].startswith("perf/")] == points(survived)


def test_the_launchers_head_takes_a_worker_and_a_job(tmp_path):
    """Its dashboard listens on loopback alone, so the job is sent from the head, as through `ssh -L`."""
    with network(["head", "worker"], shared=tmp_path) as hosts, ExitStack() as stack:
        variables = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        for name, host in hosts.items():
            [line] = LAUNCHER[f"{name}_start_ray_commands"]
            cores = as_launched(hosts["head"], cores=int(name == "worker"))
            machine = stack.enter_context(start_ray(tmp_path, host, line, variables | cores))
            assert machine.process.wait(240) == 0, machine.log.read_text()
        command = hosts["head"].inside(["viac", "doctor", "--address", "http://127.0.0.1:8265"], tmp_path)
        environment = machine.environment | hosts["head"].variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "ok    shared storage" in done.stdout, done.stdout + done.stderr
