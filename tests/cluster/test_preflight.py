"""Each fault of a cluster is refused before anything is launched, with its fix."""

import json
import os
import shutil
from pathlib import Path

import pytest
from clusters import Cluster, is_launched
from sweeps import User, free_port, points, undisturbed, wait_until

import viac_ray
from viac_ray.storage.lease import live_holder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    unshared = tmp_path_factory.mktemp("unshared")
    brake = tmp_path_factory.mktemp("brake") / "on"
    with Cluster({"BRAKE": str(brake)}, hidden=[unshared]) as cluster:
        cluster.unshared, cluster.brake = unshared, brake
        cluster.add_node(cpus=2, own_folder=False)  # As `ray start` would, beside the head.
        yield cluster


@pytest.fixture
def user(tmp_path, cluster):
    with User(tmp_path, steps=50) as user:
        user.environment |= cluster.client | {"HOME": str(tmp_path)}
        yield user


def refusal(user, address, *arguments, **variables):
    said = user.run("sweep", "s.yaml", "--address", address, *arguments, code=2, **variables)
    assert said.startswith("viac: ") and len(said.splitlines()) <= 2, said
    assert not (user.storage / "s").exists() and not list(user.storage.glob(".preflight*"))
    return said


def test_a_search_runs_detached(user, cluster):
    search = ["actor_lr=[1e-6, 0.01]", "seeds=2", "search={confirm_seeds: 5}"]
    assert "no longer needs" in user.run("sweep", "s.yaml", *search, "--address", cluster.url, "--detach")
    wait_until(lambda: not live_holder(user.sweep.lease))
    status = json.loads(user.run("status", "s", "--json"))
    assert status["search"]["done"] and len(status["search"]["winners"]) == 1
    assert points(user.export()) == undisturbed(user.sweep.last_launch().runs)


def test_doctor_passes_a_sound_cluster(user, cluster, mlflow):
    said = user.run("doctor", "s.yaml", "--address", cluster.url, "--tracking-uri", mlflow.uri)
    checks = [
        "storage",
        "versions",
        "shared storage",
        "temporary folder",
        "your modules",
        "room for trials",
        "MLflow",
    ]
    assert all(line.startswith(f"ok    {c}") for line, c in zip(said.splitlines(), checks, strict=True))
    assert "1 node (2 cores, 4.0 GiB)" in said


@pytest.mark.parametrize("token", ["not-the-token", None])
@pytest.mark.parametrize("way", ["address", "url"])
def test_a_wrong_or_missing_token(user, cluster, way, token):
    del user.environment["RAY_AUTH_TOKEN"]
    said = refusal(user, getattr(cluster, way), **({"RAY_AUTH_TOKEN": token} if token else {}))
    assert "ray get-auth-token" in said and "not-the-token" not in said


def test_wrong_addresses(user, cluster, mlflow):
    assert "Nothing answers" in refusal(user, f"127.0.0.1:{free_port()}")
    assert "Nothing answers" in refusal(user, f"http://127.0.0.1:{free_port()}", "--detach")
    assert "http://HOST:8265" in refusal(user, "ray://127.0.0.1:10001")
    assert "not a Ray head" in refusal(user, cluster.url.removeprefix("http://"))
    assert "no Jobs API" in refusal(user, mlflow.uri)
    assert "needs a cluster" in refusal(user, "local", "--detach")


def test_requests_that_no_node_can_meet(user, cluster):
    assert "the largest node has 2" in refusal(user, cluster.url, "--detach", "resources.cpus_per_trial=3")
    assert "no GPU" in refusal(user, cluster.address, "--dry-run", "resources.gpus_per_trial=1")
    assert "`buffer_size`" in refusal(user, cluster.address, "--dry-run", "buffer_size=1000M", "steps=1000M")


def test_storage_that_the_head_cannot_see(user, cluster):
    said = refusal(user, cluster.url, "--detach", "--storage", cluster.unshared)
    assert "head" in said and "cannot see" in said and "s3://" in said


def test_a_head_with_other_code(user, cluster, tmp_path):
    edited = shutil.copytree(Path(viac_ray.__file__).parent, tmp_path / "edited/viac_ray")
    (edited / "agents/experiment.py").write_text("IDEA = 1\n")
    path = f"{edited.parent}{os.pathsep}{os.environ['PYTHONPATH']}"
    assert "same commit" in refusal(user, cluster.url, "--detach", PYTHONPATH=path)


def test_a_password_is_not_sent_with_a_job(user, cluster):
    said = refusal(user, cluster.url, "--tracking-uri", "http://me:hunter2@127.0.0.1:9")
    assert "on the head" in said and "hunter2" not in said


def test_a_403_from_mlflow(user, cluster, mlflow):
    said = refusal(user, cluster.address, "--tracking-uri", mlflow.other_name)
    assert "403" in said and "--allowed-hosts" in said and mlflow.other_name.removeprefix("http://") in said


