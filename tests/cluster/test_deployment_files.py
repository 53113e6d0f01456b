"""The files that only a container engine or a cloud could run, checked with their own tools."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import requests
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

from viac_ray.cluster.nodes import LiveNode, planned_nodes
from viac_ray.settings import Resources
from viac_ray.sweep.plan.packing import share_of

ROOT = Path(__file__).parents[2]
REQUIRED = {"POSTGRES_PASSWORD": "first-secret", "RAY_AUTH_TOKEN": "second-secret", "VIAC_STORAGE": "/runs"}


@pytest.fixture
def launcher():
    return prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))


def ray_options(command):
    """As `ray start` reads them. It starts nothing."""
    assert command[:2] == ["ray", "start"]
    return start.make_context("start", command[2:]).params


def test_the_launcher_config_is_valid_and_private(launcher):
    validate_config(launcher)
    [head], [worker] = (
        map(shlex.split, launcher[f"{kind}_start_ray_commands"]) for kind in ("head", "worker")
    )
    assert ray_options(head)["dashboard_host"] == "127.0.0.1"
    assert ray_options(worker)["address"].endswith(f":{ray_options(head)['port']}")
    assert launcher["head_setup_commands"] == launcher["worker_setup_commands"] == []
    markets = {
        name: kind["node_config"].get("InstanceMarketOptions")
        for name, kind in launcher["available_node_types"].items()
    }
    assert markets == {"head": None, "gpu": {"MarketType": "spot"}}


@pytest.mark.parametrize("up", [0, 1, 4])
def test_a_sweep_plans_for_all_of_the_launchers_gpus(launcher, up):
    head = LiveNode("head", "head", {"node:__internal_head__": 1, "memory": 2**33})
    worker = LiveNode("gpu", "gpu", launcher["available_node_types"]["gpu"]["resources"])
    share = share_of(list(planned_nodes([head, *[worker] * up], launcher, {})), Resources())
    assert (share.slots, share.gpus, share.cpus) == (4, 1, 32)


@pytest.mark.parametrize("overlays", [[], ["compose.gpu.yaml"]])
def test_compose_is_valid_and_private(compose, overlays):
    services = compose(*overlays, **REQUIRED)
    published = {name: [port["host_ip"] for port in each.get("ports", [])] for name, each in services.items()}
    assert published == {"postgres": [], "mlflow": ["127.0.0.1"], "head": ["127.0.0.1"], "worker": []}
    assert all(each["healthcheck"]["test"] and each["volumes"] for each in services.values())
    assert not any("secret" in word for each in services.values() for word in each["command"] or [])
    assert ray_options(services["head"]["command"])["head"]
    assert ray_options(services["worker"]["command"])["address"] == "head:6379"
    builds = {
        (services[name]["image"], services[name]["build"]["args"]["TORCH_BACKEND"])
        for name in ("mlflow", "head", "worker")
    }
    assert builds == {("viac-ray:cuda", "") if overlays else ("viac-ray:cpu", "cpu")}


@pytest.mark.parametrize("missing", REQUIRED)
def test_compose_has_no_default_secret(compose, missing):
    with pytest.raises(ValueError, match=missing):
        compose(**{name: value for name, value in REQUIRED.items() if name != missing})


def test_mlflow_answers_to_the_name_that_the_containers_use(mlflow):
    path = mlflow.service["healthcheck"]["test"][-1].removeprefix("http://mlflow:5000")
    statuses = [
        requests.get(mlflow.uri + path, headers={"Host": host}).status_code
        for host in ("mlflow:5000", "mlflow")
    ]
    assert statuses == [200, 403]


def test_scripts_pass_shellcheck():
    scripts = [*ROOT.glob(".ci/*"), *ROOT.glob("deploy/*.sbatch"), *ROOT.glob("benchmarks/*.sh")]
    assert subprocess.run(["shellcheck", *scripts]).returncode == 0


@pytest.mark.skipif(os.getuid() != 0, reason="useradd needs root")
@pytest.mark.parametrize("user_id", [0, 1000])
def test_the_dockerfile_can_add_its_user(tmp_path, user_id):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (tmp_path / "etc/group").write_text("root:x:0:\n")
    [line] = re.findall(r"RUN (useradd .*) \\", (ROOT / "docker/Dockerfile").read_text())
    command = shlex.split(line.replace("$USER_ID", str(user_id)))
    subprocess.run([*command, "--prefix", tmp_path], check=True)
    assert (tmp_path / "home/viac").stat().st_uid == user_id


def test_the_dockerfile_passes_hadolint():
    assert subprocess.run(["hadolint", ROOT / "docker/Dockerfile"]).returncode == 0
