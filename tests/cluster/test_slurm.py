"""deploy/slurm.sbatch on a real one-node Slurm, in a network of its own that has only loopback."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from clusters import Machine
from sweeps import User, points, undisturbed, wait_until

from viac_ray.provenance.folders import make_importable

SCRIPT = Path(__file__).parents[2] / "deploy/slurm.sbatch"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm's name look-ups fail on a machine whose only address is 127.0.0.1.
DAEMONS = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && { slurmctld -D & slurmd -D; }"
# Too slow for the first job's time limit, and quick after a requeue.
MODULE = """
import os, time
import gymnasium as gym
from toys import Reach

class Late(Reach):
    def step(self, action):
        assert os.environ["HOME"] == os.environ.get("OWN_HOME", os.environ["HOME"])
        time.sleep(0.5 * ("SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ))
        return super().step(action)

gym.register("Late-v0", entry_point="late:Late", max_episode_steps=20)
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if os.getuid() != 0:
        pytest.skip("Slurm's daemons need root")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"SLURM_CONF": str(folder / "slurm.conf"), "VIAC_HEAD_IP": "127.0.0.1"}
    variables |= {"HOME": str(folder), "OWN_HOME": str(folder)}
    with Machine(folder, ["unshare", "--net", "sh", "-c", DAEMONS], variables) as daemons:

        def call(*command, cwd=None):
            inside = ["nsenter", f"--net=/proc/{daemons.process.pid}/ns/net", *map(str, command)]
            done = subprocess.run(inside, cwd=cwd, env=daemons.environment, capture_output=True, text=True)
            return done.stdout.strip()

        daemons.wait_for((folder / "slurmd.pid").exists)
        daemons.wait_for(lambda: call("sinfo", "--noheader", "--format=%T") == "idle")
        yield call


def submit(slurm, user, *options):
    resources = ["--nodes=1", "--cpus-per-task=2", "--mem=6G", *options]
    return slurm("sbatch", "--parsable", *resources, SCRIPT, "s.yaml", "seeds=2", cwd=user.folder)


def ended(slurm, user, job):
    """The job's record and its log."""
    wait_until(lambda: not slurm("squeue", "--noheader", f"--jobs={job}"), seconds=400)
    return slurm("scontrol", "show", "job", job), (user.folder / f"viac-{job}.log").read_text()


def test_it_checkpoints_and_requeues_until_done(slurm, tmp_path):
    with User(
        tmp_path / "my sweeps", env="late:Late-v0", steps=600, eval_episodes=0, checkpoint_seconds=600
    ) as user:
        (user.folder / "late.py").write_text(MODULE)
        # Slurm looks every 30 s, and so signals between 50 and 80 s after the start.
        record, log = ended(slurm, user, submit(slurm, user, "--time=3", "--signal=B:USR1@70"))
        assert "Restarts=1" in record and "JobState=COMPLETED" in record and "ExitCode=0:0" in record, log
        assert "2 stopped" in log.partition("is requeued")[0]
        assert "To do     2 runs, 1,200 steps" not in log.partition("is requeued")[2]  # It had checkpointed.
        assert [(run["state"], run["attempts"]) for run in user.status()] == [("finished", 1)] * 2
        launch = user.sweep.last_launch()
        make_importable(launch.paths)
        assert points(user.export()) == undisturbed(launch.runs) != []


def test_bad_input_ends_the_job(slurm, tmp_path):
    with User(tmp_path, gamma=2) as user:
        record, log = ended(slurm, user, submit(slurm, user))
    assert "Restarts=0" in record and "ExitCode=2:0" in record, log
    assert "`gamma` is 2" in log