def test_an_absent_mlflow_fails_the_doctor_but_not_a_sweep(user, cluster):
    absent = ["--tracking-uri", f"http://127.0.0.1:{free_port()}"]
    assert "FAIL  MLflow" in user.run("doctor", *absent, code=2)
    said = user.run("sweep", "s.yaml", *absent, RAY_ADDRESS=cluster.url)
    assert "MLflow does not answer" in said and "1 finished" in said


def test_a_module_that_the_nodes_cannot_import(user, cluster, tmp_path):
    (tmp_path / "mine.py").write_text("import os, toys\n__import__(os.environ.get('HERE', 'only_here'))\n")
    said = refusal(user, cluster.address, "env=mine:Reach-v0", HERE="json")
    assert "only_here" in said and "on every node" in said


@pytest.fixture
def older_mujoco(tmp_path):
    """The variables with which a node finds it."""
    older = tmp_path / "older/mujoco-3.0.0.dist-info"
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Name: mujoco\nVersion: 3.0.0\n")
    return {"PYTHONPATH": f"{older.parent}{os.pathsep}{os.environ['PYTHONPATH']}"}


def test_an_unfit_node(user, cluster, older_mujoco):
    user.storage.mkdir()
    variables = older_mujoco | {"CUDA_VISIBLE_DEVICES": "99"}
    node = cluster.add_node(gpus=1, variables=variables, hidden=[user.storage])
    try:
        said = user.run("doctor", "--address", cluster.address, code=2)
        assert node.node_id[:8] in refusal(user, cluster.address)
    finally:
        cluster.remove(node)
    assert said.count("FAIL") == said.count(node.node_id[:8]) == 3
    assert "-> 3.0.0" in said and "cannot see the files" in said and "cannot use the GPU" in said


NEEDS_DISK = """
import tempfile, braked

with tempfile.TemporaryFile() as file:
    file.write(bytes(3 * 2**20))
"""


def test_bad_nodes_that_join_later_are_avoided_and_use_up_no_retry(user, cluster, older_mujoco, tmp_path):
    cluster.brake.touch()
    (small := tmp_path / "small").mkdir()
    (tmp_path / "needy.py").write_text(NEEDS_DISK)
    settings = ["env=needy:Braked-v0", "seeds=2", "steps=2500", "resources.cpus_per_trial=2", "retries=0"]
    settings += ["eval_every=500", "checkpoint_seconds=2"]
    sweep = user.start("sweep", "s.yaml", "--address", cluster.address, *settings)
    wait_until(lambda: sweep.poll() is not None or is_launched(user))
    wait_until(lambda: sweep.poll() is not None or any(each.commit.step for each in user.standings()))
    faults = {
        "-> 3.0.0": {"variables": older_mujoco},
        "cannot see": {"hidden": [user.storage]},
        "Make room": {"variables": {"TMPDIR": str(small)}, "hidden": [small]},
    }
    nodes = {sign: cluster.add_node(cpus=2, **fault) for sign, fault in faults.items()}
    try:
        wait_until(lambda: sweep.poll() is not None or sweep.output().count("gets no trials") == len(faults))
        cluster.brake.unlink()
        said = user.finish(sweep, 0)
    finally:
        cluster.remove(*nodes.values())
    for sign, node in nodes.items():
        [line] = [line for line in said.splitlines() if node.node_id[:8] in line]
        assert "will be retried" in line and sign in line
    assert "2 finished" in said


def test_a_broken_gpu_on_the_last_node_stops_the_sweep_and_fails_no_run(tmp_path):
    with Cluster() as cluster, User(tmp_path, steps=50, retries=0) as user:
        # The sweep plans for a node that `ray up` would add, so the preflight cannot see it.
        kinds = {"head": {}, "gpu": {"resources": {"CPU": 1, "GPU": 1, "memory": 2**33}}}
        launcher = {"max_workers": 1, "head_node_type": "head", "available_node_types": kinds}
        (cluster.folder / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher))
        sweep = user.start("sweep", "s.yaml", "--address", cluster.address, **cluster.client)
        wait_until(lambda: sweep.poll() is not None or is_launched(user))
        node = cluster.add_node(gpus=1, gibibytes=8, variables={"CUDA_VISIBLE_DEVICES": "99"})
        said = user.finish(sweep, 75)
        assert "No fit node is left" in said and node.node_id[:8] in said and "cannot use the GPU" in said
        assert [each.state for each in user.standings()] == ["stopped"]


def test_a_local_sweep_in_a_slurm_allocation_with_a_long_tmpdir(user, tmp_path):
    (long := tmp_path / ("long" * 30)).mkdir()
    variables = {"TMPDIR": str(long), "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "2048"}
    assert "1 node (1 core, 1.8 GiB)" in user.run("doctor", **variables)
    assert "1 finished" in user.run("sweep", "s.yaml", **variables)


def test_a_local_gpu_that_torch_cannot_use(user, tmp_path):
    driver = tmp_path / "bin/nvidia-smi"
    driver.parent.mkdir()
    driver.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'\n")
    driver.chmod(0o755)
    variables = {"PATH": f"{driver.parent}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "99"}
    assert "resources.gpus_per_trial=0" in refusal(user, "local", **variables)
