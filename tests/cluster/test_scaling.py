"""Packs for the nodes that there are, or that the autoscaler can add; and very many trials."""

import json
import subprocess
import sys
from pathlib import Path

from clusters import Cluster
from sweeps import User, wait_until

ROOT = Path(__file__).parents[2]


def test_packs_for_logical_gpus(tmp_path):
    with Cluster() as cluster, User(tmp_path, expectile=[0.5, 0.6, 0.75, 0.8], seeds=6, steps=50) as user:

        def trials(*overrides):
            said = user.run(
                "sweep",
                "s.yaml",
                *overrides,
                "--dry-run",
                "--json",
                "--address",
                cluster.url,
                **cluster.client,
            )
            return [(len(each["runs"]), each["gpus"], each["cpus"]) for each in json.loads(said)["trials"]]

        cluster.add_node(cpus=2)
        assert trials() == [(1, 0, 1)] * 24
        cluster.add_node(cpus=8, gpus=1, gibibytes=16)
        assert trials() == [(24, 1, 8)]
        cluster.add_node(cpus=8, gpus=2, gibibytes=16)
        assert trials() == [(8, 1, 4)] * 3
        assert trials("resources.gpus_per_trial=0.5") == [(4, 0.5, 2)] * 6
        # At 3.2 GB of replay each, three runs fill a GPU.
        assert trials("buffer_size=100M", "steps=100M") == [(3, 1, 4)] * 8
        assert not user.storage.exists()


def test_trials_make_the_autoscaler_add_nodes(tmp_path):
    """Ray's own autoscaler, with the provider that starts its nodes on this machine."""
    head = "f" * 51 + "00000"

    def config(address):
        worker = {"CPU": 1, "memory": 4 * 2**30, "object_store_memory": 80_000_000}
        commands = ["setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
        return {f"{kind}_commands": [] for kind in commands} | {
            "cluster_name": "test",
            "cluster_synced_files": [],
            "file_mounts": {},
            "auth": {},
            "idle_timeout_minutes": 5,
            "upscaling_speed": 1.0,
            "max_workers": 2,
            "provider": {
                "type": "external",
                "module": "node_provider.Provider",
                "gcs_address": address,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
            },
        }

    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_NODE_TYPE_NAME": "ray.head.default",
    }
    variables |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": head, "RAY_CLOUD_INSTANCE_ID": head}
    with (
        Cluster(variables, autoscaling=config) as cluster,
        User(
            tmp_path, seeds=2, steps="1M", env="cartpole-balance", eval_episodes=0, checkpoint_seconds=1
        ) as user,
    ):
        assert cluster.node_ids() == {head}
        sweep = user.start("sweep", "s.yaml", "--address", cluster.address, **cluster.client)
        wait_until(lambda: sweep.poll() is not None or len(cluster.node_ids()) == 3)
        assert "2 at a time" in sweep.output()
        user.wait_for_progress()
        sweep.terminate()
        assert "2 stopped" in user.finish(sweep, 75)


def test_the_scheduling_benchmark_finishes_every_run():
    command = [sys.executable, ROOT / "benchmarks/scheduling.py", "--runs=200", "--only-trials"]
    figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(figures)
    assert figures["finished_at_first_attempt"] == 200
